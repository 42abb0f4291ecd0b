package redisstore

import (
	"bytes"
	"encoding/binary"
	"errors"
	"fmt"
	"hash/crc32"

	"github.com/holdfast-mqtt/holdfast/internal/storage/store"
)

// A segment is frames, and the next begins where it ends. Integers are
// little-endian. The CRC-32C of the batch is seeded with the frame's position, so
// a frame is valid only where it was written.
//
//	| length:4 | crc:4 | batch … |
const frameHeaderSize = 8

var (
	castagnoli = crc32.MakeTable(crc32.Castagnoli)
	le         = binary.LittleEndian
)

func checksumAt(pos store.Position, batch []byte) uint32 {
	return crc32.Update(uint32(pos)^uint32(pos>>32), castagnoli, batch)
}

func newFrame(pos store.Position, batch []byte) []byte {
	var header [frameHeaderSize]byte
	le.PutUint32(header[:], uint32(len(batch)))
	le.PutUint32(header[4:], checksumAt(pos, batch))
	return bytes.Join([][]byte{header[:], batch}, nil) // which does not clear the memory first
}

// cutFrame splits off the batch of the frame that data, from pos, starts with.
func cutFrame(pos store.Position, data []byte) (batch, rest []byte, ok bool) {
	if len(data) <= frameHeaderSize {
		return nil, nil, false
	}
	length, body := le.Uint32(data), data[frameHeaderSize:]
	if length == 0 || uint64(length) > uint64(len(body)) || le.Uint32(data[4:]) != checksumAt(pos, body[:length]) {
		return nil, nil, false
	}
	return body[:length], body[length:], true
}

// Replay implements [store.Log]. Redis writes a frame whole or not at all, so
// there are no torn tails, and anything amiss is damage.
func (l *Log) Replay(from store.Position, apply func(batch []byte, end store.Position) error) (store.Position, error) {
	pos, end := from, store.Position(0)
	for _, s := range l.Segments() {
		if end = endOf(s); end <= pos {
			continue
		}
		if s.Base > pos {
			break
		}
		data := make([]byte, end-pos)
		if err := l.ReadAt(data, pos); errors.Is(err, store.ErrMissing) {
			break
		} else if err != nil {
			return 0, err
		}
		for len(data) > 0 {
			batch, rest, ok := cutFrame(pos, data)
			if !ok {
				return 0, l.s.damaged("the batch at " + l.Where(pos) + " fails its checksum")
			}
			next := end - store.Position(len(rest))
			if err := apply(batch, next); err != nil {
				return 0, fmt.Errorf("the batch at %s: %w", l.Where(pos), err)
			}
			pos, data = next, rest
		}
	}
	if pos != end {
		return 0, l.s.damaged(fmt.Sprintf("the log lacks position %d", pos))
	}
	return end, nil
}
