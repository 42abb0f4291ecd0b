package sim

import (
	"fmt"
	"time"

	"github.com/holdfast-mqtt/holdfast/internal/base/config"
	"github.com/holdfast-mqtt/holdfast/internal/base/packet"
	"github.com/holdfast-mqtt/holdfast/internal/storage/shard"
)

// A visit is one connection, which sends all that it has in one write.
type visit struct {
	w      *world
	socket *socket
	in     []byte
	got    []packet.Packet
	closed bool
}

// visit connects a session that is to last so long. on is shown each packet that comes.
func (w *world) visit(m *machine, id string, lasts time.Duration, on func(*visit, packet.Packet), then ...packet.Packet) *visit {
	v := &visit{w: w}
	w.trace(id, "visits %s, with a session of %v", m, lasts)
	v.socket = m.dial(id, func(b []byte) { v.receive(b, on) }, func() { v.closed = true })
	connect := &packet.Connect{Version: packet.V5, ClientID: id, Props: packet.Props(nil).AddInt(packet.SessionExpiry, uint32(lasts/time.Second))}
	v.send(append([]packet.Packet{connect}, then...)...)
	return v
}

func (v *visit) send(packets ...packet.Packet) {
	var b []byte
	for _, p := range packets {
		b = p.Append(b, packet.V5)
	}
	v.socket.write(b)
}

func (v *visit) receive(b []byte, on func(*visit, packet.Packet)) {
	for v.in = append(v.in, b...); !v.closed; {
		h, err := packet.ParseHeader(v.in)
		if err != nil || h.Size == 0 || h.Size > len(v.in) {
			return
		}
		p, err := packet.Decode(h, v.in[h.Len:h.Size], packet.V5)
		if err != nil {
			panic(violated(broken, "%s is sent a bad packet: %v", v.socket.name, err))
		}
		v.in, v.got = v.in[h.Size:], append(v.got, p)
		if publish, ok := p.(*packet.Publish); ok {
			v.send(&packet.Ack{Type: packet.PUBACK, ID: publish.ID})
		}
		if on != nil {
			on(v, p)
		}
	}
}

func (v *visit) leave() {
	if !v.closed {
		v.closed = true
		v.send(&packet.Disconnect{})
		v.socket.end()
	}
}

// call visits until it is sent a packet that ends the call.
func (w *world) call(id string, lasts time.Duration, last func(packet.Packet) bool, then ...packet.Packet) {
	for giveUp, done := w.now+w.patience(), false; !done; w.run(w.tick()) {
		v := w.visit(pick(w, w.machines...), id, lasts, func(_ *visit, p packet.Packet) { done = done || last(p) }, then...)
		if w.now > giveUp || !w.within(w.patience(), func() bool { return done || v.closed }) {
			panic(violated(stuck, "%s is not answered", id))
		}
		v.leave()
	}
}

func isAnswer(p packet.Packet) bool {
	switch p := p.(type) {
	case *packet.Suback:
		return true
	case *packet.Ack:
		return !p.Code.Failed()
	}
	return false
}

func subscribeTo(filter string) packet.Packet {
	return &packet.Subscribe{ID: 1, Subscriptions: []packet.Subscription{{Filter: filter, Options: 1}}}
}

func publishTo(topic, payload string, lasts time.Duration) packet.Packet {
	p := &packet.Publish{QoS: 1, ID: 1, Topic: []byte(topic), Payload: []byte(payload)}
	if lasts != 0 {
		p.Props = p.Props.AddInt(packet.MessageExpiry, uint32(lasts/time.Second))
	}
	return p
}

// resumes reports whether a client id still has its session, and ends that.
func (w *world) resumes(id string) (present bool) {
	w.call(id, 0, func(p packet.Packet) bool {
		connack, ok := p.(*packet.Connack)
		present = present || ok && connack.SessionPresent
		return ok && !connack.Code.Failed()
	})
	return present
}

// drainQueue returns the payloads that wait for a session that is subscribed to a topic.
func (w *world) drainQueue(id, topic string) map[string]bool {
	payloads, marker := map[string]bool{}, fmt.Sprint("end-", w.stamp())
	w.call("marker", 0, isAnswer, publishTo(topic, marker, 0))
	w.call(id, day, func(p packet.Packet) bool {
		if publish, ok := p.(*packet.Publish); ok {
			payloads[string(publish.Payload)] = true
		}
		return payloads[marker]
	})
	return payloads
}

// perishable is a session or a message that was acknowledged, and has so long to live.
type perishable struct {
	name  string
	since time.Duration // in true time, and no later than the broker can have stamped it
	lasts time.Duration
}

