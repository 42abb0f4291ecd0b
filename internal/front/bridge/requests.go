package bridge

import (
	"cmp"
	"context"
	"fmt"
	"maps"
	"slices"
	"time"

	"github.com/holdfast-mqtt/holdfast/internal/base/backoff"
	"github.com/holdfast-mqtt/holdfast/internal/base/packet"
)

const (
	// filtersPerRequest is the most that AWS IoT Core takes in one SUBSCRIBE.
	filtersPerRequest = 8

	// promptTries is how often a filter may fail before links come up without it. The wait
	// before it is asked for then doubles with each failure, up to maxDoublings times.
	promptTries  = 3
	maxDoublings = 5
)

// request is a filter to subscribe to at the remote, or to unsubscribe from.
type request struct {
	filter      string
	unsubscribe bool
	notBefore   time.Time
}

// requests brings a link's subscriptions at the remote into line with the settings, one
// packet at a time. A filter that is refused, ignored or hung up on holds up no other, and
// is asked for again later.
type requests struct {
	bridge *bridge
	remote *remote
	todo   []request

	asked    []request // they await their answer
	id       uint16    // even, unlike the packet id of any message of a stored session
	qos      byte      // the highest that was asked for
	waited   int       // in beats
	patience int       // likewise

	maxQoS  byte
	lowered bool // to QoS 1, since a request for QoS 2 went unanswered
	slow    bool // the remote has answered one after all
	ignored bool // one has gone unanswered, so messages wait for no more
}

func newRequests(b *bridge, r *remote, now time.Time) *requests {
	q := &requests{bridge: b, remote: r, patience: beats, maxQoS: r.maxQoS}
	for _, filter := range b.unwanted {
		q.todo = append(q.todo, request{filter: filter, unsubscribe: true})
	}
	for _, filter := range slices.Sorted(maps.Keys(b.in.subscriptions(0))) {
		// In MQTT 3.1.1 every SUBSCRIBE brings the retained messages again.
		if r.manner == mqtt5 || b.granted[filter] != r.manner {
			q.todo = append(q.todo, request{filter: filter})
		}
	}
	slices.SortStableFunc(q.todo, func(x, y request) int { return cmp.Compare(b.setbacks[x.filter], b.setbacks[y.filter]) })
	for i, next := range q.todo {
		if b.setbacks[next.filter] >= promptTries {
			q.todo[i] = q.postponed(next, now)
		}
	}
	return q
}

func (q *requests) postponed(r request, now time.Time) request {
	first := min(q.bridge.MaxBackoff, time.Hour)
	waits := backoff.Doubling{First: first, Longest: first << maxDoublings}
	r.notBefore = now.Add(waits.Wait(q.bridge.setbacks[r.filter] - promptTries))
	return r
}

// ask sends the next request that is due, unless one awaits its answer. It reports whether
// messages may leave, which they do not at first: a reply could miss its subscription.
func (q *requests) ask(now time.Time) (settled bool) {
	if len(q.asked) == 0 {
		q.takeDue(now)
		q.send()
	}
	return len(q.asked) == 0 || q.ignored
}

// takeDue moves to asked what one packet is to hold. A filter that has failed goes alone.
func (q *requests) takeDue(now time.Time) {
	setbacks := q.bridge.setbacks
	q.todo = slices.DeleteFunc(q.todo, func(r request) bool {
		if now.Before(r.notBefore) || len(q.asked) == filtersPerRequest {
			return false
		}
		if len(q.asked) > 0 && (r.unsubscribe != q.asked[0].unsubscribe || setbacks[r.filter]+setbacks[q.asked[0].filter] > 0) {
			return false
		}
		q.asked = append(q.asked, r)
		return true
	})
}

func (q *requests) send() {
	if len(q.asked) == 0 {
		return
	}
	q.id = max(q.id+2, 2)
	q.qos, q.waited = 0, 0
	if q.asked[0].unsubscribe {
		p := &packet.Unsubscribe{ID: q.id}
		for _, r := range q.asked {
			p.Filters = append(p.Filters, r.filter)
		}
		q.remote.send(p)
		return
	}
	p, wanted := &packet.Subscribe{ID: q.id}, q.bridge.in.subscriptions(q.maxQoS)
	for _, r := range q.asked {
		p.Subscriptions = append(p.Subscriptions, packet.Subscription{Filter: r.filter, Options: wanted[r.filter]})
		q.qos = max(q.qos, wanted[r.filter].QoS())
	}
	q.remote.send(p)
}

// answer takes a SUBACK or an UNSUBACK.
func (q *requests) answer(ctx context.Context, ack *packet.Suback, now time.Time) error {
	if len(q.asked) == 0 || ack.ID != q.id {
		q.answerLate()
		return nil
	}
	unsubscribing := q.asked[0].unsubscribe
	if ack.Type == packet.UNSUBACK && q.remote.manner != mqtt5 { // it has no codes
		ack.Codes = make([]packet.Code, len(q.asked))
	}
	if unsubscribing != (ack.Type == packet.UNSUBACK) || len(ack.Codes) != len(q.asked) {
		return q.remote.broken(packet.Errorf(packet.ProtocolError, "its %v does not fit what it was asked", ack.Type))
	}

	b := q.bridge
	var gone []string
	for i, r := range q.asked {
		delete(b.setbacks, r.filter)
		switch code := ack.Codes[i]; {
		case code.Failed():
			q.todo = append(q.todo, q.postponed(r, now))
			b.trouble("subscription refused", fmt.Errorf("the remote answered the %s of %.100q with %v", r.verb(), r.filter, code))
		case unsubscribing:
			gone = append(gone, r.filter)
		case q.lowered:
			b.qos2.answeredOnlyAt1()
		default:
			b.granted[r.filter] = q.remote.manner
		}
	}
	q.asked = nil
	if len(gone) > 0 {
		b.forget(ctx, gone)
	}
	return nil
}

func (r request) verb() packet.Type {
	if r.unsubscribe {
		return packet.UNSUBSCRIBE
	}
	return packet.SUBSCRIBE
}

// answerLate takes the answer to a request that was given up. The remote is only slow, so
// it gets more time, and whatever was lowered for it is asked for again.
func (q *requests) answerLate() {
	q.slow = true
	q.patience = min(2*q.patience, beats<<maxDoublings)
	if !q.lowered {
		return
	}
	q.lowered, q.maxQoS = false, q.remote.maxQoS
	q.asked = nil
	q.todo = newRequests(q.bridge, q.remote, time.Now()).todo
}

// beat gives up on a request that a remote which is alive has left unanswered for too long.
func (q *requests) beat(now time.Time, alive bool) {
	q.waited++
	if len(q.asked) == 0 || q.waited <= q.patience || !alive {
		return
	}
	first := q.asked[0]
	waited := q.remote.keepAlive * time.Duration(q.patience) / beats
	err := fmt.Errorf("the remote has left the %s of %.100q unanswered for %v", first.verb(), first.filter, waited)
	if q.qos == 2 && !q.slow {
		q.bridge.trouble("subscription unanswered", fmt.Errorf("%w; it may lack QoS 2, so QoS 1 is asked for", err))
		q.lowered, q.maxQoS = true, 1
		q.send()
		return
	}
	q.bridge.trouble("subscription unanswered", err)
	q.fail()
	for _, r := range q.asked {
		q.todo = append(q.todo, q.postponed(r, now))
	}
	q.asked, q.ignored = nil, true
}

// fail holds a setback against the filters that await their answer.
func (q *requests) fail() {
	for _, r := range q.asked {
		q.bridge.setbacks[r.filter]++
	}
}
