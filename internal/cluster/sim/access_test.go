package sim

import (
	"os"
	"path/filepath"
	"slices"

	"github.com/holdfast-mqtt/holdfast/internal/base/config"
	"github.com/holdfast-mqtt/holdfast/internal/base/packet"
	"github.com/holdfast-mqtt/holdfast/internal/storage/shard"
)

// aclFiles are real files, by whether they let the user "guest" use the topics under secret/.
var aclFiles = map[bool]string{}

func writeACLFiles(dir string) error {
	for allows, rule := range map[bool]string{true: "readwrite", false: "deny"} {
		aclFiles[allows] = filepath.Join(dir, rule)
		if err := os.WriteFile(aclFiles[allows], []byte("pattern readwrite #\nuser guest\ntopic "+rule+" secret/#\n"), 0o600); err != nil {
			return err
		}
	}
	return nil
}

// rights is the history of the guest's. A change reaches the nodes one by one, and between two
// eras either rule may apply.
type rights struct {
	*world
	allowed bool // by the file that a node would read now
	eras    []*era
}

// era is a time for which every node has had one rule. until is zero while it lasts.
type era struct {
	allowed     bool
	from, until stamp
}

// throughout reports whether every node had a rule from one time to another.
func (r *rights) throughout(allowed bool, from, to stamp) bool {
	return slices.ContainsFunc(r.eras, func(e *era) bool {
		return e.allowed == allowed && e.from < from && (e.until == 0 || to < e.until)
	})
}

func (r *rights) changing() bool { return r.eras[len(r.eras)-1].until != 0 }

// change edits the file, and has each node reload it in its own time.
func (r *rights) change() {
	r.eras[len(r.eras)-1].until = r.stamp()
	r.allowed = !r.allowed
	r.trace("world", "changes whether the guest is allowed to %t", r.allowed)
	r.seen["change of rights"]++
	stale := map[*machine]*process{}
	for _, m := range r.all {
		if p := m.process; p != nil {
			stale[m] = p
			m.later(p, r.upTo(pick(r.world, r.tick(), r.lease)), func() {
				m.reloadAccess()
				delete(stale, m)
			})
		}
	}
	var watch func()
	watch = func() {
		if slices.ContainsFunc(r.all, func(m *machine) bool { return m.process != nil && stale[m] == m.process }) {
			r.after(r.tick(), watch)
		} else {
			r.eras = append(r.eras, &era{allowed: r.allowed, from: r.stamp()})
		}
	}
	watch()
}

func (m *machine) reloadAccess() {
	m.w.trace(m.name, "reloads its ACL")
	apply, err := m.core.PrepareAccess(m.settings())
	if err != nil {
		panic(err)
	}
	apply()
}

// changingRights takes a guest's rights away and gives them back. What it was allowed must
// arrive in the end with no help, and nothing may pass while it is denied.
func changingRights(w *world) func() {
	w.keepDeadLetters("reader", 0)
	r := &rights{world: w, allowed: true, eras: []*era{{allowed: true}}}
	w.tuning = append(w.tuning, func(_ *machine, cfg *config.Config) { cfg.Auth.ACLFile = aclFiles[r.allowed] })
	return func() {
		r.startReader()
		r.startWriter()
		w.repeat(2*w.lease, func() {
			if !r.changing() {
				r.change()
			}
		})
		w.endings = append(w.endings, func() {
			w.await("the rights are in force", func() bool { return !r.changing() })
			if !r.allowed {
				r.change()
			}
			w.await("the rights are in force", func() bool { return !r.changing() })
		})
	}
}

func (r *rights) guest(prefix string) *client {
	c := r.newClient(r.anyShard(prefix), persistent)
	c.user = "guest"
	c.connect()
	return c.awaitIdle()
}

