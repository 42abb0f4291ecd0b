package shard

import (
	"fmt"
	"maps"
	"math/rand/v2"
	"slices"
	"strings"
	"testing"

	"github.com/holdfast-mqtt/holdfast/internal/base/clock"
	"github.com/holdfast-mqtt/holdfast/internal/base/packet"
	"github.com/holdfast-mqtt/holdfast/internal/storage/store"
)

func describeMessage(m *store.Message) string {
	var b store.Body
	m.View(&b)
	return fmt.Sprintf("%s %q %q at=%d expires=%d qos=%d retain=%v", b.Topic, b.Props, b.Payload, b.At, b.Expires, b.QoS, b.Retain)
}

func describeRetained(s *State, r *store.Retained) (text string) {
	s.disk.RetainedBodies().Visit([]*store.Retained{r}, func(_ int, body *store.Body, problem error) bool {
		if problem != nil {
			text = problem.Error()
		} else {
			text = describeMessage(store.Copy(body))
		}
		return true
	})
	return text
}

// describeEntry takes over the entry's reference to its message, if it has one.
func describeEntry(s *State, e store.Entry) string {
	entries, body := []store.Entry{e}, ""
	if s.disk != nil {
		s.disk.Fetch(entries, func(_ int, err error) { body = err.Error() })
	}
	if m := entries[0].Msg; m != nil {
		body = describeMessage(m)
		s.mem.Release(m)
	}
	if e.Attempts != nil {
		body += fmt.Sprintf(" %+v", *e.Attempts)
	}
	if e.Adopted() {
		body += " adopted"
	}
	return fmt.Sprintf("%v len=%d retain=%v ids=%q of %s", e.Stamp(), e.Len, e.Retain, e.SubIDs, body)
}

// describe writes out everything in a state that outlasts a restart.
func describe(s *State) string {
	var b strings.Builder
	line := func(format string, args ...any) { fmt.Fprintf(&b, format+"\n", args...) }
	waiting := func(q *Queue) {
		front, _ := q.Front()
		line("  depth %v, front %v", q.Depth(), front)
		if dead := q.DeadLetters(); dead.Messages > 0 {
			line("  dead %v, by reason %v", dead, q.DeadByReason())
		}
		for reason := range reasonLimit {
			what, browse := "waiting", q.Browse
			if reason != 0 {
				what = fmt.Sprint("dead letter ", reason)
				browse = func(c *store.Cursor, dst []store.Entry) ([]store.Entry, error) { return q.BrowseDead(reason, c, dst) }
			}
			for c := new(store.Cursor); !c.Done; {
				entries, err := browse(c, nil)
				if err != nil {
					line("  %v", err)
					return
				}
				for _, e := range entries {
					line("  %s %s", what, describeEntry(s, e))
				}
			}
		}
	}
	line("batch %d, clock %+v, %d sessions, %d queued", s.batch, s.time, s.Sessions(), s.Queued())
	for i := range s.shards {
		sh := &s.shards[i]
		for _, name := range slices.Sorted(maps.Keys(sh.clients)) {
			x := sh.clients[name]
			line("session %d %s durable=%v attached=%v expiry=%d detached=%d limit=%d next=%d resend=%d borrowed=%d inbound=%v",
				x.id, name, x.durable, x.attached, x.expiry, x.detachedAt, x.limit, x.next, x.resend, x.borrowed, inboundIDs(x, 0))
			for _, filter := range x.subs.Keys() {
				line("  subscription %s %+v", filter, x.sub(filter))
			}
			for _, d := range x.Window(s.mem) {
				line("  delivery %d id=%d released=%v group=%d %s", d.Serial, d.SentAs().PacketID(), d.Released, d.group, describeEntry(s, d.Entry))
			}
			if x.barrier.Raised {
				line("  barrier %+v", x.barrier)
			}
			if x.bypassed != (bypassed{}) {
				line("  bypassed %+v", x.bypassed)
			}
			waiting(&x.Queue)
		}
		for _, name := range slices.Sorted(maps.Keys(sh.named)) {
			g := sh.named[name]
			line("group %d %s", g.id, name)
			for _, m := range g.members {
				line("  member %d options=%d ids=%q", m.Session.id, m.Options, m.SubIDs)
			}
			waiting(&g.Queue)
		}
		for r := range sh.retained.all {
			line("retained %d from %s: %s", r.Version, r.Origin(), describeRetained(s, r))
		}
		if s.replicated() && i == tested {
			describeReplica(sh, line)
		}
		for _, name := range slices.Sorted(maps.Keys(sh.profiles)) {
			line("profile of %s: %+v %+v", name, sh.profiles[name].User, sh.profiles[name].History.Events())
		}
		for _, name := range slices.Sorted(maps.Keys(sh.wills)) {
			w := sh.wills[name]
			line("will of %s delay=%d due=%d: %s", name, w.Delay, w.Due, describeMessage(w.Msg))
		}
	}
	return b.String()
}

