//go:build linux

package disk

import (
	"bytes"
	"fmt"
	"os"
	"path/filepath"
	"testing"

	"github.com/holdfast-mqtt/holdfast/internal/base/packet"
	"github.com/holdfast-mqtt/holdfast/test/rig"
)

const (
	littleMemory = "queues.memory_limit=2Mi"
	bufferSize   = 8 * mebibyte
	// overflow is more messages than the memory and any buffer here hold.
	overflow = 24 * perMebibyte
)

func bufferOf(size int) string { return fmt.Sprintf("disk_buffer.max_size=%d", size) }

func bufferDir(b *rig.Broker) string { return filepath.Join(b.DataDir, "buffer") }

func expectFilled(t *testing.T, peak, maxSize int) {
	t.Helper()
	if peak > maxSize || peak <= maxSize/2 {
		t.Errorf("the buffer's files peaked at %d bytes, with a max_size of %d", peak, maxSize)
	}
}

func TestWithoutBufferPublisherWaits(t *testing.T) {
	t.Parallel()
	b := rig.Serve(t, "persistence.enabled=false", littleMemory)
	abandon(b)
	f := startFeed(t, b, "feed", overflow, numbered("away"))
	f.awaitHeldBack()
	if held, used := b.Metric(queued), diskUsed(t, b.DataDir); held == 0 || held > 2*perMebibyte || used > 64<<10 {
		t.Errorf("%d messages are queued, and %d bytes are on disk", held, used)
	}
	sub := b.Connect(rig.Persistent("away"))
	rig.Must(t, sub.Receive(overflow, numbered("away")))
	f.finish()
	expectNoMore(sub)
}

func TestBufferBesidePersistence(t *testing.T) {
	t.Parallel()
	b := rig.Serve(t, littleMemory, bufferOf(bufferSize))
	peak, sub := watchSize(t, bufferDir(b)), stall(b, rig.Clean("slow"))
	f := startFeed(t, b, "feed", overflow, numbered("slow"))
	rig.Await(t, "the buffer to fill", func() bool { return diskUsed(t, bufferDir(b)) > bufferSize/2 })
	f.awaitHeldBack()

	rig.Must(t, sub.Receive(overflow, numbered("slow")))
	f.finish()
	expectNoMore(sub)
	expectFilled(t, peak(), bufferSize)
	if logged := b.Metric("holdfast_log_written_bytes_total"); logged >= payloadSize {
		t.Errorf("a clean subscriber's messages put %d bytes in the log", logged)
	}
	b.AwaitMetric("holdfast_disk_buffer_bytes", 0)
}

func TestWhenBufferIsFull(t *testing.T) {
	t.Parallel()
	for policy, c := range map[string]struct {
		reason string
		// A message that the policy must keep, and one that it must not.
		kept, lost int
	}{
		"reject":      {"rejected", 2 * perMebibyte, overflow - 1},
		"drop-newest": {"drop_newest", 2 * perMebibyte, overflow - 1},
		"drop-oldest": {"drop_oldest", overflow - 1, 2 * perMebibyte},
	} {
		t.Run(policy, func(t *testing.T) {
			t.Parallel()
			b := rig.Serve(t, littleMemory, bufferOf(bufferSize), "queues.when_full="+policy)
			peak, sub := watchSize(t, bufferDir(b)), stall(b, rig.Clean("slow"))
			pub, messages, refused := b.Connect(rig.Clean("feed")), numbered("slow"), map[int]bool{}
			const burst = 64
			for i := range overflow {
				for ahead := 0; i%burst == 0 && ahead < burst; ahead++ {
					p := messages(i + ahead)
					p.ID = uint16(ahead + 1)
					pub.Send(p)
				}
				if code := rig.Expect[*packet.Ack](pub).Code; code == packet.QuotaExceeded && policy == "reject" {
					refused[i] = true
				} else if code != packet.Success {
					t.Fatalf("message %d got %v", i, code)
				}
			}
			lost := b.Metric(dropped, c.reason)
			if lost == 0 || policy == "reject" && lost != len(refused) {
				t.Fatalf("%d messages are counted as %s, and %d were refused", lost, c.reason, len(refused))
			}

			got, last := map[int]bool{}, -1
			for range overflow - lost {
				p, number := rig.Expect[*packet.Publish](sub), 0
				_, err := fmt.Sscanf(string(p.Payload), "#%d;", &number)
				if err != nil || number <= last || refused[number] || !bytes.Equal(p.Payload, messages(number).Payload) {
					t.Fatalf("after message %d came %.20q", last, p.Payload)
				}
				got[number], last = true, number
				sub.Send(&packet.Ack{Type: packet.PUBACK, ID: p.ID})
			}
			expectNoMore(sub)
			if !got[c.kept] || got[c.lost] {
				t.Errorf("message %d arrived: %v; message %d arrived: %v", c.kept, got[c.kept], c.lost, got[c.lost])
			}
			expectFilled(t, peak(), bufferSize)
		})
	}
}

func TestBufferAcrossRestarts(t *testing.T) {
	t.Parallel()
	dir := t.TempDir()
	// The names are as near to the buffer's own as can be. The files are empty, to
	// count for nothing in its size.
	foreign := []string{"notes.txt", "holdfast-buffer-mine.spill", "0.spill"}
	for _, name := range foreign {
		rig.Must(t, os.WriteFile(filepath.Join(dir, name), nil, 0o600))
	}
	b := rig.New(t)
	for _, size := range []int{bufferSize, 2 * bufferSize, bufferSize / 2} {
		b.Settings = []string{littleMemory, "disk_buffer.dir=" + dir, bufferOf(size)}
		b.Start()
		if used := diskUsed(t, dir); used > 0 {
			t.Fatalf("the buffer starts with %d bytes on disk", used)
		}
		for _, name := range foreign {
			if info, err := os.Stat(filepath.Join(dir, name)); err != nil || info.Size() > 0 {
				t.Errorf("%s was touched (%v)", name, err)
			}
		}

		peak := watchSize(t, dir)
		stall(b, rig.Clean("slow"))
		f := startFeed(t, b, "feed", overflow, numbered("slow"))
		rig.Await(t, "the buffer to fill", func() bool { return diskUsed(t, dir) > size/2 })
		f.awaitHeldBack()
		b.Kill()
		expectFilled(t, peak(), size)
	}
}
