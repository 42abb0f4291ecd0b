package control

import (
	"errors"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/holdfast-mqtt/holdfast/internal/base/clock"
	"github.com/holdfast-mqtt/holdfast/internal/cluster/clusterpb"
	"github.com/holdfast-mqtt/holdfast/internal/cluster/layout"
	"github.com/holdfast-mqtt/holdfast/internal/cluster/view"
	"github.com/holdfast-mqtt/holdfast/internal/cluster/viewtest"
	"github.com/holdfast-mqtt/holdfast/internal/storage/store"
)

// node is the control leader of three members.
type node struct {
	*viewtest.Node
	offset  clock.Time // of its broker time
	left    string     // why its clock ended its epoch
	time    *Timekeeper
	leases  *Leases
	member  *Membership
	effects Effects
}

const start = 1_000_000

func (n *node) Now() clock.Time       { return (start + n.offset).Add(n.View.Now) }
func (n *node) Uptime() time.Duration { return n.View.Now }
func (n *node) Read() clock.Reading {
	return clock.Reading{Now: n.Now(), Wall: start + n.View.Now.Milliseconds()}
}
func (n *node) Shift(by clock.Time) { n.offset += by }

func (n *node) Jump(by clock.Time, leave string) {
	if leave != "" {
		n.left = leave
		n.member.End()
	}
	n.offset += by
}

func newNode() *node {
	n := &node{Node: viewtest.New(3, 2)}
	random := func() uint64 { return 100 }
	n.time = NewTimekeeper(n.View, func() bool { return false }, random, n.Logger)
	n.time.Start(n, clock.Shared{})
	n.member = NewMembership(n.View, n.time, random, n.Logger)
	n.leases = NewLeases(n.View, n.time)
	n.leases.Follow(n.member.Compare())
	for slot := range 3 {
		n.PeerAt(slot).Heartbeat.Clocks = view.Clocks{Time: n.Now(), Wall: n.Read().Wall, Follows: true}
	}
	return n
}

func anyone(*view.Peer) bool { return true }

// commit applies the records that have been proposed, and returns how many there were.
func (n *node) commit() int {
	records := len(n.effects.Records)
	n.Apply(n.effects.Records...)
	n.effects.Reset()
	return records
}

// grants confirms the leader, and returns whom it then grants a lease.
func (n *node) grants() (addresses []string) {
	n.leases.Confirm(&n.effects)
	if n.effects.Confirm != nil {
		n.leases.Confirmed(n.effects.Confirm, &n.effects)
	}
	for _, m := range n.effects.Messages {
		addresses = append(addresses, m.To.Address)
	}
	n.effects.Reset()
	return addresses
}

func TestALeaseIsGrantedOnlyOnceAMajorityHasConfirmedTheLeader(t *testing.T) {
	n := newNode()
	n.PeerAt(1).Heartbeat.Sent = 77
	n.leases.OnHeartbeat(n.PeerAt(1), anyone, &n.effects)
	n.leases.Confirm(&n.effects)
	first := n.effects.Confirm
	n.leases.OnHeartbeat(n.PeerAt(2), anyone, &n.effects)
	n.leases.Confirm(&n.effects)
	if len(n.effects.Messages) > 0 {
		t.Fatal("it grants before it is confirmed")
	}
	n.leases.Confirmed(first, &n.effects)
	if sent := n.effects.Messages; len(sent) != 1 || sent[0].To.Address != "n1" || sent[0].Body.LeaseGrant.SentNanos != 77 {
		t.Errorf("the first round grants %v", sent)
	}
}

func TestASilentMemberIsExpelledAfterALeaseAndThenGrantedNothing(t *testing.T) {
	n := newNode()
	beat := func(d time.Duration) {
		n.Pass(d)
		n.leases.OnHeartbeat(n.PeerAt(0), anyone, &n.effects)
		n.leases.OnHeartbeat(n.PeerAt(1), anyone, &n.effects)
		n.leases.Tick(&n.effects)
	}
	beat(viewtest.Lease)
	if len(n.effects.Records) > 0 {
		t.Fatal("it is expelled within its lease")
	}
	n.grants()
	beat(1)
	expulsion := n.effects.Records[0]
	n.leases.OnHeartbeat(n.PeerAt(2), anyone, &n.effects) // before that is committed
	if got := n.grants(); !slices.Equal(got, []string{"n0", "n1"}) {
		t.Errorf("it grants to %v", got)
	}
	n.Apply(expulsion)
	if n.MemberAt(2).Epoch != 0 {
		t.Error("it keeps its epoch")
	}
}

func TestANewLeaderExpelsNobodyForALease(t *testing.T) {
	n := newNode()
	n.Pass(5 * viewtest.Lease)
	n.leases.NewTerm()
	for _, want := range []int{0, 3} {
		n.Pass(viewtest.Lease)
		n.leases.Tick(&n.effects)
		if got := n.commit(); got != want {
			t.Errorf("it expels %d, want %d", got, want)
		}
	}
}

func TestAMemberCountsOnLessThanItsLease(t *testing.T) {
	n := newNode()
	n.Self.LeasedUntil = 0
	grant := &clusterpb.LeaseGrant{Epoch: n.Self.Epoch, SentNanos: int64(n.View.Now + 1), Time: int64(n.Now())}
	n.member.OnGrant(grant)
	if n.member.Ready() {
		t.Error("it takes a grant for a heartbeat that it has not sent")
	}
	grant.SentNanos--
	n.member.OnGrant(grant)
	n.Pass(viewtest.Lease*9/10 - 1)
	if !n.member.Leased(n.Self.Epoch) || n.member.Leased(n.Self.Epoch+1) {
		t.Error("the lease is not that of its epoch")
	}
	n.Pass(1)
	if n.member.Ready() {
		t.Error("it counts on over nine tenths of the lease")
	}
}

