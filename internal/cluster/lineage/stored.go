package lineage

import (
	"errors"

	"github.com/holdfast-mqtt/holdfast/internal/cluster/layout"
	"github.com/holdfast-mqtt/holdfast/internal/cluster/raftgroup"
	"github.com/holdfast-mqtt/holdfast/internal/storage/shard"
	"github.com/holdfast-mqtt/holdfast/internal/storage/store"
)

// countedJournal is the journal as Raft has it.
type countedJournal struct {
	raftgroup.Journal
	witness *Witness
}

func (j countedJournal) Sync() error { return j.witness.syncCounted() }

// syncCounted logs the count after what it counts, so no log that is cut short has the one
// without the other.
func (w *Witness) syncCounted() error {
	if !w.accompanied {
		return w.journal.Sync()
	}
	if w.run == 0 {
		// A machine that is restored with its memory may draw the same numbers again.
		w.run = (w.opts.Random()^uint64(w.clock.Read().Wall))<<24>>24 + 1
	}
	id := w.view.Self.ID
	step := Entry{Node: id, History: w.book.Of(id).Step(w.run)}
	w.batch = step.Append(w.changes())
	_, err := w.journal.Append(w.batch)
	if errors.Is(err, store.ErrNoSpace) {
		return w.journal.Sync() // the next write that is counted covers this one
	}
	if err != nil {
		return err
	}
	if err := w.journal.Sync(); err != nil {
		return err
	}
	w.book.Learn(step)
	w.book.Stored()
	w.unsynced = false
	return nil
}

func (w *Witness) changes() []byte {
	return w.book.AppendChanges(append(w.batch[:0], shard.ReplicatedBatch, 0, Key))
}

// Store logs what this step has learned of other nodes, before anything is acknowledged on their
// word. While a member is away this node may be the only one to know, so it syncs too. Otherwise
// that is left to the next step, and done once a tick, so that no commit waits for it.
func (w *Witness) Store() error {
	v := w.view
	if err := w.syncIfDue(); err != nil {
		return err
	}
	if w.journal == nil || !w.book.Changed() {
		return nil
	}
	w.batch = w.changes()
	_, err := w.journal.Append(w.batch)
	if errors.Is(err, store.ErrNoSpace) {
		return nil // the next step tries again
	}
	if err != nil {
		return err
	}
	w.book.Stored()
	w.unsynced = true
	if v.Layout.Find(func(m *layout.Member) bool { return !v.Hears(m) }) != nil {
		return w.sync()
	}
	if v.Now >= w.nextSync {
		w.opts.Wake()
	}
	return nil
}

// Tick is told whether every member is at hand and agreed. Those that have gone can then divide
// nobody, and are forgotten.
func (w *Witness) Tick(healthy bool) error {
	if healthy && w.view.Member() != nil {
		w.book.Keep(w.view.Layout.IsMember)
	}
	return w.syncIfDue()
}

func (w *Witness) syncIfDue() error {
	if !w.unsynced || w.view.Now < w.nextSync {
		return nil
	}
	return w.sync()
}

func (w *Witness) sync() error {
	w.unsynced = false
	w.nextSync = w.view.Now + w.view.Tick()
	return w.journal.Sync()
}

// Load reads the histories from the last checkpoint.
func (w *Witness) Load(kv store.Reader) error {
	return store.Scan(kv, Key, func(_ []byte, d *store.Decoder) { w.book.Load(d) })
}

// Replay takes the entries of a batch.
func (w *Witness) Replay(d *store.Decoder) { w.book.Load(d) }

// Save adds them to a checkpoint.
func (w *Witness) Save(c *store.Checkpoint) {
	if !w.book.Empty() {
		c.Set([]byte{Key}, w.book.Append(nil, nil), nil)
	}
}
