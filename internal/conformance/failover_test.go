package conformance

import (
	"fmt"
	"strings"
	"testing"
	"time"

	"github.com/holdfast-mqtt/holdfast/internal/app/admin"
	"github.com/holdfast-mqtt/holdfast/internal/base/inspect"
	"github.com/holdfast-mqtt/holdfast/internal/base/packet"
)

// cast is a publisher, a subscriber and a group, each served by a node of its own.
type cast struct {
	pub, sub, group string
	topic           string // that the group takes
	victim          *node
}

// eachDeath runs a script for the death of the node of each of some roles.
func eachDeath(t *testing.T, script func(*world, cast), roles ...string) {
	for _, role := range roles {
		t.Run(role, func(t *testing.T) {
			clustered.run(t, func(w *world) {
				c, n := w.cluster, w.cluster.nodes
				who := cast{pub: c.servedBy(n[0], "pub"), sub: c.servedBy(n[1], "sub"), group: c.servedBy(n[2], "$share/g/a")}
				who.topic = strings.TrimPrefix(who.group, "$share/g/")
				who.victim = map[string]*node{"publisher": n[0], "subscriber": n[1], "group": n[2]}[role]
				script(w, who)
			})
		})
	}
}

// home has the next connection go to the node that serves a client id.
func (w *world) home(id string) *world { return w.at(w.cluster.server(id)) }

// noGroupsLeft checks that no seat has outlived its member, and so kept a group.
func (w *world) noGroupsLeft() {
	w.Helper()
	began := time.Now()
	w.await("no routes or messages", func(s admin.Status) bool { return s.Routes == 0 && s.Queued == 0 })
	equal(w, "that taking under 5 s", time.Since(began) < 5*time.Second, true)
}

// The node dies with a message at each step of both handshakes.
func TestQoS2ThroughAFailover(t *testing.T) {
	for _, shared := range []bool{false, true} {
		t.Run(fmt.Sprint("shared=", shared), func(t *testing.T) {
			roles := []string{"publisher", "subscriber"}
			if shared {
				roles = append(roles, "group")
			}
			eachDeath(t, func(w *world, who cast) {
				filter := who.topic
				if shared {
					filter = who.group
				}
				sub := w.home(who.sub).subscriber(who.sub, filter, 2, persistent, receiveMaximum(2))
				pub, all := w.home(who.pub).connect(who.pub, persistent), series(who.topic, 2, 30, 0)
				pub.publish(all[:8]...)
				for i := 8; i < len(all); i++ {
					all[i].id = uint16(i)
				}
				pub.acked(packet.PUBREC, pub.post(all[8]))
				sub.take(all[0])
				released, unanswered := sub.receive(all[1]), sub.receive(all[2])
				sub.release(released)
				for _, m := range all[9:] {
					pub.post(m) // these are wherever they have got to
				}
				w.failOver(who.victim)

				pub = w.resume(who.pub)
				for _, m := range all[8:] {
					pub.publish(m.again())
				}
				sub = w.resume(who.sub)
				sub.acked(packet.PUBREL, released.id)
				sub.send(ack(packet.PUBCOMP, released.id))
				if shared {
					unanswered = unanswered.onTry(2)
				}
				sub.take(unanswered.again())
				for _, want := range all[3:] {
					got := sub.delivery() // which may have DUP, if it was about to be sent
					equal(w, "the next message", got.payload, want.payload)
					sub.complete(got)
				}
				sub.quiet()
				w.emptied()
			}, roles...)
		})
	}
}

