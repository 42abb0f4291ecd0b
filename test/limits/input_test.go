//go:build linux

package limits

import (
	"fmt"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/holdfast-mqtt/holdfast/internal/base/packet"
	"github.com/holdfast-mqtt/holdfast/test/rig"
)

func TestHugeHeader(t *testing.T) {
	const longest = "\xff\xff\xff\x7f" // 256 MiB less a byte
	rig.EachDriver(t, func(t *testing.T, driver string) {
		b := rig.Serve(t, driver, noTimeout)
		atMost := watchMemory(t, b)
		send := func(c *rig.Client, header string) *rig.Client {
			_, err := c.Write([]byte(header))
			rig.Must(t, err)
			return c
		}
		for range 25 {
			send(b.Dial(packet.V5), "\x10"+longest).ExpectEnd()
			send(b.Dial(packet.V5), "\x30"+longest).ExpectEnd()
			named := send(b.Dial(packet.V5), "\x10"+longest+"\x00\x04MQTT\x05")
			if code := rig.Expect[*packet.Connack](named).Code; code != packet.PacketTooLarge {
				t.Fatalf("a huge CONNECT is refused with %v", code)
			}
			named.ExpectEnd()
			for _, version := range []packet.Version{packet.V311, packet.V5} {
				c := b.Connect(&packet.Connect{Version: version, CleanStart: true})
				send(c, "\x30"+longest).ExpectDisconnect(packet.PacketTooLarge)
			}
		}
		atMost(16 * MiB)
	})
}

func TestStalledPackets(t *testing.T) {
	const hogs, stallAt, budget = 1000, 15 * MiB, 64 * MiB
	legal := rig.Numbered("hog", 0, stallAt+KiB)(0).Append(nil, packet.V5)
	rig.EachDriver(t, func(t *testing.T, driver string) {
		// The time-out evicts those that have room, so that others get their turn.
		b := rig.Serve(t, driver, fmt.Sprint("limits.max_partial_bytes=", budget), "limits.connect_timeout=1s")
		neighbours := newPair(t, b)
		atMost := watchMemory(t, b)

		var (
			clients []*rig.Client
			writers sync.WaitGroup
			stalled atomic.Int64
		)
		hangUp := func() {
			for _, c := range clients {
				c.Close()
			}
			writers.Wait()
		}
		defer hangUp()
		for range hogs {
			c := b.Connect(rig.Clean(""))
			rig.Must(t, c.SetWriteBuffer(128*KiB)) // to spare the kernel's memory
			_, err := c.Write(legal[:8*KiB])
			rig.Must(t, err)
			clients = append(clients, c)
			writers.Go(func() {
				if _, err := c.Write(legal[8*KiB : stallAt]); err == nil {
					stalled.Add(1)
				}
			})
		}
		var peak, exchanged int
		rig.Await(t, "several turns of stalled packets", func() bool {
			neighbours.exchange(100, 64)
			peak, exchanged = max(peak, b.Metric("holdfast_partial_bytes")), exchanged+100
			return stalled.Load() >= 9
		})
		neighbours.exchange(1, 256*KiB)
		t.Logf("holdfast_partial_bytes reached %.1f MiB while %d small messages passed", float64(peak)/MiB, exchanged)
		if peak < stallAt || peak > budget {
			t.Errorf("want at least one packet, and at most %d MiB", budget/MiB)
		}
		// Twice the budget for the collector, and each connection's last read.
		atMost(3*budget + hogs*96*KiB)

		hangUp()
		left := time.Now()
		neighbours.exchange(1, stallAt)
		b.AwaitMetric("holdfast_connections", 2)
		t.Logf("%v after they hung up, they were gone and a large packet had passed", time.Since(left).Round(time.Millisecond))
		b.AwaitMetric("holdfast_partial_bytes", 0)
	})
}

func TestSilentConnections(t *testing.T) {
	rig.EachDriver(t, func(t *testing.T, driver string) {
		const n = 2000
		b := rig.Serve(t, driver, noTimeout)
		neighbours := newPair(t, b)
		atMost, files := watchMemory(t, b), b.Metric("process_open_fds")
		for range n {
			b.Dial(packet.V5)
		}
		rig.Await(t, "the connections to be accepted", func() bool { return b.Metric("process_open_fds") >= files+n })
		neighbours.exchange(100, 64)
		atMost(n * 16 * KiB)
	})
}

func TestSilentConnectionsTimeOut(t *testing.T) {
	rig.EachDriver(t, func(t *testing.T, driver string) {
		b := rig.Serve(t, driver, "limits.connect_timeout=200ms")
		files := b.Metric("process_open_fds")
		var clients []*rig.Client
		for range 100 {
			clients = append(clients, b.Dial(packet.V5))
		}
		for _, c := range clients {
			c.ExpectEnd()
		}
		// The clients never close their ends.
		rig.Await(t, "the sockets to be released", func() bool { return b.Metric("process_open_fds") <= files })
	})
}

func TestOutOfFiles(t *testing.T) {
	const files = 256
	rig.EachDriver(t, func(t *testing.T, driver string) {
		b := rig.New(t, driver, noTimeout)
		b.Ulimit = fmt.Sprint("-n ", files)
		b.Start()
		neighbours := newPair(t, b)
		b.Connect(rig.Persistent("away")).Subscribe("kept", 1).Leave()

		var crowd []*rig.Client
		for code := packet.Success; code != packet.QuotaExceeded; {
			c := b.Dial(packet.V5)
			c.Send(rig.Clean(""))
			if code, crowd = rig.Expect[*packet.Connack](c).Code, append(crowd, c); len(crowd) > files {
				t.Fatalf("%d connections, and the last is answered with %v", len(crowd), code)
			}
		}
		t.Logf("with %d files, connection %d is refused", files, len(crowd)+2)
		// Past the sockets that are spare for refusals, the door is shut unanswered.
		for range 2 * files {
			crowd = append(crowd, b.Dial(packet.V5))
		}
		crowd[len(crowd)-1].ExpectEnd()

		// Enough for new segments and a checkpoint, all of which need files.
		kept := rig.Numbered("kept", 1, 64*KiB)
		rig.Must(t, neighbours.pub.Publish(640, kept))
		rig.Await(t, "a checkpoint", func() bool { return b.Metric("holdfast_checkpoints_total") > 0 })
		neighbours.exchange(100, 64)
		b.AwaitMetric("holdfast_accepting_writes", 1)

		for _, c := range crowd {
			c.Close()
		}
		b.AwaitMetric("holdfast_connections", 2)
		b.Connect(rig.Clean("after"))
		b.Crash()
		rig.Must(t, b.Connect(rig.Persistent("away")).Receive(640, kept))
	})
}
