package redisstore

import (
	"cmp"
	"context"
	"fmt"
	"slices"
	"strconv"
	"sync"
	"sync/atomic"

	"github.com/redis/go-redis/v9"

	"github.com/holdfast-mqtt/holdfast/internal/storage/store"
)

const (
	// maxSegmentSize keeps down the copying that Redis does as a string grows.
	maxSegmentSize = 4 << 20
	// stringOverhead is left out of a segment, lest Redis need its next size of allocation.
	stringOverhead = 32
	// Redis gives a long string that must grow this much more than it needs, and
	// rounds up. Left to itself, a full segment would take 5 MiB; stretched once to
	// 3 MiB, it takes 4.
	stringSlack = 1 << 20
)

// Log is the [store.Log] of a [Store]. A batch is as safe as Redis makes it by
// the time that Append returns, so Sync has nothing to do.
type Log struct {
	s           *Store
	segmentSize atomic.Int64

	mu       sync.RWMutex // never held across a call to Redis
	segments []store.Segment
}

var _ store.Log = (*Log)(nil)

func newLog(s *Store) *Log {
	l := &Log{s: s}
	l.SetSegmentSize(cmp.Or(s.opts.SegmentSize, maxSegmentSize))
	return l
}

// SetSegmentSize changes [Options.SegmentSize] from the next Append on.
func (l *Log) SetSegmentSize(n int64) { l.segmentSize.Store(min(n, maxSegmentSize)) }

func (l *Log) load() error {
	var table *redis.MapStringStringCmd
	err := l.s.fetch(0, func(ctx context.Context, pipe redis.Pipeliner) { table = pipe.HGetAll(ctx, l.s.keys.segments) })
	if err != nil {
		return err
	}
	for name, length := range table.Val() {
		base, baseErr := strconv.ParseUint(name, 16, 62)
		size, sizeErr := strconv.ParseUint(length, 10, 32)
		if baseErr != nil || sizeErr != nil {
			return l.s.damaged("the key " + l.s.keys.segments + " is malformed")
		}
		l.segments = append(l.segments, store.Segment{Base: store.Position(base), Size: int64(size)})
	}
	slices.SortFunc(l.segments, func(a, b store.Segment) int { return cmp.Compare(a.Base, b.Base) })
	return nil
}

func endOf(s store.Segment) store.Position { return s.Base + store.Position(s.Size) }

// Append implements [store.Log], in one round trip.
func (l *Log) Append(batch []byte) (store.Position, error) {
	var last store.Segment
	l.mu.RLock()
	if n := len(l.segments); n > 0 {
		last = l.segments[n-1]
	}
	l.mu.RUnlock()
	if last.Size+frameHeaderSize+int64(len(batch)) > l.segmentSize.Load()-stringOverhead {
		last = store.Segment{Base: endOf(last)}
	}
	frame, offset := newFrame(endOf(last), batch), last.Size
	last.Size += int64(len(frame))
	stretch := 0
	if 0 < offset && offset <= stringSlack && stringSlack < last.Size && l.segmentSize.Load() == maxSegmentSize {
		stretch = maxSegmentSize - stringSlack - stringOverhead
	}
	if err := l.s.do(l.s.newOp(appendScript, l.s.keys.segment(last.Base), baseName(last.Base), offset, last.Size, stretch, frame)); err != nil {
		return 0, err
	}
	l.mu.Lock()
	defer l.mu.Unlock()
	if offset == 0 {
		l.segments = append(l.segments, last)
	} else {
		l.segments[len(l.segments)-1] = last
	}
	return endOf(last), nil
}

// Sync implements [store.Log].
func (l *Log) Sync() error { return l.s.Err() }

// holding returns the segment that a position lies in.
func (l *Log) holding(pos store.Position) (store.Segment, bool) {
	l.mu.RLock()
	defer l.mu.RUnlock()
	i, exact := slices.BinarySearchFunc(l.segments, pos, func(s store.Segment, pos store.Position) int { return cmp.Compare(s.Base, pos) })
	if !exact {
		i--
	}
	if i < 0 || pos >= endOf(l.segments[i]) {
		return store.Segment{}, false
	}
	return l.segments[i], true
}

// ReadAt implements [store.Log], in one round trip. Once the store has stopped it
// fails too, since the keys may then hold another history.
func (l *Log) ReadAt(p []byte, pos store.Position) error {
	if len(p) == 0 {
		return nil
	}
	if s, ok := l.holding(pos); ok && int64(len(p)) <= int64(endOf(s)-pos) {
		var reply *redis.StringCmd
		offset, size := int64(pos-s.Base), int64(len(p))
		err := l.s.fetch(size, func(ctx context.Context, pipe redis.Pipeliner) {
			reply = pipe.GetRange(ctx, l.s.keys.segment(s.Base), offset, offset+size-1)
		})
		if err != nil || copy(p, reply.Val()) == len(p) {
			return err
		}
	}
	return fmt.Errorf("%d bytes at %s: %w", len(p), l.Where(pos), store.ErrMissing)
}

// Where implements [store.Log].
func (l *Log) Where(pos store.Position) string {
	if s, ok := l.holding(pos); ok {
		return fmt.Sprintf("Redis key %s, offset %d", l.s.keys.segment(s.Base), pos-s.Base)
	}
	return fmt.Sprintf("position %d of the log in Redis", pos)
}

// Segments implements [store.Log].
func (l *Log) Segments() []store.Segment {
	l.mu.RLock()
	defer l.mu.RUnlock()
	return slices.Clone(l.segments)
}

// Remove implements [store.Log]. It does nothing for a segment that is gone.
func (l *Log) Remove(base store.Position) error {
	l.mu.RLock()
	last := len(l.segments) > 0 && l.segments[len(l.segments)-1].Base == base
	l.mu.RUnlock()
	if last {
		return fmt.Errorf("cannot remove Redis key %s: it is still in use", l.s.keys.segment(base))
	}
	return l.remove(base)
}

func (l *Log) remove(base store.Position) error {
	if err := l.s.do(l.s.newOp(removeScript, l.s.keys.segment(base), baseName(base))); err != nil {
		return err
	}
	l.mu.Lock()
	defer l.mu.Unlock()
	l.segments = slices.DeleteFunc(l.segments, func(s store.Segment) bool { return s.Base == base })
	return nil
}

// Close implements [store.Log]. It is the [Store] that must be closed.
func (l *Log) Close() error { return l.Sync() }
