package topic

import (
	"bytes"
	"strings"

	"github.com/holdfast-mqtt/holdfast/internal/base/few"
)

// Trie maps topic filters to values, and finds those whose filter matches a
// name. The zero Trie is empty. Readers may share it; a writer must be alone.
type Trie[V any] struct {
	root  node[V]
	bytes int64
}

// What the parts of a trie take, in bytes.
const (
	nodeBytes  = 80  // beside its level, with what the allocator rounds that up by
	tableBytes = 272 // the smallest map of children
	slotBytes  = 48  // one child in that, at the map's usual load
)

// Bytes returns about the memory that the trie takes, beside its values.
func (t *Trie[V]) Bytes() int64 { return t.bytes }

// TrieBytes returns the most that one filter adds to [Trie.Bytes]: it may share no level
// with another, and may give one node its second child.
func TrieBytes(filter string) int64 {
	levels := strings.Count(filter, "/") + 1
	return int64(len(filter)+levels*nodeBytes) + tableBytes + 2*slotBytes
}

type node[V any] struct {
	value *V

	// Most nodes have at most one literal child, which needs no map.
	level    string
	only     *node[V]
	children *few.Table[string, *node[V]]

	plus, hash *node[V]
}

func (n *node[V]) child(level string) *node[V] {
	switch {
	case level == "+":
		return n.plus
	case level == "#":
		return n.hash
	case n.only != nil && n.only.level == level:
		return n.only
	}
	return n.children.Entries()[level]
}

// setChild adds a child, or removes it if child is nil.
func (n *node[V]) setChild(level string, child *node[V]) {
	switch {
	case level == "+":
		n.plus = child
	case level == "#":
		n.hash = child
	case child == nil:
		n.only = nil
		n.children = n.children.Without(level)
	case n.children != nil:
		n.children = n.children.With(level, child)
	case n.only != nil:
		n.children = n.children.With(n.only.level, n.only).With(level, child)
		n.only = nil
	default:
		n.only = child
	}
}

// Update replaces the value of a valid filter with what change returns. Nil
// stands for no value, both ways.
func (t *Trie[V]) Update(filter string, change func(old *V) *V) {
	t.bytes += t.root.update(filter, change)
}

// update returns the bytes by which the trie has grown.
func (n *node[V]) update(filter string, change func(*V) *V) (growth int64) {
	level, rest, more := strings.Cut(filter, "/")
	growth = -n.tableBytes()
	child := n.child(level)
	if child == nil {
		child = &node[V]{level: strings.Clone(level)}
		n.setChild(child.level, child)
		growth += int64(nodeBytes + len(level))
	}
	if more {
		growth += child.update(rest, change)
	} else {
		child.value = change(child.value)
	}
	if child.empty() {
		n.setChild(level, nil)
		growth -= int64(nodeBytes + len(level))
	}
	return growth + n.tableBytes()
}

func (n *node[V]) tableBytes() int64 {
	if n.children == nil {
		return 0
	}
	return int64(tableBytes + n.children.Len()*slotBytes)
}

func (n *node[V]) empty() bool {
	return n.value == nil && n.only == nil && n.children == nil && n.plus == nil && n.hash == nil
}

// Match appends the value of each filter that matches a valid name to found.
func (t *Trie[V]) Match(name []byte, found []*V) []*V {
	return t.root.match(name, name[0] != '$', found) // [MQTT-4.7.2-1]
}

func (n *node[V]) match(name []byte, wild bool, found []*V) []*V {
	level, rest, more := name, []byte(nil), false
	if i := bytes.IndexByte(name, '/'); i >= 0 {
		level, rest, more = name[:i], name[i+1:], true
	}
	literal := n.only
	if literal == nil {
		literal = n.children.Entries()[string(level)]
	} else if literal.level != string(level) {
		literal = nil
	}
	next := [2]*node[V]{literal}
	if wild {
		found = n.hash.collect(found)
		next[1] = n.plus
	}
	for _, child := range next {
		switch {
		case child == nil:
		case more:
			found = child.match(rest, true, found)
		default: // "a/#" matches "a" too
			found = child.hash.collect(child.collect(found))
		}
	}
	return found
}

func (n *node[V]) collect(found []*V) []*V {
	if n == nil || n.value == nil {
		return found
	}
	return append(found, n.value)
}
