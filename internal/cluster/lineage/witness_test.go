package lineage

import (
	"errors"
	"strings"
	"testing"
	"time"

	"github.com/holdfast-mqtt/holdfast/internal/base/clock"
	"github.com/holdfast-mqtt/holdfast/internal/cluster/raftgroup"
	"github.com/holdfast-mqtt/holdfast/internal/cluster/transport"
	"github.com/holdfast-mqtt/holdfast/internal/cluster/viewtest"
	"github.com/holdfast-mqtt/holdfast/internal/storage/store"
	"github.com/holdfast-mqtt/holdfast/internal/storage/store/storetest"
)

// machine is a member with a journal that keeps nothing.
type machine struct {
	*viewtest.Node
	raftgroup.Journal // nil: the rest is never called
	witness           *Witness
	counted           raftgroup.Journal
}

func (*machine) Append([]byte) (store.Position, error) { return 0, nil }
func (*machine) RequestSync() raftgroup.Ticket         { return 1 }
func (*machine) Read() clock.Reading                   { return clock.Reading{} }
func (n *machine) Uptime() time.Duration               { return n.Now }

func newMachine() *machine {
	n := &machine{Node: viewtest.New(3, 2)}
	n.witness = NewWitness(Options{View: n.View, Process: 1, Random: func() uint64 { return 7 }, Wake: func() {}, Logger: n.Logger})
	n.counted = n.witness.Start(n, n)
	return n
}

// hear gives the node a frame from the member in a slot, which knows some histories.
func (n *machine) hear(slot int, known ...Entry) (agreed bool, err error) {
	item := store.AppendUint(nil, 1, uint64(n.Now))
	for _, e := range known {
		item = e.Append(item)
	}
	return n.witness.Hear(n.PeerAt(slot), true, []transport.Item{{Kind: transport.KindHistories, Contents: item}})
}

// beginSync begins one that counts.
func (n *machine) beginSync(t *testing.T) {
	_, err := n.hear(1)
	n.counted.RequestSync()
	if err := errors.Join(err, n.witness.BeginSync()); err != nil {
		t.Fatal(err)
	}
}

func TestACountIsSavedOnceItIsLoggedAndToldOnceItIsSynced(t *testing.T) {
	n := newMachine()
	n.beginSync(t)
	if told := n.witness.Testify(nil, "n1"); told != nil {
		t.Errorf("before the sync has ended it tells %v", told)
	}
	kv := new(storetest.MemoryKV)
	disk, err := store.OpenDisk(new(store.Memory), new(storetest.MemoryLog), kv, false)
	if err != nil {
		t.Fatal(err)
	}
	checkpoint := disk.Checkpoint(0)
	n.witness.Save(checkpoint)
	restarted := newMachine()
	if err := errors.Join(disk.Write(checkpoint), restarted.witness.Load(kv)); err != nil {
		t.Fatal(err)
	}

	n.witness.EndSync()
	told := Entry{Node: n.Self.ID, History: n.witness.book.Of(n.Self.ID)}
	if _, err := restarted.hear(1, told); err != nil || told.Len() != 1 {
		t.Errorf("it has told of %+v, which after a restart gives %v", told, err)
	}
}

func TestAPeersWordWaitsForASyncOnlyWhileAMemberIsAway(t *testing.T) {
	for away, want := range map[bool]raftgroup.Ticket{false: 0, true: 1} {
		n := newMachine()
		if away {
			n.PeerAt(2).HeardAt = 0
		}
		_, _ = n.hear(1, Entry{Node: n.MemberAt(1).ID, History: History{}.Step(1)})
		if got := n.witness.Witnessed(); got != want {
			t.Errorf("a member is away: %t; it waits for sync %d", away, got)
		}
	}
}

func TestANodeThatIsToldOfWritesThatItLacksIsAnOldCopy(t *testing.T) {
	n := newMachine()
	n.beginSync(t)
	n.witness.EndSync()
	own := n.witness.book.Of(n.Self.ID)
	if agreed, err := n.hear(1, Entry{Node: n.Self.ID, History: own}); !agreed || err != nil {
		t.Errorf("its own history is agreed: %t, %v", agreed, err)
	}
	if _, err := n.hear(1, Entry{Node: n.Self.ID, History: own.Step(own.Runs[0].ID)}); !errors.Is(err, ErrRolledBack) {
		t.Errorf("got %v", err)
	}
}

func TestAPeerThatKnowsAnotherBranchIsIgnoredAndBlamed(t *testing.T) {
	n := newMachine()
	third := n.MemberAt(2).ID
	if agreed, err := n.hear(2, Entry{Node: third, History: History{}.Step(1)}); !agreed || err != nil {
		t.Fatalf("the first that it hears is agreed: %t, %v", agreed, err)
	}
	if agreed, err := n.hear(1, Entry{Node: third, History: History{}.Step(2)}); agreed || err != nil {
		t.Errorf("another branch is agreed: %t, %v", agreed, err)
	}
	faults := n.witness.FaultsAt("n1")
	if len(faults) != 1 || !strings.Contains(faults[0].Cause, "n2 went on from an old copy") || n.witness.Faults() != nil || n.witness.HasForked() {
		t.Errorf("the peer's faults are %v, and its own %v", faults, n.witness.Faults())
	}
}

func TestARollCallLastsUntilAllHaveAnsweredOrForALease(t *testing.T) {
	for name, end := range map[string]func(*machine){
		"the last answers": func(n *machine) { _, _ = n.hear(2) },
		"a lease passes":   func(n *machine) { n.Pass(viewtest.Lease) },
	} {
		n := newMachine()
		n.witness.CallRoll()
		_, _ = n.hear(1)
		if !n.witness.CallingRoll() {
			t.Fatal("it ends with one member of two")
		}
		end(n)
		if n.witness.CallingRoll() {
			t.Errorf("it goes on after %s", name)
		}
	}
}
