package raftgroup

import (
	"errors"
	"time"

	pb "go.etcd.io/raft/v3/raftpb"
)

// ErrHalted is what a [Host] returns for an entry or a chunk that one group cannot apply, if
// the others can go on.
//
// After an entry, the replica steps down, and applies nothing until it has had a snapshot. It still
// stores, votes and stands, since the others may need its log in order to try the entry themselves.
// After a chunk it stays stateless, and pulls another snapshot in a while.
var ErrHalted = errors.New("the replica has halted")

// pullAgain is that while.
const pullAgain = 5 * time.Second

func (d *Driver) halt(g *group) {
	g.halted = true
	d.stopTransfers(g)
	d.start(g) // as a follower
	d.host.Changed(g.number)
}

// Rest says whether a replica is to take no entries or snapshots. It still votes, and knows
// its leader, to which it seems to be down.
func (d *Driver) Rest(number int, rest bool) {
	g := d.groups[number]
	if g == nil {
		return
	}
	g.resting = rest
	if rest {
		d.endPull(g)
	}
}

// ignores reports whether a message is one that a replica which rests or has halted must not act on.
func (g *group) ignores(m *pb.Message) bool {
	kind := m.GetType()
	return g.resting && (kind == pb.MsgApp || kind == pb.MsgSnap) || (g.resting || g.halted) && kind == pb.MsgTimeoutNow
}

// WriteNothing appends an empty batch and requests a sync, for a host that times its journal.
func (d *Driver) WriteNothing() error {
	if _, err := d.journal.Append(startBatch(nil)); err != nil {
		return err
	}
	d.journal.RequestSync()
	return nil
}