// workload makes records of every type that mostly suit the state they meet.
type workload struct {
	*rand.Rand
	burst int // the most messages that one step publishes
	count int
	// oneShard keeps every name in the shard under test, and adds a cluster's records.
	oneShard bool
}

func (w *workload) name(format string, among int) string {
	name := fmt.Sprintf(format, w.IntN(among))
	if w.oneShard {
		return inShard(name)
	}
	return name
}

func (w *workload) body() store.Body {
	w.count++
	return store.Body{
		Topic: []byte(w.name("t/%d", 3)), Props: packet.Props{1, 1}[:2*w.IntN(2)], Payload: fmt.Append(nil, w.count),
		At: clock.Time(w.count), Expires: clock.Time(w.IntN(2) * w.count), QoS: byte(1 + w.IntN(2)), Retain: w.IntN(2) == 0,
	}
}

func (w *workload) step(s *State) (b []byte) {
	client := w.name("c%d", 4)
	shared := w.name("$share/%d/t", 2)
	ids := packet.Props{0x0B, byte(w.IntN(3))}[:2*w.IntN(2)]
	session, _ := s.Client(client)
	if session == nil || w.IntN(300) == 0 {
		return Open{s.NewID(client), w.IntN(5) > 0, w.Uint32(), 1 + w.IntN(8), client}.Append(b)
	}
	id, group := session.id, s.byName(shared).named[shared]
	serial := session.next - Serial(w.IntN(int(min(session.next, 8))+1))
	queue := id
	if group != nil && w.IntN(2) == 0 {
		queue = group.id
	}
	if w.IntN(4) == 0 {
		return w.failure(session, queue, serial)
	}
	switch w.IntN(28) {
	case 21:
		return Bar{Session: id, Raised: w.IntN(3) == 0}.Append(b)
	case 22:
		return Limit{Session: id, Window: 1 + w.IntN(8)}.Append(b)
	case 0, 1:
		return Open{id, session.durable, w.Uint32(), 1 + w.IntN(8), client}.Append(b)
	case 2:
		return Detach{id, clock.Time(w.count), w.Uint32(), serial}.Append(b)
	case 3:
		return Subscribe{id, packet.Options(w.IntN(3)), 0, w.IntN(2) == 0, ids, "t/#"}.Append(b)
	case 4:
		return Subscribe{id, packet.Options(w.IntN(3)) | packet.RetainAsPublished, s.NewID(shared), false, ids, shared}.Append(b)
	case 5:
		return Unsubscribe{id, []string{shared, "t/#", "none"}[w.IntN(3)]}.Append(b)
	case 6:
		return Replayed{id, w.IntN(2) == 0, "t/#", "t/1"}.Append(b)
	case 7:
		return Release{id, serial}.Append(Inbound{id, uint16(1 + w.IntN(5)), w.IntN(2) == 0, 0}.Append(b))
	case 8, 9:
		if group != nil {
			return Take{group.id, id, 1 + w.IntN(4)}.Append(b)
		}
		if w.oneShard {
			return Subscribe{id, 1, Seated, false, ids, "$share/seated/t"}.Append(b)
		}
		return Clock{clock.Reading{Now: clock.Time(w.count), Wall: -5}, clock.Time(w.count + 1)}.Append(b)
	case 10:
		r := Retain{client, w.body()}
		if w.count%2 == 0 { // its body then leaves memory
			r.Body.Payload = fmt.Appendf(nil, "%0100d", w.count)
		}
		r.Body.Payload = r.Body.Payload[:min(w.IntN(4), 1)]
		return r.Append(b)
	case 11:
		return (&SetWill{client, uint32(w.IntN(9)), w.body()}).Append(b)
	case 12:
		return [][]byte{ScheduleWill{client, clock.Time(w.count)}.Append(b), ClearWill{client}.Append(b)}[w.IntN(2)]
	case 13, 14, 15:
		if session.window.Len() > 0 {
			serial = session.window.At(w.IntN(2) % session.window.Len()).SentAs()
		}
		return Complete{id, serial, uint16(1 + w.IntN(3*w.burst))}.Append(b)
	case 16:
		if w.IntN(4) == 0 {
			return Purge{queue}.Append(b)
		}
		return Evict{queue, store.Depth{Messages: w.Int64N(int64(9 * w.burst)), Bytes: w.Int64N(int64(99 * w.burst))}}.Append(b)
	case 17:
		return Expire{queue, clock.Time(w.count), clock.Time(w.IntN(1 + w.count))}.Append(b)
	case 18:
		r := Unretain{w.name("t/%d", 3), s.version}
		if old := s.byName(r.Topic).retained.get(r.Topic); old != nil {
			r.Version = old.Version - w.Uint64N(2)
		}
		return r.Append(b)
	case 19:
		return Skip{id, serial + Serial(w.IntN(9))}.Append(b)
	case 20: // as a connection stores what it has sent
		r := Publish{Body: w.body()}
		r.Targets = []Target{{Queue: id, QoS: r.Body.QoS, Sent: true, Serial: session.next + Serial(w.IntN(3)), SubIDs: ids}}
		if w.IntN(2) == 0 {
			r.Targets[0].Serial = EarlySerial(w.Uint64N(4))
		}
		return r.Append(b)
	}
	for range 1 + w.IntN(w.burst) {
		r := Publish{Body: w.body()}
		r.Targets = []Target{{Queue: id, QoS: r.Body.QoS, Retain: r.Body.Retain, SubIDs: ids}, {Queue: id + Count<<20}}
		if group != nil && w.IntN(2) == 0 {
			r.Targets = append(r.Targets, Target{Queue: group.id, QoS: r.Body.QoS})
		}
		b = r.Append(b)
	}
	return b
}

