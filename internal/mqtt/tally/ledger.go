package tally

import (
	"maps"
	"slices"
	"sync"

	"github.com/holdfast-mqtt/holdfast/internal/base/clock"
	"github.com/holdfast-mqtt/holdfast/internal/storage/shard"
)

// maxLedger is the most clients that a ledger holds. The drops of others are only counted.
const maxLedger = 16 << 10

// Loss is some messages that a client has lost.
type Loss struct {
	At     clock.Time // of the last
	name   string
	reason Counter
	count  uint64
}

// Event returns the loss as a part of its client's history, given its time in Unix milliseconds.
func (l Loss) Event(wall int64) shard.Event {
	return shard.Event{Kind: shard.Dropped, At: wall, Reason: dropReasons[l.reason], Count: l.count}
}

// Ledger holds the drops that are in no client's history yet. Drops make no records, and may
// be many, so they are summed here and stored now and then. It is safe for concurrent use.
type Ledger struct {
	mu     sync.Mutex // a leaf
	byName map[string][]Loss
}

func (g *Ledger) add(losses ...Loss) {
	g.mu.Lock()
	defer g.mu.Unlock()
	if g.byName == nil {
		g.byName = map[string][]Loss{}
	}
	for _, l := range losses {
		known := g.byName[l.name]
		if i := slices.IndexFunc(known, func(old Loss) bool { return old.reason == l.reason }); i >= 0 {
			known[i].count += l.count
			known[i].At = l.At
		} else if known != nil || len(g.byName) < maxLedger {
			g.byName[l.name] = append(known, l)
		}
	}
}

// Peek returns a copy of a client's losses.
func (g *Ledger) Peek(name string) []Loss {
	g.mu.Lock()
	defer g.mu.Unlock()
	return slices.Clone(g.byName[name])
}

// Take removes a client's losses, and returns them.
func (g *Ledger) Take(name string) []Loss {
	g.mu.Lock()
	defer g.mu.Unlock()
	losses := g.byName[name]
	delete(g.byName, name)
	return losses
}

// Names returns, in order, those who have losses.
func (g *Ledger) Names() []string {
	g.mu.Lock()
	defer g.mu.Unlock()
	return slices.Sorted(maps.Keys(g.byName))
}
