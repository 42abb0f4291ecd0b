package filelog

import (
	"testing"
	"testing/synctest"

	"github.com/cockroachdb/pebble/v2/vfs"
	"github.com/cockroachdb/pebble/v2/vfs/errorfs"

	"github.com/holdfast-mqtt/holdfast/internal/storage/store/disktest"
)

func TestRemoveWaitsForSync(t *testing.T) {
	l := mustReplay(t, vfs.NewMem(), Options{}, 0)
	l.SetSegmentSize(1)
	mustAppend(t, l, batch(0))
	if l.Remove(0) == nil {
		t.Error("Remove accepted a segment before its successor was synced")
	}
	must(t, l.Sync())
	must(t, l.Remove(0))
	if s := l.Segments(); len(s) != 1 || s[0].Base == 0 {
		t.Errorf("the segments are %v", s)
	}
}

func TestWhere(t *testing.T) {
	s := newSample(t, 4)
	l := mustReplay(t, s.files.Mount(t, dir), small, 0, s.batches...)
	if got, want := l.Where(l.Segments()[1].Base+40), `log file "log/`+s.files.Names()[1]+`", offset 40`; got != want {
		t.Errorf("Where = %s, want %s", got, want)
	}
	if got, want := l.Where(9999), `position 9999 of the log in "log"`; got != want {
		t.Errorf("Where = %s, want %s", got, want)
	}
}

func TestStalledReadHoldsNothingUp(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		resume := make(chan struct{})
		fs := disktest.NewQuotaFS(errorfs.Wrap(vfs.NewMem(), errorfs.InjectorFunc(func(op errorfs.Op) error {
			if op.Kind == errorfs.OpFileReadAt {
				<-resume
			}
			return nil
		})), 1<<20)
		l := mustReplay(t, fs, small, 0)
		end, got, read := mustAppend(t, l, "first"), make([]byte, 5), make(chan error)
		go func() { read <- l.ReadAt(got, end-5) }()
		synctest.Wait()
		for i := range 3 {
			mustAppend(t, l, batch(i))
		}
		must(t, l.Sync())
		must(t, l.Remove(0))
		close(resume)
		if err := <-read; err != nil || string(got) != "first" {
			t.Errorf("read %q, with error %v", got, err)
		}
		if s := l.Segments(); len(s) != 1 || s[0].Size != used(fs) {
			t.Errorf("the segments are %v, and the disk holds %d bytes", s, used(fs))
		}
	})
}
