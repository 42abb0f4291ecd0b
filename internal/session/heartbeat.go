package session

import (
	"sync"
	"time"

	"github.com/holdfast-mqtt/holdfast/internal/clock"
	"github.com/holdfast-mqtt/holdfast/internal/shard"
)

// heartbeat stores the time now and then. A crash ends connections without a
// word, and session expiry and will delay run from that moment: recovery takes
// it to be when the next heartbeat was due, which is never too early.
//
// An idle broker should not wear its disk, so the beat is only as fast as the
// shortest such interval needs.
type heartbeat struct {
	mu      sync.Mutex
	every   time.Duration
	last    clock.Reading
	batches uint64 // the pipeline's count once the last beat is committed
}

const (
	slowestBeat = clock.SlowestReading
	busyBeat    = time.Second // while anything else is being stored
	beatSlack   = 250 * time.Millisecond
)

func (b *heartbeat) tick(t *Turn) {
	b.mu.Lock()
	defer b.mu.Unlock()
	r := t.hub.Clock.Read()
	passed := time.Duration(r.Now-b.last.Now) * time.Millisecond
	if t.hub.keeper.review(r) || passed >= b.every || passed >= busyBeat && t.hub.Pipeline.Batches() > b.batches {
		b.store(t, r)
	}
}

// farewell stores the time as the broker stops, so that an outage is placed after all else
// that was stored.
func (b *heartbeat) farewell(t *Turn) {
	b.mu.Lock()
	defer b.mu.Unlock()
	b.store(t, t.hub.Clock.Read())
}

// cover makes the beat fast enough for an interval that starts when a
// connection ends.
func (b *heartbeat) cover(t *Turn, seconds uint32) {
	every := time.Duration(seconds) * time.Second / 4
	if every == 0 || every >= slowestBeat || t.hub.member != nil {
		return
	}
	b.mu.Lock()
	defer b.mu.Unlock()
	if every < b.every {
		b.every = every
		b.store(t, t.hub.Clock.Read())
	}
}

func (b *heartbeat) store(t *Turn, r clock.Reading) {
	b.last, b.batches = r, t.hub.Pipeline.Batches()+1
	t.hub.keeper.review(r)
	t.propose(shard.Clock{Reading: r, AliveUntil: r.Now.Add(b.every + beatSlack)}.Append(t.hub.keeper.takeUnsaved()), nil)
}
