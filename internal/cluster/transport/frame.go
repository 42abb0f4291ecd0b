package transport

import (
	"bytes"
	"encoding/binary"

	"github.com/holdfast-mqtt/holdfast/internal/cluster/clusterpb"
	"github.com/holdfast-mqtt/holdfast/internal/storage/store"
)

// Kind is what an [Item] holds. A build passes over a kind that it does not know.
type Kind byte

// The kinds.
const (
	KindControl   Kind = iota + 1 // a [clusterpb.Control]
	KindRaft                      // a message of package raftgroup, behind the Raft id that it is for
	KindBatch                     // records for a shard
	KindChannel                   // messages from one hub to another
	KindFacts                     // routes and retained messages, from their writer
	KindFactsPull                 // the same, from whoever has what a node has missed
	KindMend                      // a message of package mend
	KindMark                      // the first item of a lane's frame
	KindHistories                 // the last item of any frame, for package lineage
)

// Frame is all that one node has for another at one moment. It may be lost, repeated or
// overtaken. Its numbers are those of package store.
//
//	frame = | cluster | sender | item … |
//	item  = | kind:1 | length:4, little-endian | contents |
type Frame struct {
	Header
	Items []Item
}

// Header says who sends a frame.
type Header struct {
	Cluster uint64 // zero if it is in none
	Sender  uint64 // its Raft id
}

// Item is one part of a frame.
type Item struct {
	Kind     Kind
	Contents []byte
}

// Build appends the contents of an item. It returns nil if there is nothing to send any more.
type Build = func(dst []byte) []byte

const (
	itemHeaderLen = 5
	// maxFrame is the size at which a frame leaves. One item, and the trailer, may take it past that.
	maxFrame = 1 << 20
	maxItems = maxFrame/itemHeaderLen + 2
)

// Parse reads a frame, whose items borrow its bytes. It reuses the memory of some earlier items.
func Parse(encoded []byte, reuse []Item) (Frame, error) {
	d := store.NewDecoder(encoded)
	frame := Frame{Header: decodeHeader(&d), Items: reuse[:0]}
	for rest := d.Rest(); len(rest) > 0; {
		if len(rest) < itemHeaderLen || len(frame.Items) == maxItems {
			return Frame{}, store.ErrMalformed
		}
		end := itemHeaderLen + uint64(binary.LittleEndian.Uint32(rest[1:]))
		if end > uint64(len(rest)) {
			return Frame{}, store.ErrMalformed
		}
		frame.Items = append(frame.Items, Item{Kind: Kind(rest[0]), Contents: rest[itemHeaderLen:end:end]})
		rest = rest[end:]
	}
	return frame, d.Err()
}

// Encode returns what [Parse] reads.
func (f Frame) Encode() []byte {
	encoded := f.append(nil)
	for _, item := range f.Items {
		encoded = appendItem(encoded, item.Kind, Bytes(item.Contents))
	}
	return encoded
}

func (h Header) append(dst []byte) []byte { return store.AppendUint(dst, h.Cluster, h.Sender) }

func decodeHeader(d *store.Decoder) Header { return Header{Cluster: d.Uint(), Sender: d.Uint()} }

// Bytes returns the Build of contents that are at hand.
func Bytes(contents []byte) Build {
	return func(dst []byte) []byte { return append(dst, contents...) }
}

func control(m *clusterpb.Control) Build {
	return func(dst []byte) []byte { return clusterpb.Append(dst, m) }
}

func appendItem(dst []byte, kind Kind, build Build) []byte {
	start := len(dst) + itemHeaderLen
	built := build(append(dst, byte(kind), 0, 0, 0, 0))
	if built == nil {
		return dst
	}
	binary.LittleEndian.PutUint32(built[start-4:], uint32(len(built)-start))
	return built
}

// maxKept is the size of the largest buffer that is reused.
const maxKept = 256 << 10

// Detach returns what a buffer holds, and empties it. Growing is most of what a buffer
// costs, so one of a usual size is copied and kept.
func Detach(buffer *[]byte) []byte {
	held := *buffer
	if cap(held) > maxKept {
		*buffer = nil
		return held
	}
	*buffer = held[:0]
	return bytes.Clone(held)
}
