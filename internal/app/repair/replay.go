package repair

import (
	"fmt"

	"github.com/holdfast-mqtt/holdfast/internal/storage/shard"
	"github.com/holdfast-mqtt/holdfast/internal/storage/store"
	"github.com/holdfast-mqtt/holdfast/internal/storage/store/filelog"
)

// residentEntries is how many entries of queues prompt a checkpoint, which keeps
// them in a fifth of the memory.
const residentEntries = 256 << 10

var errNoBeginning = fmt.Errorf("%w: there is no checkpoint, and the log lacks its first batch: restore a backup, or run holdfast data repair", store.ErrDamaged)

// replay applies the log after the checkpoint, past any damage, and ends with a
// checkpoint of its own.
func (c *check) replay() error {
	var (
		end       = c.disk.Saved()
		gaps      []filelog.Gap // since the last batch of records
		afterLoss bool
		strays    int64
	)
	apply := func(batch []byte, pos store.Position) (err error) {
		if len(batch) > 0 && batch[0] == shard.ReplicatedBatch {
			return shard.ErrReplicated // before its lack of a number passes for damage
		}
		number, last := shard.BatchNumber(batch), c.state.LastBatch()
		// Without a checkpoint the log must go back to the start, damaged or not.
		if last == 0 && number != 1 && (number == 0 || len(gaps) == 0 || c.log.Segments()[0].Base != 0) {
			return errNoBeginning
		}
		if number > last+1 {
			if len(gaps) == 0 {
				c.Problems = append(c.Problems, fmt.Sprintf("batch %d follows batch %d at %s", number, last, c.log.Where(pos)))
				gaps = []filelog.Gap{{From: end, To: pos}}
			}
			c.Losses = append(c.Losses, fmt.Sprintf("log batches %d to %d, %s, with whatever messages and changes they held", last+1, number-1, c.span(gaps)))
			afterLoss = true
		}
		if number > last {
			gaps = nil // the numbers have told what they cost
		}
		if afterLoss {
			var n int64
			n, err = c.state.ApplyAfterGap(batch, pos)
			strays += n
		} else {
			err = c.state.Apply(batch, pos)
		}
		if end = pos; err == nil && c.disk.Resident() >= residentEntries {
			err = c.checkpoint(end)
		}
		return err
	}
	err := c.log.Survey(end, apply, func(gap filelog.Gap) {
		c.Problems, gaps = append(c.Problems, gap.Cause.Error()), append(gaps, gap)
	})
	if err != nil {
		return err
	}
	if len(gaps) > 0 {
		c.Losses = append(c.Losses, fmt.Sprintf("any log batches after number %d, %s, with whatever messages and changes they held", c.state.LastBatch(), c.span(gaps)))
	}
	if strays > 0 {
		c.Losses = append(c.Losses, fmt.Sprintf("%d later messages for sessions that had ended, or that the lost batches began", strays))
	}
	if afterLoss || len(gaps) > 0 {
		c.state.ForgetInbound()
		c.Losses = append(c.Losses, "which messages were acknowledged from there on, so some may be delivered twice, even at QoS 2")
	}
	return c.checkpoint(end)
}

// span names the part of the log that some gaps cover.
func (c *check) span(gaps []filelog.Gap) string {
	from, to := gaps[0].From, gaps[len(gaps)-1].To
	if from == to {
		return "from " + c.log.Where(from)
	}
	return fmt.Sprintf("in the %d bytes from %s", to-from, c.log.Where(from))
}

func (c *check) checkpoint(end store.Position) error {
	if err := c.disk.Write(c.state.Checkpoint(end)); err != nil {
		return err
	}
	c.state.PageOut()
	return nil
}
