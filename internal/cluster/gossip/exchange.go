package gossip

import (
	"errors"
	"time"

	"github.com/holdfast-mqtt/holdfast/internal/cluster/pull"
	"github.com/holdfast-mqtt/holdfast/internal/storage/store"
)

// maxPulls is how many partitions a node pulls at once.
const maxPulls = 4

// Links is a store's ways to its peers, by their Raft ids.
type Links interface {
	// Send gives what build appends to a peer's [Store.ReceivePull], or loses it. It may call build
	// later or never, and that returns nil if there is nothing to send any more.
	Send(peer uint64, build func([]byte) []byte)
	// Address returns that of a peer which has just sent something, for the log.
	Address(peer uint64) string
	// Now and Elapsed are those of [pull.Links].
	Now() time.Duration
	Elapsed(peer uint64, since time.Duration) time.Duration
}

// pullLinks carries the messages of package pull.
type pullLinks struct{ Links }

func (l pullLinks) SendRequest(peer uint64, w Writer, build func([]byte) []byte) {
	l.Send(peer, func(dst []byte) []byte { return build(store.AppendUint(dst, kindRequest, w)) })
}

func (l pullLinks) SendChunk(peer uint64, w Writer, build func([]byte) []byte) {
	l.Send(peer, func(dst []byte) []byte { return build(store.AppendUint(dst, kindChunk, w)) })
}

// Pull starts to fetch from a peer what it has of a writer, unless that is under way or too much
// else is.
func (s *Store) Pull(w Writer, peer uint64) {
	if p := s.partitions[w]; p != nil {
		s.pulls.Start(w, peer, p.seq)
	}
}

// Tick repeats what was lost, and forgets what has been abandoned.
func (s *Store) Tick() {
	s.offers.Tick()
	for _, w := range s.pulls.Tick() {
		s.partitions[w].doubted = nil
	}
}

// ReceivePull takes a request or a chunk from a peer.
func (s *Store) ReceivePull(peer uint64, message []byte) error {
	d := store.NewDecoder(message)
	kind, w := d.Uint(), d.Uint()
	switch {
	case d.Err() != nil || kind != kindRequest && kind != kindChunk:
		return store.ErrMalformed
	case s.partitions[w] == nil:
		return nil
	case kind == kindRequest:
		return s.excuse(s.offers.Answer(peer, w, d.Rest()))
	}
	chunk, err := s.pulls.Match(peer, w, d.Rest())
	if chunk == nil {
		return err
	}
	return s.takeChunk(peer, w, chunk)
}

// Resume sends the chunks whose bodies have been read since they were asked for.
func (s *Store) Resume() { _ = s.excuse(s.offers.Resume()) }

// excuse drops the error of an offer that could not be read. The peer soon pulls from another node.
func (s *Store) excuse(err error) error {
	if _, failed := errors.AsType[*pull.SourceError](err); !failed {
		return err
	}
	s.opts.Logger.Warn("cannot read retained messages for a peer; check the disk", "error", err)
	return nil
}

func (s *Store) takeChunk(peer uint64, w Writer, chunk *pull.Chunk) error {
	d := store.NewDecoder(chunk.Data)
	facts := decodeFacts(&d, s.opts.Bodies)
	if d.Err() != nil || !s.hasRoom(facts, maxPullBacklog) {
		return d.Err()
	}
	p, snapshot := s.partitions[w], chunk.Snapshot
	if chunk.First {
		p.pulled = 0
	}
	if chunk.First && snapshot.Whole {
		p.doubtAll()
	}
	for _, f := range facts {
		p.vouch(f)
	}
	p.pulled += len(facts)
	s.repaired += uint64(len(facts))
	s.repairBytes += uint64(len(chunk.Data))
	s.pulls.Accept(chunk)
	if !chunk.Last {
		return nil
	}
	p.finish(snapshot.Index, snapshot.Floor)
	p.collect(s.opts.Tombstones)
	s.moved = true
	if p.pulled > 0 {
		s.opts.Logger.Info("metadata exchanged", "peer", s.opts.Links.Address(peer), "writer", w, "keys", p.pulled, "bytes", chunk.Pull.Bytes,
			"whole", snapshot.Whole, "duration_ms", (s.opts.Links.Now() - chunk.Pull.Began).Milliseconds())
	}
	return nil
}
