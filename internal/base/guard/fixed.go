//go:build !invariants

package guard

// On reports that the guard is in place. The compiler drops the test, and what it would skip to.
func (Guard) On() bool { return true }
