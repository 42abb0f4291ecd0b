//go:build !linux

package hostfs

import "github.com/cockroachdb/pebble/v2/vfs"

func native() vfs.FS { return vfs.Default }
