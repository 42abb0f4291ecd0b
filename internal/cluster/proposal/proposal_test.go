package proposal

import (
	"fmt"
	"math/rand/v2"
	"slices"
	"testing"

	"github.com/holdfast-mqtt/holdfast/internal/cluster/clusterpb"
	"github.com/holdfast-mqtt/holdfast/internal/cluster/control"
	"github.com/holdfast-mqtt/holdfast/internal/cluster/raftgroup"
	"github.com/holdfast-mqtt/holdfast/internal/cluster/transport"
	"github.com/holdfast-mqtt/holdfast/internal/cluster/viewtest"
	"github.com/holdfast-mqtt/holdfast/internal/storage/shard"
	"github.com/holdfast-mqtt/holdfast/internal/storage/store"
)

// node is a member of three, with what it gives its hub and its logs.
type node struct {
	*viewtest.Node
	sender    *Sender
	intake    *Intake
	spread    bool // every member has every fact
	synced    raftgroup.Ticket
	delivered []string
	appended  [][]byte
}

const smallBytes = 100

func newNode() *node {
	n := &node{Node: viewtest.New(3, 2)}
	n.sender, n.intake = New(Options{
		View: n.View, Pace: n.Network.Pace(), Reads: control.NewQuorumReads(n.View, nil),
		State:          shard.NewReplicated(&store.Memory{Limit: 1 << 20}, nil, func(int, *shard.Fact) {}),
		UnappliedBytes: smallBytes, SmallBytes: smallBytes, Logger: n.Logger,
		Everywhere: func(_, _ uint64) bool { return n.spread },
		Behind:     func() bool { return false },
		Halted:     func(int) bool { return false },
		Synced:     func(ticket raftgroup.Ticket) bool { return ticket <= n.synced },
		Wake:       func() {},
		Deliver: func(_ uint64, message []byte) error {
			n.delivered = append(n.delivered, string(message))
			return nil
		},
		Append: func(_ int, entry []byte) bool {
			n.appended = append(n.appended, entry)
			return true
		},
	})
	n.sender.BeginEpoch()
	n.sender.Channels.Open()
	return n
}

// outcome is what a proposer has been told.
type outcome struct {
	told bool
	err  error
}

func (o *outcome) Committed(err error) { *o = outcome{told: true, err: err} }

// propose gives each of some shards so many bytes, for a proposal that is to be confirmed.
func (n *node) propose(size int, groups ...int) *outcome {
	o := new(outcome)
	p := &proposal{who: o, confirm: true}
	for _, group := range groups {
		b := n.sender.Streams.gather(group, p)
		b.bytes = append(b.bytes, make([]byte, size)...)
	}
	return o
}

// batchesTo sends what is due, and returns the numbers of the batches for an address.
func (n *node) batchesTo(t *testing.T, address string) (numbers []uint64) {
	n.sender.Streams.Send()
	for _, item := range n.Sent(address, transport.KindBatch) {
		origin, err := shard.OriginOf(item[1:])
		if err != nil {
			t.Fatal(err)
		}
		numbers = append(numbers, origin.Number)
	}
	return numbers
}

// applyFirst has a shard's leader answer for the first batch.
func (n *node) applyFirst(group int) {
	n.sender.Streams.OnApplied(&clusterpb.BatchApplied{Shard: uint32(group), Epoch: n.Self.Epoch, Number: 1, Seq: 1}, 0)
	n.sender.Settle()
}

func TestAProposalWaitsForEachShardAndThenForItsFacts(t *testing.T) {
	n := newNode()
	o := n.propose(0, n.LedBy(1), n.LedBy(2))
	n.sender.Streams.Send()
	n.spread = true
	n.applyFirst(n.LedBy(1))
	if o.told {
		t.Fatal("it is done with one shard of two")
	}
	n.spread = false
	n.applyFirst(n.LedBy(2))
	if o.told {
		t.Fatal("it is done before every member has its facts")
	}
	n.spread = true
	n.sender.Settle()
	if !o.told || o.err != nil {
		t.Errorf("its outcome is %+v", o)
	}
}

func TestAProposalWaitsForTheSyncThatALeadersWordNeeds(t *testing.T) {
	n := newNode()
	n.spread = true
	o := n.propose(0, n.LedBy(1))
	n.sender.Streams.Send()
	n.sender.Streams.OnApplied(&clusterpb.BatchApplied{Shard: uint32(n.LedBy(1)), Epoch: n.Self.Epoch, Number: 1}, 1)
	for synced, want := range []bool{false, true} {
		n.synced = raftgroup.Ticket(synced)
		n.sender.Settle()
		if o.told != want {
			t.Errorf("after %d syncs its outcome is %+v", synced, o)
		}
	}
}

