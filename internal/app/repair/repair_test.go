package repair_test

import (
	"errors"
	"io"
	"maps"
	"math/rand/v2"
	"regexp"
	"slices"
	"strings"
	"sync"
	"testing"

	"github.com/cockroachdb/pebble/v2/vfs"
	"github.com/cockroachdb/pebble/v2/vfs/errorfs"

	bt "github.com/holdfast-mqtt/holdfast/internal/app/backup/backuptest"
	"github.com/holdfast-mqtt/holdfast/internal/app/repair"
	"github.com/holdfast-mqtt/holdfast/internal/base/inspect"
	"github.com/holdfast-mqtt/holdfast/internal/base/packet"
	"github.com/holdfast-mqtt/holdfast/internal/storage/store"
	"github.com/holdfast-mqtt/holdfast/internal/storage/store/disktest"
	"github.com/holdfast-mqtt/holdfast/internal/storage/store/pebblekv"
)

// Messages before saved are in a checkpoint, and the rest only in the log.
const saved, total = 300, 450

// crashed returns the disk of a broker that was killed with total messages
// queued for each of "a" and a group.
func crashed(t *testing.T) *vfs.MemFS {
	fs := vfs.NewCrashableMem()
	b := bt.Start(t, fs)
	b.Connect("a", nil).Subscribe("t").Leave()
	b.Connect("member", nil).Subscribe("$share/g/t").Leave()
	p := b.Connect("p", nil)
	p.Publish("t", bt.Payloads(0, saved)...)
	bt.Must(t, b.Backup(t.Context(), io.Discard, func(int64) {})) // for its checkpoint
	p.Publish("t", bt.Payloads(saved, total)...)
	return disktest.PowerCut(fs, 100, 0)
}

// holder returns the log file that holds some text.
func holder(t *testing.T, fs vfs.FS, text string) (path, data string) {
	t.Helper()
	for path, data := range bt.Files(t, fs, bt.Dir+"/log") {
		if strings.Contains(data, text) {
			return path, data
		}
	}
	t.Fatalf("no file holds %q", text)
	return "", ""
}

func spoil(t *testing.T, fs vfs.FS, text string) {
	path, data := holder(t, fs, text)
	bt.WriteFile(t, fs, path, strings.Replace(data, text, strings.Repeat("?", len(text)), 1))
}

func spoilKV(t *testing.T, fs vfs.FS) {
	for path, data := range bt.Files(t, fs, bt.Dir+"/kv") {
		if strings.Contains(path, "MANIFEST") {
			bt.WriteFile(t, fs, path, strings.Repeat("?", len(data)))
		}
	}
}

func removeHolder(t *testing.T, fs vfs.FS, n int) {
	path, _ := holder(t, fs, bt.Payload(n))
	bt.Must(t, fs.Remove(path))
}

// editKV changes the first pair of a kind, or deletes it if edit returns nil.
func editKV(t *testing.T, fs vfs.FS, kind byte, edit func(key, value []byte) (newKey, newValue []byte)) {
	kv, err := pebblekv.Open(fs, bt.Dir+"/kv", nil)
	bt.Must(t, err)
	var key, value []byte
	bt.Must(t, kv.Scan([]byte{kind}, []byte{kind + 1}, func(k, v []byte) bool {
		key, value = edit(slices.Clone(k), slices.Clone(v))
		return false
	}))
	bt.Must(t, kv.Update(func(w store.Writer) {
		if w.Delete(key); value != nil {
			w.Set(key, value)
		}
	}))
	bt.Must(t, kv.Close())
}

// readable returns the payloads that are still in the log.
func readable(t *testing.T, fs vfs.FS) []string {
	log := strings.Join(slices.Collect(maps.Values(bt.Files(t, fs, bt.Dir+"/log"))), "")
	return slices.DeleteFunc(bt.Payloads(0, total), func(p string) bool { return !strings.Contains(log, p) })
}

func matches(t *testing.T, lines []string, pattern string) {
	t.Helper()
	if text := strings.Join(lines, "\n"); !regexp.MustCompile(pattern).MatchString(text) {
		t.Fatalf("want %s in:\n%s", pattern, text)
	}
}

func verify(t *testing.T, fs vfs.FS) repair.Report {
	t.Helper()
	before := bt.Files(t, fs, bt.Dir)
	report, err := repair.Verify(fs, bt.Dir, nil)
	bt.Must(t, err)
	if !maps.Equal(before, bt.Files(t, fs, bt.Dir)) {
		t.Fatal("verify changed the directory")
	}
	return report
}

