package filelog

import (
	"cmp"
	"errors"
	"fmt"
	"io"
	"os"
	"slices"
	"sync"

	"github.com/cockroachdb/pebble/v2/vfs"

	"github.com/holdfast-mqtt/holdfast/internal/storage/store"
)

// ReadAt implements [store.Log], with one read of a file. At most 16 run at once.
func (l *Log) ReadAt(p []byte, pos store.Position) error {
	e, ok := l.table.holding(int64(pos))
	if !ok || int64(len(p)) > e.end-int64(pos) {
		return fmt.Errorf("%d bytes at %s: %w", len(p), l.Where(pos), store.ErrMissing)
	}
	err := l.readers.Use(e.base, func(f vfs.File) error {
		if n, err := f.ReadAt(p, int64(pos)-e.base); n < len(p) {
			return err
		}
		return nil
	})
	switch {
	case err == nil:
		return nil
	case errors.Is(err, os.ErrNotExist), errors.Is(err, io.EOF):
		return fmt.Errorf("%d bytes at %s: %w", len(p), l.Where(pos), store.ErrMissing)
	}
	return fmt.Errorf("cannot read %s: %w: check the disk", l.Where(pos), err)
}

// Where implements [store.Log].
func (l *Log) Where(pos store.Position) string {
	if e, ok := l.table.holding(int64(pos)); ok {
		return fmt.Sprintf("log file %q, offset %d", l.path(e.base), int64(pos)-e.base)
	}
	return fmt.Sprintf("position %d of the log in %q", pos, l.dir)
}

// Segments implements [store.Log]. It does no I/O and waits for none.
func (l *Log) Segments() []store.Segment { return l.table.segments() }

// Remove implements [store.Log]. It refuses a segment whose successor is not
// synced, and does nothing for one that is gone. A failure is not sticky.
//
// The deletion needs no sync: Replay ignores whatever a power cut brings back
// from before its starting point.
func (l *Log) Remove(base store.Position) error {
	l.mu.Lock()
	synced := l.synced // zero before Replay and after Close
	l.mu.Unlock()

	next, found := l.table.successor(int64(base))
	if !found {
		return nil
	}
	if next == 0 || next >= synced {
		return fmt.Errorf("cannot remove log file %q: it is still in use", l.path(int64(base)))
	}
	if err := l.remove(int64(base)); err != nil {
		return l.ioError("shrink", err)
	}
	return nil
}

func (l *Log) remove(base int64) error {
	l.readers.Forget(base) // or its blocks would be freed by the close, which does not yield
	if err := l.fs.Remove(l.path(base)); err != nil && !errors.Is(err, os.ErrNotExist) {
		return err
	}
	l.table.remove(base)
	l.readers.Forget(base)
	return nil
}

// table lists the segments on disk. Its lock is never held across I/O.
type table struct {
	mu      sync.RWMutex
	extents []extent // ascending
}

// extent is a segment's place in the log. Its file may run on past end, with a
// seal or a tail that was cut off.
type extent struct{ base, end, size int64 }

func (t *table) search(base int64) (int, bool) {
	return slices.BinarySearchFunc(t.extents, base, func(e extent, base int64) int { return cmp.Compare(e.base, base) })
}

// set adds or updates a segment.
func (t *table) set(e extent) {
	t.mu.Lock()
	defer t.mu.Unlock()
	i, found := t.search(e.base)
	if found {
		t.extents[i] = e
		return
	}
	t.extents = slices.Insert(t.extents, i, e)
	if i > 0 {
		t.extents[i-1].end = min(t.extents[i-1].end, e.base)
	}
}

func (t *table) remove(base int64) {
	t.mu.Lock()
	defer t.mu.Unlock()
	if i, found := t.search(base); found {
		t.extents = slices.Delete(t.extents, i, i+1)
	}
}

func (t *table) holding(pos int64) (extent, bool) {
	t.mu.RLock()
	defer t.mu.RUnlock()
	i, found := t.search(pos)
	if !found {
		i--
	}
	if i < 0 || pos > t.extents[i].end {
		return extent{}, false
	}
	return t.extents[i], true
}

// successor returns the base of the segment after the one at base, or zero.
func (t *table) successor(base int64) (next int64, found bool) {
	t.mu.RLock()
	defer t.mu.RUnlock()
	i, found := t.search(base)
	if found && i+1 < len(t.extents) {
		next = t.extents[i+1].base
	}
	return next, found
}

func (t *table) segments() []store.Segment {
	t.mu.RLock()
	defer t.mu.RUnlock()
	segments := make([]store.Segment, len(t.extents))
	for i, e := range t.extents {
		segments[i] = store.Segment{Base: store.Position(e.base), Size: e.size}
	}
	return segments
}
