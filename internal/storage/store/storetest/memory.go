package storetest

import (
	"bytes"
	"fmt"
	"maps"
	"slices"
	"sync"

	"github.com/holdfast-mqtt/holdfast/internal/storage/store"
)

// MemoryLog is the plainest [store.Log], with a segment for each batch. The zero
// value is empty, and it can be used again after Close.
type MemoryLog struct {
	mu      sync.Mutex
	batches []memoryBatch
	end     store.Position
}

type memoryBatch struct {
	base store.Position
	data []byte
}

func (b memoryBatch) end() store.Position { return b.base + store.Position(len(b.data)) }

func (l *MemoryLog) all() []memoryBatch {
	l.mu.Lock()
	defer l.mu.Unlock()
	return slices.Clone(l.batches)
}

// Replay implements [store.Log].
func (l *MemoryLog) Replay(from store.Position, apply func([]byte, store.Position) error) (store.Position, error) {
	for _, b := range l.all() {
		if b.base == from {
			if err := apply(b.data, b.end()); err != nil {
				return 0, err
			}
			from = b.end()
		}
	}
	if from != l.end {
		return 0, fmt.Errorf("%s: %w", l.Where(from), store.ErrMissing)
	}
	return from, nil
}

// Append implements [store.Log].
func (l *MemoryLog) Append(batch []byte) (store.Position, error) {
	l.mu.Lock()
	defer l.mu.Unlock()
	b := memoryBatch{l.end, bytes.Clone(batch)}
	l.batches, l.end = append(l.batches, b), b.end()
	return l.end, nil
}

// ReadAt implements [store.Log].
func (l *MemoryLog) ReadAt(p []byte, pos store.Position) error {
	for _, b := range l.all() {
		if b.base <= pos && pos+store.Position(len(p)) <= b.end() {
			copy(p, b.data[pos-b.base:])
			return nil
		}
	}
	return fmt.Errorf("%s: %w", l.Where(pos), store.ErrMissing)
}

// Where implements [store.Log].
func (*MemoryLog) Where(pos store.Position) string { return fmt.Sprint("position ", pos) }

// Segments implements [store.Log].
func (l *MemoryLog) Segments() (segments []store.Segment) {
	for _, b := range l.all() {
		segments = append(segments, store.Segment{Base: b.base, Size: int64(len(b.data))})
	}
	return segments
}

// Remove implements [store.Log].
func (l *MemoryLog) Remove(base store.Position) error {
	l.mu.Lock()
	defer l.mu.Unlock()
	if n := len(l.batches); n > 0 && l.batches[n-1].base == base {
		return fmt.Errorf("the segment at %s is in use", l.Where(base))
	}
	l.batches = slices.DeleteFunc(l.batches, func(b memoryBatch) bool { return b.base == base })
	return nil
}

// Sync implements [store.Log].
func (*MemoryLog) Sync() error { return nil }

// Close implements [store.Log].
func (*MemoryLog) Close() error { return nil }

// MemoryKV is the plainest [store.KV], which copies itself at each update. The
// zero value is empty, and it can be used again after Close.
type MemoryKV struct {
	mu    sync.Mutex
	pairs memoryMap // never changed, only replaced
}

type memoryMap map[string]string

func (m memoryMap) Set(key, value []byte) { m[string(key)] = string(value) }
func (m memoryMap) Delete(key []byte)     { delete(m, string(key)) }

func (m memoryMap) Scan(from, to []byte, visit func(key, value []byte) bool) error {
	var keys []string
	for key := range m {
		if string(from) <= key && key < string(to) {
			keys = append(keys, key)
		}
	}
	slices.Sort(keys)
	for _, key := range keys {
		if !visit([]byte(key), []byte(m[key])) {
			break
		}
	}
	return nil
}

func (kv *MemoryKV) now() memoryMap {
	kv.mu.Lock()
	defer kv.mu.Unlock()
	return kv.pairs
}

// Clone returns a copy that later updates do not reach.
func (kv *MemoryKV) Clone() *MemoryKV { return &MemoryKV{pairs: kv.now()} }

// Scan implements [store.KV].
func (kv *MemoryKV) Scan(from, to []byte, visit func(key, value []byte) bool) error {
	return kv.now().Scan(from, to, visit)
}

// Update implements [store.KV].
func (kv *MemoryKV) Update(fill func(store.Writer)) error {
	next := memoryMap{}
	maps.Copy(next, kv.now())
	fill(next)
	kv.mu.Lock()
	defer kv.mu.Unlock()
	kv.pairs = next
	return nil
}

// Snapshot implements [store.KV].
func (kv *MemoryKV) Snapshot() (store.Reader, func(), error) { return kv.now(), func() {}, nil }

// Size implements [store.KV].
func (kv *MemoryKV) Size() (size int64) {
	for key, value := range kv.now() {
		size += int64(len(key) + len(value))
	}
	return size
}

// Tidy implements [store.KV].
func (*MemoryKV) Tidy() error { return nil }

// Close implements [store.KV].
func (*MemoryKV) Close() error { return nil }
