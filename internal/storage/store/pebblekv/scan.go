package pebblekv

import (
	"bytes"
	"sync"

	"github.com/cockroachdb/pebble/v2"

	"github.com/holdfast-mqtt/holdfast/internal/storage/store"
)

// bounds is scratch for the limits of one scan.
type bounds struct{ lower, upper []byte }

var boundsPool = sync.Pool{New: func() any { return new(bounds) }}

// Scan implements [store.KV]. An empty to means no upper limit.
func (kv *KV) Scan(from, to []byte, visit func(key, value []byte) bool) error {
	if kv.readOnly { // it has nothing to protect by stopping
		return kv.Probe(from, to, visit)
	}
	return kv.scan(kv.db.NewIter, kv.explain, from, to, visit)
}

// Probe implements [store.Prober]. A compaction that meets the damage still stops the store.
func (kv *KV) Probe(from, to []byte, visit func(key, value []byte) bool) error {
	return kv.scan(kv.db.NewIter, kv.explainProbe, from, to, visit)
}

func (kv *KV) explainProbe(err error) error {
	if damage := kv.damagedTable(err); damage != nil {
		return badBlockError{damage}
	}
	return kv.explain(err)
}

// badBlockError is an error that is [store.ErrBadBlock], in its own words.
type badBlockError struct{ error }

func (e badBlockError) Unwrap() []error { return []error{e.error, store.ErrBadBlock} }

func (kv *KV) scan(newIter func(*pebble.IterOptions) (*pebble.Iterator, error), explain func(error) error,
	from, to []byte, visit func(key, value []byte) bool,
) error {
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
	it, err := newIter(&pebble.IterOptions{LowerBound: b.lower, UpperBound: b.upper})
	if err != nil {
		return explain(err)
	}
	defer it.Close()
	for ok := it.First(); ok; ok = it.Next() {
		value, err := it.ValueAndErr()
		if err != nil {
			return explain(err)
		}
		if !visit(it.Key()[1:], value) {
			break
		}
	}
	if err := it.Error(); err != nil {
		return explain(err)
	}
	return kv.failure()
}

// Snapshot implements [store.KV]. It keeps the present tables on disk until it is
// released, and must not be scanned from then on. Close releases any that is left.
func (kv *KV) Snapshot() (store.Reader, func(), error) {
	if err := kv.enter(); err != nil {
		return nil, nil, err
	}
	defer kv.calls.Done()
	view, err := kv.db.NewIter(nil)
	if err != nil {
		return nil, nil, kv.explain(err)
	}
	s := &snapshot{kv, view}
	kv.mu.Lock()
	defer kv.mu.Unlock()
	kv.snapshots[view] = struct{}{}
	return s, sync.OnceFunc(s.release), nil
}

// snapshot is an iterator that is never moved, only cloned. Pebble's own kind
// will not do: closing one waits for any write to the MANIFEST.
type snapshot struct {
	kv   *KV
	view *pebble.Iterator
}

func (s *snapshot) Scan(from, to []byte, visit func(key, value []byte) bool) error {
	return s.kv.scan(func(opts *pebble.IterOptions) (*pebble.Iterator, error) {
		return s.view.Clone(pebble.CloneOptions{IterOptions: opts})
	}, s.kv.explain, from, to, visit)
}

func (s *snapshot) release() {
	if s.kv.enter() != nil {
		return // closeWhenStopped sees to it
	}
	defer s.kv.calls.Done()
	s.kv.mu.Lock()
	delete(s.kv.snapshots, s.view)
	s.kv.mu.Unlock()
	s.view.Close()
	s.view = nil // Pebble reuses it
}
