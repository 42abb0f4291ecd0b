package raftgroup

import "sync"

// Pause keeps a replica from applying entries until resume is called, which may be done
// again. It stores, commits and votes as ever.
func (d *Driver) Pause(number int) (resume func()) {
	g := d.groups[number]
	g.pauses++
	return sync.OnceFunc(func() { g.pauses-- })
}

// Probe adds an empty entry to a group that this node leads in a term. The function that it
// returns reports whether that has been committed, which shows that no other node had been
// elected by the time of the call; or else whether it never will be.
func (d *Driver) Probe(number int, term uint64) (outcome func() (committed, lost bool)) {
	leads := func() bool { s := d.Status(number); return s.Leading && s.Term == term }
	if !leads() || !d.Propose(number, nil) {
		return func() (bool, bool) { return false, true }
	}
	// Whatever is not appended yet has not been sent either.
	g, stuck := d.groups[number], d.Stuck()
	last := g.last()
	return func() (bool, bool) {
		lost := stuck || !leads()
		return !lost && g.commit > last, lost
	}
}
