package filelog

import (
	"bytes"
	"fmt"
	"log/slog"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"testing"

	"github.com/cockroachdb/pebble/v2/vfs"

	"github.com/holdfast-mqtt/holdfast/internal/storage/store"
	"github.com/holdfast-mqtt/holdfast/internal/storage/store/disktest"
)

func TestTornTail(t *testing.T) {
	s := newSample(t, 4)
	fs := s.files.Mount(t, dir)
	name := s.files.Names()[len(s.files)-1]
	offset := len(s.files[name])
	l := mustReplay(t, fs, Options{}, 0, s.batches...)
	mustAppend(t, l, "unsynced 1")
	mustAppend(t, l, "unsynced 2")
	unsynced := disktest.ReadFiles(t, fs, dir)[name][offset:]
	frame := len(unsynced) / 2

	tails := map[string][]byte{
		"zeros":                 make([]byte, 5000),
		"garbage":               bytes.Repeat([]byte("garbage"), 20000),
		"a frame after a hole":  append(make([]byte, frame), unsynced[frame:]...),
		"frames from elsewhere": s.files[segmentName(0)][segmentHeaderSize:],
	}
	for n := 1; n < frame; n++ {
		tails[fmt.Sprintf("%d bytes of a frame", n)] = unsynced[:n]
	}
	for what, tail := range tails {
		t.Run(what, func(t *testing.T) {
			files := s.files.Clone()
			files[name] = append(files[name], tail...)
			fs := files.Mount(t, dir)
			var logged bytes.Buffer
			opts := Options{Logger: slog.New(slog.NewTextHandler(&logged, nil))}
			l := mustReplay(t, fs, opts, 0, s.batches...)
			if want := fmt.Sprintf("file=%s offset=%d bytes=%d\n", fs.PathJoin(dir, name), offset, len(tail)); !strings.HasSuffix(logged.String(), want) {
				t.Errorf("logged %q, want %q", &logged, want)
			}
			// This would fill the hole exactly, and revive the frame behind it.
			mustAppend(t, l, "replaces 1")
			logged.Reset()
			mustReplay(t, disktest.PowerCut(fs, 0, 0), opts, 0, s.batches...)
			mustReplay(t, fs, opts, 0, append(slices.Clone(s.batches), "replaces 1")...)
			if logged.Len() > 0 {
				t.Errorf("the cut did not last: %s", &logged)
			}
		})
	}
}

// A client chooses the bytes of a payload, and can guess its position.
func TestPayloadCannotPoseAsMarker(t *testing.T) {
	fs := vfs.NewMem()
	l := mustReplay(t, fs, Options{}, 0)
	hole := l.active().end
	other := mustReplay(t, vfs.NewMem(), Options{}, 0)
	mustAppend(t, l, string(frameHeader{synced: hole + 1}.appendTo(nil, other.salt, hole+frameHeaderSize)))
	files := disktest.ReadFiles(t, fs, dir)
	clear(files[segmentName(0)][hole:][:frameHeaderSize])
	mustReplay(t, files.Mount(t, dir), Options{}, 0)
}

var damagedAt = regexp.MustCompile(`^log file "log/(\S+)" is damaged at offset (\d+): `)

// refuse checks that the files are refused, with a remedy, and left alone. It
// returns the error's text and the batches that came before the damage.
func refuse(t *testing.T, files disktest.Files, from store.Position) (string, []string) {
	t.Helper()
	fs := files.Mount(t, dir)
	_, readable, err := replay(fs, small, from)
	if err == nil {
		t.Fatalf("the damage went unnoticed; replayed %q", readable)
	}
	sameFiles(t, disktest.ReadFiles(t, fs, dir), files)
	if !strings.HasSuffix(err.Error(), ": run holdfast data repair, or restore a backup") {
		t.Fatalf("no remedy in %q", err)
	}
	return err.Error(), readable
}

func TestEveryByteFlipped(t *testing.T) {
	s := newSample(t, 5)
	for _, name := range s.files.Names() {
		base, _ := parseSegmentName(name)
		for offset := range s.files[name] {
			files := s.files.Clone()
			files[name][offset] ^= 1 << (offset % 8)
			if offset >= len(files[name])-frameHeaderSize {
				// A file's closing marker or seal holds no data.
				mustReplay(t, files.Mount(t, dir), small, 0, s.batches...)
				continue
			}
			text, saved := refuse(t, files, 0)
			m := damagedAt.FindStringSubmatch(text)
			if m == nil || m[1] != name {
				t.Fatalf("%s, offset %d: %s", name, offset, text)
			}
			if at, _ := strconv.Atoi(m[2]); at > offset || offset >= at+frameHeaderSize+len(batch(0)) {
				t.Fatalf("%s, offset %d: %s", name, offset, text)
			}
			intact, _ := slices.BinarySearch(s.ends, store.Position(base)+store.Position(offset)+1)
			if !slices.Equal(saved, s.batches[:intact]) {
				t.Fatalf("%s, offset %d: saved %q, want %d batches", name, offset, saved, intact)
			}
		}
	}
}

