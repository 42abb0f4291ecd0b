package shard

import (
	"errors"
	"fmt"
	"strings"
	"testing"
	"unsafe"

	"github.com/holdfast-mqtt/holdfast/internal/storage/store"
)

func largeBody(topic, text string) store.Body {
	return store.Body{Topic: []byte(topic), Payload: fmt.Appendf(nil, "%-1000s", text), QoS: 1}
}

func (n *node) retainLarge(topic, text string) {
	n.enter((&Retain{Origin: "c", Body: largeBody(topic, text)}).Append(nil))
}

func (n *node) expectBodies(want int) {
	n.t.Helper()
	for _, kind := range []byte("bB") {
		got := 0
		must(n.t, store.Scan(n.kv, kind, func(_ []byte, d *store.Decoder) {
			d.Rest()
			got++
		}))
		if got != want {
			n.t.Fatalf("the store has %d keys of kind %c, want %d", got, kind, want)
		}
	}
}

func TestRetainedMessageTakes64Bytes(t *testing.T) {
	if size := unsafe.Sizeof(store.Retained{}); size > 64 {
		t.Errorf("it takes %d, and a million of them are in memory", size)
	}
}

func TestRetainedBodyLeavesMemoryAtACheckpoint(t *testing.T) {
	n, large, small := onDisk(t), inShard("large"), inShard("small")
	for i := range 10 {
		n.retainLarge(large, fmt.Sprint(i))
	}
	n.enter((&Retain{Body: store.Body{Topic: []byte(small), Payload: make([]byte, 64)}}).Append(nil))
	want := n.describe()
	n.checkpoint()
	for range 2 {
		set := &n.shards[tested].retained
		if set.get(large).Resident() != nil || set.get(small).Resident() == nil || n.disk.RetainedBodies().Unwritten() != 0 {
			t.Fatal("the large body is in memory, or the small one is not")
		}
		expectEqual(t, "paged out", n.describe(), want)
		n.expectBodies(1)
		n = n.restart()
	}
	n.enter((&Retain{Body: store.Body{Topic: []byte(large)}}).Append(nil))
	n.checkpoint()
	n.expectBodies(0)
}

func TestImageOutlastsTheRetainedBodiesThatAreReplaced(t *testing.T) {
	n, copied, topic := onDisk(t), onDisk(t), inShard("t")
	n.retainLarge(topic, "old")
	n.checkpoint()
	want, x := n.describe(), n.Export(tested)
	n.retainLarge(topic, "new")
	n.checkpoint()
	copied.install(n.rest(x))
	expectEqual(t, "copied", copied.describe(), want)
	n.checkpoint()
	n.expectBodies(1)
}

// A node's facts hold messages that its replicas have lost, or never had.
func TestBodiesThatNoShardHoldsLastUntilARestart(t *testing.T) {
	n, topic := onDisk(t), inShard("t")
	n.retainLarge(topic, "moved")
	bodies := n.disk.RetainedBodies()
	moved, told := n.shards[tested].retained.get(topic), bodies.New(1, "c", new(largeBody("other", "told")))
	bodies.Hold(moved)
	bodies.Hold(told)
	n.checkpoint()
	n.give(logWipe, nil)
	n.checkpoint()
	for want, r := range map[string]*store.Retained{"moved": moved, "told": told} {
		if got := describeRetained(n.State, r); !strings.Contains(got, want) {
			t.Errorf("got %.80s, want %s", got, want)
		}
	}
	n = n.restart()
	n.checkpoint()
	n.expectBodies(0)
}

func TestRetainedBodiesOfFormat1MoveOutAFewAtATime(t *testing.T) {
	const count = 40
	n, payload := onDisk(t), make([]byte, 1<<20)
	for i := range count {
		body := store.Body{Topic: []byte(inShard(fmt.Sprint(i))), Payload: payload}
		n.kv.Set(namedKey(keyRetained, string(body.Topic)), body.Append(store.AppendBytes(store.AppendUint(nil, uint64(i+1)), "c")))
	}
	for _, written := range []int{32, count} {
		n = n.restart()
		if !n.disk.Unsaved() {
			t.Fatal("no checkpoint is due")
		}
		n.checkpoint()
		n.expectBodies(written)
	}
	n = n.restart()
	whole := 0
	n.disk.RetainedBodies().Visit(n.shards[tested].retained.oldestFirst(), func(_ int, body *store.Body, problem error) bool {
		must(t, problem)
		whole += len(body.Payload) / len(payload)
		return true
	})
	if whole != count || n.format != 2 || n.disk.RetainedBodies().Unwritten() != 0 {
		t.Errorf("%d are whole, in format %d, and %d bytes are in memory", whole, n.format, n.disk.RetainedBodies().Unwritten())
	}
}

func TestAlteredRetainedBodyIsNotRead(t *testing.T) {
	n, topic := onDisk(t), inShard("t")
	n.retainLarge(topic, "old")
	n.checkpoint()
	other := largeBody(topic, "odd")
	n.kv.Set(store.Key('b', 1), other.Append(nil))
	var got error
	n.disk.RetainedBodies().Fetch(n.shards[tested].retained.oldestFirst(), func(_ int, err error) { got = err })
	if !errors.Is(got, store.ErrLost) {
		t.Errorf("got %v", got)
	}
}