// mend repairs a directory, and checks that it is then sound and that every old
// file has been kept.
func mend(t *testing.T, fs vfs.FS) repair.Report {
	t.Helper()
	before := bt.Files(t, fs, bt.Dir)
	report, aside, err := repair.Repair(t.Context(), fs, bt.Dir, repair.Options{})
	bt.Must(t, err)
	after := bt.Files(t, fs, bt.Dir)
	for path, data := range before {
		if after[path] != data && after[aside+strings.TrimPrefix(path, bt.Dir)] != data {
			t.Fatalf("%s was not kept", path)
		}
	}
	again := verify(t, fs)
	if matches(t, again.Problems, `^$`); again.Queued != report.Queued {
		t.Fatalf("%d messages are queued, and the repair promised %d", again.Queued, report.Queued)
	}
	return report
}

func TestDamage(t *testing.T) {
	disk := crashed(t)
	for _, c := range []struct {
		name, problem, loss string
		damage              func(t *testing.T, fs vfs.FS)
	}{
		{"none", `^$`, `^$`, func(*testing.T, vfs.FS) {}},
		{"torn tail", `^$`, `^$`, func(t *testing.T, fs vfs.FS) {
			path := slices.Max(slices.Collect(maps.Keys(bt.Files(t, fs, bt.Dir+"/log"))))
			bt.WriteFile(t, fs, path, bt.Files(t, fs, path)[path]+"half a frame")
		}},
		{"bodies", `fail their checksum: 2, starting with log file`, `^2 of the 450 messages queued for "\$share/g/t"\n2 of the 450 messages queued for "a"$`,
			func(t *testing.T, fs vfs.FS) { spoil(t, fs, bt.Payload(0)); spoil(t, fs, bt.Payload(7)) }},
		{"missing segment", `log file is missing`, `\d+ of the 450 messages queued for "a"`, func(t *testing.T, fs vfs.FS) { removeHolder(t, fs, 100) }},
		{"batch in the tail", `is damaged at offset`, `^log batches (\d+) to \d+, in the \d+ bytes from log file .*\n.*delivered twice`,
			func(t *testing.T, fs vfs.FS) { spoil(t, fs, bt.Payload(320)) }},
		{"last batch", `is damaged at offset`, `^any log batches after`, func(t *testing.T, fs vfs.FS) { spoil(t, fs, bt.Payload(total-1)) }},
		{"segment in the tail", `is missing`, `^log batches`, func(t *testing.T, fs vfs.FS) { removeHolder(t, fs, 380) }},
		{"segment of the checkpoint", `ends before the checkpoint`, `(?s)log batches.*queued for "a"`, func(t *testing.T, fs vfs.FS) { removeHolder(t, fs, saved) }},
		{"newest segment", `is missing`, `^any log batches after`, func(t *testing.T, fs vfs.FS) { removeHolder(t, fs, total-1) }},
		{"segment header", `header is not valid`, `^$`, func(t *testing.T, fs vfs.FS) {
			path, data := holder(t, fs, bt.Payload(380))
			bt.WriteFile(t, fs, path, "?"+data[1:])
		}},
		{"whole log", `is missing`, `300 of the 300 messages queued for "a"`, func(t *testing.T, fs vfs.FS) {
			for path := range bt.Files(t, fs, bt.Dir+"/log") {
				if strings.HasSuffix(path, ".log") {
					bt.Must(t, fs.Remove(path))
				}
			}
		}},
		{"key-value store", `key-value store .* is damaged`, `^$`, spoilKV},
		{"leaked reference", `wrong count of references: 1, .* counts 3 and has 2`, `^$`, func(t *testing.T, fs vfs.FS) {
			editKV(t, fs, 'i', func(key, value []byte) ([]byte, []byte) {
				d := store.NewDecoder(value)
				d.Uint()
				value[len(value)-d.Len()]++
				return key, value
			})
		}},
		{"live bytes", `recorded with 1 live bytes`, `^$`, func(t *testing.T, fs vfs.FS) {
			editKV(t, fs, 'l', func(key, _ []byte) ([]byte, []byte) { return key, []byte{1, 0, 0} })
		}},
		{"orphan chunk", `belong to no queue: 1`, `^$`, func(t *testing.T, fs vfs.FS) {
			editKV(t, fs, 'q', func(key, value []byte) ([]byte, []byte) { key[1]++; return key, value })
		}},
	} {
		t.Run(c.name, func(t *testing.T) {
			fs := disktest.PowerCut(disk, 100, 0)
			c.damage(t, fs)
			want := readable(t, fs)
			matches(t, verify(t, fs).Problems, c.problem)
			matches(t, mend(t, fs).Losses, c.loss)

			b := bt.Start(t, fs)
			p := b.Connect("p", nil)
			p.Publish("t", "new")
			p.Leave()
			want = append(want, "new")
			for _, id := range []string{"a", "member"} {
				subscriber := b.Connect(id, nil)
				if !slices.Equal(subscriber.Drain(len(want)), want) {
					t.Fatalf("%s got other messages than those that were readable", id)
				}
				subscriber.Leave()
			}
			bt.Must(t, b.Close())
			matches(t, verify(t, fs).Problems, `^$`)
		})
	}
}

