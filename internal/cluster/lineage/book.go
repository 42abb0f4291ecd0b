package lineage

import (
	"slices"

	"github.com/holdfast-mqtt/holdfast/internal/storage/store"
)

// MaxNodes bounds the histories in a [Book]. It learns of no more until some are forgotten.
const MaxNodes = 64

// Entry is a history, or the end of one, with the Raft id of its node.
//
//	| id | history |
type Entry struct {
	Node uint64
	History
}

// Append encodes the entry.
func (e Entry) Append(dst []byte) []byte { return e.append(store.AppendUint(dst, e.Node)) }

// Decode reads entries to the end of d. It reuses the memory of those that it is given.
func Decode(d *store.Decoder, reuse []Entry) []Entry {
	entries := reuse[:0]
	for d.More() && d.Err() == nil {
		entries = slices.Grow(entries, 1)[:len(entries)+1]
		e := &entries[len(entries)-1]
		e.Node = d.Uint()
		e.decode(d)
		if len(entries) > MaxNodes {
			d.Fail()
		}
	}
	return entries
}

// Book is the histories that a node knows, its own among them. The zero value is empty.
type Book struct{ pages []page }

type page struct {
	Entry
	stored  uint64 // how many of its runs are, though the last may have gone on since
	changed bool
}

func (b *Book) find(node uint64) *page {
	for i := range b.pages {
		if b.pages[i].Node == node {
			return &b.pages[i]
		}
	}
	return nil
}

// Empty reports whether the book has no history.
func (b *Book) Empty() bool { return len(b.pages) == 0 }

// Of returns the history of a node, which is good until the book changes.
func (b *Book) Of(node uint64) History {
	if p := b.find(node); p != nil {
		return p.History
	}
	return History{}
}

// Learn copies an entry, if it continues what the book has.
func (b *Book) Learn(e Entry) {
	if b.Of(e.Node).Compare(e.History) != Later {
		return
	}
	if b.find(e.Node) == nil && len(b.pages) < MaxNodes {
		b.pages = append(b.pages, page{Entry: Entry{Node: e.Node}})
	}
	if p := b.find(e.Node); p != nil {
		p.extend(e.History)
		p.changed = true
	}
}

// LearnStored is Learn for an entry that has been stored, after all that the book has of its node.
func (b *Book) LearnStored(e Entry) {
	b.Learn(e)
	if p := b.find(e.Node); p != nil {
		p.stored, p.changed = p.Len(), false
	}
}

// Clone returns a book that shares nothing with b.
func (b *Book) Clone() Book {
	pages := slices.Clone(b.pages)
	for i := range pages {
		pages[i].Runs = slices.Clone(pages[i].Runs)
	}
	return Book{pages: pages}
}

// Keep forgets the nodes that are not wanted.
func (b *Book) Keep(wanted func(node uint64) bool) {
	b.pages = slices.DeleteFunc(b.pages, func(p page) bool { return !wanted(p.Node) })
}

// Append encodes every history, less what a reader needs no more because of the number of
// runs that it knows. With no such numbers, that is all of them.
func (b *Book) Append(dst []byte, known map[uint64]uint64) []byte {
	for _, p := range b.pages {
		dst = Entry{Node: p.Node, History: p.For(known[p.Node])}.Append(dst)
	}
	return dst
}

// Changed reports whether the book has learned anything since it was last stored.
func (b *Book) Changed() bool {
	return slices.ContainsFunc(b.pages, func(p page) bool { return p.changed })
}

// AppendChanges encodes that.
func (b *Book) AppendChanges(dst []byte) []byte {
	for _, p := range b.pages {
		if p.changed {
			dst = Entry{Node: p.Node, History: p.For(p.stored)}.Append(dst)
		}
	}
	return dst
}

// Stored says that the changes have been.
func (b *Book) Stored() {
	for i := range b.pages {
		p := &b.pages[i]
		p.stored, p.changed = p.Len(), false
	}
}

// Load takes what Append or AppendChanges wrote.
func (b *Book) Load(d *store.Decoder) {
	entries := Decode(d, nil)
	if d.Err() != nil {
		return
	}
	for _, e := range entries {
		b.Learn(e)
	}
	b.Stored()
}
