package space

import (
	"bytes"
	"errors"
	"fmt"
	"math/rand/v2"
	"syscall"
	"testing"
	"testing/synctest"
	"time"

	"github.com/cockroachdb/pebble/v2/vfs"

	"github.com/holdfast-mqtt/holdfast/internal/storage/store"
	"github.com/holdfast-mqtt/holdfast/internal/storage/store/disktest"
	"github.com/holdfast-mqtt/holdfast/internal/storage/store/pebblekv"
)

func must(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func TestBallast(t *testing.T) {
	fs := disktest.NewQuotaFS(vfs.NewMem(), 0)
	g := New(fs, "/", nil)
	expect := func(what string, limit, ballast, wantAvail, wantHeld int64) {
		t.Helper()
		fs.SetLimit(limit)
		avail := g.Check(ballast)
		if usage, _ := fs.GetDiskUsage("/"); avail != wantAvail || int64(usage.UsedBytes) != wantHeld {
			t.Errorf("%s: %d available and %d held, want %d and %d", what, avail, usage.UsedBytes, wantAvail, wantHeld)
		}
	}
	g.NoSpace()
	expect("a small disk", 199, 100, 199, 0)
	expect("room for it", 200, 100, 100, 100)
	expect("filling", 110, 100, 10, 100)
	g = New(fs, "/", nil)
	g.NoSpace()
	expect("given up after a restart", 199, 100, 0, 0)
	expect("not restored from its own room", 100, 25, 0, 0)
	expect("restored", 250, 100, 150, 100)
	expect("no room to grow", 250, 200, 150, 100)
	expect("shrunk", 250, 50, 200, 50)
	expect("turned off", 250, 0, 250, 0)
}

func TestUnknownSize(t *testing.T) {
	fs := vfs.NewMem()
	if avail := New(fs, "/", nil).Check(100); avail < 1<<50 || len(disktest.ReadFiles(t, fs, "/")) > 0 {
		t.Errorf("%d available on\n%s", avail, fs)
	}
}

func TestRealDisk(t *testing.T) {
	g := New(vfs.Default, t.TempDir(), nil)
	avail := g.Check(1 << 20)
	info, err := vfs.Default.Stat(g.path)
	must(t, err)
	if avail <= 0 || avail == unknown || info.Size() != 1<<20 {
		t.Errorf("%d available, and a ballast of %d", avail, info.Size())
	}
}

func TestPatientWrite(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		fs := disktest.NewQuotaFS(vfs.NewMem(), 8)
		g := New(fs, "/", nil)
		g.Check(4)
		f, err := g.Patient().Create("f", vfs.WriteCategoryUnspecified)
		must(t, err)
		time.AfterFunc(time.Minute, func() { fs.SetLimit(13) })
		time.AfterFunc(2*time.Minute, func() { fs.SetLimit(20) })
		_, err = f.Write([]byte("0123456789"))
		must(t, err)
		_, err = f.WriteAt([]byte("abcdef"), 10)
		must(t, err)
		time.AfterFunc(time.Minute, g.Stop)
		if n, err := f.WriteAt([]byte("ghijkl"), 16); n != 4 || !errors.Is(err, syscall.ENOSPC) {
			t.Errorf("after Stop WriteAt = %d, %v", n, err)
		}
		if got := disktest.ReadFiles(t, fs, "/"); len(got) != 1 || string(got["f"]) != "0123456789abcdefghij" {
			t.Errorf("the disk holds %q", got)
		}
	})
}

// Room comes a little at a time, so that Pebble waits in every kind of write.
func TestPebbleWaitsForRoom(t *testing.T) {
	limit := int64(100 << 10)
	fs := disktest.NewQuotaFS(vfs.NewMem(), limit)
	kv, err := pebblekv.Open(New(fs, "/", nil).Patient(), "kv", nil)
	must(t, err)
	value := make([]byte, 600<<10)
	_, _ = rand.NewChaCha8([32]byte{}).Read(value)
	done := make(chan error)
	go func() {
		var err error
		for i := range 2 {
			err = errors.Join(err, kv.Update(func(w store.Writer) { w.Set(fmt.Append(nil, i), value) }))
		}
		done <- err
	}()
	for waiting := true; waiting; {
		select {
		case err := <-done:
			must(t, err)
			waiting = false
		case <-time.After(retryPause):
			must(t, kv.Scan(nil, nil, func(_, _ []byte) bool { return true }))
			limit += 250 << 10
			fs.SetLimit(limit)
		}
	}
	fs.SetLimit(1 << 30)
	whole := 0
	must(t, kv.Scan(nil, nil, func(_, got []byte) bool { whole++; return bytes.Equal(got, value) }))
	if must(t, kv.Close()); whole != 2 {
		t.Errorf("%d values are whole", whole)
	}
}
