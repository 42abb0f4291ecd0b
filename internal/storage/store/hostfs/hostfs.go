// Package hostfs is the machine's own file system, as a running broker uses it.
//
// Go lets a system call keep its share of the scheduler until a monitor notices, which on
// a busy process takes 10 to 20 ms. With one core, no client is served meanwhile. So the
// calls that always take long, syncs and deletions, give up that share as they start.
package hostfs

import "github.com/cockroachdb/pebble/v2/vfs"

// FS behaves as [vfs.Default] does, and on systems other than Linux is that.
var FS vfs.FS = native()

// Gatherer is a file that can write from two places in memory at once.
type Gatherer interface {
	// WriteBoth is Write for head and then body. Unlike Write, it may not change them.
	WriteBoth(head, body []byte) (n int, err error)
}
