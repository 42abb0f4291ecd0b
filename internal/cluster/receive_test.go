package cluster

import (
	"bytes"
	"encoding/json"
	"errors"
	"fmt"
	"maps"
	"runtime/debug"
	"slices"
	"strings"
	"testing"

	"github.com/holdfast-mqtt/holdfast/internal/base/inspect"
	"github.com/holdfast-mqtt/holdfast/internal/base/packet"
	"github.com/holdfast-mqtt/holdfast/internal/cluster/clusterpb"
	"github.com/holdfast-mqtt/holdfast/internal/cluster/layout"
	"github.com/holdfast-mqtt/holdfast/internal/cluster/transport"
	"github.com/holdfast-mqtt/holdfast/internal/storage/store"
)

// overhear returns the largest item of each sort that two nodes exchange, and each message
// between their hubs. A control message's sort is its field.
func overhear(t testing.TB) (items map[string]transport.Item, messages [][]byte) {
	w := newWorld(t, "a", "b")
	items = map[string]transport.Item{}
	w.overhear = func(_, _ string, encoded []byte) {
		frame, err := transport.Parse(bytes.Clone(encoded), nil)
		must(t, err)
		for _, item := range frame.Items {
			if sort := sortOf(t, item); len(item.Contents) > len(items[sort].Contents) {
				items[sort] = item
			}
			if item.Kind == transport.KindChannel {
				messages = append(messages, messagesIn(item.Contents)...)
			}
		}
	}
	w.start(emptyData(), emptyData())
	w.converse(func() {})

	// A cluster that works has no need of the rest.
	batch := &clusterpb.BatchID{Shard: 1, Slot: 1, Epoch: 17, Number: 9}
	for _, m := range []*clusterpb.Control{
		{Refusal: &clusterpb.Refusal{Reason: "no"}},
		{Fence: &clusterpb.Fence{Id: 1}},
		{RefillRequest: &clusterpb.RefillRequest{Process: 1, Name: "b", Version: 2, Faults: []*clusterpb.Fault{{Kind: inspect.FaultUntrusted}}}},
		{RefillReply: &clusterpb.RefillReply{Process: 1, Cluster: 7, Refusal: "no"}},
		{Assignment: &clusterpb.Assignment{Id: 1, Generation: 2, Desired: uint32(layout.Drained)}},
		{BatchQuery: batch},
		{BatchMissing: batch},
	} {
		item := transport.Item{Kind: transport.KindControl, Contents: clusterpb.Append(nil, m)}
		items[sortOf(t, item)] = item
	}
	return items, messages
}

func sortOf(t testing.TB, item transport.Item) string {
	if item.Kind != transport.KindControl {
		return fmt.Sprint("kind ", item.Kind)
	}
	var m clusterpb.Control
	must(t, clusterpb.Decode(item.Contents, &m))
	fields := m.ProtoReflect().Descriptor().Fields()
	for i := range fields.Len() {
		if m.ProtoReflect().Has(fields.Get(i)) {
			return string(fields.Get(i).Name())
		}
	}
	return ""
}

func messagesIn(channelItem []byte) (messages [][]byte) {
	d := store.NewDecoder(channelItem)
	for range 4 {
		d.Uint()
	}
	for d.More() {
		messages = append(messages, d.Bytes())
	}
	return messages
}

// from returns a frame of one item, as a machine would send it.
func (m *machine) from(item transport.Item) transport.Incoming {
	header := transport.Header{Cluster: m.view.Genesis.Cluster, Sender: m.view.Self.ID}
	return transport.Incoming{From: m.opts.Address, Bytes: transport.Frame{Header: header, Items: []transport.Item{item}}.Encode()}
}

// A later release must read what this one sends, so a field is never renumbered or retyped.
func TestGoldenItems(t *testing.T) {
	type golden struct {
		Item    transport.Item
		Meaning json.RawMessage `json:",omitempty"` // of a control message
	}
	meaningOf := func(item transport.Item) json.RawMessage {
		if item.Kind != transport.KindControl {
			return nil
		}
		var m clusterpb.Control
		must(t, clusterpb.Decode(item.Contents, &m))
		meaning, err := json.Marshal(&m)
		must(t, err)
		return meaning
	}
	all := sample(t, "testdata/items2.json", func() map[string]golden {
		items, _ := overhear(t)
		all := map[string]golden{}
		for sort, item := range items {
			all[sort] = golden{Item: item, Meaning: meaningOf(item)}
		}
		return all
	})
	fields := new(clusterpb.Control).ProtoReflect().Descriptor().Fields()
	for i := range fields.Len() {
		if name := string(fields.Get(i).Name()); all[name].Meaning == nil {
			t.Errorf("the sample has no %s", name)
		}
	}
	w := newWorld(t, "a", "b")
	w.start(nil, nil)
	for sort, g := range all {
		if meaning := meaningOf(g.Item); !bytes.Equal(meaning, g.Meaning) {
			t.Errorf("the sample of %s now means %s", sort, meaning)
		}
		// Whether the hub can read its messages is for its own tests.
		if err := w.machines[0].read(w.machines[1].from(g.Item)); err != nil && g.Item.Kind != transport.KindChannel {
			t.Errorf("the sample of %s: %v", sort, err)
		}
	}
}

