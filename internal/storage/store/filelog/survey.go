package filelog

import (
	"bytes"
	"fmt"
	"math"
	"slices"

	"github.com/holdfast-mqtt/holdfast/internal/storage/store"
)

// Gap is damage that would make [Log.Replay] fail.
type Gap struct {
	// From and To bound what cannot be read. They are equal if that is only a
	// header, or if nothing is left to tell how much is missing.
	From, To store.Position
	Cause    error
}

// Survey reads the batches after from as [Log.Replay] does, but changes nothing
// on disk, and goes on past damage: it calls damaged, and resumes at the next
// valid frame. A torn tail is not damage. The log can then only be read.
func (l *Log) Survey(from store.Position, apply func(batch []byte, end store.Position) error, damaged func(Gap)) error {
	var bases []int64
	for _, s := range l.Segments() {
		bases = append(bases, int64(s.Base))
	}
	r := &reader{log: l, apply: apply, pos: int64(from)}
	first, exact := slices.BinarySearch(bases, r.pos)
	if first == 0 && !exact && (len(bases) > 0 || from > 0) {
		if len(bases) > 0 {
			r.pos = bases[0]
		}
		damaged(Gap{from, store.Position(r.pos), fmt.Errorf("the log file that holds position %d is missing from %q: %s", from, l.dir, remedy)})
	}
	bases = bases[max(first-1, 0):]
	if err := l.findSalt(bases); err != nil {
		return err
	}
	for i := range bases {
		if torn, err := r.survey(bases[i:], i == 0, damaged); torn || err != nil {
			return err
		}
	}
	return nil
}

// findSalt takes the salt from the first valid segment header, or from the frame
// that follows one that is not.
func (l *Log) findSalt(bases []int64) error {
	for _, base := range bases {
		s, err := l.openSource(base)
		if err != nil {
			return err
		}
		head := make([]byte, frameHeaderSize)
		n, _ := s.ReadAt(head, segmentHeaderSize) // a short read does not parse
		s.Close()
		if s.headerOK {
			l.salt = s.header.salt
			return nil
		}
		if _, ok := parseFrameHeader(head[:n], salt(head[:8]), base+segmentHeaderSize); ok {
			l.salt = salt(head[:8])
			return nil
		}
	}
	return nil
}

// survey reads the first of bases, and reports whether the log ends in it.
func (r *reader) survey(bases []int64, start bool, damaged func(Gap)) (ended bool, err error) {
	l := r.log
	s, err := l.openSource(bases[0])
	if err != nil {
		return false, err
	}
	defer s.Close()
	next := int64(math.MaxInt64)
	if len(bases) > 1 {
		next = bases[1]
	}

	var cause error
	switch {
	case start && len(bases) == 1 && r.pos == s.base && !s.headerOK && s.size <= segmentHeaderSize:
		return true, nil // a new log, interrupted
	case start:
		cause = l.checkStart(s, r.pos)
	case !s.headerOK:
		if vouched, _, err := r.searchTail(bases); !vouched && !r.sealedBefore(s.base) {
			return true, err
		}
		cause = l.damaged(s.base, 0, causeHeader)
	case s.header != segmentHeader{formatVersion, s.base, l.salt}:
		cause = l.damaged(s.base, 0, causeForeign)
	}
	if cause != nil {
		damaged(Gap{store.Position(r.pos), store.Position(r.pos), cause})
	}

	for r.pos = max(r.pos, s.base+segmentHeaderSize); r.pos < next; {
		if err := r.readFrames(s, next); err != nil || r.pos == next {
			return false, err
		}
		if vouched, _, err := r.searchTail(bases); !vouched {
			return true, err
		}
		gap := Gap{From: store.Position(r.pos), Cause: l.diagnose(r, bases)}
		if r.pos, err = r.nextFrame(s, next); err != nil {
			return false, err
		}
		if gap.To = store.Position(r.pos); r.pos == math.MaxInt64 {
			gap.To = max(gap.From, store.Position(s.base+s.size))
		}
		damaged(gap)
	}
	return false, nil
}

// sealedBefore reports whether the segment before base vouches for its header.
func (r *reader) sealedBefore(base int64) bool {
	e, ok := r.log.table.holding(base - 1)
	if !ok {
		return false
	}
	vouched, _, _ := r.searchTail([]int64{e.base}) // it has just been read
	return vouched
}

// nextFrame returns the position of the first valid frame header in s after
// r.pos, or next if there is none before that.
func (r *reader) nextFrame(s *source, next int64) (int64, error) {
	limit := min(s.base+s.size, next)
	buf := make([]byte, readSize+frameHeaderSize)
	for pos := r.pos + 1; pos < limit; pos += readSize {
		window := buf[:min(int64(len(buf)), limit-pos)]
		if n, err := s.ReadAt(window, pos-s.base); n < len(window) {
			return 0, r.log.ioError("read", err)
		}
		for i := 0; ; i++ {
			skip := bytes.Index(window[i:], r.log.salt[:])
			if skip < 0 {
				break
			}
			i += skip
			if _, ok := parseFrameHeader(window[i:], r.log.salt, pos+int64(i)); ok {
				return pos + int64(i), nil
			}
		}
	}
	return next, nil
}
