package shard

import (
	"fmt"
	"slices"
	"testing"

	"github.com/holdfast-mqtt/holdfast/internal/storage/store"
)

// Checkpoints and restarts may fall between the slices.
func TestShed(t *testing.T) {
	for _, n := range []*node{onDisk(t), inMemory(t)} {
		var records []byte
		for i := range shedSlice {
			name := inShard(fmt.Sprint("c", i))
			id, body := n.NewID(name), store.Body{Topic: []byte(name), Payload: []byte("x")}
			records = (&Retain{Body: body}).Append(Claim{name, CleanID(20, 1)}.Append(records))
			if i%8 == 0 {
				records = Subscribe{Session: id, Filter: "t"}.Append(Open{id, true, 9, 1, name}.Append(records))
				records = (&Publish{body, []Target{{Queue: id, QoS: 1}, {Queue: id, QoS: 1}}}).Append(records)
				records = (&SetWill{ClientID: name, Body: body}).Append(records)
			}
		}
		n.enter((&Post{Body: store.Body{Topic: []byte("t")}}).Append(records))
		var size int64
		for _, chunk := range n.image() {
			size += int64(len(chunk))
		}
		if guess := n.ImageSizes()[tested]; guess < size/2 || guess > 2*size {
			t.Errorf("an image of %d bytes was put at %d", size, guess)
		}

		calls := 1
		for ; !n.Shed(tested); calls++ {
			if n.disk != nil {
				n.checkpoint()
				*n = *n.restart()
			}
		}
		if calls < 3 {
			t.Errorf("it took only %d slices", calls)
		}
		expectEqual(t, "shed", n.describe(), inMemory(t).describe())
		if n.disk != nil {
			if n.checkpoint(); !n.Shed(tested) || n.disk.Unsaved() {
				t.Error("an empty shard made work")
			}
		}
		n.checkWipes()
	}
}

func TestOutboxNumbersJumpAfterARecovery(t *testing.T) {
	n, post := onDisk(t), (&Post{Body: store.Body{Topic: []byte("t")}}).Append(nil)
	n.enter(slices.Concat(post, post))
	_, err := n.ApplyEntry(tested, 1<<32+1, n.next(slices.Concat(post, post)), n.end)
	must(t, err)
	n.checkpoint()
	n = n.restart()
	const start = 1 << 40
	expect := func(after, wantForwarded uint64, want ...uint64) {
		t.Helper()
		items, forwarded, posted := n.Outbox(tested, after, 1<<20, nil)
		var got []uint64
		for _, p := range items {
			got = append(got, p.Number)
		}
		if !slices.Equal(got, want) || forwarded != wantForwarded || posted != start+2 {
			t.Errorf("after %d come %d, of (%d, %d]", after, got, forwarded, posted)
		}
	}
	expect(0, 0, 1, 2, start+1, start+2)
	expect(2, 0, start+1, start+2)
	n.enter(Forwarded{2}.Append(nil))
	expect(start+1, start, start+2)
	n.enter(Forwarded{start + 2}.Append(nil))
	expect(0, start+2)
}

func TestImageSharesKnownRetainedMessages(t *testing.T) {
	same, other := inShard("same"), inShard("other")
	retain := func(n *node, topic, payload string) {
		n.enter((&Retain{Body: store.Body{Topic: []byte(topic), Payload: []byte(payload)}}).Append(nil))
	}
	source, known, joiner := inMemory(t), inMemory(t), inMemory(t)
	retain(source, same, "a")
	retain(source, other, "b")
	retain(known, same, "a")
	retain(known, other, "c") // with the version of b
	joiner.Known = func(_ int, topic string) *Fact {
		return &Fact{Key: Key{Name: topic}, Retained: known.shards[tested].retained.get(topic)}
	}
	for _, chunk := range source.image() {
		joiner.give(logChunk, chunk)
	}
	if expectEqual(t, "copied", joiner.describe(), source.describe()); joiner.shards[tested].retained.get(same) != known.shards[tested].retained.get(same) {
		t.Error("it holds a second copy")
	}
}
