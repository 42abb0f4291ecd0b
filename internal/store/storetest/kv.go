package storetest

import (
	"errors"
	"fmt"
	"maps"
	"math/rand/v2"
	"slices"
	"strings"
	"testing"

	"github.com/holdfast-mqtt/holdfast/internal/store"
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
		{"Prefixes", kvPrefixes},
		{"LastChangeWins", kvLastChangeWins},
		{"LargeUpdate", kvLargeUpdate},
		{"VisitError", kvVisitError},
		{"Random", kvRandom},
	} {
		t.Run(c.name, func(t *testing.T) {
			m := &kvModel{T: t, open: fresh(t), want: map[string]string{}}
			defer m.close()
			m.reopen()
			c.run(m)
			m.check("")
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
	m.check("")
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

func (m *kvModel) check(prefix string) {
	m.Helper()
	want := slices.DeleteFunc(slices.Sorted(maps.Keys(m.want)), func(k string) bool { return !strings.HasPrefix(k, prefix) })
	var got []string
	must(m.T, m.kv.Scan([]byte(prefix), func(key, value []byte) error {
		if string(value) != m.want[string(key)] {
			m.Errorf("key %q has the wrong value", key)
		}
		got = append(got, string(key))
		return nil
	}))
	if !slices.Equal(got, want) {
		m.Fatalf("Scan(%q) visited %q, want %q", prefix, got, want)
	}
}

func kvEmpty(m *kvModel) {
	m.update()
	m.update(change{key: "absent", remove: true})
}

func kvPrefixes(m *kvModel) {
	keys := []string{"b", "a", "ab", "a\x00", "a\xff", "a\xff\xff", "a\xff\x00", "\x00", "\xff", "\xff\xff", "\xff\xffa"}
	for _, key := range keys {
		m.update(change{key: key, value: key[1:]})
	}
	for _, prefix := range append(keys, "c", "abc") {
		m.check(prefix)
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

func kvVisitError(m *kvModel) {
	m.update(change{key: "a"}, change{key: "b"})
	refused, calls := errors.New("refused"), 0
	err := m.kv.Scan(nil, func(_, _ []byte) error { calls++; return refused })
	if !errors.Is(err, refused) || calls != 1 {
		m.Fatalf("Scan = %v after %d calls, want visit's error after one", err, calls)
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
		m.check(fmt.Sprint(rng.IntN(15)))
		if i%10 == 9 {
			m.reopen()
		}
	}
}
