// Package storetest checks that a back end keeps the contracts of [store.Log]
// and [store.KV]. Each back end runs these suites, and tests its own kinds of
// crash and damage beside them.
package storetest

import (
	"bytes"
	"errors"
	"math/rand/v2"
	"sync"
	"sync/atomic"
	"testing"

	"github.com/holdfast-mqtt/holdfast/internal/store"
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
		{"Trim", logTrim},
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
	end, err := m.log.Replay(m.ends[skip], func(batch []byte) error {
		if n >= len(m.batches) || !bytes.Equal(batch, m.batches[n]) {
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
	must(m.T, m.log.Trim(0))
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

func logTrim(m *logModel) {
	m.fill(20)
	for skip := 1; skip <= 20; skip++ {
		must(m.T, m.log.Sync())
		must(m.T, m.log.Trim(m.ends[skip]))
		m.reopen(skip)
	}
	m.fill(5)
	m.reopen(20)
}

func logApplyError(m *logModel) {
	m.fill(5)
	m.restart()
	refused, calls := errors.New("refused"), 0
	_, err := m.log.Replay(0, func([]byte) error { calls++; return refused })
	if !errors.Is(err, refused) || calls != 1 {
		m.Fatalf("Replay = %v after %d calls, want apply's error after one", err, calls)
	}
	m.reopen(0)
}

func logFromPastEnd(m *logModel) {
	end := m.append(10)
	m.restart()
	if _, err := m.log.Replay(end+1<<20, func([]byte) error { return nil }); err == nil {
		m.Fatal("Replay accepted a position past the end of the log")
	}
	m.reopen(0)
}

func logConcurrent(m *logModel) {
	const trimmed, total = 100, 300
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
					if err := errors.Join(m.log.Sync(), m.log.Trim(pos)); err != nil {
						m.Error(err)
					}
				}
			})
		}
		for i := range total {
			if end := m.append(100); i < trimmed {
				limit.Store(uint64(end))
			}
			if i%4 == 0 {
				poke <- struct{}{}
			}
		}
	}()
	m.reopen(trimmed)
}
