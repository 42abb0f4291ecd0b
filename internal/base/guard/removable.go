//go:build invariants

package guard

import "sync/atomic"

var removed atomic.Uint64

// On reports whether the guard is in place.
func (g Guard) On() bool { return removed.Load()&uint64(g) == 0 }

// Remove takes the guard out of every node in the process, until restore is called.
func (g Guard) Remove() (restore func()) {
	removed.Or(uint64(g))
	return func() { removed.And(^uint64(g)) }
}
