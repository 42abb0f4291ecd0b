//go:build linux

// Package disk runs the real broker against the limits of its disk: a small file
// system, a capped store, the disk buffer, and damage.
//
// The tests mount a tmpfs. Without the privilege for that they run in a user
// namespace, and fail if the system allows neither.
package disk

import (
	"testing"

	"github.com/holdfast-mqtt/holdfast/test/rig"
)

func TestMain(m *testing.M) {
	rig.RunAtOnce(8)
	rig.MainWithMounts(m)
}
