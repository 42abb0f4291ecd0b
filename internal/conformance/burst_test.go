package conformance

import (
	"slices"
	"strings"
	"testing"

	"github.com/holdfast-mqtt/holdfast/internal/base/packet"
)

// QoS 0 messages that come together on one topic are forwarded as one run of bytes,
// wherever that gives what forwarding each would.

func TestABurstSuitsEachSubscriber(t *testing.T) {
	both.run(t, func(w *world) {
		v5, v3 := speaking(packet.V5), speaking(packet.V311)
		plain := []*client{
			w.subscriber("v5", "a", 1, v5), w.subscriber("v3", "a", 0, v3), w.subscriber("stored", "a", 1, persistent),
			w.subscriber("member", "$share/g/a", 0), w.subscriber("aliased", "a", 0, v5, property(packet.TopicAliasMaximum, 1)),
		}
		marked, small := w.connect("marked", v5), w.subscriber("small", "a", 0, v5, maximumPacketSize(100))
		marked.subscribe("a", 0, 7)

		all := series("a", 0, 20, 0)
		all[9].payload = strings.Repeat("x", 200)
		w.connect("pub").publish(all...)
		for _, sub := range plain {
			sub.take(all...)
			sub.quiet()
		}
		for _, m := range all {
			marked.take(m.with(identifiers(7)))
		}
		small.take(slices.Delete(all, 9, 10)...)
		w.dropped("too_large", 1)
	})
}

func TestABurstEndsWhereAMessageDiffers(t *testing.T) {
	both.run(t, func(w *world) {
		sub, pub := w.subscriber("sub", "ab", 1), w.connect("pub")
		var sent, wanted []msg
		for _, odd := range []struct {
			msg
			arrives []msg
		}{
			{message("a", "b", 0), nil},
			{message("abc", "", 0), nil},
			{message("ac", "", 0), nil},
			{message("ab", "acknowledged", 1), []msg{message("ab", "acknowledged", 1)}},
			{message("ab", "kept", 0).retained(), []msg{message("ab", "kept", 0)}},
		} {
			run := series("ab", 0, 3, 0)
			sent, wanted = slices.Concat(sent, run, []msg{odd.msg}), slices.Concat(wanted, run, odd.arrives)
		}
		pub.publish(sent...)
		sub.take(wanted...)
		sub.quiet()
		w.subscriber("late", "ab", 0).take(message("ab", "kept", 0).retained())
	})
}

func TestABurstIsCheckedToItsEnd(t *testing.T) {
	mqtt5.with("limits.max_packet_size=1Ki").run(t, func(w *world) {
		sub, run := w.subscriber("sub", "a", 0), series("a", 0, 3, 0)
		for code, last := range map[packet.Code]msg{
			packet.PacketTooLarge: message("a", strings.Repeat("x", 1<<10), 0),
			packet.ProtocolError:  message("a", "", 0).with(identifiers(1)),
		} {
			pub := w.connect("pub")
			encoded, _ := pub.burst(append(run, last))
			pub.write(encoded)
			pub.disconnected(code)
			sub.take(run...)
			sub.quiet()
		}
	})
}
