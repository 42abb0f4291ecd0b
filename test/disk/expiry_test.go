//go:build linux

package disk

import (
	"testing"

	"github.com/holdfast-mqtt/holdfast/internal/base/packet"
	"github.com/holdfast-mqtt/holdfast/test/rig"
)

func TestExpiryFreesSpace(t *testing.T) {
	t.Parallel()
	const size, n = 32 * mebibyte, 32 * perMebibyte
	brief := &packet.Connect{Version: packet.V5, ClientID: "away", Props: packet.Props{}.AddInt(packet.SessionExpiry, 1)}
	for name, c := range map[string]struct {
		settings []string
		hello    *packet.Connect
		props    packet.Props
		sessions int // that remain
	}{
		"message expiry":      {nil, rig.Persistent("away"), packet.Props{}.AddInt(packet.MessageExpiry, 2), 1},
		"queues.max_age":      {[]string{"queues.max_age=2s"}, rig.Persistent("away"), nil, 1},
		"session expiry":      {nil, brief, nil, 0},
		"sessions.max_expiry": {[]string{"sessions.max_expiry=1s"}, rig.Persistent("away"), nil, 0},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			// The store leaves some dead space alone, in proportion to its capacity.
			b := rig.Serve(t, append(c.settings, "persistence.max_size=64Mi")...)
			// A session cannot expire while its client is connected.
			sub, pub, messages := stall(b, c.hello), b.Connect(rig.Clean("feed")), numbered("away")
			rig.Must(t, pub.Publish(n, func(i int) *packet.Publish {
				p := messages(i)
				p.Props = c.props
				return p
			}))
			if logged := b.Metric("holdfast_log_written_bytes_total"); logged < size {
				t.Fatalf("only %d bytes were stored", logged)
			}
			pub.Leave()
			sub.Close()
			b.AwaitMetric("holdfast_connections", 0)

			awaitShrunk(t, b.DataDir, size/3)
			b.AwaitMetric("holdfast_sessions_stored", c.sessions)
		})
	}
}
