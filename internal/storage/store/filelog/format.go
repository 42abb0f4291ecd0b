package filelog

import (
	"encoding/binary"
	"fmt"
	"hash/crc32"
	"math"
	"strconv"
	"strings"
)

// A segment is a header followed by frames. Its name is its base, the position
// of its first byte, so a position is a base plus a file offset. Integers are
// little-endian and checksums are CRC-32C.
//
//	segment header, the same in every version
//	0          8         12     20     28    32
//	| HOLDFLOG | version | base | salt | crc |
//
//	frame
//	0      8        16       20          24    28
//	| salt | synced | length | batch crc | crc | batch ...
//
// synced is the position up to which the log was known to be synced when the
// frame was written. It is how Replay tells damage from a torn tail. A frame
// with no batch is a marker, written only to carry it.
//
// The salt is random and fixed for the life of a log. It lets Replay find frames
// beyond a hole, and since no client knows it, no payload can pose as one. A
// frame's crc covers the 24 bytes before it and is seeded with its position, so
// a frame is valid only where it was written.
const (
	magic             = "HOLDFLOG"
	formatVersion     = 1
	segmentHeaderSize = 32
	frameHeaderSize   = 28
	maxBatchSize      = math.MaxInt32
	segmentSuffix     = ".log"
)

var (
	castagnoli = crc32.MakeTable(crc32.Castagnoli)
	le         = binary.LittleEndian
)

type salt [8]byte

type segmentHeader struct {
	version uint32
	base    int64
	salt    salt
}

func (h segmentHeader) appendTo(b []byte) []byte {
	start := len(b)
	b = append(b, magic...)
	b = le.AppendUint32(b, h.version)
	b = le.AppendUint64(b, uint64(h.base))
	b = append(b, h.salt[:]...)
	return le.AppendUint32(b, checksum(b[start:]))
}

func parseSegmentHeader(b []byte) (h segmentHeader, ok bool) {
	if len(b) < segmentHeaderSize || string(b[:8]) != magic || le.Uint32(b[28:]) != checksum(b[:28]) {
		return h, false
	}
	return segmentHeader{le.Uint32(b[8:]), int64(le.Uint64(b[12:])), salt(b[20:28])}, true
}

type frameHeader struct {
	synced   int64
	length   uint32
	batchCRC uint32
}

// appendTo appends the header of a frame that starts at pos.
func (h frameHeader) appendTo(b []byte, s salt, pos int64) []byte {
	start := len(b)
	b = append(b, s[:]...)
	b = le.AppendUint64(b, uint64(h.synced))
	b = le.AppendUint32(b, h.length)
	b = le.AppendUint32(b, h.batchCRC)
	return le.AppendUint32(b, checksumAt(pos, b[start:]))
}

func parseFrameHeader(b []byte, s salt, pos int64) (h frameHeader, ok bool) {
	if len(b) < frameHeaderSize || salt(b[:8]) != s || le.Uint32(b[24:]) != checksumAt(pos, b[:24]) {
		return h, false
	}
	return frameHeader{int64(le.Uint64(b[8:])), le.Uint32(b[16:]), le.Uint32(b[20:])}, true
}

func checksum(b []byte) uint32 { return crc32.Checksum(b, castagnoli) }

func checksumAt(pos int64, b []byte) uint32 {
	return crc32.Update(uint32(pos)^uint32(pos>>32), castagnoli, b)
}

func segmentName(base int64) string { return fmt.Sprintf("%016x%s", base, segmentSuffix) }

func parseSegmentName(name string) (base int64, ok bool) {
	n, err := strconv.ParseUint(strings.TrimSuffix(name, segmentSuffix), 16, 62)
	return int64(n), err == nil && name == segmentName(int64(n))
}
