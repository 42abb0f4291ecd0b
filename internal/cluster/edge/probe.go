package edge

import (
	"github.com/holdfast-mqtt/holdfast/internal/base/clock"
	"github.com/holdfast-mqtt/holdfast/internal/cluster/edge/edgepb"
	"github.com/holdfast-mqtt/holdfast/internal/mqtt/delivery"
	"github.com/holdfast-mqtt/holdfast/internal/mqtt/turn"
)

// probe is a link's question to its feeder: how does the session stand? The answer comes behind
// all that had been handed over by then.
type probe struct {
	number uint64 // of the last ask
	open   bool   // that has no answer yet
	// As it was asked.
	done, taken uint64
	nextAt      clock.Time

	answer *delivery.Progress // to the last
}

func (p *probe) answered(m *edgepb.Progress) {
	if p.open && m.GetNumber() == p.number {
		p.open, p.answer = false, new(progressOf(m))
	}
}

func (p *probe) cancel() { *p = probe{number: p.number} }

// progress returns an answer to a question that was asked with the log past a mark, and that
// the caller has not seen. Until there is one it asks: at once if anything has happened since
// it last did, and otherwise now and then.
func (l *link) progress(t *turn.Turn, seen *uint64, mark uint64) (_ delivery.Progress, ok bool) {
	p := &l.probe
	if p.answer != nil && p.number > *seen && p.done >= mark {
		*seen = p.number
		t.Schedule(l.owner.conn.Task()) // it may want another
		answer := *p.answer
		answer.Drained = answer.Drained && l.arrivals.Len() == 0
		return answer, true
	}
	done := l.log.Done()
	switch {
	case p.open || l.state != attached || done < mark:
	case done == p.done && l.taken == p.taken && t.Now < p.nextAt:
		l.owner.retryBy(p.nextAt)
	default:
		*p = probe{number: p.number + 1, open: true, done: done, taken: l.taken, nextAt: t.Now.Add(turn.SlowestRetry / 2)}
		l.tell(&edgepb.Message{Body: &edgepb.Message_AskProgress{AskProgress: p.number}})
	}
	return delivery.Progress{}, false
}
