// Package rig lets tests treat Holdfast as a user does: it builds the real
// binary, runs it as a child process on free loopback ports, and speaks MQTT and
// HTTP to it.
//
// A package that uses it calls [Main] from TestMain. Methods that return no
// error end the test on failure, so only the test's own goroutine may call them.
package rig

import (
	"flag"
	"os"
	"strconv"
	"testing"
	"time"
)

// Patience is how long a test waits for something that should come at once. It
// only tells a hang from a slow machine.
const Patience = 30 * time.Second

var buildDir string

// Main runs a package's tests, and then removes the binary.
func Main(m *testing.M) {
	var err error
	if buildDir, err = os.MkdirTemp("", "holdfast-test-"); err != nil {
		panic(err)
	}
	defer os.RemoveAll(buildDir)
	m.Run()
}

// RunAtOnce lets n parallel tests run together, unless -parallel says otherwise. It is for
// the TestMain of a package whose tests mostly wait, so that more fit than there are cores.
func RunAtOnce(n int) {
	if err := flag.Set("test.parallel", strconv.Itoa(n)); err != nil {
		panic(err)
	}
}

// Must ends the test if err is not nil.
func Must(t testing.TB, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

// Await ends the test unless a condition comes true within [Patience].
func Await(t testing.TB, what string, condition func() bool) {
	t.Helper()
	deadline := time.Now().Add(Patience)
	for pause := time.Millisecond; !condition(); pause = min(pause+time.Millisecond, 50*time.Millisecond) {
		if time.Now().After(deadline) {
			t.Fatalf("waited %v for %s", Patience, what)
		}
		time.Sleep(pause)
	}
}

// Background starts a job, and returns a function that waits for it and ends the
// test if it failed.
func Background(t testing.TB, job func() error) (wait func()) {
	done := make(chan error, 1)
	go func() { done <- job() }()
	return func() {
		t.Helper()
		Must(t, <-done)
	}
}
