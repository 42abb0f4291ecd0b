package conformance

import (
	"fmt"
	"testing"

	"github.com/holdfast-mqtt/holdfast/internal/base/packet"
)

func TestPropertiesAreForwarded(t *testing.T) {
	mqtt5.run(t, func(w *world) {
		subs := []*client{w.subscriber("clean", "a", 2), w.subscriber("persistent", "a", 2, persistent), w.subscriber("member", "$share/g/a", 2)}
		pub := w.connect("pub")
		for qos := range byte(3) {
			for _, m := range []msg{message("a", "x", qos).with(forwarded), message("a", "none", qos), message("a", "\xFF", qos).with(number(packet.PayloadFormat, 1))} {
				pub.publish(m)
				for _, sub := range subs {
					sub.take(m)
				}
			}
		}
	})
}

func TestRequestAndResponse(t *testing.T) {
	mqtt5.run(t, func(w *world) {
		service := w.subscriber("service", "$share/g/requests", 1)
		asker := w.subscriber("asker", "answers/asker", 1, property(packet.RequestResponseInfo, 1))
		correlation := text(packet.CorrelationData, "\x00\x07")
		asker.publish(message("requests", "?", 1).with(correlation).with(text(packet.ResponseTopic, "answers/asker")))

		request := service.delivery()
		to, _ := request.props.Find(packet.ResponseTopic)
		data, _ := request.props.Find(packet.CorrelationData)
		service.publish(message(string(to.Bytes), "!", 1).with(data.Raw))
		asker.take(message("answers/asker", "!", 1).with(correlation))
	})
}

func alias(n uint32) packet.Props { return number(packet.TopicAlias, n) }

func TestInboundAliases(t *testing.T) {
	mqtt5.with("limits.max_topic_aliases=3").run(t, func(w *world) {
		sub, pub := w.subscriber("sub", "#", 1), w.connect("pub", persistent)
		equal(w, "Topic Alias Maximum", pub.connack.Props.Int(packet.TopicAliasMaximum, 0), 3)
		for _, prefix := range []string{"first/", "2nd/"} {
			for n := uint32(1); n <= 3; n++ {
				m := message(fmt.Sprint(prefix, n), "set", 1)
				pub.publish(m.with(alias(n)))
				sub.take(m)
			}
			for n := uint32(1); n <= 3; n++ {
				pub.publish(message("", "used", 1).with(alias(n)).retained())
				sub.take(message(fmt.Sprint(prefix, n), "used", 1))
			}
		}
		w.subscriber("late", "2nd/3", 1).take(message("2nd/3", "used", 1).retained())

		other := w.connect("other")
		other.post(message("", "x", 0).with(alias(1)))
		other.disconnected(packet.ProtocolError)
		pub.post(message("a", "x", 0).with(alias(4)))
		pub.disconnected(packet.TopicAliasInvalid)
		pub = w.resume("pub")
		pub.post(message("", "x", 0).with(alias(1)))
		pub.disconnected(packet.ProtocolError)
		sub.quiet()
	})
}

// The audit holds aliases to their range, and to the connection that set them.
func TestOutboundAliases(t *testing.T) {
	mqtt5.with("limits.max_topic_aliases=3").run(t, func(w *world) {
		var all []msg
		for i := range 10 {
			all = append(all, message(fmt.Sprint("topic/", i%5), fmt.Sprint(i), 1))
		}
		pub := w.connect("pub")
		for _, allowed := range []uint32{0, 2, 9} {
			id, option := fmt.Sprint(allowed), property(packet.TopicAliasMaximum, allowed)
			sub := w.subscriber(id, "#", 1, persistent, option)
			pub.publish(all...)
			for _, m := range all {
				sub.receive(m)
			}
			equal(w, "the number of aliases", len(sub.audit.aliases), int(min(allowed, 3)))
			sub.drop()

			sub = w.resume(id, option)
			for _, m := range all {
				sub.take(m.again())
			}
		}
	})
}

func TestAliasesTurnedOff(t *testing.T) {
	mqtt5.with("limits.max_topic_aliases=0").run(t, func(w *world) {
		c := w.subscriber("c", "a", 0, property(packet.TopicAliasMaximum, 5))
		equal(w, "Topic Alias Maximum", c.connack.Props.Int(packet.TopicAliasMaximum, 0), 0)
		m := message("a", "x", 0)
		c.publish(m)
		equal(w, "an alias", has(c.receive(m).props, packet.TopicAlias), false)
		c.post(m.with(alias(1)))
		c.disconnected(packet.TopicAliasInvalid)
	})
}
