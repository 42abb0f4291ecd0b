package raftgroup

import (
	"flag"
	"fmt"
	"slices"
	"testing"

	"github.com/holdfast-mqtt/holdfast/internal/storage/store"
)

var seeds = flag.Uint64("seeds", 30, "how many runs the test of random faults makes")

// fallBehind has the third node miss some entries, and start again.
func (w *world) fallBehind() (leader, other, behind *replica) {
	leader, other, behind = w.replicas[0], w.replicas[1], w.replicas[2]
	w.write(3)
	behind.down = true
	w.write(30)
	w.converge()
	behind.restart()
	return leader, other, behind
}

func TestCatchUp(t *testing.T) {
	shed := func(r *replica) {
		for _, g := range r.groups {
			g.evict(0)
		}
	}
	for name, c := range map[string]struct {
		prepare             func(leader *replica)
		readsBack, snapshot bool
	}{
		"from memory":            {func(*replica) {}, false, false},
		"from the journal":       {shed, true, false},
		"once that is compacted": {func(r *replica) { shed(r); r.lost = store.Position(len(r.bytes)) }, true, true},
		"once that is damaged":   {func(r *replica) { shed(r); clear(r.bytes) }, true, true},
		"by a snapshot":          {(*replica).forget, false, true},
	} {
		t.Run(name, func(t *testing.T) {
			w := newWorld(t, 1, 2)
			leader, _, behind := w.fallBehind()
			c.prepare(leader)
			w.write(5)
			w.converge()
			if leader.reads > 0 != c.readsBack || behind.wipes > 0 != c.snapshot || len(behind.state[0]) != 38 {
				t.Errorf("it has %d entries, after %d reads and %d snapshots", len(behind.state[0]), leader.reads, behind.wipes)
			}
		})
	}
}

// The two that are left can commit nothing until the one that is behind has its snapshot.
func TestLeaderDiesDuringCatchUp(t *testing.T) {
	for _, stateless := range []bool{false, true} {
		t.Run(fmt.Sprint("stateless=", stateless), func(t *testing.T) {
			w := newWorld(t, 1, 2)
			leader, other, behind := w.fallBehind()
			leader.forget()
			other.forget()
			w.until("the snapshot began", func() bool { return !stateless || behind.Status(0).Stateless })
			leader.down = true
			w.converge()
		})
	}
}

// The new leader still has the entries that the stateless replica lacks, but they would be no
// use to it.
func TestStatelessReplicaIsNoCopy(t *testing.T) {
	w := newWorld(t, 1, 2)
	leader, other, behind := w.fallBehind()
	leader.forget()
	w.until("the snapshot began", func() bool { return behind.Status(0).Stateless })
	leader.down, w.pass = true, func(m message) bool { return m.bytes[0] != kindChunk }
	w.until("there was a new leader", func() bool { return other.Status(0).Leading })
	before := len(w.history[0])
	if w.write(20); len(w.history[0]) > before {
		t.Errorf("%q were applied with one copy", w.history[0][before:])
	}
	w.pass = nil
	w.converge()
}

func TestEntriesSpanACheckpoint(t *testing.T) {
	for _, restart := range []bool{false, true} {
		w := newWorld(t, 1, 2)
		w.pass = func(m message) bool { return m.to != 1 } // so they are logged, and not committed
		w.write(2)
		for _, r := range w.replicas {
			if r.checkpoint(); restart {
				r.restart()
			}
		}
		if w.pass = nil; len(w.history[0]) != 0 {
			t.Fatal("an entry was applied that no follower had answered for")
		}
		if w.converge(); len(w.history[0]) != 2 {
			t.Errorf("restart %v: the history is %q", restart, w.history[0])
		}
	}
}

