// Package backup writes a store to one checksummed stream, and makes a data
// directory, or keys in Redis, out of such a stream.
//
// Both take a fixed amount of memory, plus the largest message, though restoring
// a cluster's backup also holds its sessions and retained messages. A backup that
// was cut short, extended or altered is never restored. Calls share nothing, so
// they may run concurrently.
package backup

import (
	"bufio"
	"cmp"
	"context"
	"crypto/sha256"
	"encoding/binary"
	"fmt"
	"hash"
	"hash/crc32"
	"io"

	"github.com/holdfast-mqtt/holdfast/internal/storage/store"
)

// A backup is a header and then records. Fixed-size integers are little-endian,
// and those within a payload are varints.
//
//	header   | HOLDFBAK | version:4 |
//	record   | kind:1 | length:4 | payload | CRC-32C of those three:4 |
//
//	'S' start    | next id |                              once, first
//	'P' pair     | key length | key | value |             in order of key
//	'B' body     | id | references | expires | blob |     in order of id
//	'E' end      | pairs | bodies | SHA-256 of all before this record:32 |
//
// A cluster's has version 2, and the images of its shards in place of 'S', 'P' and 'B':
//
//	'T' time     | broker time | wall time | downtime |   once, first; an empty downtime is left out
//	'C' chunk    | shard | last | bodies | chunk |        each shard's in order
//
// The version covers the pairs, blobs and chunks too: a change to how the store or
// the state encodes them needs a new one.
const (
	magic          = "HOLDFBAK"
	versionSingle  = 1
	versionCluster = 2

	kindStart = 'S'
	kindPair  = 'P'
	kindBody  = 'B'
	kindTime  = 'T'
	kindChunk = 'C'
	kindEnd   = 'E'

	headerLen       = len(magic) + 4
	recordHeaderLen = 5
	bufferSize      = 64 << 10
)

var (
	castagnoli = crc32.MakeTable(crc32.Castagnoli)
	le         = binary.LittleEndian
)

// Summary counts what a backup holds.
type Summary struct {
	Pairs, Bodies int64
	Size          int64 // of the whole backup
}

func (s Summary) trailer(sum hash.Hash) []byte {
	return sum.Sum(store.AppendUint(nil, uint64(s.Pairs), uint64(s.Bodies)))
}

// Write writes a backup of an image. After an error it lacks its end.
func Write(ctx context.Context, to io.Writer, image *store.Image) error {
	w := newWriter(ctx, to, versionSingle)
	if err := w.record(kindStart, store.AppendUint(nil, uint64(image.NextID)), nil); err != nil {
		return err
	}
	if err := image.Export(w); err != nil {
		return err
	}
	return w.finish()
}

// writer is a [store.Sink].
type writer struct {
	Summary
	ctx          context.Context
	out          *bufio.Writer
	sum          hash.Hash
	fields, head []byte
	err          error
}

func newWriter(ctx context.Context, to io.Writer, version uint32) *writer {
	w := &writer{ctx: ctx, out: bufio.NewWriterSize(to, bufferSize), sum: sha256.New()}
	w.write(le.AppendUint32([]byte(magic), version))
	return w
}

func (w *writer) finish() error {
	if err := w.record(kindEnd, w.trailer(w.sum), nil); err != nil {
		return err
	}
	return w.out.Flush()
}

func (w *writer) Pair(key, value []byte) error {
	w.Pairs++
	w.fields = store.AppendBytes(w.fields[:0], key)
	return w.record(kindPair, w.fields, value)
}

func (w *writer) Body(b store.StoredBody) error {
	w.Bodies++
	w.fields = store.AppendUint(w.fields[:0], uint64(b.ID), uint64(b.Refs), uint64(b.Expires))
	return w.record(kindBody, w.fields, b.Blob)
}

func (w *writer) record(kind byte, fields, rest []byte) error {
	if size := len(fields) + len(rest); size > maxRecord {
		return fmt.Errorf("a record of %d bytes is more than a backup can hold; try again when there is less traffic", size)
	}
	w.head = append(le.AppendUint32(append(w.head[:0], kind), uint32(len(fields)+len(rest))), fields...)
	crc := crc32.Update(crc32.Checksum(w.head, castagnoli), castagnoli, rest)
	w.write(w.head)
	w.write(rest)
	w.write(le.AppendUint32(w.head[:0], crc))
	return cmp.Or(w.err, w.ctx.Err())
}

func (w *writer) write(b []byte) {
	w.sum.Write(b)
	_, w.err = w.out.Write(b) // which repeats its first error
}
