package session

import (
	"github.com/holdfast-mqtt/holdfast/internal/base/clock"
	"github.com/holdfast-mqtt/holdfast/internal/base/config"
	"github.com/holdfast-mqtt/holdfast/internal/mqtt/turn"
	"github.com/holdfast-mqtt/holdfast/internal/storage/store"
)

// burst is the milliseconds of unused allowance that a client may save up.
const burst = 1000

// meter keeps a connection to the limits on what it may publish in a second. Publishes past
// them are held, so its pings and acknowledgements still get through, and none is dropped.
// A message of any size may go while the client owes nothing, and is paid for afterwards.
type meter struct {
	// The broker times until which each allowance is spent.
	messages, size float64
}

// newMeter returns nil if there are no such limits.
func newMeter(limits *config.Limits) *meter {
	if limits.MaxPublishRate == 0 && limits.MaxPublishBytes == 0 {
		return nil
	}
	return new(meter)
}

// paidAt returns the time after which the client owes nothing.
func (m *meter) paidAt() clock.Time { return clock.Time(max(m.messages, m.size)) }

// charge does nothing to a nil meter.
func (m *meter) charge(now clock.Time, limits *config.Limits, body *store.Body) {
	if m == nil {
		return
	}
	saved := float64(now - burst)
	if limits.MaxPublishRate > 0 {
		m.messages = max(m.messages, saved) + 1000/float64(limits.MaxPublishRate)
	}
	if limits.MaxPublishBytes > 0 {
		m.size = max(m.size, saved) + 1000*float64(body.Len())/float64(limits.MaxPublishBytes)
	}
}

// overRate reports whether the next publish has to wait. What a connection that is ending
// has sent does not, or its successor would.
func (p *publisher) overRate(t *turn.Turn) bool {
	return p.meter != nil && p.conn.phase < closing && t.Now <= p.meter.paidAt()
}

// slowDown reports whether the first held publish has to wait for the client's allowance.
func (p *publisher) slowDown(t *turn.Turn) bool {
	if p.slowed {
		p.conn.heard = t.Now // the silence was ours
	}
	p.slowed = p.overRate(t)
	if p.slowed {
		p.retry = p.meter.paidAt()
	}
	return p.slowed
}
