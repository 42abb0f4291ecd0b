package backup

import (
	"bufio"
	"bytes"
	"crypto/sha256"
	"errors"
	"fmt"
	"hash"
	"hash/crc32"
	"io"

	"github.com/holdfast-mqtt/holdfast/internal/base/clock"
	"github.com/holdfast-mqtt/holdfast/internal/storage/shard"
	"github.com/holdfast-mqtt/holdfast/internal/storage/store"
)

// ErrInvalid is wrapped by the error for what is not a whole backup that this
// build can read.
var ErrInvalid = errors.New("not a usable backup")

const remedy = "use another copy, or take a new backup"

// maxID leaves the ids of a restored store room to grow.
const maxID = 1 << 62

// Check reads a backup to its end, and fails unless it is whole.
func Check(from io.Reader) (Summary, error) {
	r, err := newReader(from)
	if err != nil {
		return Summary{}, err
	}
	if r.version == versionCluster {
		err = r.eachChunk(func(shard.Chunk) error { return nil })
	} else {
		err = r.copyTo(discard{})
	}
	return r.Summary, err
}

type discard struct{}

func (discard) Pair(_, _ []byte) error      { return nil }
func (discard) Body(store.StoredBody) error { return nil }

type reader struct {
	Summary
	version  uint32
	nextID   store.MessageID // of a single broker
	time     clock.Reading   // of a cluster
	downtime shard.Downtime  // likewise

	in     *bufio.Reader
	sum    hash.Hash    // of all before record
	record bytes.Buffer // the last one read, whole
	offset int64        // where that begins
}

// newReader reads as far as the start record.
func newReader(from io.Reader) (*reader, error) {
	r := &reader{in: bufio.NewReaderSize(from, bufferSize), sum: sha256.New()}
	err := r.fill(int64(headerLen))
	header := r.record.Bytes()
	if n := min(len(header), len(magic)); string(header[:n]) != magic[:n] {
		return nil, fmt.Errorf("%w: it does not begin as one does: name a file that holdfast backup wrote", ErrInvalid)
	}
	if err != nil {
		return nil, err
	}
	if r.version = le.Uint32(header[len(magic):]); r.version != versionSingle && r.version != versionCluster {
		return nil, fmt.Errorf("%w: it has format version %d and this holdfast reads up to version %d: run the holdfast that wrote it, or a newer one", ErrInvalid, r.version, versionCluster)
	}
	kind, payload, err := r.next()
	if err != nil {
		return nil, err
	}
	d := store.NewDecoder(payload)
	switch {
	case r.version == versionSingle && kind == kindStart:
		r.nextID = store.MessageID(d.Uint())
	case r.version == versionCluster && kind == kindTime:
		r.time = clock.Reading{Now: clock.Time(d.Uint()), Wall: int64(d.Uint())}
		if d.More() {
			r.downtime = shard.DecodeDowntime(&d)
		}
	default:
		d.Fail()
	}
	if d.Err() != nil || d.More() || r.nextID > maxID {
		return nil, r.damaged("is malformed")
	}
	return r, nil
}

// fill adds n bytes to the record. Its memory grows with what arrives, and not
// with what a damaged length claims.
func (r *reader) fill(n int64) error {
	for n > 0 {
		b, err := r.in.Peek(int(min(n, bufferSize)))
		r.record.Write(b)
		_, _ = r.in.Discard(len(b)) // they are buffered
		n, r.Size = n-int64(len(b)), r.Size+int64(len(b))
		if errors.Is(err, io.EOF) {
			return fmt.Errorf("%w: it is cut short, at %d bytes: %s", ErrInvalid, r.Size, remedy)
		}
		if err != nil {
			return err
		}
	}
	return nil
}

// maxRecord is above the largest message that MQTT allows, with its fields.
const maxRecord = 257 << 20

func (r *reader) next() (kind byte, payload []byte, err error) {
	r.sum.Write(r.record.Bytes())
	r.record.Reset()
	r.offset = r.Size
	if err := r.fill(recordHeaderLen); err != nil {
		return 0, nil, err
	}
	length := le.Uint32(r.record.Bytes()[1:])
	if length > maxRecord {
		return 0, nil, r.damaged("has an impossible length")
	}
	if err := r.fill(int64(length) + crc32.Size); err != nil {
		return 0, nil, err
	}
	b := r.record.Bytes()
	n := len(b) - crc32.Size
	if crc32.Checksum(b[:n], castagnoli) != le.Uint32(b[n:]) {
		return 0, nil, r.damaged("fails its checksum")
	}
	return b[0], b[recordHeaderLen:n], nil
}

func (r *reader) damaged(how string) error {
	return fmt.Errorf("%w: the record at offset %d %s: %s", ErrInvalid, r.offset, how, remedy)
}

// copyTo sends the records to a sink, and returns nil only if the end vouches
// for them all.
func (r *reader) copyTo(to store.Sink) error {
	for {
		kind, payload, err := r.next()
		if err != nil {
			return err
		}
		d := store.NewDecoder(payload)
		rest := func() []byte { return payload[len(payload)-d.Len():] }
		switch kind {
		case kindEnd:
			return r.finish(payload)
		case kindPair:
			r.Pairs++
			if key := d.Bytes(); d.Err() == nil {
				err = to.Pair(key, rest())
			}
		case kindBody:
			r.Bodies++
			b := store.StoredBody{ID: store.MessageID(d.Uint()), Refs: int64(d.Uint()), Expires: clock.Time(d.Uint())}
			if b.Blob = rest(); d.Err() == nil {
				err = to.Body(b)
			}
		default:
			d.Fail()
		}
		if d.Err() != nil {
			return r.damaged("is malformed")
		}
		if err != nil {
			return err
		}
	}
}

func (r *reader) finish(trailer []byte) error {
	if !bytes.Equal(trailer, r.trailer(r.sum)) {
		return fmt.Errorf("%w: its contents do not match the SHA-256 at its end: %s", ErrInvalid, remedy)
	}
	switch _, err := r.in.ReadByte(); {
	case err == nil:
		return fmt.Errorf("%w: more follows its end, at offset %d: %s", ErrInvalid, r.Size, remedy)
	case !errors.Is(err, io.EOF):
		return err
	}
	return nil
}
