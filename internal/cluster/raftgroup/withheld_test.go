package raftgroup

import (
	"testing"

	pb "go.etcd.io/raft/v3/raftpb"

	"github.com/holdfast-mqtt/holdfast/internal/storage/store"
)

func TestOnlySyncedCopiesCommit(t *testing.T) {
	for _, c := range []struct {
		name    string
		stalled []int
		applied int
	}{
		{name: "the leader", stalled: []int{0}, applied: 40},
		{name: "a follower", stalled: []int{1}, applied: 40},
		{name: "the leader and a follower", stalled: []int{0, 1}},
		{name: "both followers", stalled: []int{1, 2}},
	} {
		t.Run(c.name, func(t *testing.T) {
			w := newWorld(t, 1, 2)
			leader := w.replicas[0]
			term := leader.Status(0).Term
			for _, i := range c.stalled {
				w.replicas[i].stalled = true
			}
			w.write(40) // which takes several election timeouts
			if s := leader.Status(0); !s.Leading || s.Term != term || len(leader.state[0]) != c.applied {
				t.Errorf("the leader has applied %d entries, and is %+v", len(leader.state[0]), s)
			}
			for _, r := range w.replicas {
				if waiting := len(r.groups[0].withheld); waiting > 2 {
					t.Errorf("node %d withholds %d messages", r.id, waiting)
				}
				r.stalled = false
			}
			w.converge()
		})
	}
}

func TestACandidateAsksForNoVotesUntilItsTermIsSynced(t *testing.T) {
	w := newWorld(t, 1, 2)
	leader, candidate := w.replicas[0], w.replicas[1]
	term := leader.Status(0).Term
	candidate.stalled = true
	w.pass = func(m message) bool {
		in := store.NewDecoder(m.bytes)
		kind, group, message := in.Uint(), in.Uint(), pb.MessageType(in.Uint())
		if kind == kindRaft && group == 0 && message == pb.MsgVote && candidate.stalled {
			t.Fatal("it asks")
		}
		return true
	}
	leader.Transfer(0, candidate.id)
	w.until("it stood", func() bool { return candidate.Status(0).Term > term })
	w.step()
	candidate.stalled = false
	w.until("it led", func() bool { return candidate.Status(0).Leading })
}

func TestMembersChangeOnlyOnceTheCommitIsSynced(t *testing.T) {
	w := newWorld(t, 1, 2)
	stalled := w.replicas[1]
	stalled.stalled = true
	w.voters = append(w.voters, w.add().id)
	w.until("the leader had a learner", func() bool { return len(w.replicas[0].groups[0].conf.Learners) > 0 })
	w.write(5)
	if _, learners := stalled.Members(0); len(learners) > 0 || len(stalled.state[0]) > 0 {
		t.Errorf("it has the learners %v, and has gone on to apply %q", learners, stalled.state[0])
	}
	stalled.stalled = false
	w.converge()
}
