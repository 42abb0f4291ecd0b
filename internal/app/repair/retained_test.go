package repair_test

import (
	"fmt"
	"io"
	"math/rand/v2"
	"slices"
	"strings"
	"testing"

	"github.com/cockroachdb/pebble/v2/vfs"

	bt "github.com/holdfast-mqtt/holdfast/internal/app/backup/backuptest"
	"github.com/holdfast-mqtt/holdfast/internal/base/packet"
	"github.com/holdfast-mqtt/holdfast/internal/storage/store/disktest"
	"github.com/holdfast-mqtt/holdfast/internal/storage/store/pebblekv"
)

const retainedTopics = 9

// retainedPayload fills a block of the KV, and cannot be compressed.
func retainedPayload(n int) string {
	payload := make([]byte, 5<<10)
	_, _ = rand.NewChaCha8([32]byte{byte(n)}).Read(payload) // it cannot fail
	return string(payload)
}

// withRetained returns the disk of a broker that has retained messages in a table of its KV, and
// a message queued for "a". Unless wholeLog is set, the log has lost its beginning.
func withRetained(t *testing.T, wholeLog bool) *vfs.MemFS {
	fs := vfs.NewCrashableMem()
	b := bt.Start(t, fs)
	p := b.Connect("p", nil)
	for n := range retainedTopics {
		p.Send(&packet.Publish{QoS: 1, ID: 1, Retain: true, Topic: fmt.Append(nil, "r/", n), Payload: []byte(retainedPayload(n))})
		bt.Read[*packet.Ack](p)
	}
	b.Connect("a", nil).Subscribe("t").Leave()
	p.Publish("t", "queued")
	log := bt.Files(t, fs, bt.Dir+"/log")
	bt.Must(t, b.Backup(t.Context(), io.Discard, func(int64) {})) // for its checkpoint
	fs = disktest.PowerCut(fs, 100, 0)

	now := bt.Files(t, fs, bt.Dir+"/log")
	for path, data := range log {
		_, there := now[path]
		switch {
		case wholeLog && !there:
			bt.WriteFile(t, fs, path, data)
		case !wholeLog && there && strings.Contains(data, retainedPayload(0)):
			bt.Must(t, fs.Remove(path))
		}
	}
	kv, err := pebblekv.Open(fs, bt.Dir+"/kv", nil) // which moves Pebble's log into a table
	bt.Must(t, err)
	bt.Must(t, kv.Close())
	return fs
}

func spoilBlock(t *testing.T, fs vfs.FS) {
	text := retainedPayload(4)[1000:1016]
	for path, data := range bt.Files(t, fs, bt.Dir+"/kv") {
		if strings.HasSuffix(path, ".sst") && strings.Contains(data, text) {
			bt.WriteFile(t, fs, path, strings.Replace(data, text, strings.Repeat("?", len(text)), 1))
			return
		}
	}
	t.Fatal("no table holds the payload")
}

// expectRetained checks that a broker serves all that withRetained stored, but for one topic.
func expectRetained(t *testing.T, fs vfs.FS, lost int) {
	t.Helper()
	b := bt.Start(t, fs)
	sub := b.ConnectWith(&packet.Connect{Version: packet.V311, ClientID: "sub", CleanStart: true}).Subscribe("r/#")
	for n := range retainedTopics {
		if n != lost && sub.Drain(1)[0] != retainedPayload(n) {
			t.Fatalf("got another message than that of r/%d", n)
		}
	}
	if got := b.Queue("a"); !slices.Equal(got, []string{"queued"}) {
		t.Fatalf("the queue has %q", got)
	}
	bt.Must(t, b.Close())
}

func TestDamagedRetainedMessageIsAllThatIsLost(t *testing.T) {
	edit := func(change func(value []byte) []byte) func(*testing.T, vfs.FS) {
		return func(t *testing.T, fs vfs.FS) {
			editKV(t, fs, 'b', func(key, value []byte) ([]byte, []byte) { return key, change(value) })
		}
	}
	for _, c := range []struct {
		name   string
		lost   int
		damage func(*testing.T, vfs.FS)
	}{
		{"missing", 0, edit(func([]byte) []byte { return nil })},
		{"cut short", 0, edit(func(value []byte) []byte { return value[:100] })},
		{"altered", 0, edit(func(value []byte) []byte { value[100]++; return value })},
		{"block", 4, spoilBlock},
	} {
		t.Run(c.name, func(t *testing.T) {
			fs := withRetained(t, false)
			c.damage(t, fs)
			matches(t, verify(t, fs).Problems, `^retained messages that are missing or fail their checksum: 1, [^\n]*$`)
			matches(t, mend(t, fs).Losses, fmt.Sprintf(`^the retained message of "r/%d"$`, c.lost))
			expectRetained(t, fs, c.lost)
		})
	}
}

func TestWholeLogRestoresADamagedRetainedMessage(t *testing.T) {
	fs := withRetained(t, true)
	spoilBlock(t, fs)
	matches(t, mend(t, fs).Losses, `^$`)
	expectRetained(t, fs, -1)
}

func TestBrokerPassesOverADamagedBlockOfRetainedMessages(t *testing.T) {
	fs := withRetained(t, false)
	spoilBlock(t, fs)
	expectRetained(t, fs, 4)
}