// A member does not notice the death of any node but its own.
func TestMemberOutlivesAFailover(t *testing.T) {
	for _, kind := range sessionKinds {
		t.Run(kind.name, func(t *testing.T) {
			eachDeath(t, func(w *world, who cast) {
				member := w.home(who.sub).subscriber(who.sub, who.group, 2, kind.option, receiveMaximum(3))
				once, atLeastOnce := series(who.topic, 2, 10, 0), message(who.topic, "at least once", 1)
				w.home(who.pub).connect(who.pub).publish(append([]msg{atLeastOnce}, once[:5]...)...)
				open := []msg{member.receive(atLeastOnce), member.receive(once[0]), member.receive(once[1])}
				member.release(open[1])
				w.failOver(who.victim)

				w.connect(who.pub).publish(once[5:]...)
				member.complete(open[0])
				member.send(ack(packet.PUBCOMP, open[1].id))
				member.complete(open[2])
				for rest := once[2:]; len(rest) > 0; {
					got := member.delivery()
					if member.complete(got); got.qos == 2 {
						equal(w, "the next message", got.payload, rest[0].payload)
						rest = rest[1:]
					}
				}
				member.quiet()
				w.emptied()
				member.unsubscribe(who.group)
				w.noGroupsLeft()
			}, "publisher", "group")
		})
	}
}

func TestDeadMembersMessagesPassOn(t *testing.T) {
	for _, kind := range sessionKinds {
		t.Run(kind.name, func(t *testing.T) {
			eachDeath(t, func(w *world, who cast) {
				first, all := w.home(who.sub).subscriber(who.sub, who.group, 1, kind.option), series(who.topic, 1, 3, 0)
				second := w.home(who.pub).connect(who.pub)
				second.publish(all...)
				first.receive(all[0])
				second.subscribe(who.group, 1)
				w.failOver(who.victim)
				second.take(onTry(2, all...)...)
				second.leave()

				if kind.name == "persistent" { // which keeps the group until its session ends
					w.connect(who.pub).publish(all[0])
					w.resume(who.sub).take(all[0])
					w.connect(who.sub)
				}
				w.noGroupsLeft()
			}, "subscriber")
		})
	}
}

// The node dies just before a member leaves, so that what follows is cut short.
func TestNoSeatOutlivesItsMember(t *testing.T) {
	for name, row := range map[string]struct {
		session option
		leave   func(*client)
	}{
		"clean session ends": {clean, func(c *client) { c.socket.Close() }},
		"session ends":       {expiry(60), func(c *client) { c.send(&packet.Disconnect{Props: number(packet.SessionExpiry, 0)}) }},
		"session expires":    {expiry(1), func(c *client) { c.socket.Close() }},
	} {
		t.Run(name, func(t *testing.T) {
			eachDeath(t, func(w *world, who cast) {
				member, m := w.home(who.sub).subscriber(who.sub, who.group, 2, row.session), message(who.topic, "x", 1)
				w.home(who.pub).connect(who.pub).publish(m)
				member.receive(m)
				w.kill(w.cluster.server(who.group))
				row.leave(member)
				w.settle()
				if name == "clean session ends" {
					w.sleep(30 * time.Second) // its node lives, so the seat waits for it
				}
				w.noGroupsLeft()
			}, "group")
		})
	}
}

// What a group has dealt to a member is the member's, even once it has unsubscribed.
func TestUnsubscribedMemberKeepsWhatItWasDealt(t *testing.T) {
	eachDeath(t, func(w *world, who cast) {
		member, m := w.home(who.sub).subscriber(who.sub, who.group, 1, persistent), message(who.topic, "x", 1)
		w.home(who.pub).connect(who.pub).publish(m)
		member.receive(m)
		member.answered(member.unsubscribe(who.group), packet.Success)
		member.answered(member.unsubscribe(who.group), packet.NoSubscriptionExisted)
		member.drop()
		w.failOver(who.victim)
		w.connect(who.pub).publish(message(who.topic, "too late", 1))

		member = w.resume(who.sub)
		member.take(m.onTry(2))
		member.quiet()
		w.noGroupsLeft()
		w.await("the seat to be forgotten", func(admin.Status) bool {
			page, err := w.broker.Clients(w.Context(), inspect.ClientQuery{After: who.pub, Limit: 1})
			return err == nil && page[0].Subscriptions == 0
		})

		member.subscribe(who.group, 1)
		member.publish(m)
		member.take(m)
	}, "subscriber", "group")
}
