package few

import (
	"iter"
	"maps"
)

// Table is a map whose memory follows its contents. A Go map keeps the room of the most
// that it ever held, which a client could fill and empty again and again, uncounted.
// A nil Table is empty and may be read. It has one writer at a time.
type Table[K comparable, V any] struct {
	entries map[K]V
	most    int // that entries has held
}

// smallest is how many entries the smallest Go map has room for.
const smallest = 8

// Len returns the number of keys.
func (t *Table[K, V]) Len() int {
	if t == nil {
		return 0
	}
	return len(t.entries)
}

// Get returns the value of a key, if it has one.
func (t *Table[K, V]) Get(key K) (value V, ok bool) {
	if t != nil {
		value, ok = t.entries[key]
	}
	return value, ok
}

// Entries returns the map itself, to be read until the next change. A look-up in it by
// bytes converted to a string does not allocate.
func (t *Table[K, V]) Entries() map[K]V {
	if t == nil {
		return nil
	}
	return t.entries
}

// All yields the keys and their values, in no order. Nothing may be deleted meanwhile.
func (t *Table[K, V]) All() iter.Seq2[K, V] { return maps.All(t.Entries()) }

// With gives a key a value, and returns the table to use from now on.
func (t *Table[K, V]) With(key K, value V) *Table[K, V] {
	if t == nil {
		t = &Table[K, V]{entries: map[K]V{}}
	}
	t.entries[key] = value
	t.most = max(t.most, len(t.entries))
	return t
}

// Without removes a key, and returns the table to use from now on: nil once it is empty.
func (t *Table[K, V]) Without(key K) *Table[K, V] {
	if t == nil {
		return nil
	}
	delete(t.entries, key)
	left := len(t.entries)
	if left == 0 {
		return nil
	}
	if t.most > smallest && left < t.most/2 {
		fitted := make(map[K]V, left)
		maps.Copy(fitted, t.entries)
		t.entries = fitted
		t.most = left
	}
	return t
}
