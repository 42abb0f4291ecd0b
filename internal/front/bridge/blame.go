package bridge

import (
	"errors"
	"fmt"

	"github.com/holdfast-mqtt/holdfast/internal/base/packet"
)

// The hub finds a message that a remote can never take, and sets it aside. A bridge's part
// is to say, as each link ends, whether that is held against what was in flight.

const (
	// maxDeferrals is how many answers of "not now" to one message count as a failure of it.
	// Only a later message can show whether the remote means them for all.
	maxDeferrals = 4

	// quickTries is how many links one message may end before the bridge backs off. They
	// are enough for the hub to set it aside.
	quickTries = 8
)

var (
	errMoved = errors.New("its session has moved to another node")

	// Mosquitto counts each against the bridge's Receive Maximum until the link ends.
	errRenewed = errors.New("the bridge connects again, to clear the messages of QoS 2 that it has refused")

	errUnanswered = errors.New("unanswered")
	errDeferred   = fmt.Errorf("deferred %d times", maxDeferrals)
)

// streak counts how often in a row one thing has happened to the same message. That is
// known by its packet id, which it keeps from one link to the next.
type streak struct {
	id    uint16
	count int
}

func (s *streak) add(id uint16) (count int) {
	if s.id != id {
		*s = streak{id: id}
	}
	s.count++
	return s.count
}

// exhausts adds a deferral, and reports whether that makes a failure.
func (s *streak) exhausts(id uint16) bool { return s.add(id)%maxDeferrals == 0 }

// explain adds to the remote's end of a link what it may have objected to.
func (l *link) explain(err error) error {
	_, ended := errors.AsType[*ending](err)
	switch asked, m := l.requests.asked, l.out.oldest(); {
	case ended && len(asked) > 0:
		return fmt.Errorf("%w, after the %v of %.100q", err, asked[0].verb(), asked[0].filter)
	case ended && l.out.isAlone():
		return fmt.Errorf("%w, after %d bytes on %.100q at QoS %d", err, len(m.Payload), m.Topic, m.QoS)
	}
	return err
}

// blame notes what the remote had left unanswered when it ended the link, or gave cause to.
// It reports whether that is held against the messages in flight.
func (l *link) blame(err error) bool {
	m := l.out.oldest()
	end, _ := errors.AsType[*ending](err)
	switch {
	case errors.Is(err, errMoved), errors.Is(err, errRenewed):
		return false
	case errors.Is(err, errDeferred):
		return true
	case end != nil && meansNotNow(end.code):
		return m != nil && l.deferrals.exhausts(m.ID)
	}
	l.requests.fail()
	if m == nil {
		return false
	}
	if end != nil && namesAMessage(end.code) && l.out.isAlone() {
		l.out.decline(l.out.sent.PopFront(), refusalBy(l.remote, end.code, end.detail))
		return false
	}

	excused := m.QoS == 2 && l.qos2.onTrial()
	l.hurry = l.failures.add(m.ID) <= quickTries
	switch {
	case errors.Is(err, errUnanswered), end != nil && end.code == packet.QoSNotSupported:
		l.failAt(m.QoS, conclusive)
	case end != nil && l.remote.manner != mqtt5: // in which it has no other way to refuse QoS 2
		l.failAt(m.QoS, suggestive)
	}
	return !excused
}

func (l *link) failAt(qos byte, weight int) {
	if l.qos2.fail(qos, weight) {
		l.trouble("QoS lowered", errors.New("the remote answers at QoS 1 and not at QoS 2, so messages cross at QoS 1; give the bridge's topics qos: 1"))
	}
}
