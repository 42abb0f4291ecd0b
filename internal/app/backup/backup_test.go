package backup_test

import (
	"bytes"
	"context"
	"encoding/binary"
	"errors"
	"flag"
	"maps"
	"os"
	"slices"
	"strings"
	"sync"
	"testing"

	"github.com/cockroachdb/pebble/v2/vfs"
	"github.com/cockroachdb/pebble/v2/vfs/errorfs"

	"github.com/holdfast-mqtt/holdfast/internal/app/backup"
	bt "github.com/holdfast-mqtt/holdfast/internal/app/backup/backuptest"
	"github.com/holdfast-mqtt/holdfast/internal/app/repair"
	"github.com/holdfast-mqtt/holdfast/internal/base/inspect"
	"github.com/holdfast-mqtt/holdfast/internal/base/packet"
	"github.com/holdfast-mqtt/holdfast/internal/front/client"
	"github.com/holdfast-mqtt/holdfast/internal/storage/store"
	"github.com/holdfast-mqtt/holdfast/internal/storage/store/disktest"
)

var create = flag.Bool("create", false, "write the golden backup, if it does not exist")

const goldenPath = "testdata/version1.holdfast"

func golden(t testing.TB) []byte {
	data, err := os.ReadFile(goldenPath)
	bt.Must(t, err)
	return data
}

func take(t *testing.T, b *bt.Broker) []byte {
	t.Helper()
	var file bytes.Buffer
	bt.Must(t, b.Backup(t.Context(), &file, func(int64) {}))
	return file.Bytes()
}

func sound(t *testing.T, fs vfs.FS) repair.Report {
	t.Helper()
	report, err := repair.Verify(fs, bt.Dir, nil)
	if err != nil || len(report.Problems) > 0 {
		t.Fatalf("verify: %q, %v", report.Problems, err)
	}
	return report
}

func restore(t *testing.T, file []byte) vfs.FS {
	t.Helper()
	fs := vfs.NewCrashableMem()
	_, err := backup.Restore(fs, bt.Dir, bytes.NewReader(file))
	bt.Must(t, err)
	fs = disktest.PowerCut(fs, 0, 0)
	sound(t, fs)
	return fs
}

func equal(t *testing.T, what string, got, want []string) {
	t.Helper()
	if !slices.Equal(got, want) {
		t.Fatalf("%s: got %d messages, want %d:\n%.300q\n%.300q", what, len(got), len(want), got[:min(len(got), 3)], want[:min(len(want), 3)])
	}
}

// furnish gives a broker one of everything, and checkFurnished finds it again.
func furnish(b *bt.Broker) {
	b.Connect("offline", nil).Subscribe("jobs").Leave()
	b.Connect("member", nil).Subscribe("$share/g/jobs").Leave()
	b.Connect("heir", nil).Subscribe("wills").Leave()
	receiver := b.Connect("receiver", nil).Subscribe("exact")
	sender := b.Connect("sender", &packet.Will{QoS: 1, Topic: []byte("wills"), Payload: []byte("farewell")})
	sender.Publish("jobs", "one", "two", "three")
	sender.Send(&packet.Publish{QoS: 1, ID: 1, Retain: true, Topic: []byte("state"), Payload: []byte("on")})
	bt.Read[*packet.Ack](sender)
	for id, payload := range []string{"received", "sent"} {
		sender.Send(&packet.Publish{QoS: 2, ID: uint16(7 + id), Topic: []byte("exact"), Payload: []byte(payload)})
		bt.Read[*packet.Ack](sender)
	}
	first := bt.Read[*packet.Publish](receiver).ID
	bt.Read[*packet.Publish](receiver)
	receiver.Send(&packet.Ack{Type: packet.PUBREC, ID: first})
	bt.Read[*packet.Ack](receiver)
}

