package session

import (
	"fmt"
	"log/slog"
	"sync/atomic"
	"time"

	"github.com/holdfast-mqtt/holdfast/internal/clock"
	"github.com/holdfast-mqtt/holdfast/internal/shard"
)

// timekeeper watches the wall clock of a single broker, and holds its [clock.Downtime].
// The heartbeat, which stores it, is the only writer. In a cluster it only holds what the
// node gives it, which is the cluster's.
type timekeeper struct {
	log      *slog.Logger
	downtime atomic.Pointer[clock.Downtime]
	// lagNews is the time until which a clock that is far behind is worth a warning. It
	// may be right, and the highest wrong.
	lagNews atomic.Int64

	last    clock.Reading // from which steps are measured
	unsaved bool
	// aged says that deadlines have come closer since the tick last asked.
	aged atomic.Bool
}

const lagNewsLasts = 24 * time.Hour

func (k *timekeeper) init(log *slog.Logger, stored clock.Downtime, start clock.Start) {
	k.log, k.last = log, start.Reading
	k.downtime.Store(&stored)
	k.change(start.Downtime, start.Now)
	doubted, _ := stored.InDoubt()
	if doubts, _ := start.Downtime.InDoubt(); doubts > 0 && doubts <= doubted { // no news, but still so
		k.logDoubt(start.Now)
	}
}

// RecallDowntime gives the hub of a cluster's node the downtime that the node had stored.
func (h *Hub) RecallDowntime(d clock.Downtime) {
	h.keeper.downtime.Store(&d)
	if doubts, _ := d.InDoubt(); doubts > 0 {
		h.keeper.logDoubt(h.Clock.Now())
	}
}

// SetDowntime gives it one that the cluster committed at some time.
func (h *Hub) SetDowntime(d clock.Downtime, at clock.Time) { h.keeper.change(d, at) }

// appendExpire appends the record that drops what is stale at the front of a queue. A
// cluster's downtime is no part of its shards, so there it goes with the record.
func (h *Hub) appendExpire(dst []byte, r shard.Expire) []byte {
	var records []byte
	if d := h.keeper.downtime.Load(); h.member != nil && d.Since(0) > 0 {
		records = shard.Downtime{Downtime: *d}.Append(nil)
	}
	return h.address(dst, r.Queue.Shard(), r.Append(records))
}

// review looks at a new reading, and reports whether it must be stored: the wall clock was
// set, or the downtime has changed.
func (k *timekeeper) review(r clock.Reading) (news bool) {
	by := clock.Time(r.Wall-k.last.Wall) - (r.Now - k.last.Now)
	stepped := span(by).Abs() > beatSlack
	if stepped {
		k.last = r
		k.change(k.downtime.Load().Stepped(by, r), r.Now)
	}
	if d := k.downtime.Load(); d.Due(r.Now) {
		k.change(d.Confirmed(r.Now), r.Now)
	}
	return stepped || k.unsaved
}

func (k *timekeeper) change(to clock.Downtime, now clock.Time) {
	from := k.downtime.Swap(&to)
	k.unsaved = k.unsaved || !to.Equal(from)
	if to.Since(0) != from.Since(0) {
		k.aged.Store(true)
	}
	doubted, _ := from.InDoubt()
	doubts, _ := to.InDoubt()
	switch {
	case doubts > doubted:
		k.logDoubt(now)
	case doubts == 0 && doubted > 0:
		k.log.Info("the outage is no longer in doubt", "counted", span(to.Since(0)-from.Since(0)).Round(time.Second).String())
	}
	if span(to.Behind-from.Behind) > clock.Long {
		k.lagNews.Store(int64(now.Add(lagNewsLasts)))
		k.log.Warn("the clock is far behind a time that it has shown", "behind", clock.Roughly(to.Behind), "remedy", remedyClock)
	}
}

const remedyClock = "check the date, and set the clock if it is wrong"

func (k *timekeeper) logDoubt(now clock.Time) {
	length, until := k.downtime.Load().InDoubt()
	k.log.Warn("the clock shows a long outage, for which nothing has expired yet", "outage", clock.Roughly(length), "counts", when(until, now), "remedy", remedyClock)
}

// takeUnsaved returns the record of the downtime, or nil if that has not changed.
func (k *timekeeper) takeUnsaved() []byte {
	if !k.unsaved {
		return nil
	}
	k.unsaved = false
	return shard.Downtime{Downtime: *k.downtime.Load()}.Append(nil)
}

// ClockWarnings says what is doubtful about the wall clock.
func (h *Hub) ClockWarnings() (warnings []string) {
	d, now := h.keeper.downtime.Load(), h.Clock.Now()
	if length, until := d.InDoubt(); length > 0 {
		warnings = append(warnings, fmt.Sprintf("the clock shows an outage of %s, which counts towards expiry %s; %s", clock.Roughly(length), when(until, now), remedyClock))
	}
	if d.FarBehind() && now < clock.Time(h.keeper.lagNews.Load()) {
		warnings = append(warnings, fmt.Sprintf("the clock is %s behind a time that it has shown; %s", clock.Roughly(d.Behind), remedyClock))
	}
	return warnings
}

func span(t clock.Time) time.Duration { return time.Duration(t) * time.Millisecond }

func when(until, now clock.Time) string {
	if until == clock.Never {
		return "only once the clock is set"
	}
	return "in " + clock.Roughly(until-now)
}

// moment returns a time with the downtime that it leaves out.
func (k *timekeeper) moment(now clock.Time) clock.Moment {
	return clock.Moment{Now: now, Downtime: k.downtime.Load()}
}

func (t *Turn) moment() clock.Moment { return t.hub.keeper.moment(t.now) }

// deadline returns when an interval that began at some time is due, in broker time.
func (k *timekeeper) deadline(began, due clock.Time) clock.Time {
	if due == clock.Never {
		return due
	}
	return due - k.downtime.Load().Since(began)
}

// age returns the seconds from a time until now.
func (k *timekeeper) age(now, at clock.Time) float64 {
	return float64(max(k.moment(now).For(at)-at, 0)) / 1000
}

// reviewDeadlines has every client that has a deadline work it out again.
func (h *Hub) reviewDeadlines() {
	for i := range h.clients {
		part := &h.clients[i]
		part.mu.Lock()
		for _, cl := range part.clients {
			h.wake(&cl.task)
		}
		part.mu.Unlock()
	}
}
