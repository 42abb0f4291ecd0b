package raftgroup

import (
	"errors"

	"go.etcd.io/raft/v3"
	pb "go.etcd.io/raft/v3/raftpb"

	"github.com/holdfast-mqtt/holdfast/internal/base/guard"
	"github.com/holdfast-mqtt/holdfast/internal/base/invariant"
	"github.com/holdfast-mqtt/holdfast/internal/storage/store"
)

// Process stores, sends and applies what the groups have ready, and reports whether
// that has left them more. After an error the driver is unusable.
func (d *Driver) Process() (more bool, err error) {
	if !d.Stuck() {
		d.gather()
	}
	err = d.persist()
	if errors.Is(err, store.ErrNoSpace) {
		return false, nil
	}
	if err != nil {
		return false, err
	}
	for _, r := range d.readies {
		d.advance(r)
	}
	clear(d.readies)
	d.readies = d.readies[:0]
	for _, g := range d.groups {
		if g == nil {
			continue
		}
		if err := d.apply(g); err != nil {
			return false, err
		}
		g.dirty = g.dirty && g.node.HasReady()
		more = more || g.dirty
	}
	if invariant.Enabled {
		d.checkInvariants()
	}
	return more, nil
}

// gather takes each group's Ready. A leader's entries are sent at once, so that
// its followers write them while it does.
func (d *Driver) gather() {
	for _, g := range d.groups {
		if g == nil || !g.dirty || !g.node.HasReady() {
			continue
		}
		r := ready{group: g, Ready: g.node.Ready()}
		if r.SoftState == nil && g.leader == d.id && r.hardState().term == g.hard.term {
			d.send(g, r.Messages)
			r.Messages = nil
		}
		d.readies = append(d.readies, r)
	}
}

func (d *Driver) persist() error {
	var end store.Position
	ends := d.encodeReadies()
	if len(d.batch) > batchHeaderLen {
		d.links.Flush()
		var err error
		end, err = d.journal.Append(d.batch)
		if err == nil && guard.Sync.On() {
			err = d.journal.Sync()
		}
		if err != nil {
			return err
		}
	}
	for _, r := range d.readies {
		for _, e := range r.Entries {
			var at store.Position
			if end != 0 {
				at, ends = end-store.Position(len(d.batch)-ends[0]), ends[1:]
			}
			r.put(e, at)
		}
	}
	d.trimBatch()
	return nil
}

func (r ready) hardState() hardState {
	if h := r.HardState; h != nil {
		return hardState{term: h.GetTerm(), vote: h.GetVote(), commit: h.GetCommit()}
	}
	return r.hard
}

func (d *Driver) advance(r ready) {
	g, term, leader := r.group, r.hard.term, r.leader
	g.hard = r.hardState()
	if r.SoftState != nil {
		g.leader = r.Lead
	}
	if g.hard.term != term || g.leader != leader {
		g.leaderReady = false
		d.host.Changed(g.number)
	}
	d.send(g, r.Messages)
	g.probing = false
	for _, e := range r.CommittedEntries {
		// Members change at once, even while the entries before wait for more copies.
		g.commit = e.GetIndex()
		if e.GetType() == pb.EntryConfChange {
			g.at(g.commit).conf = g.node.ApplyConfChange(decodeConfChange(e.Data))
			g.voting, g.changed = len(g.at(g.commit).conf.Voters), g.commit
		}
	}
	for _, read := range r.ReadStates {
		d.host.Confirmed(g.number, read.Index, read.RequestCtx)
	}
	g.node.Advance(r.Ready)
	for _, peer := range g.toldToPull {
		g.node.ReportSnapshot(peer, raft.SnapshotFailure) // so it is asked again, until it has
	}
	g.toldToPull = g.toldToPull[:0]
}

func (d *Driver) apply(g *group) error {
	if g.stateless || g.halted || g.pauses > 0 || g.applied == g.commit {
		return nil
	}
	for limit := d.held(g); g.applied < limit; {
		s := g.at(g.applied + 1)
		if s.kind == pb.EntryNormal && s.size > 0 {
			if err := d.relog(s); errors.Is(err, store.ErrNoSpace) {
				return nil
			} else if err != nil {
				return err
			}
			if err := d.host.Apply(g.number, s.term, s.entry.Data, s.end); errors.Is(err, ErrHalted) {
				d.halt(g)
				return nil
			} else if err != nil {
				return err
			}
		}
		g.applied++
		if s.conf != nil {
			g.conf = s.conf
		}
		g.leaderReady = g.leader == d.id && s.term == g.hard.term
	}
	return nil
}

// relog copies an entry to the end of the journal if a checkpoint has passed it.
// The message store takes a body before its checkpoint for one that it has indexed.
func (d *Driver) relog(s *slot) (err error) {
	if d.journal == nil || s.end > d.checkpointed {
		return nil
	}
	end, err := d.journal.Append(append([]byte{store.MovedBatch}, s.entry.Data...))
	if err == nil {
		s.end = end
	}
	return err
}
