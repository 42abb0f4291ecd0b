package spill

import (
	"bytes"
	"errors"
	"fmt"
	"math/rand/v2"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"syscall"
	"testing"
	"testing/synctest"
	"time"

	"github.com/cockroachdb/pebble/v2/vfs"
	"github.com/cockroachdb/pebble/v2/vfs/errorfs"

	"github.com/holdfast-mqtt/holdfast/internal/storage/store/disktest"
)

const dir = "buffer"

func must(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func open(t *testing.T, fs vfs.FS, maxSize int64) *Buffer {
	t.Helper()
	b, err := Open(fs, dir, maxSize)
	must(t, err)
	return b
}

func expectFiles(t *testing.T, fs vfs.FS, want ...string) {
	t.Helper()
	got, err := fs.List(dir)
	must(t, err)
	if slices.Sort(got); !slices.Equal(got, slices.Sorted(slices.Values(append(want, lockName)))) {
		t.Errorf("the files are %q, want the lock and %q", got, want)
	}
}

// work compares a stream with a slice, and leaves it empty.
func work(s *Stream, seed uint64) error {
	source := rand.NewChaCha8([32]byte{byte(seed)})
	rng := rand.New(source)
	size := func() int { return []int{rng.IntN(100), payloadSize, rng.IntN(3 * blockSize)}[rng.IntN(3)] }
	var want []byte
	var start int64
	for step := range 200 {
		switch n := size(); rng.IntN(8) {
		case 0, 1, 2:
			p := make([]byte, n)
			_, _ = source.Read(p)
			want = append(want, p...)
			s.Write(p)
			clear(p)
		case 3, 4:
			n = min(n, len(want))
			want, start = want[n:], start+int64(n)
			s.Discard(start)
		case 5, 6:
			at := rng.IntN(len(want) + 1)
			got := make([]byte, min(n, len(want)-at))
			err := s.ReadAt(got, start+int64(at))
			if !errors.Is(err, syscall.EIO) && (err != nil || !bytes.Equal(got, want[at:][:len(got)])) {
				return errors.Join(fmt.Errorf("step %d read wrongly", step), err)
			}
		default:
			time.Sleep(errorPause / 2)
		}
		held := s.Resident() + int64(s.disk.len())*payloadSize
		if s.End() != start+int64(len(want)) || held < int64(len(want)) || len(want) == 0 && held != 0 {
			return fmt.Errorf("step %d: the stream ends at %d and holds %d, want %d from %d", step, s.End(), held, len(want), start)
		}
	}
	if s.ReadAt(make([]byte, 1), s.End()) == nil || s.ReadAt(make([]byte, 1), start-1) == nil {
		return errors.New("a read out of range worked")
	}
	s.Discard(s.End())
	return nil
}

func TestModel(t *testing.T) {
	for seed := range uint64(18) {
		synctest.Test(t, func(t *testing.T) {
			var (
				faults atomic.Bool
				ops    atomic.Uint64
				wg     sync.WaitGroup
			)
			maxSize := []int64{100, 10*blockSize + 5, 1 << 20}[seed%3]
			mem := vfs.NewMem()
			quota := disktest.NewQuotaFS(mem, []int64{1 << 30, 1 << 30, 7*blockSize + 99}[seed/3%3])
			b := open(t, errorfs.Wrap(quota, errorfs.InjectorFunc(func(errorfs.Op) error {
				if usage, _ := quota.GetDiskUsage(dir); int64(usage.UsedBytes) > maxSize {
					t.Errorf("seed %d: the files total %d bytes", seed, usage.UsedBytes)
				}
				if faults.Load() && ops.Add(1)%11 == 0 {
					return syscall.EIO
				}
				return nil
			})), maxSize)
			faults.Store(seed%2 == 1)
			for i := range uint64(3) {
				wg.Go(func() {
					if err := work(b.NewStream(), 3*seed+i); err != nil {
						t.Errorf("seed %d: %v", seed, err)
					}
				})
			}
			if wg.Wait(); b.Used() != 0 {
				t.Errorf("seed %d: %d bytes are still in use", seed, b.Used())
			}
			faults.Store(false)
			must(t, b.Close())
			expectFiles(t, mem)
		})
	}
}

func TestFilesComeAndGo(t *testing.T) {
	t.Chdir(t.TempDir())
	const file = fileBlocks * payloadSize
	b := open(t, vfs.Default, 1<<30)
	s := b.NewStream()
	s.Write(make([]byte, 2*file))
	expectFiles(t, vfs.Default, fileName(0), fileName(1))
	if s.Resident() > 2*blockSize || b.Used() != 2*fileBlocks*blockSize {
		t.Errorf("%d bytes are in memory and %d on disk", s.Resident(), b.Used())
	}
	s.Discard(file)
	expectFiles(t, vfs.Default, fileName(1))
	s.Write(bytes.Repeat([]byte("x"), payloadSize))
	s.Discard(2 * file)
	expectFiles(t, vfs.Default, fileName(0))
	got := make([]byte, 3)
	if must(t, s.ReadAt(got, 2*file)); string(got) != "xxx" {
		t.Errorf("read %q", got)
	}
	must(t, b.Close())
	s.Write(make([]byte, blockSize))
	expectFiles(t, vfs.Default)
}

func TestWriteErrorPauses(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		fs := disktest.NewQuotaFS(vfs.NewMem(), 100)
		b := open(t, fs, 1<<20)
		s := b.NewStream()
		s.Write(make([]byte, 5*payloadSize))
		if b.Free() != 0 || b.Used() != 0 || s.Resident() < 5*payloadSize {
			t.Errorf("after the error: %d free, %d used, %d resident", b.Free(), b.Used(), s.Resident())
		}
		fs.SetLimit(1 << 20)
		time.Sleep(errorPause)
		s.Write(nil)
		if b.Free() != b.Capacity()-5*blockSize || s.Resident() > 100 {
			t.Errorf("after the pause: %d free, %d resident", b.Free(), s.Resident())
		}
	})
}

