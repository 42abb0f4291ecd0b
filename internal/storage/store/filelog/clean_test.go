package filelog

import (
	"errors"
	"testing"

	"github.com/holdfast-mqtt/holdfast/internal/storage/store"
	"github.com/holdfast-mqtt/holdfast/internal/storage/store/disktest"
)

// A node mends the segments before its checkpoint while it runs, and is refilled for any later one.
func TestOnlyTheSegmentsThatReplayNeedsCanStopIt(t *testing.T) {
	s := newSample(t, 12)
	const saved = 7
	from := s.ends[saved-1]
	harms := map[string]func(disktest.Files, string){
		"deleted":      func(files disktest.Files, name string) { delete(files, name) },
		"emptied":      func(files disktest.Files, name string) { files[name] = nil },
		"a bad header": func(files disktest.Files, name string) { files[name][9]++ },
	}
	names, clean := s.files.Names(), 0
	for i, name := range names[:len(names)-1] {
		next, _ := parseSegmentName(names[i+1])
		for what, harm := range harms {
			files := s.files.Clone()
			harm(files, name)
			if store.Position(next) < from {
				clean++
				mustReplay(t, files.Mount(t, dir), small, from, s.batches[saved:]...)
			} else if _, _, err := replay(files.Mount(t, dir), small, from); !errors.Is(err, store.ErrDamaged) {
				t.Errorf("%s, %s: %v", name, what, err)
			}
		}
	}
	if clean == 0 || clean == len(harms)*(len(names)-1) {
		t.Errorf("%d cases are before the checkpoint, in %d segments", clean, len(names))
	}
}
