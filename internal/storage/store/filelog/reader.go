package filelog

import (
	"bufio"
	"bytes"
	"fmt"
	"io"
	"math"

	"github.com/cockroachdb/pebble/v2/vfs"

	"github.com/holdfast-mqtt/holdfast/internal/storage/store"
)

const readSize = 64 << 10

// reader walks a log's segments. It changes nothing on disk.
type reader struct {
	log   *Log
	apply func(batch []byte, end store.Position) error
	batch []byte

	pos      int64 // the end of the unbroken run of valid bytes
	batchEnd int64 // the end of the last batch in that run
	synced   int64 // the furthest position that the run vouches for
	sealed   bool  // the run stopped at a seal
}

// source is a segment open for reading.
type source struct {
	vfs.File
	base, size int64
	header     segmentHeader
	headerOK   bool
}

func (l *Log) openSource(base int64) (_ *source, err error) {
	f, err := l.fs.Open(l.path(base))
	if err != nil {
		return nil, l.ioError("read", err)
	}
	defer func() {
		if err != nil {
			f.Close()
		}
	}()
	info, err := f.Stat()
	if err != nil {
		return nil, l.ioError("read", err)
	}
	s := &source{File: f, base: base, size: info.Size()}
	head := make([]byte, min(s.size, segmentHeaderSize))
	if _, err := io.ReadFull(f, head); err != nil {
		return nil, l.ioError("read", err)
	}
	s.header, s.headerOK = parseSegmentHeader(head)
	if s.headerOK && s.header.version != formatVersion {
		return nil, fmt.Errorf("log file %q has format version %d and this holdfast reads version %d: run the holdfast that wrote it, or a newer one", l.path(base), s.header.version, formatVersion)
	}
	return s, nil
}

// readFrames applies the batches of s from r.pos on. It stops at the first byte
// that is not part of a valid frame, or at next, the base of the following
// segment: what a file holds past that is its seal or a tail that was cut off.
func (r *reader) readFrames(s *source, next int64) error {
	limit := min(s.base+s.size, next)
	in := bufio.NewReaderSize(io.NewSectionReader(s, r.pos-s.base, limit-r.pos), readSize)
	head := make([]byte, frameHeaderSize)
	for limit-r.pos >= frameHeaderSize {
		if _, err := io.ReadFull(in, head); err != nil {
			return r.log.ioError("read", err)
		}
		h, ok := parseFrameHeader(head, r.log.salt, r.pos)
		end := r.pos + frameHeaderSize + int64(h.length)
		r.sealed = ok && h.synced > r.pos
		if !ok || r.sealed || h.length > maxBatchSize || end > limit {
			return nil
		}
		if int(h.length) > cap(r.batch) {
			r.batch = make([]byte, h.length)
		}
		batch := r.batch[:h.length]
		if _, err := io.ReadFull(in, batch); err != nil {
			return r.log.ioError("read", err)
		}
		if checksum(batch) != h.batchCRC {
			return nil
		}
		if len(batch) > 0 {
			if err := r.apply(batch, store.Position(end)); err != nil {
				return fmt.Errorf("log file %q, batch at offset %d: %w", r.log.path(s.base), r.pos-s.base, err)
			}
			r.batchEnd = end
		}
		r.pos, r.synced = end, max(r.synced, h.synced)
	}
	return nil
}

// readSegments reads on from the first of bases, which is open as s, for as long
// as each segment begins where the one before it ended. It returns how many it
// entered.
func (r *reader) readSegments(s *source, bases []int64) (int, error) {
	for n := 1; ; n++ {
		next := int64(math.MaxInt64)
		if n < len(bases) {
			next = bases[n]
		}
		err := r.readFrames(s, next)
		s.Close()
		if err != nil || r.pos != next {
			return n, err
		}
		if s, err = r.log.openSource(next); err != nil {
			return n, err
		}
		if !s.headerOK || s.header != (segmentHeader{formatVersion, next, r.log.salt}) {
			s.Close()
			if s.headerOK { // no crash makes a valid header
				return n, r.log.damaged(next, 0, causeForeign)
			}
			return n, nil
		}
		r.pos += segmentHeaderSize
	}
}

// searchTail looks through what follows r.pos in the given segments for a frame
// that says the log was synced past r.pos. Failing that, it returns the number
// of bytes that follow.
func (r *reader) searchTail(bases []int64) (vouched bool, size int64, err error) {
	for _, base := range bases {
		s, err := r.log.openSource(base)
		if err != nil {
			return false, 0, err
		}
		offset := min(max(r.pos-base, 0), s.size)
		size += s.size - offset
		vouched, err := r.search(s, offset)
		s.Close()
		if vouched || err != nil {
			return vouched, 0, err
		}
	}
	return false, size, nil
}

func (r *reader) search(s *source, offset int64) (vouched bool, err error) {
	// Windows overlap, so that every frame header lies whole in one of them.
	buf := make([]byte, min(readSize+frameHeaderSize, s.size-offset))
	for ; offset < s.size; offset += readSize {
		window := buf[:min(int64(len(buf)), s.size-offset)]
		if n, err := s.ReadAt(window, offset); n < len(window) {
			return false, r.log.ioError("read", err)
		}
		for i := 0; ; i++ {
			skip := bytes.Index(window[i:], r.log.salt[:])
			if skip < 0 {
				break
			}
			i += skip
			if h, ok := parseFrameHeader(window[i:], r.log.salt, s.base+offset+int64(i)); ok && h.synced > r.pos {
				return true, nil
			}
		}
	}
	return false, nil
}
