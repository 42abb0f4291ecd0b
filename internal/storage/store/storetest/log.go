// Package storetest checks that a back end keeps the contracts of [store.Log]
// and [store.KV]. Each back end runs these suites, and tests its own kinds of
// crash and damage beside them.
package storetest

import (
	"bytes"
	"errors"
	"math/rand/v2"
	"slices"
	"sync"
	"sync/atomic"
	"testing"

	"github.com/holdfast-mqtt/holdfast/internal/storage/store"
)

// OpenLog opens the same storage each time it is called, once the log it last
// returned has been closed.
type OpenLog func() (store.Log, error)

// TestLog runs the suite for a [store.Log]. fresh provides empty storage.
func TestLog(t *testing.T, fresh func(*testing.T) OpenLog) {
	for _, c := range []struct {
		name string
		run  func(*logModel)
	}{
		{"Empty", logEmpty},
		{"Restarts", logRestarts},
		{"ReplayFromEachPosition", logReplayFrom},
		{"LargeBatch", logLargeBatch},
		{"ReadAt", logReadAt},
		{"Remove", logRemove},
		{"ApplyError", logApplyError},
		{"FromPastTheEnd", logFromPastEnd},
		{"Concurrent", logConcurrent},
	} {
		t.Run(c.name, func(t *testing.T) {
			m := &logModel{T: t, open: fresh(t), rng: rand.NewChaCha8([32]byte{1}), ends: []store.Position{0}}
			defer m.close()
			m.reopen(0)
			c.run(m)
		})
	}
}

// logModel is a log and what it should hold.
type logModel struct {
	*testing.T
	open    OpenLog
	log     store.Log
	rng     *rand.ChaCha8
	batches [][]byte
	ends    []store.Position // ends[i] is the position after i batches
}

