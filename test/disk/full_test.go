//go:build linux

package disk

import (
	"errors"
	"os"
	"path/filepath"
	"regexp"
	"strings"
	"syscall"
	"testing"

	"github.com/holdfast-mqtt/holdfast/internal/base/packet"
	"github.com/holdfast-mqtt/holdfast/test/rig"
)

const diskSize = 48 * mebibyte

// onSmallDisk starts a broker on a file system of its own, and returns the path
// of a file there that is not the broker's.
func onSmallDisk(t *testing.T, settings ...string) (b *rig.Broker, foreign string) {
	root := rig.SmallDisk(t, diskSize)
	b = rig.New(t, settings...)
	b.DataDir = filepath.Join(root, "data")
	b.Start()
	return b, filepath.Join(root, "foreign")
}

func available(t *testing.T, dir string) int {
	t.Helper()
	var fs syscall.Statfs_t
	rig.Must(t, syscall.Statfs(dir, &fs))
	return int(fs.Bavail) * int(fs.Bsize)
}

// takeAllSpace adds to a file until there is no room.
func takeAllSpace(path string) error {
	f, err := os.OpenFile(path, os.O_WRONLY|os.O_CREATE|os.O_APPEND, 0o600)
	if err != nil {
		return err
	}
	defer f.Close()
	for block := make([]byte, mebibyte); err == nil; {
		_, err = f.Write(block)
	}
	if errors.Is(err, syscall.ENOSPC) {
		return nil
	}
	return err
}

func TestMinFree(t *testing.T) {
	t.Parallel()
	const minFree, n = 16 * mebibyte, diskSize / payloadSize
	b, foreign := onSmallDisk(t, "persistence.min_free=16Mi")
	abandon(b)
	for round := range 2 {
		messages := from(round*n, numbered("away"))
		f := startFeed(t, b, "feed", n, messages)
		awaitFullStore(t, b)
		f.awaitHeldBack()
		free := available(t, b.DataDir)
		if held := b.Metric(queued) * payloadSize; free < minFree || held < (diskSize-minFree)/2 {
			t.Fatalf("round %d: full with %d bytes queued and %d available", round, held, free)
		}

		// A queue leaves some room for its neighbours. Another program need not.
		rig.Must(t, os.WriteFile(foreign, make([]byte, free-minFree/2), 0o600))
		b.AwaitMetric(accepting, 0)
		expectReady(t, b)

		sub := b.Connect(rig.Persistent("away"))
		rig.Must(t, sub.Receive(n, messages))
		f.finish()
		expectNoMore(sub)
		b.AwaitMetric(accepting, 1)
		rig.Must(t, os.Remove(foreign))
	}
	b.Stop()
}

func TestNoSpace(t *testing.T) {
	t.Parallel()
	for _, setting := range []string{"persistence.mode=durable", "persistence.mode=super-durable", "persistence.index=memory"} {
		t.Run(setting, func(t *testing.T) {
			t.Parallel()
			const n, before = 16 * perMebibyte, 8 * perMebibyte
			b, foreign := onSmallDisk(t, "persistence.min_free=0", setting)
			abandon(b)
			// Now and then the broker measures the disk in time, and no write fails.
			for round := 0; round < 2 || !strings.Contains(b.Output(), "the disk is full: using the reserve"); round++ {
				if round == 5 {
					t.Fatal("the log never says that a write found the disk full")
				}
				messages, taken := from(round*n, numbered("away")), make(chan error, 1)
				f := startFeed(t, b, "feed", n, func(i int) *packet.Publish {
					if i == before {
						taken <- takeAllSpace(foreign)
					}
					return messages(i)
				})
				rig.Await(t, "the disk to be taken", func() bool { return len(taken) > 0 })
				rig.Must(t, <-taken)
				// A checkpoint or a smaller ballast can give a little room back.
				rig.Await(t, "the broker to stop accepting writes", func() bool {
					if f.awaitHeldBack(); b.Metric(accepting) == 0 {
						return true
					}
					rig.Must(t, takeAllSpace(foreign))
					return false
				})
				expectReady(t, b)

				sub := b.Connect(rig.Persistent("away"))
				rig.Must(t, sub.Receive(before, messages))
				expectReady(t, b)

				rig.Must(t, os.Remove(foreign))
				rig.Must(t, sub.Receive(n-before, from(before, messages)))
				f.finish()
				expectNoMore(sub)
				b.AwaitMetric(accepting, 1)
			}
			b.Stop()
		})
	}
}

