package raftgroup

import (
	"errors"
	"slices"

	"go.etcd.io/raft/v3"
	pb "go.etcd.io/raft/v3/raftpb"

	"github.com/holdfast-mqtt/holdfast/internal/base/invariant"
	"github.com/holdfast-mqtt/holdfast/internal/storage/store"
)

// ready is what a group has to store, send and apply.
type ready struct {
	*group
	leader   uint64
	messages []*pb.Message // for peers
	reads    []raft.ReadState
	// Raft's orders to append and to apply. Either may be nil.
	write, committed *pb.Message
	changesMembers   bool
}

// Process appends, sends and applies what the groups have ready, and reports whether that has left
// them more. It requests a sync and does not wait for it, so it is due again once that has ended.
// After an error the driver is unusable.
func (d *Driver) Process() (more bool, err error) {
	d.worked = 0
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
		d.release(g)
		unapplied, err := d.apply(g)
		if err != nil {
			return false, err
		}
		g.dirty = g.dirty && g.node.HasReady()
		more = more || g.dirty || unapplied
	}
	if invariant.Enabled {
		d.checkInvariants()
	}
	return more, nil
}

// longWork is how many bytes take longer to append or apply than a frame takes to send.
const longWork = 128 << 10

// beginWork lets the frames that have been gathered leave, if the round is about to become long.
// Otherwise they wait for what it adds to them.
func (d *Driver) beginWork(bytes int) {
	if d.worked < longWork && d.worked+bytes >= longWork {
		d.links.Flush()
	}
	d.worked += bytes
}

// gather takes each group's Ready.
func (d *Driver) gather() {
	for _, g := range d.groups {
		if g == nil {
			continue
		}
		d.release(g)
		if g.dirty && g.node.HasReady() {
			d.readies = append(d.readies, g.takeReady())
		}
	}
}

func (g *group) takeReady() ready {
	rd := g.node.Ready()
	r := ready{group: g, leader: g.leader, reads: rd.ReadStates, messages: rd.Messages[:0]}
	if rd.SoftState != nil {
		r.leader = rd.Lead
	}
	for _, m := range rd.Messages {
		switch m.GetType() {
		case pb.MsgStorageAppend:
			r.write = m
		case pb.MsgStorageApply:
			r.committed = m
		default:
			r.messages = append(r.messages, m)
		}
	}
	r.changesMembers = r.commitsMembers()
	return r
}

func (r ready) hardState() hardState {
	if w := r.write; w != nil && w.Term != nil {
		return hardState{term: w.GetTerm(), vote: w.GetVote(), commit: w.GetCommit()}
	}
	return r.hard
}

func (r ready) changesVote() bool {
	hard := r.hardState()
	return hard.term != r.hard.term || hard.vote != r.hard.vote
}

// commitsMembers looks in the log too, since the commit index can pass more than one Ready holds.
func (r ready) commitsMembers() bool {
	commit := r.hardState().commit
	for index := max(r.hard.commit, r.base) + 1; index <= min(commit, r.last()); index++ {
		if r.at(index).kind == pb.EntryConfChange {
			return true
		}
	}
	isChange := func(e *pb.Entry) bool { return e.GetType() == pb.EntryConfChange && e.GetIndex() <= commit }
	return slices.ContainsFunc(r.write.GetEntries(), isChange) || slices.ContainsFunc(r.committed.GetEntries(), isChange)
}

// mustSync reports whether there is anything to store. A commit index alone is not worth a write,
// unless it changes the members: a replica that forgot that could wait for the votes of nodes
// that have gone.
func (r ready) mustSync() bool {
	return len(r.write.GetEntries()) > 0 || r.changesVote() || r.changesMembers
}