func TestRandomDamage(t *testing.T) {
	disk := crashed(t)
	for seed := range uint64(15) {
		rng, fs := rand.New(rand.NewPCG(seed, 0)), disktest.PowerCut(disk, 100, 0)
		for range 3 {
			files := bt.Files(t, fs, bt.Dir)
			maps.DeleteFunc(files, func(path, data string) bool {
				return data == "" || path == bt.Dir+"/FORMAT"
			})
			path := slices.Sorted(maps.Keys(files))[rng.IntN(len(files))]
			data := []byte(files[path])
			at := rng.IntN(len(data))
			if data[at] ^= 0xFF; rng.IntN(3) == 0 {
				data = data[:at]
			}
			bt.WriteFile(t, fs, path, string(data))
		}
		t.Log("seed", seed)
		report := mend(t, fs)
		b := bt.Start(t, fs)
		var got []string
		if report.Queued > 0 {
			got = b.Queue("a")
		}
		if !slices.IsSorted(got) || len(got) < total && len(report.Losses) == 0 {
			t.Fatalf("%d messages are left after %+v", len(got), report)
		}
		bt.Must(t, b.Close())
	}
}

// The log alone would not do here, as its first file is gone.
func TestEarlierCheckpoint(t *testing.T) {
	disk := crashed(t)
	b := bt.Start(t, disk)
	bt.Must(t, b.Backup(t.Context(), io.Discard, func(int64) {}))
	bt.Must(t, b.Close())
	for _, part := range []string{"OPTIONS", ".log"} {
		fs := disktest.PowerCut(disk, 100, 0)
		removeHolder(t, fs, 0)
		for path, data := range bt.Files(t, fs, bt.Dir+"/kv") {
			if strings.Contains(path, part) {
				bt.WriteFile(t, fs, path, strings.Repeat("?", len(data)))
			}
		}
		want := readable(t, fs)
		matches(t, mend(t, fs).Problems, `key-value store .* is damaged`)
		if got := bt.Start(t, fs).Queue("a"); !slices.Equal(got, want) {
			t.Fatalf("%s: got %d messages, want %d", part, len(got), len(want))
		}
	}
}

func TestNothingLeftToRebuildFrom(t *testing.T) {
	fs := crashed(t)
	spoilKV(t, fs)
	removeHolder(t, fs, 0)
	matches(t, mend(t, fs).Losses, `^every session`)
	if clients, err := bt.Start(t, fs).Clients(t.Context(), inspect.ClientQuery{Limit: 10}); err != nil || len(clients) > 0 {
		t.Fatalf("found %+v", clients)
	}
}

func TestFirstBatchBeforeAnyCheckpoint(t *testing.T) {
	disk := vfs.NewCrashableMem()
	b := bt.Start(t, disk)
	b.Connect("first", nil).Leave()
	b.Connect("a", nil).Subscribe("t").Leave()
	b.Connect("p", nil).Publish("t", "kept")
	fs := disktest.PowerCut(disk, 100, 0)
	path, data := holder(t, fs, "kept")
	bt.WriteFile(t, fs, path, data[:32]+strings.Repeat("?", 60)+data[92:])
	matches(t, mend(t, fs).Losses, `^log batches 1 to`)
	if got := bt.Start(t, fs).Queue("a"); !slices.Equal(got, []string{"kept"}) {
		t.Fatalf("got %q", got)
	}
}

