package cluster

import (
	"sync/atomic"
	"time"

	"github.com/holdfast-mqtt/holdfast/internal/cluster/raftgroup"
)

// syncer is the node's journal as its parts have it. They append in a step, and request syncs, which
// are done in the background, one at a time. So no step waits for one.
type syncer struct {
	Journal
	wanted       bool
	begun, ended raftgroup.Ticket

	// The background sets these before it says that it is done.
	err    error
	doneAt time.Duration
	done   atomic.Bool
}

// RequestSync implements [raftgroup.Journal].
func (s *syncer) RequestSync() raftgroup.Ticket {
	s.wanted = true
	return s.begun + 1
}

// Synced implements [raftgroup.Journal].
func (s *syncer) Synced(ticket raftgroup.Ticket) bool { return ticket <= s.ended }

func (s *syncer) busy() bool { return s.begun != s.ended }

// beginSync starts one if that is wanted, and none is under way. It comes last in a step.
func (n *Node) beginSync() error {
	s := &n.syncer
	if !s.wanted || s.busy() {
		return nil
	}
	if err := n.witness.BeginSync(); err != nil {
		return err
	}
	n.capacity.BeginSync()
	s.wanted = false
	s.begun++
	work := func() { s.err = s.Sync() }
	n.opts.Background(work, func() {
		s.doneAt = n.clock.Uptime()
		s.done.Store(true)
		n.opts.Wake()
	})
	return nil
}

// endSync takes the outcome of one, if that has come. It comes first in a step.
func (n *Node) endSync() error {
	s := &n.syncer
	if !s.done.Load() {
		return nil
	}
	s.done.Store(false)
	if s.err != nil {
		return s.err
	}
	s.ended = s.begun
	n.witness.EndSync()
	n.capacity.EndSync(s.doneAt)
	return nil
}
