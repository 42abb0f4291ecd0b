//go:build !linux

package space

import "github.com/cockroachdb/pebble/v2/vfs"

// preallocate declines: vfs reserves space only on Linux.
func preallocate(vfs.File, int64) bool { return false }
