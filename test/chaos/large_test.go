//go:build linux

package chaos

import (
	"bytes"
	"cmp"
	"flag"
	"fmt"
	"os"
	"path/filepath"
	"regexp"
	"sync"
	"testing"
	"time"

	"github.com/holdfast-mqtt/holdfast/internal/base/packet"
	"github.com/holdfast-mqtt/holdfast/internal/storage/shard"
	"github.com/holdfast-mqtt/holdfast/test/rig"
)

var (
	largeKiB   = flag.Int("large", 256, "the size of a large packet, in KiB")
	largeCount = flag.Int("large-count", 1, "how many large messages each publisher sends")
	publishers = flag.Int("large-publishers", founders, "how many publish large messages at once")
	audience   = flag.Int("large-sessions", 40, "how many sessions are sent each large message")
	crowd      = flag.Int("crowd", 320, "how many sessions share their messages in a node that is refilled")
	broadcasts = flag.Int("broadcasts", 16, "how many messages of 32 KiB those are sent")
)

// largeMemory is the most that a node may take for packets of the default largest size.
const largeMemory = 1024 * mebibyte

// framing is what a large packet leaves for all but its payload.
const framing = 64

func largeMessages(topic string, qos byte) func(int) *packet.Publish {
	return rig.Numbered(topic, qos, *largeKiB<<10-framing)
}

func foundForLarge(t *testing.T) *cluster {
	c := newCluster(t, fmt.Sprintf("limits.max_packet_size=%dKi", max(*largeKiB, 16<<10)))
	c.found(founders)
	c.awaitBalance()
	return c
}

// atOnce runs some jobs, a number of them at a time.
func atOnce(t *testing.T, jobs, width int, job func(i int) error) {
	t.Helper()
	var running sync.WaitGroup
	for first := range min(jobs, width) {
		running.Go(func() {
			for i := first; i < jobs && !t.Failed(); i += width {
				if err := job(i); err != nil {
					t.Error(err)
				}
			}
		})
	}
	running.Wait()
	if t.Failed() {
		t.FailNow()
	}
}

var upset = regexp.MustCompile(`.*(the lease has run out|out of the cluster|level=ERROR).*`)

// expectCalm checks that no node has lost its lease, or taken much memory.
func (c *cluster) expectCalm() {
	c.t.Helper()
	bound := largeMemory * max(*largeKiB/(64<<10), 1)
	for _, n := range c.running() {
		peak := n.PeakResident()
		c.t.Logf("%s peaked at %d MiB", n.name, peak/mebibyte)
		if peak > bound {
			c.t.Errorf("that is more than %d MiB", bound/mebibyte)
		}
		if line := upset.FindString(n.log()); line != "" {
			c.t.Errorf("%s logged: %s", n.name, line)
		}
	}
}

// takeLarge acknowledges the messages of all publishers, each of whom has a topic.
func takeLarge(client *rig.Client, each int) error {
	next := map[string]int{}
	for open := *publishers * each; open > 0; {
		p, err := client.Next()
		if err != nil {
			return fmt.Errorf("with %d messages to come: %w", open, err)
		}
		switch p := p.(type) {
		case *packet.Publish:
			topic := string(p.Topic)
			if label := fmt.Appendf(nil, "#%d;", next[topic]); !bytes.HasPrefix(p.Payload, label) || len(p.Payload) < *largeKiB<<10-framing {
				return fmt.Errorf("got %d bytes on %s that start with %.8q, want %s", len(p.Payload), topic, p.Payload, label)
			}
			next[topic]++
			if p.QoS > 0 {
				client.Send(&packet.Ack{Type: packet.PUBACK + packet.Type(p.QoS-1), ID: p.ID})
			}
			if p.QoS < 2 {
				open--
			}
		case *packet.Ack:
			client.Send(&packet.Ack{Type: packet.PUBCOMP, ID: p.ID})
			open--
		default:
			return fmt.Errorf("got %T %+.60v", p, p)
		}
	}
	return nil
}

// publishLarge has each publisher send its messages through one of the nodes, and waits for
// the acknowledgements.
func (c *cluster) publishLarge(qos byte, retain bool) {
	c.t.Helper()
	var clients []*rig.Client
	for i := range *publishers {
		hello := rig.Clean(fmt.Sprint("publisher-", i))
		if qos == 2 { // only a stored session has an outbox
			hello = rig.Persistent(hello.ClientID)
		}
		clients = append(clients, c.nodes[i%founders].Connect(hello))
	}
	began := time.Now()
	atOnce(c.t, len(clients), len(clients), func(i int) error {
		for n := range *largeCount {
			p := largeMessages(fmt.Sprint("large/", i), qos)(n)
			p.ID, p.Retain = uint16(n+1), retain
			clients[i].Send(p)
			reply, err := clients[i].Next()
			if ack, ok := reply.(*packet.Ack); !ok || ack.Code.Failed() {
				return cmp.Or(err, fmt.Errorf("message %d was answered with %T %+v", n, reply, reply))
			}
		}
		return nil
	})
	c.t.Logf("%d messages of %d KiB were acknowledged in %v", len(clients)**largeCount, *largeKiB, time.Since(began))
}