func TestWhatALaterBuildAddsIsPassedOver(t *testing.T) {
	w := newWorld(t, "a", "b")
	w.start(nil, nil)
	const field100 = "\xa2\x06\x03new"
	for _, item := range []transport.Item{{Kind: 200, Contents: []byte("new")}, {Kind: transport.KindControl, Contents: []byte(field100)}} {
		must(t, w.machines[0].read(w.machines[1].from(item)))
	}
}

// allowLies ends a test in which Raft has caught a peer in a well-formed lie. Peers are
// authenticated, and Raft makes no promise for one that is wrong.
func allowLies() {
	if cause := recover(); cause != nil && !strings.Contains(string(debug.Stack()), "go.etcd.io/raft/") {
		panic(cause)
	}
}

// Each item is cut short at every length. One cluster takes them all, which is far quicker
// than fuzzing.
func TestTruncatedItems(t *testing.T) {
	items, messages := overhear(t)
	w := newWorld(t, "a", "b")
	w.start(nil, nil)
	a, b := w.machines[0], w.machines[1]
	for sort, item := range items {
		for length := range item.Contents {
			err := a.read(b.from(transport.Item{Kind: item.Kind, Contents: item.Contents[:length]}))
			if err != nil && !errors.Is(err, store.ErrMalformed) {
				t.Errorf("%d bytes of %s: %v", length, sort, err)
			}
		}
	}
	for _, m := range messages {
		for length := range m {
			if err := a.hub.receive(b.view.Self.Epoch, m[:length]); err != nil && !errors.Is(err, store.ErrMalformed) {
				t.Errorf("%d bytes of a message of kind %d: %v", length, m[0], err)
			}
		}
	}
}

func addItems(f *testing.F) {
	items, _ := overhear(f)
	for _, sort := range slices.Sorted(maps.Keys(items)) {
		f.Add(byte(items[sort].Kind), items[sort].Contents)
	}
}

// FuzzFrame gives an item, and the same bytes as a whole frame, to a member that serves
// and to a node that has no cluster yet.
func FuzzFrame(f *testing.F) {
	addItems(f)
	f.Fuzz(func(t *testing.T, kind byte, contents []byte) {
		defer allowLies()
		w, alone := newWorld(t, "a", "b"), newWorld(t, "b", "a")
		w.start(nil, nil)
		alone.boot(nil)
		for _, w := range []*world{w, alone} {
			in := w.machines[len(w.machines)-1].from(transport.Item{Kind: transport.Kind(kind), Contents: contents})
			w.machines[0].Receive(w.names[1], in.Bytes)
			w.machines[0].Receive("c", contents)
			for range 4 {
				w.step()
			}
		}
	})
}

// FuzzDoubt gives an item to a member that keeps histories, and to one that stands by.
func FuzzDoubt(f *testing.F) {
	addItems(f)
	f.Fuzz(func(t *testing.T, kind byte, contents []byte) {
		defer allowLies()
		w := newWorld(t, "a", "b")
		w.start(emptyData(), emptyData())
		a, b := w.machines[0], w.machines[1]
		b.opts.Disk.Fail(store.ErrDamaged)
		item := transport.Item{Kind: transport.Kind(kind), Contents: contents}
		a.Receive("b", b.from(item).Bytes)
		b.Receive("a", a.from(item).Bytes)
		w.step()
		if a.Spared() != nil {
			t.Error("a node that serves gives its store up")
		}
	})
}

// FuzzHubMessages gives a hub that serves every shard some messages, each behind its length.
func FuzzHubMessages(f *testing.F) {
	_, messages := overhear(f)
	for i := range messages {
		var run []byte
		for _, m := range messages[i:min(i+4, len(messages))] {
			run = store.AppendBytes(run, m)
		}
		f.Add(run)
	}
	f.Fuzz(func(t *testing.T, run []byte) {
		w := newWorld(t, "a")
		w.start(nil)
		w.connect(0, packet.Connect{ClientID: "watcher", CleanStart: true}).subscribe("#")
		n := w.machines[0]
		for d := store.NewDecoder(run); d.More(); w.step() {
			_ = n.hub.receive(n.view.Self.Epoch, d.Bytes())
		}
	})
}