// persist appends all the groups' changes in one batch.
func (d *Driver) persist() error {
	if len(d.readies) == 0 {
		return nil
	}
	var end store.Position
	var ticket Ticket
	ends := d.encodeReadies()
	if len(d.batch) > batchHeaderLen {
		d.beginWork(len(d.batch))
		var err error
		end, err = d.journal.Append(d.batch)
		if err != nil {
			return err
		}
		ticket = d.journal.RequestSync()
	}
	for _, r := range d.readies {
		r.awaitSync(ticket)
		for _, e := range r.write.GetEntries() {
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

// awaitSync notes which of the group's doings must wait for the sync of its batch.
func (r ready) awaitSync(ticket Ticket) {
	if r.mustSync() {
		r.syncs.all = ticket
	}
	if r.changesVote() {
		r.syncs.vote = ticket
	}
	if r.changesMembers {
		r.syncs.members = ticket
	}
}

func (d *Driver) advance(r ready) {
	g, hard := r.group, r.hardState()
	changed := hard.term != g.hard.term || r.leader != g.leader
	g.hard = hard
	g.leader = r.leader
	if changed {
		g.leaderReady = false
		d.host.Changed(g.number)
	}
	for _, m := range r.messages {
		switch {
		case m.GetType() == pb.MsgVote:
			g.withhold(m, g.syncs.vote)
		case m.GetCommit() > g.commit && !d.hasSynced(g.syncs.members):
			// A node that hears of its removal stops voting, and a leader that forgot the
			// commit could need that vote.
			g.withhold(m, g.syncs.members)
		default:
			d.send(g, m)
		}
	}
	g.probing = false
	for _, m := range r.write.GetResponses() {
		if m.GetType() == pb.MsgStorageAppendResp { // which says only that the log has the entries
			g.step(m)
		} else {
			g.withhold(m, g.syncs.all)
		}
	}
	if r.committed != nil {
		g.withhold(r.committed, g.syncs.members)
	}
	for _, read := range r.reads {
		d.host.Confirmed(g.number, read.Index, read.RequestCtx)
	}
}

// takeCommitted carries out an order to apply, as far as Raft is concerned. Members change at once,
// even while the entries before wait for more copies.
func (g *group) takeCommitted(order *pb.Message) {
	for _, e := range order.Entries {
		g.commit = e.GetIndex()
		if e.GetType() == pb.EntryConfChange {
			conf := g.node.ApplyConfChange(decodeConfChange(e.Data))
			g.at(g.commit).conf = conf
			g.voting = len(conf.Voters)
			g.changed = g.commit
		}
	}
	for _, m := range order.Responses {
		g.step(m)
	}
}

// maxDeferred is the most bytes of a group's entries that are left for the next round. Nothing else
// slows a follower down to what it can apply.
const maxDeferred = 256 << 10

// apply reports whether it has left entries only because the host is overdue. It applies one even so.
func (d *Driver) apply(g *group) (more bool, err error) {
	if g.stateless || g.halted || g.pauses > 0 || g.applied == g.commit {
		return false, nil
	}
	limit, left := d.held(g), 0
	for index := g.applied + 1; index <= limit; index++ {
		left += int(g.at(index).size)
	}
	for g.applied < limit {
		s := g.at(g.applied + 1)
		left -= int(s.size)
		if s.kind == pb.EntryNormal && s.size > 0 {
			d.beginWork(int(s.size))
			if err := d.relog(s); errors.Is(err, store.ErrNoSpace) {
				return false, nil
			} else if err != nil {
				return false, err
			}
			if err := d.host.Apply(g.number, s.term, s.entry.Data, s.end); errors.Is(err, ErrHalted) {
				d.halt(g)
				return false, nil
			} else if err != nil {
				return false, err
			}
		}
		g.applied++
		if s.conf != nil {
			g.conf = s.conf
		}
		g.leaderReady = g.leader == d.id && s.term == g.hard.term
		if g.applied < limit && left <= maxDeferred && d.host.Overdue(g.number) {
			return true, nil
		}
	}
	return false, nil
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
