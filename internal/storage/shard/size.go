package shard

// About what an image takes for a session, a subscription or the like beside its names, and
// for each entry of a queue.
const (
	itemBytes  = 48
	placeBytes = 12
	blobBytes  = 16 // beside the body
)

// ImageSizes returns roughly the bytes of each shard's image. It is for the applying goroutine.
//
// Nothing counts the bodies of one shard. They take at least as much as its largest queue, and
// at most as much as all its queues. Between the two, the shards are given what the node
// stores, so the sum is closer to the truth than any one of them.
func (s *State) ImageSizes() (sizes [Count]int64) {
	var doubts [Count]int64
	var certain, doubtful int64
	for i := range s.shards {
		other, least, most := s.shards[i].measure()
		sizes[i], doubts[i] = other+least, most-least
		certain, doubtful = certain+least, doubtful+most-least
	}
	if doubtful == 0 {
		return sizes
	}
	share := min(float64(max(s.bodyBytes()-certain, 0))/float64(doubtful), 1)
	for i := range sizes {
		sizes[i] += int64(share * float64(doubts[i]))
	}
	return sizes
}

// bodyBytes returns the most that the bodies of all shards can take.
func (s *State) bodyBytes() int64 {
	if s.disk != nil {
		return s.disk.BodyBytes()
	}
	if buffer := s.mem.Buffer; buffer != nil {
		return s.mem.Used() + buffer.Used()
	}
	return s.mem.Used()
}

// measure returns the bytes of all but the bodies of queues, and the least and the most that those take.
func (sh *shard) measure() (other, least, most int64) {
	queue := func(q *Queue) {
		depth := q.Depth().Plus(q.DeadLetters())
		bodies := depth.Bytes + depth.Messages*blobBytes
		other += int64(len(q.name)) + itemBytes + depth.Messages*placeBytes
		least, most = max(least, bodies), most+bodies
	}
	for _, session := range sh.sessions {
		queue(&session.Queue)
		other += int64(session.subs.Len()) * itemBytes
	}
	for _, g := range sh.groups {
		queue(&g.Queue)
	}
	for _, w := range sh.wills {
		other += int64(w.Msg.Len()) + itemBytes
	}
	other += sh.retained.bytes + int64(sh.retained.len())*itemBytes
	return other, least, most
}
