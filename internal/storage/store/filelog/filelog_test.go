package filelog

import (
	"bytes"
	"flag"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"github.com/cockroachdb/pebble/v2/vfs"
	"github.com/cockroachdb/pebble/v2/vfs/errorfs"

	"github.com/holdfast-mqtt/holdfast/internal/storage/store"
	"github.com/holdfast-mqtt/holdfast/internal/storage/store/disktest"
	"github.com/holdfast-mqtt/holdfast/internal/storage/store/hostfs"
	"github.com/holdfast-mqtt/holdfast/internal/storage/store/storetest"
)

var update = flag.Bool("update", false, "rewrite the golden segments")

const dir = "log"

// small fits two of the batches that batch returns in a segment.
var small = Options{SegmentSize: 150}

func batch(i int) string { return fmt.Sprintf("batch %02d %s", i, strings.Repeat(".", 31)) }

func must(t testing.TB, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func replay(fs vfs.FS, opts Options, from store.Position) (l *Log, got []string, err error) {
	if l, err = Open(fs, dir, opts); err == nil {
		_, err = l.Replay(from, func(b []byte, _ store.Position) error { got = append(got, string(b)); return nil })
	}
	return l, got, err
}

func mustReplay(t testing.TB, fs vfs.FS, opts Options, from store.Position, want ...string) *Log {
	t.Helper()
	l, got, err := replay(fs, opts, from)
	must(t, err)
	if !slices.Equal(got, want) {
		t.Fatalf("replayed %q, want %q", got, want)
	}
	return l
}

func mustAppend(t testing.TB, l *Log, batch string) store.Position {
	t.Helper()
	end, err := l.Append([]byte(batch))
	must(t, err)
	return end
}

// sample is a log of synced batches, as kill -9 would leave it.
type sample struct {
	files   disktest.Files
	batches []string
	ends    []store.Position
}

func newSample(t testing.TB, n int) (s sample) {
	fs := vfs.NewMem()
	l := mustReplay(t, fs, small, 0)
	for i := range n {
		s.batches, s.ends = append(s.batches, batch(i)), append(s.ends, mustAppend(t, l, batch(i)))
		must(t, l.Sync())
	}
	s.files = disktest.ReadFiles(t, fs, dir)
	return s
}

func TestContract(t *testing.T) {
	for name, c := range map[string]struct {
		disk bool
		size int64
	}{"Disk": {true, 2000}, "Memory": {false, 0}, "SegmentPerBatch": {false, 1}} {
		t.Run(name, func(t *testing.T) {
			storetest.TestLog(t, func(t *testing.T) storetest.OpenLog {
				fs, path := vfs.FS(vfs.NewMem()), dir
				if c.disk {
					fs, path = hostfs.FS, filepath.Join(t.TempDir(), "a", dir)
				}
				return func() (store.Log, error) { return Open(fs, path, Options{SegmentSize: c.size}) }
			})
		})
	}
}

// TestGolden pins the format: these files must stay readable, and the same
// calls must write the same bytes.
func TestGolden(t *testing.T) {
	header := segmentHeader{formatVersion, 0, salt([]byte("saltsalt"))}
	fs := disktest.Files{segmentName(0): header.appendTo(nil)}.Mount(t, dir)
	l := mustReplay(t, fs, small, 0)
	for i := range 3 {
		mustAppend(t, l, batch(i))
	}
	must(t, l.Close())
	written := disktest.ReadFiles(t, fs, dir)
	if *update {
		for name, data := range written {
			must(t, os.WriteFile(filepath.Join("testdata", "v1", name), data, 0o644))
		}
	}
	golden := disktest.ReadFiles(t, vfs.Default, filepath.Join("testdata", "v1"))
	mustReplay(t, golden.Mount(t, dir), small, 0, batch(0), batch(1), batch(2))
	sameFiles(t, written, golden)
}

func sameFiles(t testing.TB, got, want disktest.Files) {
	t.Helper()
	if !slices.Equal(got.Names(), want.Names()) {
		t.Fatalf("files are %q, want %q", got.Names(), want.Names())
	}
	for name := range want {
		if !bytes.Equal(got[name], want[name]) {
			t.Fatalf("%s holds\n%x\nwant\n%x", name, got[name], want[name])
		}
	}
}

func TestAppendDoesNotAllocate(t *testing.T) {
	l, err := Open(vfs.Default, t.TempDir(), Options{})
	must(t, err)
	defer l.Close()
	_, err = l.Replay(0, nil)
	must(t, err)
	b := make([]byte, 1000)
	if n := testing.AllocsPerRun(200, func() { _, err = l.Append(b) }); n != 0 || err != nil {
		t.Fatalf("Append made %v allocations, with error %v", n, err)
	}
}

func TestLargeBatchesReachTheHostsDiskWhole(t *testing.T) {
	t.Chdir(t.TempDir())
	opts := Options{SegmentSize: 3 * maxCopied}
	l := mustReplay(t, hostfs.FS, opts, 0)
	var want []string
	for i, size := range []int{maxCopied + 1, 1, 3 * maxCopied, maxWrite + 1, maxCopied} {
		want = append(want, strings.Repeat(fmt.Sprint(i), size))
		mustAppend(t, l, want[i])
	}
	must(t, l.Close())
	must(t, mustReplay(t, hostfs.FS, opts, 0, want...).Close())
}

func TestLargeBatchLeavesNoLargeBuffer(t *testing.T) {
	l := mustReplay(t, vfs.NewMem(), Options{}, 0)
	_, err := l.Append(make([]byte, 3*maxWrite))
	must(t, err)
	if cap(l.buf) >= 2*maxWrite {
		t.Fatalf("kept a buffer of %d bytes", cap(l.buf))
	}
}

func TestFileOperations(t *testing.T) {
	var ops []errorfs.OpKind
	fs := errorfs.Wrap(vfs.NewMem(), errorfs.InjectorFunc(func(op errorfs.Op) error {
		ops = append(ops, op.Kind)
		return nil
	}))
	l := mustReplay(t, fs, small, 0)
	expect := func(what string, do func(), want ...errorfs.OpKind) {
		ops = nil
		if do(); !slices.Equal(ops, want) {
			t.Errorf("%s did operations %v, want %v", what, ops, want)
		}
	}
	add, sync := func() { mustAppend(t, l, batch(0)) }, func() { must(t, l.Sync()) }
	expect("Append", add, errorfs.OpFileWrite)
	expect("Sync", sync, errorfs.OpFileSync, errorfs.OpFileWrite)
	expect("Sync with nothing new", sync)
	expect("Append to a full segment", add, errorfs.OpCreate, errorfs.OpFileWrite)
}

func TestAppendDoesNotWaitForSync(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		mem := vfs.NewCrashableMem()
		l := mustReplay(t, errorfs.Wrap(mem, errorfs.InjectorFunc(func(op errorfs.Op) error {
			if op.Kind == errorfs.OpFileSync {
				time.Sleep(time.Second)
			}
			return nil
		})), small, 0)
		want := []string{batch(0)}
		mustAppend(t, l, batch(0))
		synced := make(chan error)
		go func() { synced <- l.Sync() }()
		synctest.Wait()
		start := time.Now()
		for i := 1; i < 8; i++ {
			want = append(want, batch(i))
			mustAppend(t, l, batch(i))
		}
		if waited := time.Since(start); waited != 0 {
			t.Errorf("Append waited %v", waited)
		}
		must(t, l.Sync())
		mustReplay(t, disktest.PowerCut(mem, 0, 0), small, 0, want...)
		must(t, <-synced)
	})
}

func TestCallsOutOfOrder(t *testing.T) {
	l, err := Open(vfs.NewMem(), dir, small)
	must(t, err)
	if _, err := l.Append([]byte("x")); err == nil {
		t.Error("Append worked before Replay")
	}
	_, err = l.Replay(0, nil)
	must(t, err)
	if _, err := l.Replay(0, nil); err == nil {
		t.Error("Replay worked twice")
	}
	must(t, l.Close())
	must(t, l.Close())
	if _, err := l.Append([]byte("x")); err == nil || l.Sync() == nil {
		t.Error("the log worked after Close")
	}
}
