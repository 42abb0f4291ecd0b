package redisstore

import (
	"bytes"
	"fmt"
	"maps"
	"math/rand/v2"
	"slices"
	"testing"

	"github.com/holdfast-mqtt/holdfast/internal/storage/store"
)

// model is what a store should hold.
type model struct {
	rng     *rand.Rand
	batches [][]byte
	ends    []store.Position
	removed int // batches, from the front
	pairs   map[string]string
}

func newModel() *model { return &model{rng: rand.New(rand.NewPCG(1, 2)), pairs: map[string]string{}} }

var small = Options{SegmentSize: 2000}

// work makes n changes of every kind.
func (m *model) work(s *Store, n int) error {
	for range n {
		var err error
		switch segments := s.Log.Segments(); {
		case m.rng.IntN(3) > 0:
			batch := bytes.Repeat(fmt.Append(nil, m.rng.Uint64()), 1+m.rng.IntN(30))
			var end store.Position
			end, err = s.Log.Append(batch)
			m.batches, m.ends = append(m.batches, batch), append(m.ends, end)
		case len(segments) > 3 && m.rng.IntN(2) == 0:
			err = s.Log.Remove(segments[0].Base)
			m.removed = slices.Index(m.ends, segments[1].Base) + 1
		default:
			err = m.update(s, 1+m.rng.IntN(8)*m.rng.IntN(20))
		}
		if err != nil {
			return err
		}
	}
	return nil
}

func (m *model) update(s *Store, changes int) error {
	return s.KV.Update(func(w store.Writer) {
		for range changes {
			if key := fmt.Sprint(m.rng.IntN(3000)); m.rng.IntN(3) == 0 {
				w.Delete([]byte(key))
				delete(m.pairs, key)
			} else {
				m.pairs[key] = fmt.Sprint(m.rng.Uint64())
				w.Set([]byte(key), []byte(m.pairs[key]))
			}
		}
	})
}

func (m *model) clone() *model {
	return &model{m.rng, slices.Clone(m.batches), slices.Clone(m.ends), m.removed, maps.Clone(m.pairs)}
}

func (m *model) check(t *testing.T, s *Store) {
	t.Helper()
	m.checkLog(t, s)
	m.checkKV(t, s.KV, func() {})
}

func (m *model) checkLog(t *testing.T, s *Store) {
	t.Helper()
	n, from := m.removed, store.Position(0)
	if n > 0 {
		from = m.ends[n-1]
	}
	_, err := s.Log.Replay(from, func(batch []byte, end store.Position) error {
		if n >= len(m.batches) || !bytes.Equal(batch, m.batches[n]) || end != m.ends[n] {
			t.Fatalf("batch %d is not the one appended", n)
		}
		n++
		return nil
	})
	if must(t, err); n != len(m.batches) {
		t.Fatalf("the log ends after batch %d of %d", n, len(m.batches))
	}
}

// checkKV calls meanwhile at each key.
func (m *model) checkKV(t *testing.T, kv store.Reader, meanwhile func()) {
	t.Helper()
	got, previous := map[string]string{}, ""
	must(t, kv.Scan(nil, []byte{0xFF}, func(key, value []byte) bool {
		if string(key) <= previous {
			t.Fatalf("key %q follows %q", key, previous)
		}
		got[string(key)], previous = string(value), string(key)
		meanwhile()
		return true
	}))
	if !maps.Equal(got, m.pairs) {
		t.Fatalf("the KV's %d pairs are not the %d wanted", len(got), len(m.pairs))
	}
}