func TestAMemberWhoseClockStoodStillEndsItsEpoch(t *testing.T) {
	n := newNode()
	epoch, then := n.Self.Epoch, n.Now().Add(time.Hour)
	n.member.OnGrant(&clusterpb.LeaseGrant{Epoch: epoch, SentNanos: int64(n.View.Now), Time: int64(then)})
	if n.Now() != then || !strings.Contains(n.left, "1h0m0s") || n.member.Leased(epoch) {
		t.Errorf("its time is %d, and it has left because %q", n.Now(), n.left)
	}
}

func TestTheLeaderTakesTheTimeFromAMajority(t *testing.T) {
	n := newNode()
	right := n.Now()
	n.offset = clock.Time(0).Add(time.Hour)
	n.time.known = true
	n.Self.Serving = false
	n.leases.OnHeartbeat(n.PeerAt(1), anyone, &n.effects)
	if got := n.grants(); n.Now() != right || len(got) != 1 {
		t.Errorf("its time is %d from the majority's, and it grants to %v", n.Now()-right, got)
	}
}

func TestAQuorumReadWaitsForAMajorityThatKnowsNoMore(t *testing.T) {
	n := newNode()
	reads := NewQuorumReads(n.View, n.time)
	round := reads.Next()
	reads.Ask(&n.effects)
	later := reads.Next()
	expect := func(when string, want bool) {
		t.Helper()
		reads.Count()
		if reads.Confirmed(round) != want || reads.Confirmed(later) {
			t.Errorf("%s, the rounds are confirmed: %t and %t", when, reads.Confirmed(round), reads.Confirmed(later))
		}
	}
	expect("with its own word", false)
	reads.OnReply(n.PeerAt(1), &clusterpb.QuorumReply{Epoch: n.Self.Epoch - 1, Round: round, Last: viewtest.Applied})
	expect("with a reply to another epoch", false)
	reads.OnReply(n.PeerAt(1), &clusterpb.QuorumReply{Epoch: n.Self.Epoch, Round: round, Last: viewtest.Applied + 1})
	expect("with a voter that has a longer log", false)
	n.Raft.Statuses[layout.ControlGroup].Applied++
	expect("once that is applied", true)
}

func TestAQuorumReadAsksNoMoreVotersThanItNeeds(t *testing.T) {
	n := newNode()
	reads := NewQuorumReads(n.View, n.time)
	expect := func(when string, want ...string) {
		t.Helper()
		n.effects.Reset()
		reads.Ask(&n.effects)
		var asked []string
		for _, m := range n.effects.Messages {
			asked = append(asked, m.To.Address)
		}
		n.Network.Flush()
		if !slices.Equal(asked, want) {
			t.Fatalf("%s, it asks %v", when, asked)
		}
	}
	answer := func(slot int, last uint64) {
		reads.OnReply(n.PeerAt(slot), &clusterpb.QuorumReply{Epoch: n.Self.Epoch, Round: reads.asked, Last: last})
		reads.Count()
	}
	reads.Next()
	n.PeerAt(2).Touch()
	expect("with a frame for n2", "n2")
	answer(2, viewtest.Applied)
	expect("once that has answered")

	round := reads.Next()
	expect("with no frames", "n1")
	answer(1, viewtest.Applied+1)
	n.Pass(promptWithin)
	expect("while the reply may yet count")
	n.Pass(1)
	expect("once it is late", "n1", "n2")
	answer(2, viewtest.Applied)
	if !reads.Confirmed(round) {
		t.Error("the second voter's reply does not confirm the round")
	}
}

func TestTheReplicasOfAMemberThatStaysAwayAreMoved(t *testing.T) {
	n := &node{Node: viewtest.New(4, 2)}
	placer := NewPlacer(n.View, time.Minute)
	n.Stop(3)
	n.Apply(layout.ExpelRecord(n.MemberAt(3)))
	run := func(d time.Duration) (holds bool) {
		for range 3 {
			placer.Plan()
			placer.Tick(&n.effects)
			n.commit()
			n.Pass(d)
		}
		return slices.ContainsFunc(n.Layout.Placement[:], func(slots []int) bool { return slices.Contains(slots, 3) })
	}
	if !run(20*time.Second) || run(time.Second) {
		t.Errorf("they do not move after a minute: %v", n.Layout.Placement)
	}
}

func TestOfTwoOrdersThatRaceTheSecondIsJudgedAgain(t *testing.T) {
	n := &node{Node: viewtest.New(2, 1)}
	placer, generation := NewPlacer(n.View, 0), n.Layout.Generation
	drain := func(id, generation uint64) int {
		if err := placer.OnAssignment(&clusterpb.Assignment{Id: id, Generation: generation, Desired: uint32(layout.Drained)}, &n.effects); err != nil {
			t.Fatal(err)
		}
		return n.commit()
	}
	if drain(1, generation) != 1 || drain(2, generation) != 0 || drain(2, n.Layout.Generation) != 0 {
		t.Errorf("the members are %+v", n.Layout.Members)
	}
	if err := placer.OnAssignment(&clusterpb.Assignment{Id: 1, Desired: 3}, &n.effects); !errors.Is(err, store.ErrMalformed) {
		t.Errorf("an unknown state: %v", err)
	}
}
