package bridge

import (
	"maps"
	"slices"
)

// releases is the second half of a lane's QoS 2 exchanges: each PUBREL goes on to the
// destination, and its PUBCOMP back.
type releases struct {
	from, to side

	open  map[uint16]int  // by packet id, for how many beats a PUBCOMP has been awaited
	stale map[uint16]bool // the destination awaited its PUBREL when the link began

	fenced    []uint16 // those whose PUBREL is ahead of a ping
	completed bool     // the destination has sent a PUBCOMP
}

func newReleases(from, to side) releases {
	return releases{from: from, to: to, open: map[uint16]int{}, stale: map[uint16]bool{}}
}

// release takes a PUBREL from the source.
func (r *releases) release(id uint16) {
	r.open[id] = 0
	r.free(id)
}

// free has the destination forget a packet id, or it would take the next message with
// that id for a repeat.
func (r *releases) free(id uint16) {
	delete(r.stale, id)
	r.to.release(id)
}

// complete takes a PUBCOMP from the destination.
func (r *releases) complete(id uint16) {
	r.completed = true
	r.close(id)
}

func (r *releases) close(id uint16) {
	if _, awaited := r.open[id]; awaited {
		delete(r.open, id)
		r.from.complete(id)
	}
}

// beat returns for how many the oldest PUBREL has gone unanswered.
func (r *releases) beat() (oldest int) {
	for id := range r.open {
		r.open[id]++
		oldest = max(oldest, r.open[id])
	}
	return oldest
}

// fence sends a ping behind the open PUBRELs, for a remote that does not answer them.
// It has taken their messages already, and its PINGRESP will show that it has read them.
func (r *releases) fence(remote *wire) {
	if len(r.open) > 0 && remote.pings == 0 {
		r.fenced = slices.Collect(maps.Keys(r.open))
		remote.ping()
	}
}

// passFence takes that PINGRESP, and reports whether it was one.
func (r *releases) passFence() bool {
	for _, id := range r.fenced {
		r.close(id)
	}
	passed := len(r.fenced) > 0
	r.fenced = nil
	return passed
}
