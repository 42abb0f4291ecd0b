//go:build linux

package disk

import (
	"net/http"
	"regexp"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/holdfast-mqtt/holdfast/internal/app/bench/launch"
	"github.com/holdfast-mqtt/holdfast/internal/base/packet"
	"github.com/holdfast-mqtt/holdfast/test/rig"
)

const (
	mebibyte    = 1 << 20
	payloadSize = 4 << 10
	perMebibyte = mebibyte / payloadSize

	// standstill is how long a publisher must get nowhere to count as waiting.
	standstill = time.Second

	accepting = "holdfast_accepting_writes"
	queued    = "holdfast_queued_messages"
	dropped   = "holdfast_messages_dropped_total"
)

type series = func(i int) *packet.Publish

func numbered(topic string) series { return rig.Numbered(topic, 1, payloadSize) }

func from(first int, s series) series { return func(i int) *packet.Publish { return s(first + i) } }

// abandon leaves an offline session named "away", subscribed to that topic.
func abandon(b *rig.Broker) { b.Connect(rig.Persistent("away")).Subscribe("away", 1).Leave() }

// stall connects a subscriber to the topic of its name. It takes few messages at
// a time, so that its backlog is in the broker and not in the socket.
func stall(b *rig.Broker, hello *packet.Connect) *rig.Client {
	hello.Props = hello.Props.AddInt(packet.ReceiveMaximum, 16)
	return b.Connect(hello).Subscribe(hello.ClientID, 1)
}

// feed is a publisher at work in the background.
type feed struct {
	t      *testing.T
	n      int
	sent   atomic.Int64
	finish func() // waits until all is acknowledged
}

func startFeed(t *testing.T, b *rig.Broker, id string, n int, s series) *feed {
	f, c := &feed{t: t, n: n}, b.Connect(rig.Clean(id))
	f.finish = rig.Background(t, func() error {
		return c.Publish(n, func(i int) *packet.Publish {
			defer f.sent.Add(1)
			return s(i)
		})
	})
	return f
}

// awaitHeldBack waits until the publisher has stopped short of its last message.
func (f *feed) awaitHeldBack() {
	f.t.Helper()
	sent, moved := f.sent.Load(), time.Now()
	rig.Await(f.t, "the publisher to be held back", func() bool {
		if now := f.sent.Load(); now == int64(f.n) {
			f.t.Fatalf("all %d messages were taken, which is more than there is room for", f.n)
		} else if now != sent {
			sent, moved = now, time.Now()
		}
		return time.Since(moved) >= standstill
	})
}

// expectNoMore checks that a subscriber has been sent nothing further, and leaves.
func expectNoMore(c *rig.Client) {
	c.Send(&packet.Ping{Type: packet.PINGREQ})
	rig.Expect[*packet.Ping](c)
	c.Leave()
}

func expectReady(t *testing.T, b *rig.Broker) {
	t.Helper()
	if code, body := b.Get("/readyz"); code != http.StatusOK {
		t.Errorf("/readyz answers %d %q", code, body)
	}
}

var storeFull = regexp.MustCompile(`has run out" place="the store"`)

func awaitFullStore(t *testing.T, b *rig.Broker) {
	t.Helper()
	rig.Await(t, "the store to be full", func() bool { return storeFull.MatchString(b.Output()) })
}

func diskUsed(t *testing.T, dir string) int {
	t.Helper()
	used, err := launch.DiskUsed(dir)
	rig.Must(t, err)
	return int(used)
}

func awaitShrunk(t *testing.T, dir string, size int) {
	t.Helper()
	rig.Await(t, "disk space to be given back", func() bool { return diskUsed(t, dir) <= size })
}

// watchSize samples a directory until peak is first called, or the test ends.
func watchSize(t *testing.T, dir string) (peak func() int) {
	var most int64
	stop := make(chan struct{})
	wait := rig.Background(t, func() error {
		for {
			used, err := launch.DiskUsed(dir)
			if most = max(most, used); err != nil {
				return err
			}
			select {
			case <-stop:
				return nil
			case <-time.After(10 * time.Millisecond):
			}
		}
	})
	peak = sync.OnceValue(func() int {
		close(stop)
		wait()
		return int(most)
	})
	t.Cleanup(func() { peak() })
	return peak
}
