package lineage

import (
	"bytes"
	"math/rand/v2"
	"slices"
	"testing"

	"github.com/holdfast-mqtt/holdfast/internal/storage/store"
)

// life is a node's history, with the run of each of its writes to judge that by.
type life struct {
	book   Book
	writes []uint64
}

const node = 7

func (l *life) write(run uint64) {
	l.book.Learn(Entry{Node: node, History: l.book.Of(node).Step(run)})
	l.writes = append(l.writes, run)
}

func (l *life) clone() *life {
	c := &life{writes: slices.Clone(l.writes)}
	load(&c.book, l.book.Append(nil, nil))
	return c
}

func load(b *Book, encoded []byte) {
	d := store.NewDecoder(encoded)
	b.Load(&d)
}

// goOn writes in some new runs, having perhaps gone on in the last.
func (l *life) goOn(r *rand.Rand, sameRun bool) {
	if sameRun && len(l.writes) > 0 {
		for range r.IntN(3) {
			l.write(l.writes[len(l.writes)-1])
		}
	}
	for range r.IntN(3) {
		run := r.Uint64()
		for range 1 + r.IntN(3) {
			l.write(run)
		}
	}
}

func isPrefix(a, b []uint64) bool { return len(a) <= len(b) && slices.Equal(a, b[:len(a)]) }

func TestCompareAgreesWithTheWritesThemselves(t *testing.T) {
	r, seen := rand.New(rand.NewPCG(1, 2)), map[Relation]int{}
	for range 2000 {
		original := new(life)
		original.goOn(r, false)
		restored := original.clone()
		original.goOn(r, true)
		restored.goOn(r, false)
		for _, pair := range [][2]*life{{original, restored}, {restored, original}} {
			known, told := pair[0].book.Of(node), pair[1].book.Of(node)
			want := Forked
			if isPrefix(pair[1].writes, pair[0].writes) {
				want = Covered
			} else if isPrefix(pair[0].writes, pair[1].writes) {
				want = Later
			}
			seen[want]++
			if whole, end := known.Compare(told), known.Compare(told.For(known.Len())); whole != want || end != want {
				t.Fatalf("%v is %v to %v, and its end %v; want %v", told, whole, known, end, want)
			}
		}
	}
	if len(seen) != 3 {
		t.Errorf("the cases were %v", seen)
	}
}

func TestAnEndThatStartsTooLateIsNotLearned(t *testing.T) {
	l := new(life)
	l.write(1)
	witness := l.clone()
	l.write(2)
	l.write(3)
	end := l.book.Of(node).For(3)
	witness.book.Learn(Entry{Node: node, History: end})
	if known := witness.book.Of(node); known.Compare(end) != Detached || known.Len() != 1 {
		t.Errorf("it knows %v", known)
	}
}

func TestABookIsBoundedAndReloadsFromItsChanges(t *testing.T) {
	var l life
	var reloaded, absent Book
	for run := range uint64(3 * MaxRuns) {
		l.write(run + 1)
		if run%5 == 0 {
			load(&reloaded, l.book.AppendChanges(nil))
			l.book.Stored()
		}
		if run == 0 {
			load(&absent, l.book.Append(nil, nil))
		}
	}
	load(&reloaded, l.book.AppendChanges(nil))
	load(&absent, l.book.Append(nil, map[uint64]uint64{node: 1}))
	whole := l.book.Append(nil, nil)
	if h := l.book.Of(node); len(h.Runs) != MaxRuns || !bytes.Equal(reloaded.Append(nil, nil), whole) || !bytes.Equal(absent.Append(nil, nil), whole) {
		t.Errorf("it has %v, its reload %v, and one that was away %v", h, reloaded.Of(node), absent.Of(node))
	}
	for other := range uint64(2 * MaxNodes) {
		l.book.Learn(Entry{Node: other, History: History{}.Step(1)})
	}
	if len(l.book.pages) != MaxNodes {
		t.Errorf("it has %d histories", len(l.book.pages))
	}
}

func TestGoldenEntry(t *testing.T) {
	e := Entry{Node: node, History: History{First: 2, Runs: []Run{{ID: 300, Writes: 5}, {ID: 9, Writes: 1}}}}
	if got, want := e.Append(nil), []byte{7, 2, 2, 0xac, 2, 5, 9, 1}; !bytes.Equal(got, want) {
		t.Errorf("it is % x, want % x", got, want)
	}
}

func FuzzLoad(f *testing.F) {
	f.Add([]byte{7, 0, 2, 3, 5, 9, 1}, []byte{7, 1, 2, 9, 4, 8, 1})
	f.Fuzz(func(t *testing.T, first, second []byte) {
		var b, again Book
		load(&b, first)
		load(&b, second)
		load(&again, b.Append(nil, nil))
		if a, b := again.Append(nil, nil), b.Append(nil, nil); !bytes.Equal(a, b) {
			t.Errorf("% x reloads as % x", b, a)
		}
	})
}