func TestLastBatchFlippedAfterCloseAndPowerCut(t *testing.T) {
	fs := vfs.NewCrashableMem()
	l := mustReplay(t, fs, Options{}, 0)
	// The marker straddles two of the windows in which the search reads.
	end := mustAppend(t, l, strings.Repeat("x", readSize-frameHeaderSize-4))
	must(t, l.Close())
	files := disktest.ReadFiles(t, disktest.PowerCut(fs, 0, 0), dir)
	files[segmentName(0)][end-1]++
	refuse(t, files, 0)
}

func TestMissingSegment(t *testing.T) {
	s := newSample(t, 6)
	for i, name := range s.files.Names() {
		files := s.files.Clone()
		delete(files, name)
		want := name + ", is missing"
		if i == 0 {
			want = "holds position 0 is missing"
		}
		if text, _ := refuse(t, files, 0); !strings.Contains(text, want) {
			t.Errorf("without %s: %s", name, text)
		}
		files[name] = nil
		refuse(t, files, 0)
	}
}

func TestLogEndsBeforeFrom(t *testing.T) {
	s := newSample(t, 4)
	from := s.ends[3]
	name := s.files.Names()[len(s.files)-1]
	s.files[name] = s.files[name][:40]
	if text, _ := refuse(t, s.files, from); !strings.Contains(text, name+`" is damaged at offset 40`) {
		t.Error(text)
	}
	refuse(t, disktest.Files{}, from)
}

func TestSegmentOfAnotherLog(t *testing.T) {
	s := newSample(t, 4)
	name := s.files.Names()[len(s.files)-1]
	s.files[name] = newSample(t, 4).files[name]
	if text, _ := refuse(t, s.files, 0); !strings.Contains(text, name) || !strings.Contains(text, causeForeign) {
		t.Error(text)
	}
}

func TestNewerVersion(t *testing.T) {
	s := newSample(t, 4)
	for _, name := range s.files.Names() {
		files := s.files.Clone()
		h, _ := parseSegmentHeader(files[name])
		h.version = 2
		copy(files[name], h.appendTo(nil))
		fs := files.Mount(t, dir)
		if _, _, err := replay(fs, small, 0); err == nil || !strings.Contains(err.Error(), name+`" has format version 2`) {
			t.Errorf("%s: %v", name, err)
		}
		sameFiles(t, disktest.ReadFiles(t, fs, dir), files)
	}
}

// FuzzReplay gives Replay two arbitrary segments. It must refuse them untouched,
// or leave a log that works and goes on holding the same batches.
func FuzzReplay(f *testing.F) {
	golden := disktest.ReadFiles(f, vfs.Default, "testdata/v1")
	names := golden.Names()
	first, second := golden[names[0]], golden[names[1]]
	base, _ := parseSegmentName(names[1])
	huge := frameHeader{length: maxBatchSize}.appendTo(slices.Clone(first[:segmentHeaderSize]), salt(first[20:28]), segmentHeaderSize)
	f.Add(first, second, uint16(base), uint16(0))
	f.Add(first, second[:50], uint16(base), uint16(base))
	f.Add(first[:100], second[:40], uint16(base), uint16(0))
	f.Add(first, []byte{}, uint16(5), uint16(0))
	f.Add(huge, []byte{}, uint16(5000), uint16(0))
	f.Fuzz(func(t *testing.T, first, second []byte, base, start uint16) {
		files := disktest.Files{segmentName(int64(base)): second, segmentName(0): first}
		fs, from := files.Mount(t, dir), store.Position(start)
		l, got, err := replay(fs, small, from)
		if err != nil {
			sameFiles(t, disktest.ReadFiles(t, fs, dir), files)
			return
		}
		mustAppend(t, l, "after")
		must(t, l.Sync())
		mustReplay(t, disktest.PowerCut(fs, 0, 0), small, from, append(got, "after")...)
	})
}
