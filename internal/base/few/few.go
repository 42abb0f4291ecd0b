// Package few is a map for what each of very many owners has one of, as a rule, and
// may have thousands of. A Go map of one takes the room of eight.
package few

import (
	"iter"
	"slices"
)

// Map maps strings to values. The zero Map is empty. It has one writer at a time.
type Map[V any] struct {
	key   string // of value; empty if that place is free
	value V
	rest  *Table[string, V]
}

// Len returns the number of keys.
func (m *Map[V]) Len() int { return min(len(m.key), 1) + m.rest.Len() }

// Get returns the value of a key, if it has one.
func (m *Map[V]) Get(key string) (V, bool) {
	if key == m.key && key != "" {
		return m.value, true
	}
	return m.rest.Get(key)
}

// Set gives a key a value.
func (m *Map[V]) Set(key string, value V) {
	if _, elsewhere := m.rest.Get(key); key != "" && !elsewhere && (m.key == "" || m.key == key) {
		m.key, m.value = key, value
	} else {
		m.rest = m.rest.With(key, value)
	}
}

// Delete removes a key, if it is there.
func (m *Map[V]) Delete(key string) {
	if key == m.key {
		*m = Map[V]{rest: m.rest}
	}
	m.rest = m.rest.Without(key)
}

// All yields the keys and their values, in no order.
func (m *Map[V]) All() iter.Seq2[string, V] {
	return func(yield func(string, V) bool) {
		if m.key == "" || yield(m.key, m.value) {
			m.rest.All()(yield)
		}
	}
}

// Keys returns a copy of the keys, in order.
func (m *Map[V]) Keys() []string {
	keys := make([]string, 0, m.Len())
	for key := range m.All() {
		keys = append(keys, key)
	}
	slices.Sort(keys)
	return keys
}
