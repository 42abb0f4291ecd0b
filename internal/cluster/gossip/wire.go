package gossip

import (
	"bytes"

	"github.com/holdfast-mqtt/holdfast/internal/base/packet"
	"github.com/holdfast-mqtt/holdfast/internal/storage/shard"
	"github.com/holdfast-mqtt/holdfast/internal/storage/store"
)

// The messages between stores, in the fields of package store. A fact travels with each
// SUBSCRIBE and each retained message, so it is encoded by hand.
//
//	broadcast = | writer | fact … |
//	pull      = | 1 | writer | a request of package pull |
//	          | 2 | writer | a chunk of package pull, which holds facts |
//	fact      = | seq | subscriber | name | 0 |
//	          | seq | subscriber | name | 1 | client id | options | identifiers |
//	          | seq | 0 | "" | 2 | version | origin | body |
const (
	kindRequest = iota + 1
	kindChunk
)

const (
	factGone = iota
	factRoute
	factRetained
)

// chunkBytes is about the most that one message holds. One fact may take it past that.
const chunkBytes = 256 << 10

func appendFact(dst []byte, f *shard.Fact) []byte {
	if f.Retained != nil {
		var body store.Body
		f.Retained.Msg.View(&body)
		return body.Append(store.AppendBytes(store.AppendUint(dst, f.Seq, 0, 0, factRetained, f.Retained.Version), f.Retained.Origin))
	}
	dst = store.AppendBytes(store.AppendUint(dst, f.Seq, uint64(f.Subscriber)), f.Name)
	if f.Route == nil {
		return append(dst, factGone)
	}
	dst = store.AppendUint(store.AppendBytes(append(dst, factRoute), f.Route.Name), uint64(f.Route.Options))
	return store.AppendBytes(dst, f.Route.SubIDs)
}

func decodeFacts(d *store.Decoder) (facts []*shard.Fact) {
	for d.More() {
		f := &shard.Fact{Seq: d.Uint(), Key: shard.Key{Subscriber: shard.ID(d.Uint()), Name: d.Text()}}
		switch kind := d.Uint(); {
		case kind == factRoute && f.Subscriber != 0:
			f.Route = &shard.Route{Name: d.Text(), Options: packet.Options(d.Uint()), SubIDs: bytes.Clone(d.Bytes())}
		case kind == factRetained && f.Subscriber == 0:
			f.Retained = &shard.Retained{Version: d.Uint(), Origin: d.Text()}
			var body store.Body
			body.Decode(d)
			f.Name, f.Retained.Msg = string(body.Topic), store.Copy(&body)
		case kind != factGone:
			d.Fail()
		}
		facts = append(facts, f)
	}
	return facts
}

// Broadcast returns the messages that give a peer some consecutive facts of a writer.
func Broadcast(w Writer, facts []*shard.Fact) (messages [][]byte) {
	for len(facts) > 0 {
		m := store.AppendUint(nil, w)
		for ; len(facts) > 0 && len(m) < chunkBytes; facts = facts[1:] {
			m = appendFact(m, facts[0])
		}
		messages = append(messages, m)
	}
	return messages
}

// ReceiveBroadcast takes one of those.
func (s *Store) ReceiveBroadcast(message []byte) error {
	d := store.NewDecoder(message)
	w := d.Uint()
	facts := decodeFacts(&d)
	for i, f := range facts {
		if f.Seq == 0 || f.Seq != facts[0].Seq+uint64(i) {
			d.Fail()
		}
	}
	if d.Err() == nil {
		s.Add(w, facts)
	}
	return d.Err()
}
