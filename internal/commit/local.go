package commit

import (
	"cmp"
	"fmt"
	"log/slog"
	"sync"
	"sync/atomic"
	"time"

	"github.com/holdfast-mqtt/holdfast/internal/shard"
	"github.com/holdfast-mqtt/holdfast/internal/store"
)

const (
	// syncEvery is half of the second that a power cut may cost, which leaves
	// the other half for the sync itself.
	syncEvery = 500 * time.Millisecond

	// A checkpoint follows this much log, or this much time with any log at all.
	// Together they bound what a restart replays.
	defaultCheckpointBytes = 32 << 20
	checkpointEvery        = 30 * time.Second
)

// Options configures a [Local].
type Options struct {
	// SyncEach makes every commit wait for a sync.
	SyncEach bool
	// CheckpointBytes is the amount of log that prompts a checkpoint; 0 is 32 MiB.
	CheckpointBytes int64
	Logger          *slog.Logger
}

// Local commits to the log of one node, and keeps that log short by writing
// checkpoints to a KV.
//
// Its first failure to write or sync, in either, stops it for good: the kernel
// may have dropped the pages that it could not write, so a later success would
// prove nothing.
type Local struct {
	state *shard.State
	log   store.Log
	kv    store.KV
	opts  Options

	failure     atomic.Pointer[error]
	logged      atomic.Uint64
	checkpoints atomic.Uint64

	due, stop chan struct{}
	done      sync.WaitGroup

	mu         sync.Mutex // held to append and apply, and to gather a checkpoint
	end, saved store.Position
}

// Recover rebuilds a new state from the last checkpoint and the log after it.
// The caller closes log and kv, after the Local.
func Recover(state *shard.State, log store.Log, kv store.KV, opts Options) (*Local, error) {
	saved, err := state.Load(kv)
	if err != nil {
		return nil, fmt.Errorf("load checkpoint: %w", err)
	}
	end, err := log.Replay(saved, state.Apply)
	if err != nil {
		return nil, fmt.Errorf("replay log: %w", err)
	}
	opts.CheckpointBytes = cmp.Or(opts.CheckpointBytes, defaultCheckpointBytes)
	return &Local{
		state: state, log: log, kv: kv, opts: opts, end: end, saved: saved,
		due: make(chan struct{}, 1), stop: make(chan struct{}),
	}, nil
}

// Start begins syncing and checkpointing in the background.
func (l *Local) Start() {
	l.repeat(checkpointEvery, l.due, l.checkpoint)
	if !l.opts.SyncEach {
		l.repeat(syncEvery, nil, l.log.Sync)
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
				l.fail(err)
			}
		}
	})
}

// Commit implements [shard.Committer].
func (l *Local) Commit(batch []byte) error {
	l.mu.Lock()
	defer l.mu.Unlock()
	if err := l.Err(); err != nil {
		return err
	}
	end, err := l.log.Append(batch)
	if err == nil && l.opts.SyncEach {
		err = l.log.Sync()
	}
	if err != nil {
		l.fail(err)
		return l.Err()
	}
	mustApply(l.state, batch)
	l.logged.Add(uint64(end - l.end))
	if l.end = end; int64(end-l.saved) >= l.opts.CheckpointBytes {
		select {
		case l.due <- struct{}{}:
		default:
		}
	}
	return nil
}

// checkpoint saves the state, and lets go of the log before it. Commits wait
// only while the changes are gathered, not while they are written.
func (l *Local) checkpoint() error {
	l.mu.Lock()
	pos := l.end
	if err := l.Err(); err != nil || pos == l.saved {
		l.mu.Unlock()
		return err
	}
	changes := l.state.Checkpoint(pos)
	l.saved = pos
	select {
	case <-l.due:
	default:
	}
	l.mu.Unlock()

	// The log first: a checkpoint must never point past the end of it.
	if err := l.log.Sync(); err != nil {
		return err
	}
	if err := l.kv.Update(changes.Fill); err != nil {
		return fmt.Errorf("write checkpoint: %w", err)
	}
	l.checkpoints.Add(1)
	return l.log.Trim(pos)
}

func (l *Local) fail(cause error) {
	err := fmt.Errorf("%w: %w", shard.ErrStopped, cause)
	if l.failure.CompareAndSwap(nil, &err) {
		l.opts.Logger.Error("storage failed, so nothing that must be stored will be acknowledged; mend the cause and restart", "error", cause)
	}
}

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
	return l.checkpoint()
}