// mustLive reports whether it is too early for something to have expired. A node's time may
// be a lease off either way, and a monotonic clock a twentieth fast. Each start at which no
// majority knows the time takes a little more than a second to have passed.
func (w *world) mustLive(p perishable) bool {
	blindStarts := time.Duration(w.seen["no majority agrees on the time, so the outage is measured once one does"])
	tolerance := 2*w.lease + p.lasts/20 + (1+blindStarts)*1500*time.Millisecond
	return w.trueNow() < p.since+p.lasts-tolerance
}

// pantry is the ledger of the plot in which things expire.
type pantry struct {
	*world
	sessions []perishable
	messages map[string][]perishable // by the session that they wait for
	serial   int
}

const (
	longestSession = 20 * time.Minute // sessions.max_expiry
	oldestMessage  = 2 * time.Minute  // the max_age of the queues that are named aged-…
)

// expiringThings makes sessions and messages of many lifetimes throughout a run. Those that are
// not due at its end must be there, and all must be gone once they are.
func expiringThings(w *world) (begin func()) {
	if w.maxMessages > 0 { // their publishers would wait
		return func() {}
	}
	w.setPolicy("aged-*", config.Policy{WhenFull: config.Default().Queues.WhenFull, MaxAge: oldestMessage})
	w.tuning = append(w.tuning, func(_ *machine, cfg *config.Config) { cfg.Sessions.MaxExpiry = longestSession })
	p := &pantry{world: w, messages: map[string][]perishable{}}
	queues := []string{w.anyShard("timed"), w.anyShard("aged")}
	return func() {
		for _, id := range queues {
			w.call(id, day, isAnswer, subscribeTo("pantry/"+id))
		}
		p.addMessage(queues[0], time.Minute)
		w.repeat(w.lease/2, func() { p.addSession(pick(w, 2*time.Second, 15*time.Second, 40*time.Second, 2*time.Minute, day)) })
		w.repeat(w.lease/2, func() { p.addMessage(queues[0], pick(w, 2*time.Second, 15*time.Second, 40*time.Second, 2*time.Minute)) })
		w.repeat(w.lease, func() { p.addMessage(queues[1], 0) })
		w.endings = append(w.endings, func() { p.judge(queues) })
	}
}

// try is a visit that may come to nothing. kept is called if it is answered.
func (p *pantry) try(id string, lasts time.Duration, request packet.Packet, kept func()) {
	v := p.visit(pick(p.world, p.machines...), id, lasts, func(v *visit, got packet.Packet) {
		if isAnswer(got) {
			kept()
			v.leave()
		}
	}, request)
	p.after(2*p.lease, v.leave)
}

func (p *pantry) addSession(lasts time.Duration) {
	p.serial++
	s := perishable{name: fmt.Sprint("mayfly-", p.serial), since: p.trueNow(), lasts: min(lasts, longestSession)}
	p.try(s.name, lasts, subscribeTo("pantry/none"), func() { p.sessions = append(p.sessions, s) })
}

func (p *pantry) addMessage(queue string, lasts time.Duration) {
	p.serial++
	m := perishable{name: fmt.Sprint("fruit-", p.serial), since: p.trueNow(), lasts: lasts}
	if lasts == 0 {
		m.lasts = oldestMessage
	}
	p.try(m.name, 0, publishTo("pantry/"+queue, m.name, lasts), func() { p.messages[queue] = append(p.messages[queue], m) })
}

func (p *pantry) judge(queues []string) {
	p.run(2 * p.lease) // for the last visits
	for _, id := range queues {
		left := p.drainQueue(id, "pantry/"+id)
		for _, m := range p.messages[id] {
			p.check(m, left[m.name])
		}
	}
	for _, s := range p.sessions {
		if p.oneIn(2) { // The rest are left to expire.
			p.check(s, p.resumes(s.name))
		}
	}

	p.call("marker", 0, isAnswer, publishTo("pantry/"+queues[0], "last", oldestMessage))
	p.call("marker", 0, isAnswer, publishTo("pantry/"+queues[1], "last", 0))
	p.settle(p.unanswered)
	p.skip(oldestMessage + time.Second)
	p.await("the last messages expire", func() bool { return p.depth(queues[0])+p.depth(queues[1]) == 0 })
	p.settle(p.unanswered)
	p.skip(longestSession) // The last checks find any session that outlives this.
}

func (p *pantry) check(thing perishable, there bool) {
	switch {
	case there:
		p.seen["kept until it was due"]++
	case p.mustLive(thing):
		panic(violated(lost, "%s was to last %v, and is gone after %v", thing.name, thing.lasts, p.trueNow()-thing.since))
	default:
		p.seen["expired"]++
	}
}

// depth returns how many messages a session has on all its replicas together.
func (w *world) depth(id string) (n int64) {
	for _, m := range w.replicasOf(shard.Of(id)) {
		if m.process == nil {
			continue
		}
		if s, _ := m.node.State().Client(id); s != nil {
			n += s.Depth().Messages
		}
	}
	return n
}