func (r *rights) startReader() {
	w, c := r.world, r.guest("reader")
	c.qos, c.unordered = pick[byte](w, 1, 2), true
	c.subscribed(pick(w, "secret/out", "$share/readers/secret/out"))
	c.excused = func(m *message) bool { return !r.throughout(true, m.sent, m.acked) }
	c.declines = func(m *message, _ *packet.Publish) bool {
		if r.throughout(false, m.sent, w.stamp()) {
			panic(violated(leaked, "%v reaches %s, which may not read it", m, c.id))
		}
		return false
	}
	w.nap(c) // so that messages wait while the rights change
	w.feed("secret/out")
}

func (r *rights) startWriter() {
	w, c := r.world, r.guest("writer")
	c.mayBeRefused = true
	watcher := w.consumer("watcher", "secret/in", 2)
	watcher.unordered = true // one that is refused may be sent again, and let in
	w.repeat(4*w.tick(), func() {
		if c.idle() {
			c.publish("secret/in", pick[byte](w, 1, 2), false, 0)
		}
	})
	w.endings = append(w.endings, func() {
		for _, m := range w.on("secret/in") {
			if m.refused != 0 && r.throughout(true, m.sent, m.refused) {
				panic(violated(broken, "%v is refused, and %s may publish it", m, c.id))
			}
			if m.acked != 0 && r.throughout(false, m.sent, m.acked) {
				panic(violated(leaked, "%v is acknowledged, and %s may not publish it", m, c.id))
			}
		}
	})
}

// splitRules is a cluster with a persistent member of a group, whose session is served by a node
// that can be given other rules than the rest.
type splitRules struct {
	member, publisher *client
	server, denying   *machine
}

func newSplitRules(w *world, filter string, window uint32) *splitRules {
	s := new(splitRules)
	w.keepDeadLetters("reader", 0)
	w.tuning = append(w.tuning, func(m *machine, cfg *config.Config) { cfg.Auth.ACLFile = aclFiles[m != s.denying] })
	w.found(setup{nodes: 5, replicas: 2})
	dealer := w.server(shard.Of(filter))
	s.server = w.except(dealer)[0]
	s.member = w.newClient(w.nameAt("reader", s.server), persistent)
	s.member.user, s.member.home, s.member.window = "guest", dealer, window
	s.member.connect()
	s.member.awaitIdle().subscribed(filter)
	s.publisher = w.join("publisher", clean, dealer)
	return s
}

// publish sends a message at QoS 2, and leaves time for it to be dealt.
func (s *splitRules) publish(topic string) *message {
	m := s.publisher.publish(topic, 2, false, 0)
	s.publisher.awaitIdle()
	s.publisher.w.run(s.publisher.w.tick())
	return m
}

// deny has the member's server alone forbid secrets, from long enough ago for it to trust that.
func (s *splitRules) deny() {
	s.denying = s.server
	s.server.reloadAccess()
	s.server.w.run(s.server.w.lease)
}

// wakeAndAllow brings the member back under the server's rules, and then ends those.
func (s *splitRules) wakeAndAllow() {
	s.member.wake()
	s.server.w.run(s.server.w.lease)
	s.denying = nil
	s.server.reloadAccess()
}

func adoptUnderOldRules(w *world) {
	s := newSplitRules(w, "$share/readers/secret/out", 16)
	s.member.goOffline()
	s.publish("secret/out")
	s.deny()
	s.wakeAndAllow()
}

func leaveAfterAdopting(w *world) {
	const filter = "$share/readers/+/out"
	s := newSplitRules(w, filter, 2)
	s.member.subscribed("news/0")
	s.deny()

	// The seat learns that the session has room for two, and then the member's own messages take it.
	s.publish("open/out")
	s.member.declines = func(*message, *packet.Publish) bool { return true }
	s.publish("news/0")
	s.publish("news/0")
	secret := s.publish("secret/out")
	s.member.unsubscribe(filter)
	s.member.awaitIdle()
	w.run(w.lease)
	s.member.goOffline()

	s.member.declines = nil
	s.wakeAndAllow()
	w.await("the member has the group's message", func() bool { return s.member.conn.sent[secret] != nil })
}
