package pebblekv

import (
	"bytes"
	"sync"

	"github.com/cockroachdb/pebble/v2"

	"github.com/holdfast-mqtt/holdfast/internal/store"
)

// bounds is scratch for the limits of one scan.
type bounds struct{ lower, upper []byte }

var boundsPool = sync.Pool{New: func() any { return new(bounds) }}

// Scan implements [store.KV]. An empty to means no upper limit.
func (kv *KV) Scan(from, to []byte, visit func(key, value []byte) bool) error {
	return kv.scan(kv.db, from, to, visit)
}

func (kv *KV) scan(r pebble.Reader, from, to []byte, visit func(key, value []byte) bool) error {
	if err := kv.enter(); err != nil {
		return err
	}
	defer kv.calls.Done()
	b := boundsPool.Get().(*bounds)
	defer boundsPool.Put(b)
	b.lower = append(append(b.lower[:0], dataPrefix), from...)
	b.upper = append(append(b.upper[:0], dataPrefix), to...)
	if len(to) == 0 {
		b.upper[0]++
	}
	if bytes.Compare(b.lower, b.upper) >= 0 {
		return nil
	}
	it, err := r.NewIter(&pebble.IterOptions{LowerBound: b.lower, UpperBound: b.upper})
	if err != nil {
		return kv.explain(err)
	}
	defer it.Close()
	for ok := it.First(); ok; ok = it.Next() {
		value, err := it.ValueAndErr()
		if err != nil {
			return kv.explain(err)
		}
		if !visit(it.Key()[1:], value) {
			break
		}
	}
	if err := it.Error(); err != nil {
		return kv.explain(err)
	}
	return kv.failure()
}

// Snapshot implements [store.KV]. Close releases any snapshot that is left.
func (kv *KV) Snapshot() (store.Reader, func(), error) {
	if err := kv.enter(); err != nil {
		return nil, nil, err
	}
	defer kv.calls.Done()
	s := snapshot{kv, kv.db.NewSnapshot()}
	kv.mu.Lock()
	defer kv.mu.Unlock()
	kv.snapshots[s.view] = struct{}{}
	return s, sync.OnceFunc(s.release), nil
}

type snapshot struct {
	kv   *KV
	view *pebble.Snapshot
}

func (s snapshot) Scan(from, to []byte, visit func(key, value []byte) bool) error {
	return s.kv.scan(s.view, from, to, visit)
}

func (s snapshot) release() {
	if s.kv.enter() != nil {
		return // closeWhenStopped sees to it
	}
	defer s.kv.calls.Done()
	s.view.Close()
	s.kv.mu.Lock()
	defer s.kv.mu.Unlock()
	delete(s.kv.snapshots, s.view)
}