func TestRestartOnFullDisk(t *testing.T) {
	t.Parallel()
	const n = 8 * perMebibyte
	b, foreign := onSmallDisk(t, "persistence.min_free=0")
	abandon(b)
	rig.Must(t, b.Connect(rig.Clean("feed")).Publish(n, numbered("away")))
	rig.Await(t, "the ballast", func() bool {
		info, err := os.Stat(filepath.Join(b.DataDir, "BALLAST"))
		return err == nil && info.Size() > 0
	})
	b.Kill()
	rig.Must(t, takeAllSpace(foreign))

	b.Start()
	expectReady(t, b)
	sub := b.Connect(rig.Persistent("away"))
	rig.Must(t, sub.Receive(n, numbered("away")))
	expectNoMore(sub)
	b.AwaitMetric(accepting, 1) // on the room that the queue gave back
}

func TestMaxSize(t *testing.T) {
	t.Parallel()
	const maxSize, n = 32 * mebibyte, 64 * perMebibyte
	b := rig.Serve(t, "persistence.max_size=32Mi")
	peak, messages := watchSize(t, b.DataDir), numbered("away")
	abandon(b)

	// A trickle, as a warning takes a trend.
	pub, sent := b.Connect(rig.Clean("trickle")), 0
	rig.Await(t, "a warning in the log", func() bool {
		const step = 16
		rig.Must(t, pub.Publish(step, from(sent, messages)))
		sent += step
		return strings.Contains(b.Output(), "room for queues")
	})
	if used := diskUsed(t, b.DataDir); used > maxSize/2 {
		t.Errorf("the first warning came with %d bytes used", used)
	}
	if !regexp.MustCompile(`is running out.* time_left=\d\S*s largest_queues="\\"away\\"`).MatchString(b.Output()) {
		t.Error("the log does not give the time left and the queue")
	}
	if text := b.Command("status"); !regexp.MustCompile(`Warning: the store .*time left: \d.*"away"`).MatchString(text) {
		t.Errorf("status does not give the time left and the queue:\n%s", text)
	}

	f := startFeed(t, b, "feed", n-sent, from(sent, messages))
	awaitFullStore(t, b)
	f.awaitHeldBack()
	if text := b.Command("status"); !regexp.MustCompile(`Warning: the store is full.*"away"`).MatchString(text) {
		t.Errorf("status does not say that the store is full, and of what:\n%s", text)
	}
	expectReady(t, b)

	sub := b.Connect(rig.Persistent("away"))
	rig.Must(t, sub.Receive(n, messages))
	f.finish()
	expectNoMore(sub)
	if most := peak(); most > maxSize || most < maxSize/2 {
		t.Errorf("the data directory peaked at %d bytes, with a max_size of %d", most, maxSize)
	}
}

func TestStuckClientsLeaveOthersAlone(t *testing.T) {
	t.Parallel()
	for name, hello := range map[string]func(string) *packet.Connect{"persistent": rig.Persistent, "clean": rig.Clean} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			const maxSize = 32 * mebibyte
			const endless = 512 * perMebibyte // more than the store or the memory holds
			b := rig.Serve(t, "persistence.max_size=32Mi")
			peak := watchSize(t, b.DataDir)
			abandon(b)
			stall(b, hello("stalled"))
			toAway := startFeed(t, b, "to-away", endless, numbered("away"))
			awaitFullStore(t, b)
			toStalled := startFeed(t, b, "to-stalled", endless, numbered("stalled"))
			toAway.awaitHeldBack()
			toStalled.awaitHeldBack()

			// Several times the store, so that the room that is left must be reused.
			const n = 2 * maxSize / payloadSize
			sub := b.Connect(rig.Persistent("pair")).Subscribe("pair", 1)
			f := startFeed(t, b, "to-pair", n, numbered("pair"))
			rig.Must(t, sub.Receive(n, numbered("pair")))
			f.finish()
			expectNoMore(sub)

			if ended := b.Metric("holdfast_stall_disconnects_total"); ended > 0 {
				t.Error("the pair got through only once the stalled subscriber was disconnected")
			}
			if most := peak(); most > maxSize {
				t.Errorf("the data directory peaked at %d bytes, with a max_size of %d", most, maxSize)
			}
			rig.Must(t, b.Connect(rig.Persistent("away")).Receive(maxSize/2/payloadSize, numbered("away")))
		})
	}
}