func TestReads(t *testing.T) {
	mem, reads := vfs.NewMem(), 0
	s := open(t, errorfs.Wrap(mem, errorfs.InjectorFunc(func(op errorfs.Op) error {
		if op.Kind == errorfs.OpFileReadAt {
			reads++
		}
		return nil
	})), 1<<20).NewStream()
	s.Write(make([]byte, 3*payloadSize))
	p := make([]byte, 100)
	for off := int64(0); off+100 <= s.End(); off += 100 {
		must(t, s.ReadAt(p, off))
	}
	if reads != 3 {
		t.Errorf("3 blocks took %d reads", reads)
	}
	data, err := mem.UnsafeGetFileDataBuffer(mem.PathJoin(dir, fileName(0)))
	must(t, err)
	copy(data[blockSize:], data[:blockSize]) // a sound block in the wrong place
	data[5000]++
	for _, off := range []int64{0, 0, payloadSize} {
		if err := s.ReadAt(p, off); !errors.Is(err, errChecksum) {
			t.Errorf("ReadAt(%d) = %v", off, err)
		}
	}
}

func TestOpenWipesOnlyItsOwn(t *testing.T) {
	others := []string{"LOCK", "00000001.spill", "holdfast-buffer-1.spill", fileName(1) + ".bak", "00000001"}
	files := disktest.Files{fileName(7): nil}
	for _, name := range others {
		files[name] = nil
	}
	fs := files.Mount(t, dir)
	b := open(t, fs, 1<<20)
	b.NewStream().Write(make([]byte, blockSize))
	if _, err := Open(fs, dir, 1<<20); !strings.Contains(fmt.Sprint(err), "locked by another") {
		t.Errorf("a second Open = %v", err)
	}
	expectFiles(t, fs, append(others, fileName(0))...)
	must(t, b.Close())
	expectFiles(t, fs, others...)
	must(t, open(t, fs, 1<<20).Close())
}