// failure makes the records of deliveries that fail.
func (w *workload) failure(session *Session, queue ID, serial Serial) (b []byte) {
	reason, now := Reason(1+w.IntN(3)), clock.Time(w.count)
	switch w.IntN(16) {
	case 0:
		return Unanswered{Session: session.id, First: serial, End: serial + 3, Failed: w.IntN(2) == 0}.Append(b)
	case 1:
		return Bypass{Session: session.id, Serial: serial}.Append(b)
	case 2, 3, 4:
		return SetAsideAt{Queue: queue, Position: w.Int64N(int64(3 * w.burst)), At: now}.Append(b)
	case 5, 6:
		r := Retry{Queue: queue, Offer: w.IntN(2) == 0}
		r.Counts[reason], r.Counts[ByOperator] = w.Int64N(int64(w.burst)), w.Int64N(2)
		return r.Append(b)
	case 7, 8:
		return RetryAt{Queue: queue, Position: w.Int64N(int64(2 * w.burst))}.Append(b)
	case 9:
		if w.IntN(4) == 0 {
			return PurgeDead{Queue: queue}.Append(b)
		}
	}
	for n := range Serial(1 + w.IntN(w.burst)) {
		r := SetAside{Session: session.id, Serial: serial + n, Reason: reason, Answered: w.IntN(2) == 0, Begun: w.IntN(8) == 0, At: now, Detail: "why"[:3*w.IntN(2)]}
		b = r.Append(b)
	}
	return b
}

// A state that is saved, lost and recovered at random points must equal one that
// never stopped, and must leave nothing behind once it is emptied.
func TestRecoveryEqualsNeverStopping(t *testing.T) {
	for seed := range uint64(12) {
		w := workload{Rand: rand.New(rand.NewPCG(seed, 0)), burst: 1 + int(seed%3*seed*4)}
		steady, restarted := newState(), newNode(t)
		for step := range 400 {
			batch := batchOf(steady.batch+1, w.step(steady))
			must(t, steady.Apply(batch, 0))
			for range 2 { // the repeat must change nothing
				must(t, restarted.commit(batch))
			}
			if w.IntN(8) == 0 {
				restarted.checkpoint()
			}
			if w.IntN(40) > 0 {
				continue
			}
			restarted = restarted.restart()
			if got, want := describe(restarted.State), describe(steady); got != want {
				t.Fatalf("seed %d, step %d: recovered\n%s\nwant\n%s", seed, step, got, want)
			}
		}
		checkEmpties(t, restarted)
	}
}

func checkEmpties(t *testing.T, n *node) {
	t.Helper()
	var b []byte
	for _, client := range allClientIDs(n.State) {
		if session, _ := n.Client(client); session != nil {
			b = End{session.id}.Append(b)
		}
		b = ClearWill{client}.Append(b)
	}
	for i := range 3 {
		b = (&Retain{Body: store.Body{Topic: fmt.Appendf(nil, "t/%d", i)}}).Append(b)
	}
	n.mustCommit(b)
	n.checkpoint()
	if keys := n.kv.keys(); !slices.Equal(keys, []string{"h", "p"}) || n.mem.Used() != 0 || n.Queued()+n.DeadLetters() != 0 || n.WillBytes() != 0 {
		t.Fatalf("left over: %d bytes, %d deliveries, %d bytes of wills, keys %q", n.mem.Used(), n.Queued(), n.WillBytes(), keys)
	}
	if n.SessionBytes() != 0 || n.SubscriptionBytes() != 0 {
		t.Fatalf("%d bytes of sessions and %d of subscriptions are still counted", n.SessionBytes(), n.SubscriptionBytes())
	}
}

// inboundIDs returns the packet ids that await their release: the client's, or those of a seat.
func inboundIDs(s *Session, seat uint64) (ids []uint16) {
	for _, r := range s.Inbound() {
		if r.Seat == seat {
			ids = append(ids, r.PacketID)
		}
	}
	return ids
}
