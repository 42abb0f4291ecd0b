package bench

import (
	"fmt"
	"time"
)

const (
	// capTick is how often a capped rate is shared out.
	capTick = 5 * time.Millisecond
	// An open loop wakes when its next message is due, but rests for at least minRest,
	// which lets the readers run, and looks for the end of the run after maxRest.
	minRest = 20 * time.Microsecond
	maxRest = 50 * time.Millisecond
)

func (r *run) startPacing() error {
	r.pacedFrom = r.now()
	if !r.cfg.OpenLoop {
		// One that falls behind may catch up by a tenth of a second's worth, and forfeits the rest.
		most := uint64(r.cfg.Rate/len(r.publishers)/10 + 1)
		r.workers.Go(func() { r.pace(most, func(time.Duration) bool { return r.sleep(capTick) }) })
		return nil
	}
	alarm, err := newAlarm()
	if err != nil {
		return fmt.Errorf("making a timer: %w", err)
	}
	r.workers.Go(func() {
		defer alarm.close()
		r.pace(unlimited, func(next time.Duration) bool {
			if err := alarm.sleep(min(max(next-r.now(), minRest), maxRest)); err != nil {
				r.fail(fmt.Errorf("waiting for a timer: %w", err))
			}
			return r.ctx.Err() == nil
		})
	})
	return nil
}

// due is when message k of the run may be sent. It falls to publisher k mod n.
func (r *run) due(k uint64) time.Duration {
	return r.pacedFrom + time.Duration(float64(k+1)*float64(time.Second)/float64(r.cfg.Rate))
}

// dueBy counts the messages that are due at a time.
func (r *run) dueBy(at time.Duration) uint64 {
	return uint64((at - r.pacedFrom).Seconds() * float64(r.cfg.Rate))
}

// pace hands the publishers their messages as these fall due, for as long as wait
// returns true. None may save up more than most.
func (r *run) pace(most uint64, wait func(next time.Duration) bool) {
	n := uint64(len(r.publishers))
	for granted := uint64(0); wait(r.due(granted)); {
		due := r.dueBy(r.now())
		for k := granted; k < min(due, granted+n); k++ {
			r.publishers[k%n].grant((due-k+n-1)/n, most)
		}
		granted = due
	}
}
