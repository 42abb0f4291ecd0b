package raftgroup

import (
	"slices"
	"time"

	"go.etcd.io/raft/v3"
	pb "go.etcd.io/raft/v3/raftpb"
	"go.etcd.io/raft/v3/tracker"
	"google.golang.org/protobuf/proto"

	"github.com/holdfast-mqtt/holdfast/internal/base/guard"
	"github.com/holdfast-mqtt/holdfast/internal/storage/store"
)

// placement is where a group should be, and what is being done about it.
type placement struct {
	voters   []uint64
	copies   int
	fewest   int    // copies, however few voters it has
	voting   int    // how many voters it has
	changed  uint64 // the last committed entry that changed its members
	patience int    // ticks until the next change of members may be proposed
	recent   uint64 // what was committed a tick ago

	behindUntil time.Duration // this replica has been told to pull a snapshot, and believes it until then
	pullAfter   time.Duration // as there was no room for the last snapshot

	appended map[uint64]appended // by peer
}

// Place says which nodes should be a group's voters, and how many nodes must hold an
// entry before its leader applies it, once it has that many. The leader then moves it
// there, a step at a time.
func (d *Driver) Place(number int, voters []uint64, copies int) {
	if g := d.groups[number]; g != nil {
		g.voters, g.copies = voters, copies
	}
}

// Insist says how many nodes must hold an entry before a group's leader applies it, even while
// it has fewer voters.
func (d *Driver) Insist(number, copies int) {
	if g := d.groups[number]; g != nil {
		g.fewest = copies
	}
}

// held returns the last entry that is committed, and on a leader, has its copies. A majority
// that changed the members may have included one that has gone, so that is counted out.
func (d *Driver) held(g *group) uint64 {
	copies := max(min(g.copies, g.voting), g.fewest, 1)
	majorityWillDo := copies <= g.voting/2+1 && g.applied >= g.changed
	if g.leader != d.id || majorityWillDo || !guard.Copies.On() {
		return g.commit
	}
	var matches []uint64
	g.node.WithProgress(func(_ uint64, _ raft.ProgressType, pr tracker.Progress) { matches = append(matches, pr.Match) })
	if len(matches) < copies {
		return g.applied
	}
	slices.Sort(matches)
	return min(g.commit, matches[len(matches)-copies])
}

// Members returns a group's voters and learners, as of the last entry applied here. The
// caller must not change them.
func (d *Driver) Members(number int) (voters, learners []uint64) {
	if g := d.groups[number]; g != nil && !g.stateless {
		return g.conf.Voters, g.conf.Learners
	}
	return nil, nil
}

// Following returns the voters that keep up with a group, if this node leads it.
func (d *Driver) Following(number int) (ids []uint64) {
	if g := d.groups[number]; g != nil && g.leader == d.id {
		g.node.WithProgress(func(id uint64, _ raft.ProgressType, pr tracker.Progress) {
			if !pr.IsLearner && (id == d.id || g.keepsUp(pr)) {
				ids = append(ids, id)
			}
		})
	}
	return ids
}

func (g *group) includes(peer uint64) (found bool) {
	g.node.WithProgress(func(id uint64, _ raft.ProgressType, _ tracker.Progress) { found = found || id == peer })
	return found
}

func (g *group) keepsUp(pr tracker.Progress) bool {
	return pr.State == tracker.StateReplicate && pr.Match >= g.recent
}

// Outrun has a leader step down to a later term that a node outside its group has reached. That
// node stood for election, and was dropped before any voter heard of it. Raft sends it nothing, so
// it would wait for ever for a leader of that term.
func (d *Driver) Outrun(number int, peer, term uint64) {
	g := d.groups[number]
	if g == nil || g.leader != d.id || term <= g.hard.term || d.Stuck() || g.includes(peer) {
		return
	}
	g.step(&pb.Message{Type: new(pb.MsgAppResp), From: new(d.id), To: new(d.id), Term: new(term), Reject: new(true)})
}

// Transfer hands the lead of a group to another voter.
func (d *Driver) Transfer(number int, to uint64) {
	if g := d.groups[number]; g.leads() {
		g.dirty = true
		g.node.TransferLeader(to)
	}
}

// reconfigure proposes the next step towards a group's placement. A new voter learns
// first, and an old one goes only when the rest can do without it, and unless it is lost,
// all the new ones vote. A leader must be relieved before it can go. Raft ignores a step
// while another is under way.
func (d *Driver) reconfigure(g *group) {
	defer func() { g.recent = g.commit }()
	g.patience--
	if g.patience > 0 || g.voters == nil {
		return
	}
	missing, learning, following := slices.Clone(g.voters), false, 0
	var promote, dropLearner, dropIdle, dropVoter uint64
	g.node.WithProgress(func(id uint64, _ raft.ProgressType, pr tracker.Progress) {
		missing = slices.DeleteFunc(missing, func(other uint64) bool { return other == id })
		follows := id == d.id || g.keepsUp(pr) && d.links.Hears(id)
		switch wanted := slices.Contains(g.voters, id); {
		case wanted && pr.IsLearner:
			learning = true
			if follows {
				promote = id
			}
		case pr.IsLearner:
			dropLearner = id
		case !wanted && !follows:
			dropIdle = id
		case !wanted && id != d.id:
			dropVoter = id
		}
		if follows && !pr.IsLearner {
			following++
		}
	})
	learning = learning && guard.LearnFirst.On()
	enough := func(left int) bool { return left >= max((g.voting-1)/2+1, g.copies) } // with one voter fewer
	change := func(kind pb.ConfChangeType, id uint64) {
		g.patience = 2
		_ = g.node.ProposeConfChange(&pb.ConfChange{Type: &kind, NodeId: &id}) // it is tried again
	}
	switch {
	case len(missing) > 0:
		change(pb.ConfChangeAddLearnerNode, missing[0])
	case promote != 0 && dropIdle != 0 && d.links.Lost(dropIdle) && enough(following):
		// The other way round, losing the new voter as well would lose the majority. One that
		// may only be cut off is kept meanwhile, as its vote could save it.
		change(pb.ConfChangeRemoveNode, dropIdle)
	case promote != 0:
		change(pb.ConfChangeAddNode, promote)
	case dropLearner != 0:
		change(pb.ConfChangeRemoveNode, dropLearner)
	case learning:
	case dropIdle != 0 && enough(following):
		change(pb.ConfChangeRemoveNode, dropIdle)
	case dropVoter != 0 && enough(following-1):
		change(pb.ConfChangeRemoveNode, dropVoter)
	}
}

// Drop gives up a replica that the group has dropped. It goes on as a stateless one, which
// remembers its votes in case it is wanted again. The host is left to empty it.
func (d *Driver) Drop(number int) error {
	g := d.groups[number]
	if d.journal != nil {
		if _, err := d.journal.Append(store.AppendUint(startBatch(nil), itemDrop, uint64(number), g.applied)); err != nil {
			return err
		}
	}
	d.stopTransfers(g)
	g.drop(g.applied)
	d.start(g)
	d.host.Changed(number)
	return nil
}

func (l *raftLog) drop(applied uint64) {
	l.compact(applied)
	l.applied = applied
	l.stateless = true
}

func decodeConfChange(data []byte) *pb.ConfChange {
	change := new(pb.ConfChange)
	if err := proto.Unmarshal(data, change); err != nil {
		panic("raftgroup: a committed change of members does not decode: " + err.Error())
	}
	return change
}
