//go:build linux

// Package limits tests that abuse costs the real process bounded memory, and
// costs well-behaved clients nothing. It reads memory from Linux's /proc, and
// with -v prints what it measured.
//
// Each bound on memory leaves the garbage collector room, and is still far below
// what the abuse would take if it were not contained.
package limits

import (
	"testing"
	"time"

	"github.com/holdfast-mqtt/holdfast/test/rig"
)

func TestMain(m *testing.M) { rig.Main(m) }

const (
	KiB = 1 << 10
	MiB = 1 << 20

	// noTimeout shows that a connection was refused, and not merely waited out.
	noTimeout = "limits.connect_timeout=1h"
)

// watchMemory returns a check that the peak of resident memory has not risen by
// more than a limit since.
func watchMemory(t *testing.T, b *rig.Broker) func(limit int) {
	before := b.PeakResident()
	return func(limit int) {
		t.Helper()
		grown := b.PeakResident() - before
		t.Logf("peak resident memory rose by %.1f MiB from %.1f MiB", float64(grown)/MiB, float64(before)/MiB)
		if grown > limit {
			t.Errorf("that is more than %d MiB", limit/MiB)
		}
	}
}

// pair is two well-behaved clients, one of them with a stored session.
type pair struct {
	t        *testing.T
	pub, sub *rig.Client
}

func newPair(t *testing.T, b *rig.Broker) pair {
	t.Helper()
	return pair{t, b.Connect(rig.Clean("pair-pub")), b.Connect(rig.Persistent("pair-sub")).Subscribe("pair", 1)}
}

// exchange passes n messages of QoS 1, and returns how many went each second.
func (p pair) exchange(n, size int) (rate float64) {
	p.t.Helper()
	began, message := time.Now(), rig.Numbered("pair", 1, size)
	published := rig.Background(p.t, func() error { return p.pub.Publish(n, message) })
	rig.Must(p.t, p.sub.Receive(n, message))
	published()
	return float64(n) / time.Since(began).Seconds()
}

// deafen keeps the kernel from soaking up what a client does not read.
func deafen(t *testing.T, c *rig.Client) *rig.Client {
	t.Helper()
	rig.Must(t, c.SetReadBuffer(64*KiB))
	return c
}
