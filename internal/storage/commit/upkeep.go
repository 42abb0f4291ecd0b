package commit

import (
	"cmp"
	"errors"
	"fmt"
	"time"

	"github.com/holdfast-mqtt/holdfast/internal/base/clock"
	"github.com/holdfast-mqtt/holdfast/internal/storage/store"
)

const (
	// A checkpoint follows two segments' worth of log, a stretch of queue entries in
	// memory, very many changed queues, or this much time. Together they bound what a
	// restart replays, the memory that a backlog takes, and how long commits wait.
	checkpointEvery = 5 * time.Second

	// maxBacklog is how many checkpoints' worth may pile up before publishers wait.
	maxBacklog = 3

	// loggedEntry is about the log that a small message takes, in bytes.
	loggedEntry = 128
)

// mostLog returns the most log that should prompt a checkpoint. Writing one takes about three
// times as much memory as there are wills and names in it.
func (l *Local) mostLog() int64 {
	if l.opts.Memory == 0 {
		return 2 * maxUnit
	}
	return min(l.opts.Memory/128, 2*maxUnit)
}

// backlog returns how many checkpoints' worth of work has piled up.
func (l *Local) backlog() int64 {
	bytes := cmp.Or(l.opts.CheckpointBytes, min(2*l.room.unit.Load(), l.mostLog()))
	return max(l.unsaved.Load()/bytes, l.disk.Resident()/l.disk.Stretch(), l.disk.Requeued(), l.disk.Changed(), l.disk.RetainedBodies().Backlog())
}

// Behind reports whether checkpoints are failing to keep up. Queues that drain have
// entries in memory too, so the shorter stretch of a small memory limit counts only
// while there is log enough for those to be new.
func (l *Local) Behind() bool {
	unsaved, resident, stretch := l.unsaved.Load(), l.disk.Resident(), l.disk.Stretch()
	return unsaved > maxBacklog*l.mostLog() || resident > maxBacklog*store.MaxStretch ||
		resident > maxBacklog*stretch && unsaved > loggedEntry*stretch || l.disk.RetainedBodies().Backlog() >= maxBacklog
}

func (l *Local) hurry() {
	select {
	case l.due <- struct{}{}:
	default:
	}
}

func (l *Local) unhurry() {
	select {
	case <-l.due:
	default:
	}
}

// Checkpoint saves all that has been applied. Applying waits only while the
// changes are gathered, not while they are written.
func (l *Local) Checkpoint() error {
	l.upkeep <- struct{}{}
	defer func() { <-l.upkeep }()
	return l.checkpoint()
}

// CheckpointUpTo is Checkpoint, for all that has been appended up to a position. One checkpoint
// stops short of a batch that is still being synced.
func (l *Local) CheckpointUpTo(end store.Position) error {
	for {
		if err := l.Checkpoint(); err != nil || l.disk.Saved() >= end {
			return err
		}
		time.Sleep(lookForLullEvery)
	}
}

func (l *Local) checkpoint() error {
	changes, err := l.gather()
	if changes == nil {
		return err
	}
	if err := l.disk.Write(changes); err != nil {
		return l.fail(fmt.Errorf("write a checkpoint: %w", err))
	}
	l.checkpoints.Add(1)
	_, resume := l.holdStill()
	defer resume()
	l.state.PageOut()
	l.unhurry() // asked for while those entries still counted
	return nil
}

// gather returns what has changed since the last checkpoint, or nil if nothing has.
func (l *Local) gather() (*store.Checkpoint, error) {
	end, resume := l.holdStill()
	defer resume()
	saved := l.disk.Saved()
	if err := l.Err(); err != nil || end == saved && !l.disk.Unsaved() {
		return nil, err
	}
	changes := l.state.Checkpoint(end)
	l.unsaved.Add(-int64(end - saved))
	return changes, nil
}

// holdStill keeps the state as it is until resume is called, and returns how far into the log
// it has come. A single broker goes on committing meanwhile.
func (l *Local) holdStill() (end store.Position, resume func()) {
	if l.appliers == nil {
		l.mu.Lock()
		return l.end, l.mu.Unlock
	}
	pause := l.appliers.preparePause()
	l.mu.Lock()
	end = l.end
	if after := pause.begin(); after < l.last.number { // that one is still being synced
		end = l.last.start
	}
	l.mu.Unlock()
	pause.wait()
	return end, pause.end
}

// KeepUp writes a checkpoint, and gives back the room that it frees. The index learns
// from a checkpoint which bodies are in flight, and so must outlive their expiry. One
// that is sent after it had not expired by now, which must be read first.
func (l *Local) KeepUp(now clock.Time) error {
	l.upkeep <- struct{}{}
	defer func() { <-l.upkeep }()
	if err := l.checkpoint(); err != nil {
		return err
	}
	more, err := l.disk.Reclaim(store.Reclaim{
		Now:    now,
		Keep:   l.kept(),
		Slack:  l.slack(),
		Tight:  l.tight(),
		Append: l.AppendMoved,
	})
	postponed := errors.Is(err, store.ErrPostponed)
	if postponed {
		l.opts.Logger.Warn("cannot give back disk space yet", "error", err)
		more, err = false, nil
	}
	if more = more || l.disk.Collecting(); err == nil && !more {
		err = l.disk.Tidy()
	}
	if err != nil {
		return l.fail(err) // before another checkpoint can take the lock
	}
	if l.measure(); postponed {
		l.unhurry() // its own appends asked for another round, which would fail alike
	}
	if more || l.backlog() >= 1 {
		l.hurry()
	}
	return nil
}
