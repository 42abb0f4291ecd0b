package raftgroup

import (
	"errors"
	"slices"
	"time"

	pb "go.etcd.io/raft/v3/raftpb"

	"github.com/holdfast-mqtt/holdfast/internal/cluster/clusterpb"
	"github.com/holdfast-mqtt/holdfast/internal/cluster/pull"
	"github.com/holdfast-mqtt/holdfast/internal/storage/store"
)

// A replica that lacks entries which the leader no longer has pulls a snapshot, and has no state
// from the first chunk to the last. That costs the group no copy: the entries that it lacks were
// committed without it. Meanwhile it votes by the log that it had, and takes no entries.

// maxPulls is how many snapshots a node pulls at once.
const maxPulls = 2

// pullLinks carries the messages of package pull among the driver's own.
type pullLinks struct {
	Links
	urgent uint64 // the group that nothing may wait behind
}

func (l pullLinks) SendRequest(peer, group uint64, build func([]byte) []byte) {
	l.SendUrgent(peer, func(dst []byte) []byte { return build(store.AppendUint(dst, kindRequest, group)) })
}

func (l pullLinks) SendChunk(peer, group uint64, build func([]byte) []byte) {
	send := l.SendBulk
	if group == l.urgent {
		send = l.SendUrgent
	}
	send(peer, func(dst []byte) []byte { return build(store.AppendUint(dst, kindChunk, group)) })
}

// Pulling reports whether a snapshot of a group is on its way.
func (d *Driver) Pulling(number int) bool { return d.pulls.Pulling(uint64(number)) }

func (d *Driver) stopTransfers(g *group) {
	d.endPull(g)
	d.offers.Withdraw(uint64(g.number))
}

// startPulls begins with the last group, which says where the others belong.
func (d *Driver) startPulls(now time.Duration) {
	for _, g := range slices.Backward(d.groups) {
		if g == nil || g.leader == 0 || g.leader == d.id || g.resting {
			continue
		}
		if now < g.behindUntil && now >= g.pullAfter {
			d.pulls.Start(uint64(g.number), g.leader, g.applied)
		}
	}
}

func (d *Driver) endPull(g *group) {
	d.pulls.Stop(uint64(g.number))
	g.behindUntil = 0
}

// offer is a [pull.Open]. The leader need not be ready: that may take the very replica that asks.
func (d *Driver) offer(peer, number, _ uint64) (pull.Source, *clusterpb.Snapshot) {
	g := d.groups[number]
	if g.leader != d.id || g.halted || !g.includes(peer) {
		return nil, nil
	}
	term, _ := g.Term(g.applied) // no entry is compacted before it is applied
	return d.host.Snapshot(g.number), &clusterpb.Snapshot{
		Index:    g.applied,
		Term:     term,
		Voters:   g.conf.Voters,
		Learners: g.conf.Learners,
		Size:     d.host.SnapshotSize(g.number),
	}
}

func (d *Driver) answer(g *group, from uint64, request []byte) error {
	err := d.offers.Answer(from, uint64(g.number), request)
	if failure, ok := errors.AsType[*pull.SourceError](err); ok {
		d.log.Warn("copying a shard to a peer failed, and will start again", "group", g.number, "error", failure.Cause)
		return nil
	}
	return err
}

func (d *Driver) takeChunk(now time.Duration, g *group, from uint64, message []byte) error {
	chunk, err := d.pulls.Match(from, uint64(g.number), message)
	if chunk == nil {
		return err
	}
	if chunk.First && chunk.Snapshot.Index < g.applied {
		d.endPull(g)
		return nil
	}
	if chunk.First && !d.fits(g, chunk) {
		d.endPull(g)
		g.pullAfter = now + pull.GiveUp
		return nil
	}
	end, err := d.logChunk(g, chunk)
	if errors.Is(err, store.ErrNoSpace) {
		return nil // it is asked for again
	}
	if err != nil {
		return err
	}
	return d.applyChunk(now, g, chunk, end)
}

func (d *Driver) applyChunk(now time.Duration, g *group, chunk *pull.Chunk, end store.Position) error {
	if chunk.First {
		g.stateless = true
		d.host.Wipe(g.number)
	}
	snapshot := chunk.Snapshot
	err := d.host.ApplyChunk(g.number, chunk.Data, end)
	if errors.Is(err, ErrHalted) {
		d.endPull(g)
		g.pullAfter = now + pullAgain
		if chunk.Last { // as the journal has it
			g.install(snapshot.Index, snapshot.Term, membersOf(snapshot))
			g.stateless = true
			d.start(g)
		}
		return nil
	}
	if err != nil {
		return errors.New("a snapshot does not apply: " + err.Error())
	}
	d.pulls.Accept(chunk)
	if !chunk.Last {
		return nil
	}
	g.install(snapshot.Index, snapshot.Term, membersOf(snapshot))
	g.halted = false
	d.endPull(g)
	d.start(g)
	d.host.Installed(g.number)
	d.log.Info("replica copied", "group", g.number, "bytes", chunk.Pull.Bytes, "duration_ms", (now - chunk.Pull.Began).Milliseconds())
	d.startPulls(now)
	return nil
}

func membersOf(s *clusterpb.Snapshot) *pb.ConfState {
	return pb.EnsureConfState(&pb.ConfState{Voters: s.Voters, Learners: s.Learners})
}

// fits asks for room for a snapshot, and for the rest of those that are on their way. One that is
// no more than a chunk is not worth going without.
func (d *Driver) fits(g *group, first *pull.Chunk) bool {
	if first.Last {
		return d.host.Fits(g.number, 0)
	}
	return d.host.Fits(g.number, d.pulls.Remaining())
}

// logChunk returns the position at which the chunk ends.
func (d *Driver) logChunk(g *group, chunk *pull.Chunk) (store.Position, error) {
	if d.journal == nil {
		return 0, nil
	}
	number, b := uint64(g.number), startBatch(d.batch)
	if chunk.First {
		b = store.AppendUint(b, itemWipe, number)
	}
	b = store.AppendBytes(store.AppendUint(b, itemChunk, number), chunk.Data)
	chunkEnd := len(b)
	if chunk.Last {
		b = store.AppendUint(b, itemInstall, number, chunk.Snapshot.Index, chunk.Snapshot.Term)
		b = appendConf(b, membersOf(chunk.Snapshot))
	}
	d.batch = b
	end, err := d.journal.Append(b)
	if err == nil && chunk.Last {
		g.syncs.all = d.journal.RequestSync()
		g.syncs.members = g.syncs.all
	}
	return end - store.Position(len(b)-chunkEnd), err
}
