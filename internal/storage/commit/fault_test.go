package commit

import (
	"errors"
	"fmt"
	"sync"
	"sync/atomic"
	"syscall"
	"testing"

	"github.com/cockroachdb/pebble/v2/vfs"
	"github.com/cockroachdb/pebble/v2/vfs/errorfs"

	"github.com/holdfast-mqtt/holdfast/internal/base/clock"
	"github.com/holdfast-mqtt/holdfast/internal/storage/shard"
	"github.com/holdfast-mqtt/holdfast/internal/storage/store"
	"github.com/holdfast-mqtt/holdfast/internal/storage/store/disktest"
)

// script is a workload that can be played again. Its first part only prepares a
// store, so that faults meet queues that must be read from the KV's tables.
type script struct {
	setup
	batches   [][]byte
	upkeep    map[int]clock.Time  // after which batches, and when
	views     []map[shard.ID]view // after each number of batches
	mayBeGone map[clock.Time]bool
	prepared  *vfs.MemFS
}

const (
	preparedBatches = 60
	scriptBatches   = 78
)

func newScript(t *testing.T, s setup) *script {
	m := newModel(3, 12)
	sc := &script{setup: s, upkeep: map[int]clock.Time{}, views: []map[shard.ID]view{{}}, mayBeGone: m.mayBeGone, prepared: vfs.NewCrashableMem()}
	for i := range scriptBatches {
		sc.batches = append(sc.batches, m.step())
		if sc.views = append(sc.views, m.views()); i%6 == 5 {
			m.compacting()
			sc.upkeep[i] = m.now
		}
	}
	e := openEngine(t, sc.prepared, s)
	must(t, sc.play(e, preparedBatches, new(progress)))
	e.kill()
	return sc
}

// progress counts batches.
type progress struct{ begun, acknowledged, synced atomic.Uint64 }

func (sc *script) play(e *engine, until uint64, p *progress) error {
	for i := e.state.LastBatch(); i < until; i++ {
		p.begun.Store(i + 1)
		err := e.commit(sc.batches[i])
		if errors.Is(err, store.ErrNoSpace) {
			err = e.commit(sc.batches[i])
		}
		if err != nil {
			return err
		}
		if p.acknowledged.Store(i + 1); sc.syncEach {
			p.synced.Store(i + 1)
		}
		if now, ok := sc.upkeep[int(i)]; ok {
			if err := e.keepUp(at(now)); err != nil {
				return err
			}
			p.synced.Store(i + 1)
		}
	}
	return nil
}

// playWith plays the rest of the script, and calls inject before each operation on
// the file system. The caller kills the engine.
func (sc *script) playWith(t *testing.T, inject func(errorfs.Op, *vfs.MemFS, *progress) error) (*engine, *vfs.MemFS, *progress, error) {
	fs, p := disktest.PowerCut(sc.prepared, 100, 0), new(progress)
	p.begun.Store(preparedBatches)
	p.acknowledged.Store(preparedBatches)
	p.synced.Store(preparedBatches)
	var mu sync.Mutex // Pebble has goroutines of its own
	armed := false
	arm := func(on bool) {
		mu.Lock()
		defer mu.Unlock()
		armed = on
	}
	e := openEngine(t, errorfs.Wrap(fs, errorfs.InjectorFunc(func(op errorfs.Op) error {
		mu.Lock()
		defer mu.Unlock()
		if !armed {
			return nil
		}
		return inject(op, fs, p)
	})), sc.setup)
	arm(true)
	defer arm(false)
	return e, fs, p, sc.play(e, scriptBatches, p)
}

// recovers checks that fs holds exactly what some number of batches left, from
// least to most; that the script can be finished; and that nothing has leaked.
func (sc *script) recovers(t *testing.T, fs vfs.FS, least, most uint64) {
	t.Helper()
	e := openEngine(t, fs, sc.setup)
	defer e.kill()
	got := e.state.LastBatch()
	if got < least || got > most {
		t.Fatalf("recovered %d batches, want %d to %d", got, least, most)
	}
	e.check(sc.views[got], sc.mayBeGone)
	must(t, sc.play(e, scriptBatches, new(progress)))
	e.check(sc.views[scriptBatches], sc.mayBeGone)
	e.checkEmpties()
}

