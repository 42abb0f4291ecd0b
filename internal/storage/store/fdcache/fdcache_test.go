package fdcache

import (
	"errors"
	"math/rand/v2"
	"os"
	"runtime"
	"sync"
	"sync/atomic"
	"testing"

	"github.com/cockroachdb/pebble/v2/vfs"
)

type countedFile struct {
	vfs.File
	key    int64
	closed bool
	open   *atomic.Int64
}

func (f *countedFile) Close() error {
	f.closed = true
	f.open.Add(-1)
	return nil
}

func TestLimit(t *testing.T) {
	const limit = 3
	var (
		open atomic.Int64
		wg   sync.WaitGroup
	)
	c := New(limit, func(key int64) (vfs.File, error) {
		if n := open.Add(1); n > limit {
			t.Errorf("%d files are open", n)
		}
		return &countedFile{key: key, open: &open}, nil
	})
	for seed := range uint64(8) {
		wg.Go(func() {
			rng := rand.New(rand.NewPCG(seed, 0))
			for range 500 {
				key := rng.Int64N(6)
				err := c.Use(key, func(file vfs.File) error {
					c.Forget(rng.Int64N(12))
					runtime.Gosched()
					if f := file.(*countedFile); f.key != key || f.closed {
						return errors.New("got a wrong or closed file")
					}
					return nil
				})
				if err != nil {
					t.Error(err)
				}
			}
		})
	}
	wg.Wait()
	c.Close()
	if err := c.Use(0, nil); open.Load() != 0 || !errors.Is(err, os.ErrClosed) {
		t.Errorf("after Close %d files are open, and Use = %v", open.Load(), err)
	}
}
