package commit

import (
	"errors"
	"fmt"
	"log/slog"
	"sync"
	"sync/atomic"
	"time"

	"github.com/holdfast-mqtt/holdfast/internal/base/clock"
	"github.com/holdfast-mqtt/holdfast/internal/storage/shard"
	"github.com/holdfast-mqtt/holdfast/internal/storage/store"
)

// syncEvery is half of the second that a power cut may cost, which leaves the
// other half for the sync itself.
const syncEvery = 500 * time.Millisecond

const maxRest = 500 * time.Millisecond

// Options configures a [Local].
type Options struct {
	// SyncEach makes every commit wait for a sync.
	SyncEach bool
	// The store is full when it takes MaxSize, unless that is 0, or when it leaves
	// MinFree on its Volume.
	MaxSize, MinFree int64
	Volume           Volume
	// CheckpointBytes, unless 0, fixes the amount of log that prompts a checkpoint.
	CheckpointBytes int64
	// Slack, unless 0, fixes the dead bytes that are cheaper to leave than to compact.
	Slack int64
	// Memory, unless 0, is what the process may use. Checkpoints come sooner if that is little.
	Memory int64
	// SetSegmentSize, unless nil, is told what size of segment suits the room.
	SetSegmentSize func(int64)
	Logger         *slog.Logger
}

// Machine is the state that a [Local] keeps: a [shard.State], or in a cluster, that
// with the consensus around it.
type Machine interface {
	Apply(batch []byte, end store.Position) error
	Checkpoint(end store.Position) *store.Checkpoint
	PageOut()
}

// Local commits to the log of one node. In the background it syncs the log,
// writes checkpoints, and gives back the room that they free.
//
// A full disk only delays it. Any other failure to write or sync stops it for
// good: the kernel may have dropped the pages that it could not write, so a later
// success would prove nothing.
type Local struct {
	state Machine
	disk  *store.Disk
	log   store.Log
	opts  Options

	failure     atomic.Pointer[error]
	failed      chan struct{}
	logged      atomic.Uint64
	unsaved     atomic.Int64 // bytes logged since the last checkpoint was gathered
	checkpoints atomic.Uint64
	room        room
	keep        atomic.Uint64

	due, stop chan struct{}
	done      sync.WaitGroup

	upkeep chan struct{} // a lock, held to write to the KV; taken before mu

	appliers *Appliers // nil in a cluster, whose node applies under mu

	mu   sync.Mutex // held to append
	end  store.Position
	last loggedBatch
}

// loggedBatch is a batch of a single broker's, and the end of the log before and after it.
type loggedBatch struct {
	number     uint64
	start, end store.Position
}

// Recover replays the log onto a state that has loaded the last checkpoint. The
// caller closes log, after the Local.
func Recover(state Machine, disk *store.Disk, log store.Log, opts Options) (*Local, error) {
	end, err := log.Replay(disk.Saved(), state.Apply)
	if err != nil {
		return nil, err
	}
	l := &Local{
		state: state, disk: disk, log: log, opts: opts, end: end, failed: make(chan struct{}),
		due: make(chan struct{}, 1), stop: make(chan struct{}), upkeep: make(chan struct{}, 1),
	}
	l.unsaved.Store(int64(end - disk.Saved()))
	l.measure() // finds the unit
	l.measure() // and makes a ballast of that size
	return l, nil
}

// Start begins the work in the background.
func (l *Local) Start(now func() clock.Time) {
	l.repeat(checkpointEvery, l.due, func() error {
		l.awaitLull()
		defer l.rest(time.Now())
		return l.KeepUp(now())
	})
	l.repeat(measureEvery, nil, l.watchRoom)
	if !l.opts.SyncEach {
		l.repeat(syncEvery, nil, l.log.Sync)
	}
}

// rest keeps the copying that follows a move of shards to a third of the time.
func (l *Local) rest(began time.Time) {
	if l.disk.Vacating() && !l.tight() {
		select {
		case <-time.After(min(2*time.Since(began), maxRest)):
		case <-l.stop:
		}
	}
}

func (l *Local) repeat(every time.Duration, sooner <-chan struct{}, job func() error) {
	l.done.Go(func() {
		ticker := time.NewTicker(every)
		defer ticker.Stop()
		for l.Err() == nil {
			select {
			case <-ticker.C:
			case <-sooner:
			case <-l.stop:
				return
			}
			if err := job(); err != nil {
				_ = l.fail(err)
			}
		}
	})
}

// Commit implements [shard.Committer].
func (l *Local) Commit(batch []byte) (store.Position, error) {
	// After a failed read, clients have seen queues that are not to be trusted. What they
	// propose for that must not be replayed.
	if err := l.disk.Err(); err != nil {
		return 0, l.fail(err)
	}
	end, err := l.appendOnce(batch)
	if err != nil {
		return 0, err
	}
	if l.opts.SyncEach {
		if err := l.log.Sync(); err != nil {
			return 0, l.fail(err)
		}
	}
	if l.backlog() >= 1 {
		l.hurry()
	}
	return end, nil
}

// appendOnce leaves out a batch that the log has already, since its bodies have their ids
// from the first copy.
func (l *Local) appendOnce(batch []byte) (store.Position, error) {
	l.mu.Lock()
	defer l.mu.Unlock()
	number, start := shard.BatchNumber(batch), l.end
	if number <= l.last.number {
		return l.last.end, l.Err()
	}
	end, err := l.append(batch)
	if err == nil {
		l.last = loggedBatch{number: number, start: start, end: end}
	}
	return end, err
}

// Sync makes all that has been committed survive a power cut. Commits go on meanwhile.
func (l *Local) Sync() error {
	if err := l.log.Sync(); err != nil {
		return l.fail(err)
	}
	return l.Err()
}

func (l *Local) append(batch []byte) (store.Position, error) {
	if err := l.Err(); err != nil {
		return 0, err
	}
	end, err := l.log.Append(batch)
	if errors.Is(err, store.ErrNoSpace) {
		l.opts.Volume.NoSpace()
		l.room.limit.Store(0)
		l.hurry()
		return 0, err
	}
	if err != nil {
		return 0, l.fail(err)
	}
	l.logged.Add(uint64(end - l.end))
	l.unsaved.Add(int64(end - l.end))
	l.end = end
	return end, nil
}

// fail stops the committer, and returns the error that it will from now on.
func (l *Local) fail(cause error) error {
	err := fmt.Errorf("%w: %w", shard.ErrStopped, cause)
	if !errors.Is(cause, shard.ErrStopped) && l.failure.CompareAndSwap(nil, &err) {
		l.opts.Logger.Error("storage failed, so nothing that must be stored will be acknowledged", "error", cause)
		close(l.failed)
	}
	return l.Err()
}

// Failed is closed once the committer has stopped.
func (l *Local) Failed() <-chan struct{} { return l.failed }

// Err returns the failure that stopped the committer, or nil.
func (l *Local) Err() error {
	if err := l.failure.Load(); err != nil {
		return *err
	}
	return nil
}

// Logged returns the bytes appended to the log since the start.
func (l *Local) Logged() uint64 { return l.logged.Load() }

// Checkpoints returns the number of checkpoints written since the start.
func (l *Local) Checkpoints() uint64 { return l.checkpoints.Load() }

// Close writes a last checkpoint. Nothing may be committed any more.
func (l *Local) Close() error {
	close(l.stop)
	l.done.Wait()
	return l.Checkpoint()
}
