package filelog

import (
	"errors"
	"fmt"
	"math"
	"math/rand/v2"
	"testing"

	"github.com/cockroachdb/pebble/v2/vfs"

	"github.com/holdfast-mqtt/holdfast/internal/storage/store"
	"github.com/holdfast-mqtt/holdfast/internal/storage/store/disktest"
)

func used(fs vfs.FS) int64 {
	usage, _ := fs.GetDiskUsage(dir)
	return int64(usage.UsedBytes)
}

// TestFullDisk tears batches, headers, markers and seals, in recovery too.
func TestFullDisk(t *testing.T) {
	refused := 0
	for seed := range uint64(60) {
		t.Run(fmt.Sprint("seed ", seed), func(t *testing.T) {
			rng := rand.New(rand.NewPCG(seed, 0))
			mem, h, keep := vfs.NewCrashableMem(), new(history), 0
			must(t, h.run(t, mem, rng, 0, 0))
			for range 10 {
				fs := disktest.NewQuotaFS(mem, 0)
				h.before = func() {
					fs.SetLimit(used(fs) + []int64{0, rng.Int64N(90), rng.Int64N(4000), 1 << 20}[rng.IntN(4)])
				}
				h.before()
				must(t, h.run(t, fs, rng, keep, rng.IntN(30)))
				for i, want := range h.batches {
					got := make([]byte, len(want))
					must(t, h.log.ReadAt(got, h.ends[i]-store.Position(len(want))))
					if string(got) != want {
						t.Fatalf("batch %d reads wrongly", i)
					}
				}
				var total int64
				for _, s := range h.log.Segments() {
					total += s.Size
				}
				if total != used(fs) {
					t.Fatalf("the segments total %d bytes, and the disk holds %d", total, used(fs))
				}
				switch keep = len(h.batches); rng.IntN(3) {
				case 0:
					mem, keep = powerCut(t, mem, rng), h.synced
				case 1:
					must(t, h.log.Close())
					mem = powerCut(t, mem, rng)
				}
			}
			must(t, h.run(t, mem, rng, keep, 0))
			refused += h.refused
		})
	}
	if refused == 0 {
		t.Error("the disk never filled")
	}
}

func TestRetriesOnAFullDiskTakeNoRoom(t *testing.T) {
	mem := vfs.NewMem()
	fs := disktest.NewQuotaFS(mem, 1000)
	l := mustReplay(t, fs, Options{}, 0)
	for limit := int64(1000); limit < 2000; limit += 100 {
		fs.SetLimit(limit)
		if _, err := l.Append(make([]byte, 2000)); !errors.Is(err, store.ErrNoSpace) {
			t.Fatalf("Append = %v", err)
		}
		if used(fs) != 1000 {
			t.Fatalf("the disk holds %d bytes, want the 1000 of the first attempt", used(fs))
		}
	}
	mustAppend(t, l, "fits")
	mustReplay(t, mem, Options{}, 0, "fits")
}

func TestFullDiskInALargeBatch(t *testing.T) {
	fs := disktest.NewQuotaFS(vfs.NewMem(), math.MaxInt32)
	l := mustReplay(t, fs, Options{}, 0)
	fs.SetLimit(used(fs) + frameHeaderSize + maxWrite) // the second piece writes nothing
	if _, err := l.Append(make([]byte, maxWrite+1)); !errors.Is(err, store.ErrNoSpace) {
		t.Fatalf("Append = %v", err)
	}
	fs.SetLimit(math.MaxInt32)
	mustAppend(t, l, "next")
	mustReplay(t, fs, Options{}, 0, "next")
}