func TestLargeMessagesForOfflineSessions(t *testing.T) {
	c := foundForLarge(t)
	id := func(i int) *packet.Connect { return rig.Persistent(fmt.Sprint("session-", i)) }
	for i := range *audience {
		c.nodes[i%founders].Connect(id(i)).Subscribe("large/+", 1).Leave()
	}
	c.publishLarge(1, false)

	began := time.Now()
	atOnce(t, *audience, *audience, func(i int) error { return takeLarge(c.nodes[i%founders].Connect(id(i)), *largeCount) })
	t.Logf("and delivered to %d sessions in %v", *audience, time.Since(began))
	c.expectCalm()
}

// They go through the outbox and are retained, for subscribers of every kind that are connected.
func TestLargeMessagesForEveryKindOfSubscriber(t *testing.T) {
	c := foundForLarge(t)
	var clients []*rig.Client
	for i := range *audience / 4 {
		id, n := fmt.Sprint("subscriber-", i), c.nodes[i%founders]
		hello := []*packet.Connect{rig.Persistent(id), rig.Clean(id)}[i%2]
		filter := []string{"large/+", "large/+", "$share/" + id + "/large/+", "$share/" + id + "/large/+", "large/+"}[i%5]
		clients = append(clients, n.Connect(hello).Subscribe(filter, byte(1+i/2%2)))
	}
	atOnce(t, 1+len(clients), 1+len(clients), func(i int) error {
		if i < len(clients) {
			return takeLarge(clients[i], *largeCount)
		}
		c.publishLarge(2, true)
		return nil
	})
	c.expectCalm()
}

// The sessions go away one after another, so their queues are of different depths.
func TestCopiesOfSharedMessagesAreNoLarger(t *testing.T) {
	const size, waves = 32 << 10, 4
	c := newCluster(t)
	c.found(founders)
	var names []string
	for i := 0; len(names) < *crowd; i++ { // a small crowd is kept to a few shards, so that each has many
		if name := fmt.Sprint("device-", i); shard.Of(name) <= *crowd/400 {
			names = append(names, name)
		}
	}
	id := func(i int) *packet.Connect { return rig.Persistent(names[i]) }
	series, each := rig.Numbered("all", 1, size), *broadcasts/waves
	from := func(first int) func(int) *packet.Publish {
		return func(i int) *packet.Publish { return series(first + i) }
	}
	c.awaitBalance()
	for wave := range waves {
		atOnce(t, *crowd/waves, 64, func(i int) error {
			c.nodes[i%founders].Connect(id(i*waves+wave)).Subscribe("all", 1).Leave()
			return nil
		})
		rig.Must(t, c.nodes[0].Connect(rig.Clean("announcer")).Publish(each, from(wave*each)))
	}

	victim := c.nodes[2]
	c.kill(2)
	victim.Wipe()
	c.start(2)
	c.awaitBalance()
	file := filepath.Join(t.TempDir(), "backup")
	c.nodes[0].StartCommand("backup", file).Succeed()
	info, err := os.Stat(file)
	rig.Must(t, err)
	restored := rig.New(t)
	restored.Offline("restore", file)

	// Each node has a file of ballast, which would hide much of a difference.
	stored := func(b *rig.Broker) int {
		ballast, err := os.Stat(filepath.Join(b.DataDir, "BALLAST"))
		if err != nil {
			return b.DiskUse()
		}
		return b.DiskUse() - int(ballast.Size())
	}
	peers := min(stored(c.nodes[0].Broker), stored(c.nodes[1].Broker))
	for _, copied := range []struct {
		what string
		size int
	}{{"the refilled node", stored(victim.Broker)}, {"the backup", int(info.Size())}, {"the restored backup", stored(restored)}} {
		t.Logf("%s takes %.1f MiB, and the smaller peer %.1f", copied.what, float64(copied.size)/mebibyte, float64(peers)/mebibyte)
		if copied.size > peers*3/2 {
			t.Error("that is over one and a half times as much")
		}
	}
	c.expectCalm()

	c.kill(0)
	restored.Start()
	for _, b := range []*rig.Broker{victim.Broker, restored} {
		atOnce(t, 32, 32, func(i int) error {
			first := i % waves * each
			return b.Connect(id(i)).Receive(waves*each-first, from(first))
		})
	}
}