func checkFurnished(t *testing.T, b *bt.Broker) {
	t.Helper()
	jobs := []string{"one", "two", "three"}
	equal(t, "session", b.Connect("offline", nil).Drain(3), jobs)
	equal(t, "group", b.Connect("member", nil).Drain(3), jobs)
	equal(t, "will", b.Connect("heir", nil).Drain(1), []string{"farewell"})
	equal(t, "retained", b.Connect("new", nil).Subscribe("state").Drain(1), []string{"on"})

	sender := b.Connect("sender", nil)
	sender.Send(&packet.Publish{Dup: true, QoS: 2, ID: 8, Topic: []byte("exact"), Payload: []byte("sent")})
	bt.Read[*packet.Ack](sender)
	sender.Publish("exact", "last")
	receiver := b.Connect("receiver", nil)
	if p := bt.Read[*packet.Ack](receiver); p.Type != packet.PUBREL || p.ID != 1 {
		t.Fatalf("got %+v, want PUBREL 1", p)
	}
	if p := bt.Read[*packet.Publish](receiver); !p.Dup || p.ID != 3 || string(p.Payload) != "sent" {
		t.Fatalf("got %+v, want packet 3 again", p)
	}
	equal(t, "after the duplicate", receiver.Drain(1), []string{"last"})
}

// The golden backup is never rewritten: every build must go on restoring it.
func TestGolden(t *testing.T) {
	if _, err := os.Stat(goldenPath); *create && err != nil {
		b := bt.Start(t, vfs.NewMem())
		furnish(b)
		bt.Must(t, os.WriteFile(goldenPath, take(t, b), 0o600))
	}
	checkFurnished(t, bt.Start(t, restore(t, golden(t))))
}

// during calls a function in the middle of a backup.
type during struct {
	bytes.Buffer
	do func()
}

func (d *during) Write(p []byte) (int, error) {
	d.do()
	return d.Buffer.Write(p)
}

func TestUnderLoad(t *testing.T) {
	b, err := bt.TryStart(t, vfs.NewMem(), 16<<10)
	bt.Must(t, err)
	furnish(b)
	b.Connect("deep", nil).Subscribe("load").Leave()
	b.Connect("drained", nil).Subscribe("early").Leave()
	early := bt.Payloads(0, 1500)
	b.Connect("early", nil).Publish("early", early...)

	// With a window of 16, asking for payload n shows that n-32 was acknowledged.
	const acknowledged = 1000
	ctx, stop := context.WithCancel(t.Context())
	reached := make(chan struct{})
	var load sync.WaitGroup
	defer load.Wait()
	defer stop()
	load.Go(func() {
		err := client.Publish(ctx, client.Options{Endpoint: client.Endpoint{Address: b.Addrs()[0].String()}, Connect: packet.Connect{Version: packet.V5, CleanStart: true}},
			client.Publication{Message: packet.Publish{QoS: 1, Topic: []byte("load")}, Window: 16, Payloads: func(yield func([]byte, error) bool) {
				for n := 0; n < 50_000 && yield([]byte(bt.Payload(n)), nil); n++ {
					if n == 2*acknowledged {
						close(reached)
					}
				}
			}})
		if err != nil && ctx.Err() == nil {
			t.Error(err)
		}
	})
	<-reached
	before := len(b.Queue("deep"))

	// A queue is purged while the backup waits, and its segments would then go.
	file := &during{do: sync.OnceFunc(func() {
		_, err := b.Purge(ctx, "drained")
		bt.Must(t, err)
		b.Connect("late", nil).Publish("jobs", bt.Payloads(0, 500)...)
	})}
	bt.Must(t, b.Backup(ctx, file, func(int64) {}))
	stop()

	restored := bt.Start(t, restore(t, file.Bytes()))
	got := restored.Queue("deep")
	equal(t, "under load", got, bt.Payloads(0, max(len(got), before, acknowledged)))
	equal(t, "purged meanwhile", restored.Queue("drained"), early)
	checkFurnished(t, restored)
}

