package shard

// Holdings counts what a node keeps of one shard.
type Holdings struct {
	Sessions      int // seats too
	Subscriptions int
	Queues        int // of sessions and groups, that are not empty
	Events        int // the sessions that have a history
}

// Holdings takes time in proportion to the shard's sessions, and holds its lock meanwhile.
func (s *State) Holdings(shard int) (h Holdings) {
	sh := &s.shards[shard]
	sh.mu.Lock()
	defer sh.mu.Unlock()
	h.Sessions = len(sh.sessions)
	for _, session := range sh.sessions {
		if h.Subscriptions += session.subs.Len(); session.messages.Load() > 0 {
			h.Queues++
		}
	}
	for _, g := range sh.groups {
		if g.messages.Load() > 0 {
			h.Queues++
		}
	}
	for _, profile := range sh.profiles {
		if profile.History != "" {
			h.Events++
		}
	}
	return h
}
