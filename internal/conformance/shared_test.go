package conformance

import (
	"fmt"
	"strings"
	"testing"
	"time"

	"github.com/holdfast-mqtt/holdfast/internal/app/admin"
	"github.com/holdfast-mqtt/holdfast/internal/base/packet"
)

func TestSharedGroupDividesMessages(t *testing.T) {
	both.run(t, func(w *world) {
		pub := w.connect("pub")
		for qos := range byte(3) {
			name := fmt.Sprint("a", qos)
			var members []*client
			for i := range 4 {
				members = append(members, w.subscriber(fmt.Sprint(name, i), "$share/g/"+name, 2, sessionKinds[i%2].option))
			}
			otherGroup, unshared := w.subscriber(name+"h", "$share/h/"+name, 2), w.subscriber(name, name, 2)
			all := series(name, qos, 24, 0)
			for _, m := range all {
				pub.publish(m)
				otherGroup.take(m)
				unshared.take(m)
			}
			w.await("a copy for each group", func(s admin.Status) bool { return s.MessagesSent == uint64(3*len(all)*int(qos+1)) })

			seen := map[string]int{}
			for _, member := range members {
				for member.gather(); len(member.deliveries) > 0; {
					m := member.delivery()
					equal(w, "the QoS", m.qos, qos)
					member.complete(m)
					seen[m.payload]++
					seen[member.name] = 1
				}
				equal(w, "a share for "+member.name, seen[member.name], 1)
			}
			for _, m := range all {
				equal(w, "the copies of "+m.payload, seen[m.payload], 1)
			}
		}
		w.emptied()
	})
}

func TestSharedMemberGetsItsOwnTerms(t *testing.T) {
	both.run(t, func(w *world) {
		pub := w.connect("pub")
		for _, kind := range sessionKinds {
			for granted := range byte(3) {
				name := fmt.Sprint(kind.name, granted)
				w.subscriber(name+"away", "$share/g/"+name, 2, persistent).leave()
				member := w.connect(name, kind.option)
				member.subscribe("$share/g/"+name, packet.Options(granted), 7)
				for qos := range byte(3) {
					m := message(name, "x", qos)
					pub.publish(m)
					member.take(m.at(min(qos, granted)).with(identifiers(7)))
				}
			}
		}
		w.emptied()
	})
}

func TestSharedSkipsOfflineMembers(t *testing.T) {
	both.run(t, func(w *world) {
		w.subscriber("offline", "$share/g/a", 2, persistent).leave()
		online, pub := w.subscriber("online", "$share/g/a", 2, persistent), w.connect("pub")
		for qos := range byte(3) {
			all := series("a", qos, 10, 0)
			pub.publish(all...)
			online.take(all...)
		}
		w.resume("offline").quiet()
	})
}

func TestSharedSkipsBusyMembers(t *testing.T) {
	mqtt5.run(t, func(w *world) {
		busy, pub, all := w.subscriber("busy", "$share/g/a", 1, receiveMaximum(1)), w.connect("pub"), series("a", 1, 10, 0)
		pub.publish(all[:5]...)
		busy.receive(all[0])
		free := w.subscriber("free", "$share/g/a", 1)
		pub.publish(all[5:]...)
		free.take(all[1:]...)
		busy.quiet()
	})
}

func TestSharedQoS1PassesToAnotherMember(t *testing.T) {
	both.run(t, func(w *world) {
		pub := w.connect("pub")
		for _, kind := range sessionKinds {
			filter, all := "$share/g/"+kind.name, series(kind.name, 1, 3, 0)
			first := w.subscriber(kind.name, filter, 1, kind.option)
			pub.publish(all...)
			first.take(all[0])
			first.receive(all[1])
			second := w.subscriber("second"+kind.name, filter, 1)
			second.quiet()
			first.drop()
			second.take(onTry(2, all[1:]...)...)
			second.quiet()
		}
		w.resume("persistent").quiet()
	})
}

func TestSharedQoS2StaysWithItsMember(t *testing.T) {
	both.run(t, func(w *world) {
		first, all := w.subscriber("first", "$share/g/a", 2, persistent), series("a", 2, 3, 0)
		w.connect("pub").publish(all...)
		for i, m := range all {
			all[i] = first.receive(m)
		}
		first.release(all[0])
		second := w.subscriber("second", "$share/g/a", 2)
		first.drop()
		second.quiet()

		first = w.resume("first")
		first.acked(packet.PUBREL, all[0].id)
		first.take(all[1].again().onTry(2))
		first.receive(all[2].again().onTry(2))
		w.connect("first") // and now its session ends
		second.quiet()
		if w.cluster != nil { // where it had moved to the session's own queue
			w.dropped("session_ended", 1)
		} else {
			w.deadLetters(1)
		}
		w.emptied()

		w.connect("pub").publish(message("a", "3", 2))
		second.receive(message("a", "3", 2))
		third := w.subscriber("third", "$share/g/a", 2)
		second.drop()
		third.quiet()
		w.await("its dead letter", func(admin.Status) bool {
			return strings.HasSuffix(fmt.Sprint(w.browseDead("$share/g/a", 0)), "abandoned 3]")
		})
	})
}

func TestSharedMemberKeepsADeliveryWhileItPings(t *testing.T) {
	mqtt5.with("limits.max_keep_alive=1s").timed().run(t, func(w *world) {
		member, m := w.subscriber("member", "$share/g/a", 1), message("a", "x", 1)
		member.publish(m)
		member.receive(m)
		for range 3 {
			w.sleep(time.Second)
			member.ping()
		}
		member.quiet()
	})
}

func TestSharedRefusalDiscards(t *testing.T) {
	mqtt5.run(t, func(w *world) {
		first, all := w.subscriber("first", "$share/g/a", 2), []msg{message("a", "one", 1), message("a", "two", 2)}
		w.connect("pub").publish(all...)
		all[0], all[1] = first.receive(all[0]), first.receive(all[1])
		second := w.subscriber("second", "$share/g/a", 2)
		for _, m := range all {
			first.send(&packet.Ack{Type: receipt(m.qos), ID: m.id, Code: packet.QuotaExceeded})
		}
		first.quiet()
		first.drop()
		second.quiet()
		w.emptied()
	})
}

func TestSharedGroupEndsWithItsLastMember(t *testing.T) {
	both.run(t, func(w *world) {
		pub := w.connect("pub")
		w.subscriber("member", "$share/g/a", 1, persistent).leave()
		pub.publish(message("a", "x", 1).retained(), message("a", "x", 0))
		w.dropped("offline", 1)
		member := w.connect("member")
		w.dropped("session_ended", 1)
		member.subscribe("$share/g/a", 1)
		member.quiet() // no backlog, and no retained message either
	})
}

func TestSharedAndUnsharedAreSeparate(t *testing.T) {
	mqtt5.run(t, func(w *world) {
		c := w.connect("c", persistent)
		filters := []string{"a/b", "$share/g/a/b", "$share/g/a/+", "$share/h/a/b"}
		for i, filter := range filters {
			c.subscribe(filter, 1, uint32(i+1))
		}
		c.subscribe("$share/g/#", 1, 9)
		c.unsubscribe("$share/g/#")
		c.subscribe("$share/g/+/c", 1, 9)
		c.publish(message("$app/c", "x", 1), message("a/b", "x", 1))
		seen := map[string]bool{}
		for range filters {
			seen[canonical(c.delivery().props)] = true
		}
		for i, filter := range filters {
			equal(w, "a copy for "+filter, seen[canonical(identifiers(uint32(i+1)))], true)
		}
		c.quiet()
	})
}
