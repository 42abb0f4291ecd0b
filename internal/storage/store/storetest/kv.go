package storetest

import (
	"fmt"
	"maps"
	"math/rand/v2"
	"slices"
	"strings"
	"sync"
	"testing"

	"github.com/holdfast-mqtt/holdfast/internal/storage/store"
)

// OpenKV opens the same storage each time it is called, once the store it last
// returned has been closed.
type OpenKV func() (store.KV, error)

// TestKV runs the suite for a [store.KV]. fresh provides empty storage.
func TestKV(t *testing.T, fresh func(*testing.T) OpenKV) {
	for _, c := range []struct {
		name string
		run  func(*kvModel)
	}{
		{"Empty", kvEmpty},
		{"Ranges", kvRanges},
		{"LastChangeWins", kvLastChangeWins},
		{"LargeUpdate", kvLargeUpdate},
		{"Stop", kvStop},
		{"Snapshot", kvSnapshot},
		{"Concurrent", kvConcurrent},
		{"Random", kvRandom},
	} {
		t.Run(c.name, func(t *testing.T) {
			m := &kvModel{T: t, open: fresh(t), want: map[string]string{}}
			defer m.close()
			m.reopen()
			c.run(m)
			m.check("", last)
			m.reopen()
		})
	}
}

// kvModel is a store and what it should hold.
type kvModel struct {
	*testing.T
	open OpenKV
	kv   store.KV
	want map[string]string
}

// last sorts after every key of the suite.
const last = "\xff\xff\xff"

type change struct {
	key, value string
	remove     bool
}

func (m *kvModel) close() {
	if kv := m.kv; kv != nil {
		m.kv = nil
		must(m.T, kv.Close())
	}
}

func (m *kvModel) reopen() {
	m.Helper()
	m.close()
	kv, err := m.open()
	must(m.T, err)
	m.kv = kv
	m.check("", last)
}

func (m *kvModel) update(changes ...change) {
	m.Helper()
	must(m.T, m.kv.Update(func(w store.Writer) {
		for _, c := range changes {
			key, value := []byte(c.key), []byte(c.value)
			if c.remove {
				w.Delete(key)
				delete(m.want, c.key)
			} else {
				w.Set(key, value)
				m.want[c.key] = c.value
			}
			clear(key) // the writer must have copied them
			clear(value)
		}
	}))
}

func (m *kvModel) check(from, to string) {
	m.Helper()
	m.compare(m.kv, m.want, from, to)
}

func (m *kvModel) compare(r store.Reader, model map[string]string, from, to string) {
	m.Helper()
	want := slices.DeleteFunc(slices.Sorted(maps.Keys(model)), func(k string) bool { return k < from || k >= to })
	var got []string
	must(m.T, r.Scan([]byte(from), []byte(to), func(key, value []byte) bool {
		if string(value) != model[string(key)] {
			m.Errorf("key %q has the wrong value", key)
		}
		got = append(got, string(key))
		return true
	}))
	if !slices.Equal(got, want) {
		m.Fatalf("Scan(%q, %q) visited %q, want %q", from, to, got, want)
	}
}

func kvEmpty(m *kvModel) {
	m.update()
	m.update(change{key: "absent", remove: true})
}

func kvRanges(m *kvModel) {
	keys := []string{"b", "a", "ab", "a\x00", "a\xff", "a\xff\xff", "a\xff\x00", "\x00", "\xff", "\xff\xff", "\xff\xffa"}
	for _, key := range keys {
		m.update(change{key: key, value: key[1:]})
	}
	keys = append(keys, "c", "abc")
	for _, from := range keys {
		for _, to := range keys {
			m.check(from, to)
		}
	}
}

func kvLastChangeWins(m *kvModel) {
	m.update(
		change{key: "a", value: "1"}, change{key: "a", value: "2"},
		change{key: "b", value: "1"}, change{key: "b", remove: true},
		change{key: "c", remove: true}, change{key: "c", value: "1"},
	)
}

func kvLargeUpdate(m *kvModel) {
	changes := []change{{key: "large", value: strings.Repeat("0123456789", 300_000)}}
	for i := range 3000 {
		changes = append(changes, change{key: fmt.Sprint(i), value: fmt.Sprint(i * i)})
	}
	m.update(changes...)
}

func kvStop(m *kvModel) {
	m.update(change{key: "a"}, change{key: "b"})
	calls := 0
	if err := m.kv.Scan(nil, []byte(last), func(_, _ []byte) bool { calls++; return false }); err != nil || calls != 1 {
		m.Fatalf("Scan = %v after %d calls, want nil after one", err, calls)
	}
}

func kvSnapshot(m *kvModel) {
	m.update(change{key: "a", value: "1"}, change{key: "b", value: "1"})
	then := maps.Clone(m.want)
	snapshot, release, err := m.kv.Snapshot()
	must(m.T, err)
	defer release()
	m.update(change{key: "a", value: "2"}, change{key: "b", remove: true})
	kvLargeUpdate(m)
	must(m.T, m.kv.Tidy())
	m.compare(snapshot, then, "", last)
	if size := m.kv.Size(); size <= 0 {
		m.Errorf("Size = %d", size)
	}
}

// Every update sets both keys alike, so no scan may see them differ.
func kvConcurrent(m *kvModel) {
	var wg sync.WaitGroup
	defer wg.Wait()
	for i := range 30 {
		for range 3 {
			wg.Go(func() {
				var got []string
				err := m.kv.Scan(nil, []byte(last), func(_, value []byte) bool { got = append(got, string(value)); return true })
				if err != nil || len(got) > 0 && (len(got) != 2 || got[0] != got[1]) {
					m.Errorf("Scan saw %q, with error %v", got, err)
				}
			})
		}
		m.update(change{key: "a", value: fmt.Sprint(i)}, change{key: "b", value: fmt.Sprint(i)})
	}
}

func kvRandom(m *kvModel) {
	rng := rand.New(rand.NewPCG(1, 2))
	for i := range 60 {
		changes := make([]change, rng.IntN(20))
		for j := range changes {
			changes[j] = change{fmt.Sprint(rng.IntN(150)), fmt.Sprint(rng.Uint64()), rng.IntN(3) == 0}
		}
		m.update(changes...)
		must(m.T, m.kv.Tidy())
		m.check(fmt.Sprint(rng.IntN(15)), fmt.Sprint(rng.IntN(150)))
		if i%10 == 9 {
			m.reopen()
		}
	}
}