// One node loses its power at each append and sync in turn, while the third takes a snapshot.
func TestPowerCutAtEveryWrite(t *testing.T) {
	for victim := range 3 {
		stateless := 0
		for at := 1; ; at++ {
			w := newWorld(t, uint64(at), 2)
			leader, _, behind := w.fallBehind()
			leader.forget()
			w.replicas[victim].cutIn = at
			for step := range 8 {
				cuts := w.cuts
				if w.write(1); w.cuts > cuts && behind.Status(0).Stateless {
					stateless++
				}
				if step%3 == at%3 {
					w.replicas[victim].checkpoint()
				}
			}
			w.converge()
			for _, r := range w.replicas { // what any has applied, a majority must have synced
				r.restart()
			}
			if w.converge(); w.cuts == 0 {
				break
			}
		}
		if stateless == 0 {
			t.Errorf("no cut of node %d came while the third was stateless", victim+1)
		}
	}
}

// A voter that hears of its removal stops voting, so the leader must not need that vote again.
func TestALeaderRemembersTheRemovalThatItHasToldOf(t *testing.T) {
	voters := func(r *replica) int {
		ids, _ := r.Members(0)
		return len(ids)
	}
	w := newWorld(t, 1, 1)
	leader, removed := w.replicas[0], w.replicas[1]
	w.voters, w.replicas[2].down = w.voters[:2], true
	w.until("two voters were left", func() bool { return voters(removed) == 2 })
	w.converge()

	// The leader's syncs stall once both have the change.
	before := leader.Status(0).Last
	w.pass = func(m message) bool {
		if m.from == removed.id && removed.Status(0).Last > before {
			leader.stalled = true
		}
		return true
	}
	w.voters = w.voters[:1]
	w.until("the change was committed", func() bool { return leader.groups[0].hard.commit > before })
	w.step()

	w.pass, leader.stalled, leader.losesUnsynced = nil, false, true
	leader.restart()
	removed.down = voters(removed) == 1
	w.until("there was a leader", func() bool { return leader.Status(0).LeaderReady || removed.Status(0).LeaderReady })
}

func TestFullDisk(t *testing.T) {
	for victim := range 3 {
		w := newWorld(t, 1, 2)
		r := w.replicas[victim]
		r.full = true
		w.write(30)
		if !r.Stuck() || len(r.state[0]) > 0 || len(w.history[0]) < 10 {
			t.Errorf("node %d is full: stuck %v, it has %d entries and the others %d", r.id, r.Stuck(), len(r.state[0]), len(w.history[0]))
		}
		r.full = false
		w.converge()
	}
}

func TestAHostThatIsOverdueGetsOneEntryAtATime(t *testing.T) {
	w := newWorld(t, 1, 2)
	r := w.replicas[2]
	r.groups[0].pauses++
	w.write(5)
	w.step() // in which it hears of the last commit
	r.groups[0].pauses--
	r.overdue = true
	behind := len(w.history[0]) - len(r.state[0])
	if behind < 2 {
		t.Fatalf("it is only %d entries behind", behind)
	}
	for left := behind - 1; left >= 0; left-- {
		more, err := r.Process()
		if got := len(w.history[0]) - len(r.state[0]); err != nil || got != left || left > 0 && !more {
			t.Fatalf("%d entries are left, want %d; more is %t, and the error %v", got, left, more, err)
		}
	}
}

func TestAHostThatIsOverdueIsNotLeftFarBehind(t *testing.T) {
	w := newWorld(t, 1, 2)
	r := w.replicas[2]
	r.groups[0].pauses++
	for i := range 8 {
		w.replicas[0].Propose(0, fmt.Appendf(nil, "%0*d", maxDeferred/2, i))
		w.step()
	}
	w.step()
	r.groups[0].pauses--
	r.overdue = true
	_, err := r.Process()
	if left := len(w.history[0]) - len(r.state[0]); err != nil || left != 2 {
		t.Errorf("%d entries are left, with the error %v", left, err)
	}
}

func TestCopies(t *testing.T) {
	w := newWorld(t, 1, 3)
	leader, third := w.replicas[0], w.replicas[2]
	third.down = true
	if w.write(5); len(leader.state[0]) > 0 {
		t.Errorf("with two copies of three, the leader has applied %q", leader.state[0])
	}
	third.restart()
	if w.converge(); len(leader.state[0]) != 5 {
		t.Errorf("with three, it has applied %q", leader.state[0])
	}
}

