package standalone

import (
	"sync"
	"time"

	"github.com/holdfast-mqtt/holdfast/internal/base/clock"
	"github.com/holdfast-mqtt/holdfast/internal/mqtt/timekeeper"
	"github.com/holdfast-mqtt/holdfast/internal/mqtt/turn"
	"github.com/holdfast-mqtt/holdfast/internal/storage/shard"
)

// clockRecorder stores the time now and then. A crash ends connections without a
// word, and session expiry and will delay run from that moment: recovery takes
// it to be when the next record was due, which is never too early.
//
// An idle broker should not wear its disk, so they come only as often as the
// shortest such interval needs.
type clockRecorder struct {
	backend *Backend

	mu      sync.Mutex
	every   time.Duration
	last    clock.Reading
	batches uint64 // the pipeline's count once the last is committed
}

const (
	slowestReading = clock.SlowestReading
	busyReading    = time.Second // while anything else is being stored
)

func (c *clockRecorder) tick(t *turn.Turn) {
	c.mu.Lock()
	defer c.mu.Unlock()
	keeper := c.backend.hub.Time
	r := keeper.Read()
	passed := time.Duration(r.Now-c.last.Now) * time.Millisecond
	if keeper.Review(r) || passed >= c.every || passed >= busyReading && c.backend.pipeline.Batches() > c.batches {
		c.store(t, r)
	}
}

// farewell stores the time as the broker stops, so that an outage is placed after all else
// that was stored.
func (c *clockRecorder) farewell(t *turn.Turn) {
	c.mu.Lock()
	defer c.mu.Unlock()
	c.store(t, c.backend.hub.Time.Read())
}

// cover makes the records frequent enough for an interval that starts when a connection ends.
func (c *clockRecorder) cover(t *turn.Turn, seconds uint32) {
	every := time.Duration(seconds) * time.Second / 4
	if every == 0 || every >= slowestReading {
		return
	}
	c.mu.Lock()
	defer c.mu.Unlock()
	if every < c.every {
		c.every = every
		c.store(t, c.backend.hub.Time.Read())
	}
}

func (c *clockRecorder) store(t *turn.Turn, r clock.Reading) {
	keeper := c.backend.hub.Time
	c.last, c.batches = r, c.backend.pipeline.Batches()+1
	keeper.Review(r)
	var records shard.Records
	if keeper.TakeUnsaved() {
		shard.Add(&records, shard.Downtime{Downtime: *keeper.Downtime()})
	}
	shard.Add(&records, shard.Clock{Reading: r, AliveUntil: r.Now.Add(c.every + timekeeper.Slack)})
	c.backend.propose(t, records.End(), nil)
}
