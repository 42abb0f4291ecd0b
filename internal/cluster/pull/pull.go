// Package pull copies a snapshot from one node to another, a chunk at a time, over links that
// may lose, repeat and reorder. Replicas and metadata are both copied with it.
//
// The node that lacks something asks for each chunk in turn, so it sets the pace, and the other
// keeps only the last chunk. A snapshot is of one moment, so a pull ends however fast its
// subject changes. One that is cut short starts again.
//
//	request = a [clusterpb.PullRequest]
//	chunk   = | a [clusterpb.PullChunk], behind its length | bytes |
//
// Nothing here is safe for concurrent use.
package pull

import "time"

const (
	// askAgain is when a request is repeated.
	askAgain = 300 * time.Millisecond
	// GiveUp is when a pull is given up, and how long an offer outlives its last request.
	GiveUp = 3 * time.Second
)

// Links is a node's ways to its peers, by their Raft ids. A subject is what a snapshot is of.
type Links interface {
	// SendRequest is for a peer's [Server.Answer], and SendChunk for its [Client.Match]. Either
	// may call build later or never, and it returns nil if there is nothing to send any more.
	SendRequest(peer, subject uint64, build func([]byte) []byte)
	SendChunk(peer, subject uint64, build func([]byte) []byte)
	// Now returns the time, and Elapsed how long a peer has had to answer what was sent at an
	// earlier one.
	Now() time.Duration
	Elapsed(peer uint64, since time.Duration) time.Duration
}

// serials hands out numbers that neither this process nor the one before it has used.
type serials struct{ last uint64 }

func (s *serials) next(now time.Duration) uint64 {
	s.last = max(s.last+1, uint64(now))
	return s.last
}
