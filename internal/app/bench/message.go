package bench

import (
	"bytes"
	"crypto/rand"
	"encoding/binary"
	"time"
)

// A payload proves what it is, so that checking it needs no record of what was
// sent. Numbers are little-endian.
//
//	| sequence:8 | sent:8 | publisher:4 | check:4 | filler |
//
// The check covers the fields before it and the run's salt. It also chooses the
// filler, a stretch of the run's random bytes, which exposes a body spliced from
// two messages.
const (
	stampSize     = 24
	fillerOffsets = 4096
)

// stamp identifies a message.
type stamp struct {
	seq       uint64        // counts from 0 for each publisher
	sent      time.Duration // or due, in an open loop; since the run began
	publisher uint32
}

// payloads makes and verifies the payloads of one run. It is immutable.
type payloads struct {
	size   int
	salt   uint64
	random []byte
}

func newPayloads(size int) *payloads {
	random := make([]byte, size+fillerOffsets)
	rand.Read(random)
	return &payloads{size: size, salt: binary.LittleEndian.Uint64(random), random: random}
}

func (p *payloads) check(s stamp) uint32 {
	const odd = 0x9E3779B97F4A7C15
	h := (p.salt ^ s.seq) * odd
	h = (h ^ h>>32 ^ uint64(s.sent)) * odd
	h = (h ^ h>>32 ^ uint64(s.publisher)) * odd
	return uint32(h >> 32)
}

func (p *payloads) filler(check uint32) []byte {
	return p.random[check%fillerOffsets:][:p.size-stampSize]
}

func (p *payloads) append(dst []byte, s stamp) []byte {
	check := p.check(s)
	dst = binary.LittleEndian.AppendUint64(dst, s.seq)
	dst = binary.LittleEndian.AppendUint64(dst, uint64(s.sent))
	dst = binary.LittleEndian.AppendUint32(dst, s.publisher)
	dst = binary.LittleEndian.AppendUint32(dst, check)
	return append(dst, p.filler(check)...)
}

// verify returns the stamp of b, and whether all of b is as append made it.
func (p *payloads) verify(b []byte) (stamp, bool) {
	if len(b) != p.size || len(b) < stampSize {
		return stamp{}, false
	}
	s := stamp{
		seq:       binary.LittleEndian.Uint64(b),
		sent:      time.Duration(binary.LittleEndian.Uint64(b[8:])),
		publisher: binary.LittleEndian.Uint32(b[16:]),
	}
	check := binary.LittleEndian.Uint32(b[20:])
	return s, check == p.check(s) && bytes.Equal(b[stampSize:], p.filler(check))
}
