//go:build linux

// Package deploy tests the Dockerfile, the Compose files and the Helm chart with no
// container engine and no Kubernetes. It follows the Dockerfile to a root directory, and
// runs what the files say in that, read-only, on a network of the test's own.
//
// With the build tag kubernetes it also installs the chart on a real kube-apiserver.
package deploy

import (
	"bytes"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"

	"github.com/holdfast-mqtt/holdfast/test/rig"
)

const repository = "../.."

var scratch string

func TestMain(m *testing.M) {
	var err error
	if scratch, err = os.MkdirTemp("", "holdfast-image-"); err != nil {
		panic(err)
	}
	defer os.RemoveAll(scratch)
	rig.RunAtOnce(4)
	m.Run()
}

// output runs a program to its end. An error has what it wrote to standard error.
func output(argv ...string) (string, error) {
	var stderr bytes.Buffer
	cmd := exec.Command(argv[0], argv[1:]...)
	cmd.Stderr = &stderr
	out, err := cmd.Output()
	if err != nil {
		err = fmt.Errorf("%s: %w\n%s%s", strings.Join(argv, " "), err, out, &stderr)
	}
	return string(out), err
}

func succeed(t testing.TB, argv ...string) string {
	t.Helper()
	out, err := output(argv...)
	rig.Must(t, err)
	return out
}

func read(t testing.TB, file string) string {
	t.Helper()
	text, err := os.ReadFile(file)
	rig.Must(t, err)
	return string(text)
}

func write(t testing.TB, file, text string) string {
	t.Helper()
	rig.Must(t, os.MkdirAll(filepath.Dir(file), 0o755))
	rig.Must(t, os.WriteFile(file, []byte(text), 0o644))
	return file
}

// leave has a broker acknowledge n messages for a subscriber that is away. The function
// that it returns collects them from another, or from the same one later.
func leave(t *testing.T, b *rig.Broker, n, size int) (collect func(*rig.Broker)) {
	t.Helper()
	messages := rig.Numbered("kept", 1, size)
	b.Connect(rig.Persistent("away")).Subscribe("kept", 1).Leave()
	rig.Must(t, b.Connect(rig.Clean("leaver")).Publish(n, messages))
	return func(b *rig.Broker) {
		t.Helper()
		rig.Must(t, b.Connect(rig.Persistent("away")).Receive(n, messages))
	}
}