func inEachMode(t *testing.T, test func(*testing.T, *script)) {
	for name, s := range map[string]setup{
		"durable":       {segmentSize: 1 << 10},
		"super-durable": {segmentSize: 1 << 10, syncEach: true, indexInMemory: true},
	} {
		t.Run(name, func(t *testing.T) { test(t, newScript(t, s)) })
	}
}

func TestPowerCutAtEachOperation(t *testing.T) {
	inEachMode(t, func(t *testing.T, sc *script) {
		type cut struct {
			name        string
			fs          *vfs.MemFS
			least, most uint64
		}
		var cuts []cut
		removed := 0
		e, _, _, err := sc.playWith(t, func(op errorfs.Op, fs *vfs.MemFS, p *progress) error {
			if op.Kind.ReadOrWrite() == errorfs.OpIsRead || op.Kind == errorfs.OpFileClose {
				return nil
			}
			if op.Kind == errorfs.OpRemove && fs.PathDir(op.Path) == "log" {
				removed++
			}
			// Sparing everything is the death of the process.
			for percent, promised := range map[int]*atomic.Uint64{0: &p.synced, 50: &p.synced, 100: &p.acknowledged} {
				least := promised.Load()
				name := fmt.Sprintf("op=%d/spared=%d", len(cuts)/3, percent)
				cuts = append(cuts, cut{name, disktest.PowerCut(fs, percent, uint64(len(cuts)/3)), least, p.begun.Load()})
			}
			return nil
		})
		must(t, err)
		if removed == 0 || e.keys()["f"] == 0 {
			t.Errorf("the script does not compact: %d segments removed, keys %v", removed, e.keys())
		}
		e.kill()
		for _, c := range cuts {
			t.Run(c.name, func(t *testing.T) { sc.recovers(t, c.fs, c.least, c.most) })
		}
	})
}

func TestEachOperationFailsInTurn(t *testing.T) {
	inEachMode(t, func(t *testing.T, sc *script) {
		sc.failInTurn(t, errorfs.ErrInjected, func(errorfs.Op) bool { return true })
	})
}

// A full disk stops nothing. The KV is left out, as package space makes it wait.
func TestEachWriteOfTheLogFindsTheDiskFull(t *testing.T) {
	sc := newScript(t, setup{segmentSize: 1 << 10})
	stops := sc.failInTurn(t, syscall.ENOSPC, func(op errorfs.Op) bool {
		return sc.prepared.PathDir(op.Path) == "log" && (op.Kind == errorfs.OpCreate || op.Kind == errorfs.OpFileWrite)
	})
	if stops > 0 {
		t.Errorf("storage stopped %d times", stops)
	}
}

// failInTurn plays the script once for each chosen operation, which fails. It
// returns how often that stopped the engine.
func (sc *script) failInTurn(t *testing.T, failure error, chosen func(errorfs.Op) bool) (stops int) {
	n := 0
	for more := true; more && n < 10_000; n++ { // the bound ends a run of one subtest
		t.Run(fmt.Sprint("op=", n), func(t *testing.T) {
			left, reached := n, false
			defer func() { more = reached }()
			e, fs, p, err := sc.playWith(t, func(op errorfs.Op, _ *vfs.MemFS, _ *progress) error {
				if reached || !chosen(op) {
					return nil
				}
				if reached, left = left == 0, left-1; reached {
					return failure
				}
				return nil
			})
			if err == nil {
				e.check(sc.views[scriptBatches], sc.mayBeGone)
			} else {
				stops++
				if again := e.commit(nil); !errors.Is(err, shard.ErrStopped) || !errors.Is(again, shard.ErrStopped) {
					t.Errorf("failed with %v, and then gave %v", err, again)
				}
			}
			cut := disktest.PowerCut(fs, 50, uint64(n))
			_ = e.local.Close() // must not save a state that the failure has spoilt
			e.kill()
			sc.recovers(t, cut, p.synced.Load(), p.begun.Load())
			sc.recovers(t, fs, p.acknowledged.Load(), p.begun.Load())
		})
	}
	if n <= scriptBatches-preparedBatches {
		t.Errorf("only %d operations were failed", n-1)
	}
	return stops
}