func TestWhatIsNotAppliedGoesToTheNextLeaderInOrder(t *testing.T) {
	n := newNode()
	group := n.LedBy(1)
	for range 3 {
		n.propose(0, group)
		n.sender.Streams.Send()
	}
	n.applyFirst(group)
	n.SawTerm(group, viewtest.Term+1, n.PeerAt(2))
	if got := n.batchesTo(t, "n2"); !slices.Equal(got, []uint64{2, 3}) {
		t.Errorf("it is sent %v", got)
	}
}

func TestALargeBatchIsAskedAfterBeforeItIsRepeated(t *testing.T) {
	n := newNode()
	n.propose(2*smallBytes, n.LedBy(1))
	n.batchesTo(t, "n1")
	n.Stop(1)
	again := n.batchesTo(t, "n1")
	query := n.Told("n1").BatchQuery
	if again != nil || query == nil {
		t.Fatalf("it repeats %v, and asks %v", again, query)
	}
	n.sender.Streams.OnMissing(query)
	if got := n.batchesTo(t, "n1"); !slices.Equal(got, []uint64{1}) {
		t.Errorf("it then sends %v", got)
	}
}

func TestShardsTakeTurnsAtLargeBatches(t *testing.T) {
	n := newNode()
	n.propose(2*smallBytes, n.LedBy(1), n.LedBy(2))
	first, second := "n1", "n2"
	if n.LedBy(2) < n.LedBy(1) {
		first, second = second, first
	}
	if len(n.batchesTo(t, first)) != 1 || n.batchesTo(t, second) != nil {
		t.Fatal("they do not go one at a time")
	}
	n.applyFirst(min(n.LedBy(1), n.LedBy(2)))
	if len(n.batchesTo(t, second)) != 1 {
		t.Error("the second never goes")
	}
}

func TestTheEndOfAnEpochFailsEveryProposal(t *testing.T) {
	n := newNode()
	o := n.propose(0, n.LedBy(1))
	n.sender.EndEpoch()
	if o.err == nil || n.batchesTo(t, "n1") != nil {
		t.Errorf("its outcome is %+v", o)
	}
}

func TestALeaderAppendsABatchOnceATerm(t *testing.T) {
	n := newNode()
	offer := func(group int, epoch uint64) int {
		entry := shard.Origin{Version: shard.Version, Slot: 1, Epoch: epoch, Number: 1}.Append([]byte{byte(group)})
		if err := n.intake.OnBatch(n.PeerAt(1), entry); err != nil {
			t.Fatal(err)
		}
		return len(n.appended)
	}
	own, epoch := n.LedBy(0), n.MemberAt(1).Epoch
	if offer(n.LedBy(2), epoch) != 0 || offer(own, epoch-1) != 0 {
		t.Error("it takes one for another's shard, or from an epoch that has ended")
	}
	offer(own, epoch)
	if offer(own, epoch) != 1 {
		t.Error("it does not take it exactly once")
	}
	n.intake.NewTerm(own)
	if offer(own, epoch) != 2 {
		t.Error("it counts on what it appended in an earlier term")
	}
}

// Any batch or acknowledgement may be lost, repeated or overtaken.
func TestAChannelDeliversOnceAndInOrder(t *testing.T) {
	for seed := range uint64(20) {
		sender, receiver, random := newNode(), newNode(), rand.New(rand.NewPCG(seed, 0))
		// Each is n0 to itself, and n1 to the other.
		from, to := sender.Self.Epoch, sender.MemberAt(1).Epoch
		receiver.sender.EndEpoch()
		receiver.Self.Epoch = to
		receiver.MemberAt(0).Epoch = to
		receiver.MemberAt(1).Epoch = from
		receiver.sender.Channels.Open()
		sender.Stop(1) // so that its own clock tells it when to repeat

		var want []string
		var batches [][]byte
		for round := 0; round < 100 || sender.sender.Channels.Backlog(to) > 0; round++ {
			if round < 100 {
				want = append(want, fmt.Sprint("m", round))
				sender.sender.Channels.Add(from, to, []byte("m"), fmt.Append(nil, round))
			}
			if round > 10_000 {
				t.Fatalf("seed %d: only %d have arrived", seed, len(receiver.delivered))
			}
			sender.Pass(sender.Tick())
			sender.sender.Channels.Send()
			batches = append(batches, sender.Sent("n1", transport.KindChannel)...)
			for range 20 {
				if err := receiver.sender.Channels.OnBatch(batches[max(len(batches)-1-random.IntN(100), 0)]); err != nil {
					t.Fatal(err)
				}
			}
			receiver.sender.Channels.AcknowledgeAll()
			if ack := receiver.Told("n1").ChannelAck; ack != nil && random.IntN(3) > 0 {
				sender.sender.Channels.OnAck(ack)
			}
		}
		if !slices.Equal(receiver.delivered, want) {
			t.Errorf("seed %d: it delivered %v", seed, receiver.delivered)
		}
	}
}