func TestBackupOfRestored(t *testing.T) {
	fs := vfs.FS(vfs.NewMem())
	for round := range 3 {
		b := bt.Start(t, fs)
		if round == 0 {
			b.Connect("a", nil).Subscribe("t").Leave()
		}
		b.Connect("p", nil).Publish("t", bt.Payloads(400*round, 400*round+400)...)
		fs = restore(t, take(t, b))
	}
	b := bt.Start(t, fs)
	a := b.Connect("a", nil)
	equal(t, "drained", a.Drain(1200), bt.Payloads(0, 1200))
	a.Leave()
	bt.Must(t, b.Close())
	if report := sound(t, fs); report.Queued != 0 {
		t.Fatalf("%d messages are left", report.Queued)
	}
}

func TestCompactionAfterRestore(t *testing.T) {
	b := bt.Start(t, vfs.NewMem())
	b.Connect("small", nil).Subscribe("small").Leave()
	b.Connect("large", nil).Subscribe("large").Leave()
	p := b.Connect("p", nil)
	for n := range 20 {
		p.Publish("small", bt.Payload(n))
		p.Publish("large", strings.Repeat("x", 10<<10))
	}
	fs := restore(t, take(t, b))
	b, err := bt.TryStart(t, fs, 4<<10)
	bt.Must(t, err)
	_, err = b.Purge(t.Context(), "large")
	bt.Must(t, err)
	// Dead bytes must add up before they are worth a compaction. This takes the
	// emptiest segment first, so the later ones hold more than the restored one.
	for p = b.Connect("p", nil); ; {
		if _, err := fs.Stat(bt.Dir + "/log/0000000000000000.log"); err != nil {
			break
		}
		p.Publish("small", strings.Repeat("y", 4<<10))
		p.Publish("large", strings.Repeat("x", 512<<10))
		_, err = b.Purge(t.Context(), "large")
		bt.Must(t, err)
	}
	equal(t, "moved twice", b.Queue("small")[:20], bt.Payloads(0, 20))
	bt.Must(t, b.Close())
	sound(t, fs)
}

func TestLargeBodies(t *testing.T) {
	b := bt.Start(t, vfs.NewMem())
	b.Connect("a", nil).Subscribe("t").Leave()
	var payloads []string
	for i := range 20 {
		payloads = append(payloads, strings.Repeat(bt.Payload(i), 3000))
	}
	b.Connect("p", nil).Publish("t", payloads...)
	equal(t, "restored", bt.Start(t, restore(t, take(t, b))).Queue("a"), payloads)
}

func TestNothingStored(t *testing.T) {
	b := bt.Start(t, restore(t, take(t, bt.Start(t, vfs.NewMem()))))
	bt.Must(t, b.Retained(t.Context(), "#", "", func(m *inspect.Message) bool {
		t.Errorf("found %q", m.Topic)
		return true
	}))
	furnish(b)
	checkFurnished(t, bt.Start(t, restore(t, take(t, b))))
}

func TestDamagedBodyFailsTheBackup(t *testing.T) {
	fs := restore(t, golden(t))
	const path = bt.Dir + "/log/0000000000000000.log"
	bt.WriteFile(t, fs, path, strings.Replace(bt.Files(t, fs, path)[path], "three", "thref", 1))
	var file bytes.Buffer
	err := bt.Start(t, fs).Backup(t.Context(), &file, func(int64) {})
	if !errors.Is(err, store.ErrDamaged) || !strings.Contains(err.Error(), path) {
		t.Fatalf("got %v", err)
	}
	if _, err := backup.Check(&file); err == nil {
		t.Fatal("what was written passes for a backup")
	}
}