func TestMessagesInFlight(t *testing.T) {
	disk := vfs.NewCrashableMem()
	b := bt.Start(t, disk)
	a, p := b.Connect("a", nil).Subscribe("t"), b.Connect("p", nil)
	var ids []uint16
	for n := range 3 {
		p.Send(&packet.Publish{QoS: 2, ID: uint16(1 + n), Topic: []byte("t"), Payload: []byte(bt.Payload(n))})
		bt.Read[*packet.Ack](p)
		ids = append(ids, bt.Read[*packet.Publish](a).ID)
	}
	a.Send(&packet.Ack{Type: packet.PUBREC, ID: ids[0]})
	bt.Read[*packet.Ack](a)
	bt.Must(t, b.Close())
	spoil(t, disk, bt.Payload(0))
	spoil(t, disk, bt.Payload(1))

	matches(t, mend(t, disk).Losses, `^1 of the 3 messages queued for "a"$`)
	a = bt.Start(t, disk).Connect("a", nil)
	if got := bt.Read[*packet.Ack](a); got.Type != packet.PUBREL || got.ID != ids[0] {
		t.Fatalf("got %+v", got)
	}
	if got := bt.Read[*packet.Publish](a); got.ID != ids[2] || string(got.Payload) != bt.Payload(2) {
		t.Fatalf("got %+v", got)
	}
}

// With message 0 lost, message 1 takes its serial. The record that completes
// message 0 must not retire it, and p's packet id must not stay in use.
func TestRecordsAfterAGap(t *testing.T) {
	disk := vfs.NewCrashableMem()
	b := bt.Start(t, disk)
	a, p := b.Connect("a", nil).Subscribe("t"), b.Connect("p", nil)
	p.Send(&packet.Publish{QoS: 2, ID: 9, Topic: []byte("t"), Payload: []byte("exact")})
	bt.Read[*packet.Ack](p)
	bt.Read[*packet.Publish](a)
	p.Publish("t", bt.Payloads(0, 2)...)
	a.Drain(1)
	bt.Read[*packet.Publish](a)
	a.Leave()
	p.Publish("t", bt.Payload(2))
	fs := disktest.PowerCut(disk, 100, 0)
	spoil(t, fs, bt.Payload(0))

	mend(t, fs)
	b = bt.Start(t, fs)
	p = b.Connect("p", nil)
	p.Send(&packet.Publish{QoS: 2, ID: 9, Topic: []byte("t"), Payload: []byte("another")})
	bt.Read[*packet.Ack](p)
	if got, want := b.Queue("a"), []string{"exact", bt.Payload(1), bt.Payload(2), "another"}; !slices.Equal(got, want) {
		t.Fatalf("got %q", got)
	}
}

func TestRefusals(t *testing.T) {
	fs := crashed(t)
	spoil(t, fs, bt.Payload(0))
	before, no := bt.Files(t, fs, bt.Dir), errors.New("no")
	_, _, err := repair.Repair(t.Context(), fs, bt.Dir, repair.Options{Confirm: func(repair.Report) error { return no }})
	if !errors.Is(err, no) || !maps.Equal(before, bt.Files(t, fs, bt.Dir)) {
		t.Fatalf("unconfirmed: %v", err)
	}
	bt.Start(t, fs)
	for dir, want := range map[string]string{bt.Dir: "in use", "/elsewhere": "not a holdfast data directory"} {
		if _, err := repair.Verify(fs, dir, nil); err == nil || !strings.Contains(err.Error(), want) {
			t.Fatalf("got %v, want %q", err, want)
		}
	}
}

func TestPowerCutDuringRepair(t *testing.T) {
	disk := vfs.NewCrashableMem()
	b := bt.Start(t, disk)
	b.Connect("a", nil).Subscribe("t").Leave()
	b.Connect("p", nil).Publish("t", bt.Payloads(0, 3)...)
	bt.Must(t, b.Close())
	path, data := holder(t, disk, bt.Payload(1))
	f, err := disk.OpenReadWrite(path, vfs.WriteCategoryUnspecified)
	bt.Must(t, err)
	_, err = f.WriteAt([]byte("?"), int64(strings.Index(data, bt.Payload(1))))
	bt.Must(t, errors.Join(err, f.Sync(), f.Close()))

	var mu sync.Mutex
	var cuts []*vfs.MemFS
	_, _, err = repair.Repair(t.Context(), errorfs.Wrap(disk, errorfs.InjectorFunc(func(op errorfs.Op) error {
		mu.Lock()
		defer mu.Unlock()
		if op.Kind.ReadOrWrite() == errorfs.OpIsWrite {
			cuts = append(cuts, disktest.PowerCut(disk, 100*(len(cuts)%2), 0))
		}
		return nil
	})), bt.Dir, repair.Options{})
	bt.Must(t, err)
	for i, cut := range cuts {
		_, _, err := repair.Repair(t.Context(), cut, bt.Dir, repair.Options{})
		bt.Must(t, err)
		if report := verify(t, cut); len(report.Problems) > 0 || report.Queued != 2 {
			t.Fatalf("cut %d: %+v", i, report)
		}
	}
}
