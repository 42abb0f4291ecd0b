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

// appendFact encodes a fact. body is that of its retained message, if it has one.
func appendFact(dst []byte, f *shard.Fact, body *store.Body) []byte {
	if f.Retained != nil {
		return body.Append(store.AppendBytes(store.AppendUint(dst, f.Seq, 0, 0, factRetained, f.Retained.Version), f.Retained.Origin()))
	}
	dst = store.AppendBytes(store.AppendUint(dst, f.Seq, uint64(f.Subscriber)), f.Name)
	if f.Route == nil {
		return append(dst, factGone)
	}
	dst = store.AppendUint(store.AppendBytes(append(dst, factRoute), f.Route.Name), uint64(f.Route.Options))
	return store.AppendBytes(dst, f.Route.SubIDs)
}

func decodeFacts(d *store.Decoder, bodies *store.RetainedBodies) (facts []*shard.Fact) {
	for d.More() {
		f := &shard.Fact{Seq: d.Uint(), Key: shard.Key{Subscriber: shard.ID(d.Uint()), Name: d.Text()}}
		switch kind := d.Uint(); {
		case kind == factRoute && f.Subscriber != 0:
			f.Route = &shard.Route{Name: d.Text(), Options: packet.Options(d.Uint()), SubIDs: bytes.Clone(d.Bytes())}
		case kind == factRetained && f.Subscriber == 0:
			var body store.Body
			version, origin := d.Uint(), d.Text()
			body.Decode(d)
			f.Retained = bodies.New(version, origin, &body)
			f.Name = f.Retained.Topic()
		case kind != factGone:
			d.Fail()
		}
		facts = append(facts, f)
	}
	return facts
}

// Broadcast returns the messages that give a peer some consecutive facts of a writer. They are
// new, so their bodies are in memory. If one is not, the peer is left to pull from there on.
func Broadcast(w Writer, facts []*shard.Fact) (messages [][]byte) {
	var body store.Body
	for _, f := range facts {
		if f.Retained != nil {
			msg := f.Retained.Resident()
			if msg == nil {
				break
			}
			msg.View(&body)
		}
		if n := len(messages); n == 0 || len(messages[n-1]) >= chunkBytes {
			messages = append(messages, store.AppendUint(nil, w))
		}
		last := &messages[len(messages)-1]
		*last = appendFact(*last, f, &body)
	}
	return messages
}

// ReceiveBroadcast takes one of those.
func (s *Store) ReceiveBroadcast(message []byte) error {
	d := store.NewDecoder(message)
	w := d.Uint()
	facts := decodeFacts(&d, s.opts.Bodies)
	for i, f := range facts {
		if f.Seq == 0 || f.Seq != facts[0].Seq+uint64(i) {
			d.Fail()
		}
	}
	if d.Err() == nil && s.hasRoom(facts, maxBroadcastBacklog) {
		s.Add(w, facts)
	}
	return d.Err()
}