func must(t testing.TB, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func (m *logModel) close() {
	if log := m.log; log != nil {
		m.log = nil
		must(m.T, log.Close())
	}
}

func (m *logModel) restart() {
	m.close()
	log, err := m.open()
	must(m.T, err)
	m.log = log
}

// reopen restarts the log and checks a replay that skips the first batches.
func (m *logModel) reopen(skip int) {
	m.Helper()
	m.restart()
	n := skip
	end, err := m.log.Replay(m.ends[skip], func(batch []byte, end store.Position) error {
		if n >= len(m.batches) || !bytes.Equal(batch, m.batches[n]) || end != m.ends[n+1] {
			m.Fatalf("batch %d is not the one appended", n)
		}
		n++
		return nil
	})
	must(m.T, err)
	if n != len(m.batches) || end != m.ends[n] {
		m.Fatalf("replay ended after batch %d at %d, want batch %d at %d", n, end, len(m.batches), m.ends[len(m.batches)])
	}
}

func (m *logModel) append(size int) store.Position {
	m.Helper()
	batch := make([]byte, size)
	_, _ = m.rng.Read(batch)
	lent := bytes.Clone(batch)
	end, err := m.log.Append(lent)
	must(m.T, err)
	if !bytes.Equal(lent, batch) {
		m.Fatal("Append changed its argument")
	}
	clear(lent)
	if last := m.ends[len(m.batches)]; end <= last {
		m.Fatalf("position went from %d to %d", last, end)
	}
	m.batches, m.ends = append(m.batches, batch), append(m.ends, end)
	return end
}

func (m *logModel) fill(n int) {
	m.Helper()
	for i := range n {
		m.append(1 + int(m.rng.Uint64()%700))
		if i%3 == 1 {
			must(m.T, m.log.Sync())
		}
	}
}

func logEmpty(m *logModel) {
	must(m.T, m.log.Sync())
	if err := m.log.ReadAt(make([]byte, 1), 1<<20); !errors.Is(err, store.ErrMissing) {
		m.Fatalf("ReadAt past the end = %v", err)
	}
	m.reopen(0)
}

func logRestarts(m *logModel) {
	for n := range 6 {
		m.fill(n)
		m.reopen(0)
	}
}

func logReplayFrom(m *logModel) {
	m.fill(20)
	for skip := range m.ends {
		m.reopen(skip)
	}
	m.fill(2)
	m.reopen(0)
}

func logLargeBatch(m *logModel) {
	for _, size := range []int{1, 9<<20 + 1, 10} {
		m.append(size)
	}
	m.reopen(0)
}

// start returns the position of the first byte of batch i.
func (m *logModel) start(i int) store.Position {
	return m.ends[i+1] - store.Position(len(m.batches[i]))
}

// read checks that each batch can be read, or is missing if it was removed.
func (m *logModel) read(removed map[int]bool) {
	m.Helper()
	for i, want := range m.batches {
		skip := int(m.rng.Uint64() % uint64(len(want)))
		got, pos := make([]byte, len(want)-skip), m.start(i)+store.Position(skip)
		err := m.log.ReadAt(got, pos)
		if removed[i] && !errors.Is(err, store.ErrMissing) || !removed[i] && (err != nil || !bytes.Equal(got, want[skip:])) {
			m.Fatalf("batch %d at %s (removed: %t) reads wrongly, with error %v", i, m.log.Where(pos), removed[i], err)
		}
	}
}

func logReadAt(m *logModel) {
	for range 3 {
		m.fill(16)
		m.read(nil)
		m.reopen(len(m.batches))
		m.read(nil)
	}
}

func logRemove(m *logModel) {
	const skip = 35
	m.fill(40)
	must(m.T, m.log.Sync())
	all, removed := m.log.Segments(), map[int]bool{}
	if m.log.Remove(all[len(all)-1].Base) == nil {
		m.Fatal("Remove accepted the last segment")
	}
	left := slices.Clone(all)
	for _, first := range []int{1, 0} { // leave gaps, then close them
		for i := first; i+1 < len(all) && all[i+1].Base < m.ends[skip]; i += 2 {
			must(m.T, m.log.Remove(all[i].Base))
			left = slices.DeleteFunc(left, func(s store.Segment) bool { return s == all[i] })
			for j := range m.batches {
				removed[j] = removed[j] || all[i].Base <= m.start(j) && m.start(j) < all[i+1].Base
			}
		}
		for range 2 {
			if got := m.log.Segments(); !slices.Equal(got, left) {
				m.Fatalf("the segments are %v, want %v", got, left)
			}
			m.read(removed)
			m.reopen(skip)
		}
	}
	m.fill(5)
	m.reopen(skip)
}

func logApplyError(m *logModel) {
	m.fill(5)
	m.restart()
	refused, calls := errors.New("refused"), 0
	_, err := m.log.Replay(0, func([]byte, store.Position) error { calls++; return refused })
	if !errors.Is(err, refused) || calls != 1 {
		m.Fatalf("Replay = %v after %d calls, want apply's error after one", err, calls)
	}
	m.reopen(0)
}

func logFromPastEnd(m *logModel) {
	end := m.append(10)
	m.restart()
	if _, err := m.log.Replay(end+1<<20, func([]byte, store.Position) error { return nil }); err == nil {
		m.Fatal("Replay accepted a position past the end of the log")
	}
	m.reopen(0)
}

func logConcurrent(m *logModel) {
	const dead, total = 100, 300
	var (
		wg    sync.WaitGroup
		limit atomic.Uint64
	)
	func() {
		poke := make(chan struct{})
		defer wg.Wait()
		defer close(poke)
		for range 2 {
			wg.Go(func() {
				for range poke {
					pos := store.Position(limit.Load())
					if err := errors.Join(m.log.Sync(), removeOldest(m.log, pos)); err != nil {
						m.Error(err)
					}
				}
			})
		}
		for i := range total {
			if end := m.append(100); i < dead {
				limit.Store(uint64(end))
			}
			if i%4 == 0 {
				want, pos := m.batches[i/2], m.start(i/2)
				wg.Go(func() {
					got := make([]byte, len(want))
					err := m.log.ReadAt(got, pos)
					if gone := i/2 < dead && errors.Is(err, store.ErrMissing); !gone && (err != nil || !bytes.Equal(got, want)) {
						m.Errorf("batch %d reads wrongly, with error %v", i/2, err)
					}
				})
				poke <- struct{}{}
			}
		}
	}()
	m.reopen(dead)
}

func removeOldest(log store.Log, synced store.Position) error {
	if s := log.Segments(); len(s) > 1 && s[1].Base < synced {
		return log.Remove(s[0].Base)
	}
	return nil
}
