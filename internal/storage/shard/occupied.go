package shard

import "slices"

// Nearly all the queues of a fleet are empty, so a shard lists those that are not. A queue is added
// as it fills, and taken off only when the list is read, so one that is busy costs nothing.

func (q *Queue) isOccupied() bool { return q.messages.Load()+q.deadMessages.Load() > 0 }

// listIfOccupied follows a change to the queue's depth.
func (q *Queue) listIfOccupied() {
	if q.listed.Load() || !q.isOccupied() {
		return
	}
	q.mu.Lock()
	defer q.mu.Unlock()
	if !q.listed.Swap(true) {
		q.home.occupied = append(q.home.occupied, q)
	}
}

// Occupied appends the queues of a shard that hold messages or dead letters, in no order. It
// must be called now and then for every shard, since only that forgets the others.
func (s *State) Occupied(shard int, dst []*Queue) []*Queue {
	sh := &s.shards[shard]
	sh.mu.Lock()
	defer sh.mu.Unlock()
	sh.occupied = slices.DeleteFunc(sh.occupied, func(q *Queue) bool {
		q.listed.Store(false) // first, so that a message which comes meanwhile lists it again
		occupied := q.isOccupied()
		q.listed.Store(occupied)
		return !occupied
	})
	return append(dst, sh.occupied...)
}
