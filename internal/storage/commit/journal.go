package commit

import "github.com/holdfast-mqtt/holdfast/internal/storage/store"

// Journal is a [Local] as consensus uses it, which logs an entry well before it
// applies it. Its holder keeps checkpoints out, and so may change the [Machine].
type Journal struct{ l *Local }

// Journal returns the Local's.
func (l *Local) Journal() Journal { return Journal{l} }

// Lock takes the journal. The rest may be called only until Unlock.
func (j Journal) Lock() { j.l.mu.Lock() }

// Unlock gives it up.
func (j Journal) Unlock() {
	if j.l.backlog() >= 1 {
		j.l.hurry()
	}
	j.l.mu.Unlock()
}

// Append is [store.Log.Append].
func (j Journal) Append(batch []byte) (store.Position, error) { return j.l.append(batch) }

// Sync is [store.Log.Sync]. It needs no lock.
func (j Journal) Sync() error {
	if err := j.l.log.Sync(); err != nil {
		return j.l.fail(err)
	}
	return nil
}

// ReadAt is [store.Log.ReadAt].
func (j Journal) ReadAt(p []byte, pos store.Position) error { return j.l.log.ReadAt(p, pos) }

// Keep asks that the log stay from a position on, or with zero, for nothing. That is
// granted while it takes no more than an eighth of the store, and there is room.
func (j Journal) Keep(from store.Position) { j.l.keep.Store(uint64(from)) }

// Fail stops the Local for good, and returns the error that it gives from now on.
func (j Journal) Fail(cause error) error { return j.l.fail(cause) }

// Err is [Local.Err].
func (j Journal) Err() error { return j.l.Err() }

func (l *Local) kept() store.Position {
	from, saved := store.Position(l.keep.Load()), l.disk.Saved()
	if from == 0 || l.tight() {
		return 0
	}
	return max(from, saved-min(saved, store.Position(l.room.capacity.Load()/8)))
}
