package bench

import (
	"fmt"
	"time"

	"github.com/holdfast-mqtt/holdfast/internal/base/packet"
)

// stallError says that a publisher's window did not move for the whole time-out.
type stallError struct {
	id      string
	flight  flight
	timeout time.Duration
}

func (e *stallError) Error() string {
	what := plural(e.flight.undelivered, "message") + " undelivered"
	if e.flight.unacked > 0 {
		what = plural(e.flight.unacked, "message") + " unacknowledged"
	}
	return fmt.Sprintf("client %s: the broker left %s for %v: it stalled or dropped them; see its log and queue limits",
		e.id, what, e.timeout)
}

// watch fails the run when any one publisher waits too long. It counts ticks,
// not time, so that a pause of this process is not held against the broker.
func (r *run) watch() {
	const ticksPerTimeout = 10
	last := make([]flight, len(r.publishers))
	ticks := make([]int, len(r.publishers))
	for r.sleep(r.cfg.Timeout / ticksPerTimeout) {
		for i, p := range r.publishers {
			if f := p.flight(); f != last[i] || !f.waiting() {
				last[i], ticks[i] = f, 0
			} else if ticks[i]++; ticks[i] >= ticksPerTimeout {
				r.stalled(p, f)
			}
		}
	}
}

// stalled fails the run, with one exception. Lost messages mostly show as a gap
// and do not hold the window, but nothing follows the last ones of a run. At
// QoS 0, a broker that still answers was entitled to drop them.
func (r *run) stalled(p *publisher, f flight) {
	if r.cfg.QoS == 0 && f.unsent == 0 && visit(r.ctx, r.cfg, r.clientID('v', p.index), r.cfg.address(p.index)) == nil {
		p.writeOff()
		return
	}
	r.fail(&stallError{id: p.id, flight: f, timeout: r.cfg.Timeout})
}

// keepAlive pings on every connection at half its keep-alive. Tracking which of
// them have written lately would cost more than the pings do.
func (r *run) keepAlive() {
	ping := (&packet.Ping{Type: packet.PINGREQ}).Append(nil, r.cfg.Version)
	for r.sleep(250 * time.Millisecond) {
		now := time.Now()
		var due []*conn
		r.mu.Lock()
		for c := range r.online {
			if c.pingEvery > 0 && now.After(c.pingDue) && !c.leaving.Load() {
				due = append(due, c)
			}
		}
		r.mu.Unlock()
		for _, c := range due {
			c.pingDue = now.Add(c.pingEvery)
			_ = c.write(ping) // its reader reports a broken connection
		}
	}
}

func (r *run) showProgress() {
	var before uint64
	for last := r.now(); r.sleep(time.Second); {
		var sent uint64
		for _, p := range r.publishers {
			sent += p.flight().sent
		}
		r.mu.Lock()
		online := len(r.online)
		r.mu.Unlock()
		now, delivered := r.now(), r.delivered.Load()
		fmt.Fprintf(r.cfg.Progress, "%5.0fs  %-10s  %s connected, %s sent, %s delivered (%s/s)\n",
			now.Seconds(), r.phase.Load(), Count(float64(online)), Count(float64(sent)), Count(float64(delivered)),
			Count(float64(delivered-before)/(now-last).Seconds()))
		last, before = now, delivered
	}
}
