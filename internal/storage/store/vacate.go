package store

import (
	"sync/atomic"
	"time"

	"github.com/holdfast-mqtt/holdfast/internal/base/clock"
)

// When a node gives up some of its shards, every segment loses that share of its bodies,
// which is seldom the half that would have it compacted. So for the log as it stood then,
// an eighth is enough. A restart forgets that.
type vacancy struct {
	begun, saved, ended atomic.Uint64 // how many calls of Vacate have got that far

	// The checkpointing goroutine's.
	before Position   // the segments that it concerns begin before this
	from   clock.Time // when to start on them; zero until Reclaim has looked
}

// vacancyWait lets the shards of one move all go first, or a body could be copied for each.
const vacancyWait = 3 * time.Second

// Vacate says that the state has shrunk with no batch to show for it, and will not grow
// back. A checkpoint is then due, and the room is worth more copying than usual.
func (d *Disk) Vacate() { d.vacancy.begun.Add(1) }

// Vacating reports whether room that [Disk.Vacate] announced has yet to be given back.
func (d *Disk) Vacating() bool { return d.vacancy.ended.Load() != d.vacancy.begun.Load() }

// Unsaved reports whether a checkpoint would have work, even if no batch has come since
// the last.
func (d *Disk) Unsaved() bool { return d.shrinking() || d.retained.unsaved() }

// shrinking reports whether a checkpoint would release bodies in the log.
func (d *Disk) shrinking() bool {
	return d.Collecting() || d.vacancy.saved.Load() != d.vacancy.begun.Load()
}

func (v *vacancy) wrote(c *Checkpoint) {
	if v.saved.Swap(c.vacated) != c.vacated {
		v.before, v.from = c.pos, 0
	}
}

// vacant returns the position before which segments are now to be compacted eagerly, or zero.
func (d *Disk) vacant(now clock.Time) Position {
	v := &d.vacancy
	if !d.Vacating() || d.shrinking() {
		return 0
	}
	if v.from == 0 {
		v.from = now.Add(vacancyWait)
	}
	if now < v.from {
		return 0
	}
	return v.before
}

// Compacter is a [KV] that can give back all the room of deleted keys, however little.
type Compacter interface{ Compact() error }

// endVacancy follows the last of those segments.
func (d *Disk) endVacancy() error {
	defer d.vacancy.ended.Store(d.vacancy.saved.Load())
	if kv, ok := d.kv.(Compacter); ok {
		return kv.Compact()
	}
	return nil
}
