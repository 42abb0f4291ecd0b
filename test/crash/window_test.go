package crash

import (
	"fmt"
	"testing"

	"github.com/holdfast-mqtt/holdfast/internal/base/packet"
	"github.com/holdfast-mqtt/holdfast/internal/storage/store/redistest"
	"github.com/holdfast-mqtt/holdfast/test/rig"
)

const window = 1000

// eachStore runs a test on a broker with a write window: on disk, where redis is
// nil, and on Redis.
func eachStore(t *testing.T, test func(t *testing.T, b *rig.Broker, redis *redistest.Server)) {
	setting := fmt.Sprint("persistence.max_queued_writes=", window)
	t.Run("disk", func(t *testing.T) { test(t, rig.Serve(t, setting), nil) })
	t.Run("redis", func(t *testing.T) {
		redis := rig.Redis(t)
		test(t, rig.Serve(t, setting, rig.OnRedis(redis)), redis)
	})
}

// All but the loss of some QoS 1 messages is checked as it is without a window.
func TestWindowUnderLoad(t *testing.T) {
	eachStore(t, func(t *testing.T, b *rig.Broker, redis *redistest.Server) {
		sums := suffer(t, b, window, *deaths, func(r trial) {
			if redis != nil {
				r.crashOnRedis(redis)
			} else {
				r.crash(func() {})
			}
		})
		t.Logf("%d kills lost %d messages, and at most %d each", *deaths, sums.Unwritten, sums.MostUnwritten)
	})
}

// The workload seldom fills the window, so this fills it to the brim and
// adds one more. Two subscribers that read nothing have the records kept back; the
// second is there because writing its message does not write those of the first.
func TestWindowAtItsBrim(t *testing.T) {
	eachStore(t, func(t *testing.T, b *rig.Broker, redis *redistest.Server) {
		var kills, brimful int
		// A slow machine can let the records come due before the kill.
		for ; kills < *deaths || brimful == 0 && kills < *deaths+100; kills++ {
			first := b.Connect(rig.Persistent("first")).Subscribe("first", 1)
			second := b.Connect(rig.Persistent("second")).Subscribe("second", 1)
			publisher := b.Connect(rig.Clean("publisher"))
			rig.Must(t, publisher.Publish(window, rig.Numbered("first", 1, 0)))
			rig.Must(t, publisher.Publish(1, rig.Numbered("second", 1, 0)))
			b.Kill()
			for _, c := range []*rig.Client{first, second, publisher} {
				c.Close()
			}
			if redis != nil {
				b.Wipe()
			}
			b.Start()

			switch lost := window + 1 - survivors(t, b, "first") - survivors(t, b, "second"); {
			case lost > window:
				t.Fatalf("%d acknowledged messages were lost", lost)
			case lost == window:
				brimful++
			}
		}
		if t.Logf("%d of %d kills lost exactly %d messages, and none lost more", brimful, kills, window); brimful == 0 {
			t.Error("no kill found the window full, so the run proves too little")
		}
	})
}

// survivors counts a session's messages, which must be the first of their series,
// and ends the session.
func survivors(t *testing.T, b *rig.Broker, id string) (n int) {
	t.Helper()
	c := b.Connect(rig.Persistent(id))
	c.Send(&packet.Publish{Topic: []byte(id), QoS: 1, ID: 1, Payload: []byte("end")})
	for series := rig.Numbered(id, 1, 0); ; {
		p, err := c.Next()
		rig.Must(t, err)
		m, ok := p.(*packet.Publish)
		switch {
		case !ok:
		case string(m.Payload) == "end":
			c.Close()
			b.Connect(rig.Clean(id)).Leave()
			return n
		case string(m.Payload) != string(series(n).Payload):
			t.Fatalf("message %d of %s is %q", n, id, m.Payload)
		default:
			n++
		}
	}
}