func TestBadBackupIsRefused(t *testing.T) {
	whole := golden(t)
	refused := func(file []byte, want string) {
		t.Helper()
		fs := vfs.NewMem()
		_, err := backup.Restore(fs, "/new/data", bytes.NewReader(file))
		if !errors.Is(err, backup.ErrInvalid) || !strings.Contains(err.Error(), want) {
			t.Fatalf("got %v, want %q", err, want)
		}
		if left := bt.Files(t, fs, "/"); len(left) != 1 {
			t.Fatalf("left %q", slices.Collect(maps.Keys(left)))
		}
	}
	for i := range whole {
		altered := slices.Clone(whole)
		altered[i] ^= 1
		for _, file := range [][]byte{whole[:i], altered} {
			if _, err := backup.Check(bytes.NewReader(file)); !errors.Is(err, backup.ErrInvalid) {
				t.Fatalf("at offset %d: %v", i, err)
			}
		}
		if i%40 == 0 || i == len(whole)-1 {
			refused(whole[:i], "cut short")
			refused(altered, "")
		}
	}
	refused(append(slices.Clone(whole), 0), "more follows")
	refused([]byte("HOLDFBAK\x03\x00\x00\x00"), "format version 3")
	refused([]byte("hello"), "does not begin")

	// Two records change places: each checksum holds, and so do the counts.
	end := func(record int) int { return record + 9 + int(binary.LittleEndian.Uint32(whole[record+1:])) }
	a := end(12)
	b, c := end(a), end(end(a))
	refused(slices.Concat(whole[:a], whole[b:c], whole[a:b], whole[c:]), "SHA-256")
}

func TestExistingData(t *testing.T) {
	stray, mount := vfs.NewMem(), vfs.NewMem()
	bt.WriteFile(t, stray, bt.Dir+"/notes", "mine")
	for _, fs := range []vfs.FS{stray, restore(t, golden(t))} {
		before := bt.Files(t, fs, "/")
		if _, err := backup.Restore(fs, bt.Dir, bytes.NewReader(golden(t))); err == nil || !strings.Contains(err.Error(), "not empty") {
			t.Fatalf("got %v", err)
		}
		if !maps.Equal(before, bt.Files(t, fs, "/")) {
			t.Fatal("the directory changed")
		}
	}
	bt.Must(t, mount.MkdirAll(bt.Dir+"/lost+found", 0o700))
	_, err := backup.Restore(mount, bt.Dir, bytes.NewReader(golden(t)))
	bt.Must(t, err)
	sound(t, mount)
}

// After a power cut before any step, the directory is whole or takes another restore.
func TestPowerCutDuringRestore(t *testing.T) {
	want := sound(t, restore(t, golden(t)))
	disk := vfs.NewCrashableMem()
	var mu sync.Mutex
	var cuts []*vfs.MemFS
	fs := errorfs.Wrap(disk, errorfs.InjectorFunc(func(op errorfs.Op) error {
		mu.Lock()
		defer mu.Unlock()
		if op.Kind.ReadOrWrite() == errorfs.OpIsWrite {
			cuts = append(cuts, disktest.PowerCut(disk, 0, 0), disktest.PowerCut(disk, 100, 0))
		}
		return nil
	}))
	_, err := backup.Restore(fs, bt.Dir, bytes.NewReader(golden(t)))
	bt.Must(t, err)
	unfinished := 0
	for i, cut := range cuts {
		if _, err := repair.Verify(cut, bt.Dir, nil); err != nil {
			if names, _ := cut.List(bt.Dir); len(names) > 1 {
				if _, err := bt.TryStart(t, cut, 0); err == nil || !strings.Contains(err.Error(), "unfinished restore") {
					t.Fatalf("cut %d: a broker on %q: %v", i, names, err)
				}
				unfinished++
			}
			_, err = backup.Restore(cut, bt.Dir, bytes.NewReader(golden(t)))
			bt.Must(t, err)
		}
		if got := sound(t, cut); got.Sessions != want.Sessions || got.Queued != want.Queued {
			t.Fatalf("cut %d: got %+v, want %+v", i, got, want)
		}
	}
	if unfinished == 0 {
		t.Fatal("no cut fell within the restore")
	}
}

func FuzzCheck(f *testing.F) {
	f.Add(golden(f))
	f.Add(clusterGolden(f))
	f.Fuzz(func(t *testing.T, file []byte) {
		summary, err := backup.Check(bytes.NewReader(file))
		if err == nil && summary.Size != int64(len(file)) || err != nil && !errors.Is(err, backup.ErrInvalid) {
			t.Fatalf("%+v, %v", summary, err)
		}
	})
}