// If every node must have a copy, a new leader applies nothing until it has replaced the old.
func TestReplaceAVoter(t *testing.T) {
	for _, copies := range []int{2, 3} {
		for victim := range 2 {
			t.Run(fmt.Sprintf("copies=%d/leader=%v", copies, victim == 0), func(t *testing.T) {
				w := newWorld(t, 1, copies)
				w.write(10)
				fresh := w.replace(w.replicas[victim])
				w.write(10)
				w.converge()
				w.copies, w.replicas[2].down = 2, true // so the new one's vote is needed
				w.converge()
				before := len(w.history[0])
				w.write(1)
				if w.converge(); len(fresh.state[0]) != before+1 {
					t.Errorf("it has %d entries of %d", len(fresh.state[0]), before+1)
				}
			})
		}
	}
}

func TestAGroupReachesTheTermOfACandidateThatItHasDropped(t *testing.T) {
	w := newWorld(t, 1, 2)
	leader, dropped := w.replicas[0], w.replicas[2]
	dropped.stalled = true // so that it asks for no votes
	leader.Transfer(0, dropped.id)
	w.pass = func(m message) bool { return m.from != dropped.id }
	w.until("it stood", func() bool { return dropped.Status(0).Term > leader.Status(0).Term })
	w.replace(dropped)
	w.converge()
	term := dropped.Status(0).Term
	if s := leader.Status(0); !s.Leading || s.Term >= term {
		t.Fatalf("the leader is %+v, so it has heard of term %d", s, term)
	}
	leader.Outrun(0, dropped.id, term)
	w.step()
	w.converge()
	if s := leader.Status(0); s.Term < term || s.Leader == 0 {
		t.Errorf("it stays at %+v", s)
	}
}

// A late copy of the first request makes a second snapshot under the same number.
func TestSnapshotsAreNeverMixed(t *testing.T) {
	w := newWorld(t, 1, 2)
	leader, _, behind := w.fallBehind()
	leader.forget()
	var first []byte
	w.pass = func(m message) bool {
		switch {
		case m.bytes[0] != kindRequest || m.bytes[1] != 0:
		case first == nil:
			first = m.bytes
		default:
			leader.offers.Withdraw(0)
			must(t, leader.Receive(w.now, behind.id, first))
			w.pass = nil
		}
		return true
	}
	w.converge()
}

// Each replica checks every entry against the history as it applies it.
func TestRandomFaults(t *testing.T) {
	snapshots := 0
	for seed := range *seeds {
		t.Run(fmt.Sprint("seed=", seed), func(t *testing.T) {
			w := newWorld(t, seed, 2+int(seed%4/3))
			var late []message
			var cutOff uint64
			w.pass = func(m message) bool {
				if w.IntN(10) == 0 {
					late = append(late, m)
				}
				if w.IntN(10) == 0 && len(late) > 0 {
					i := w.IntN(len(late))
					w.wire, late = append(w.wire, late[i]), slices.Delete(late, i, i+1)
				}
				return w.IntN(12) > 0 && m.to != cutOff && m.from != cutOff
			}
			for step := range 300 {
				switch r := w.replicas[w.voters[w.IntN(3)]-1]; w.IntN(24) {
				case 0:
					cutOff = r.id * w.Uint64N(2)
				case 1:
					r.cutIn = 1 + w.IntN(6)
				case 2:
					r.full = w.IntN(3) == 0
				case 3, 4:
					r.checkpoint()
				case 5, 6:
					r.forget()
				case 7:
					r.groups[0].evict(0)
				case 9:
					r.stalled = w.IntN(3) == 0
				case 10:
					r.overdue = !r.overdue
				case 8:
					if group := w.IntN(groups); r.Status(group).Leading {
						r.Transfer(group, w.voters[w.IntN(3)])
					}
				}
				if step == 150 && seed%2 == 1 {
					w.replace(w.replicas[w.IntN(3)])
				}
				w.write(1)
			}
			w.pass = nil
			for _, r := range w.replicas {
				r.full, r.stalled = false, false
				snapshots += r.wipes
			}
			w.converge()
		})
	}
	if snapshots < int(*seeds) {
		t.Errorf("only %d snapshots were taken", snapshots)
	}
}
