package bridge

import (
	"testing"

	"github.com/holdfast-mqtt/holdfast/internal/base/packet"
	"github.com/holdfast-mqtt/holdfast/test/rig"
)

// Mosquitto acknowledges and discards any message that finds 20 of QoS 2 awaiting their PUBREL.
func TestMosquittosBridgeReturnsToABacklog(t *testing.T) {
	t.Parallel()
	for name, line := range map[string]string{
		"3.1":   "bridge_protocol_version mqttv31",
		"3.1.1": "bridge_protocol_version mqttv311",
		"plain": "try_private false",
		"5":     "bridge_protocol_version mqttv50",
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			const n = 100
			s := serve(t, "")
			s.Connect(rig.Persistent("edge")).Subscribe("cmd/#", 2).Leave()
			messages := series("cmd/x", 2, n)
			messages[20].QoS = 1
			publish(s.Broker, messages...)

			w := newWire(t)
			edge := mosquitto(t, "max_inflight_messages 20", "max_queued_messages 1000", "connection up", "address "+w.url[len("mqtt://"):],
				"remote_clientid edge", "restart_timeout 1", line, "topic cmd/# in 2")
			subscriber := edge.Connect(rig.Clean("")).Subscribe("cmd/#", 0)
			w.join(s.Address)
			expectEach(t, subscriber, n)
		})
	}
}

func TestOldClientsWindowIsSmallOnlyAtQoS2(t *testing.T) {
	t.Parallel()
	s := serve(t, "")
	for qos, want := range map[byte]int{1: 100, 2: 20} {
		c := s.Connect(&packet.Connect{Version: packet.V311, CleanStart: true}).Subscribe("a", qos)
		publish(s.Broker, series("a", 2, 100)...)
		c.Send(&packet.Ping{Type: packet.PINGREQ})
		for range want {
			rig.Expect[*packet.Publish](c)
		}
		rig.Expect[*packet.Ping](c)
		c.Leave()
	}
}
