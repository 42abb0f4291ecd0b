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

func (j countedJournal) RequestSync() raftgroup.Ticket {
	j.witness.uncounted = true
	return j.Journal.RequestSync()
}

// BeginSync comes before each sync of the journal. It logs the count after what that counts, so no
// log that is cut short has the one without the other.
func (w *Witness) BeginSync() error {
	counts := w.uncounted && w.accompanied
	w.uncounted = false
	var err error
	if counts {
		err = w.logCount()
	} else {
		err = w.logChanges()
	}
	w.unsynced = false
	return err
}

func (w *Witness) logCount() error {
	if w.run == 0 {
		// A machine that is restored with its memory may draw the same numbers again.
		w.run = (w.opts.Random()^uint64(w.clock.Read().Wall))<<24>>24 + 1
	}
	id := w.view.Self.ID
	step := Entry{Node: id, History: w.book.Of(id).Step(w.run)}
	w.batch = step.Append(w.changes())
	_, err := w.journal.Append(w.batch)
	if errors.Is(err, store.ErrNoSpace) {
		return nil // the next write that is counted covers this one
	}
	if err != nil {
		return err
	}
	w.book.Stored()
	w.syncing = step
	return nil
}

// EndSync follows one that has succeeded. Only now may the node tell of its count.
func (w *Witness) EndSync() {
	w.book.LearnStored(w.syncing)
	w.syncing = Entry{}
}

func (w *Witness) changes() []byte {
	return w.book.AppendChanges(append(w.batch[:0], shard.ReplicatedBatch, 0, Key))
}

// Witnessed returns the sync that must end before anything is acknowledged on the word of a frame
// that has been heard. While a member is away this node may be the only one to know what that
// has told of histories. Otherwise no commit waits for it.
func (w *Witness) Witnessed() raftgroup.Ticket {
	v := w.view
	news := w.unsynced || w.book.Changed()
	if news && w.journal != nil && v.Layout.Find(func(m *layout.Member) bool { return !v.Hears(m) }) != nil {
		w.awaited = w.journal.RequestSync()
	}
	return w.awaited
}

// Store logs what this step has learned of other nodes, before anything is acknowledged on their
// word. It has that synced once a tick, or sooner while a member is away.
func (w *Witness) Store() error {
	if w.journal == nil {
		return nil
	}
	if err := w.logChanges(); err != nil {
		return err
	}
	w.Witnessed()
	if v := w.view; w.unsynced && v.Now >= w.nextSync {
		w.nextSync = v.Now + v.Tick()
		w.journal.RequestSync()
	}
	return nil
}

func (w *Witness) logChanges() error {
	if !w.book.Changed() {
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
	return nil
}

// Tick is told whether every member is at hand and agreed. Those that have gone can then divide
// nobody, and are forgotten.
func (w *Witness) Tick(healthy bool) {
	if healthy && w.view.Member() != nil {
		w.book.Keep(w.view.Layout.IsMember)
	}
}

// Load reads the histories from the last checkpoint.
func (w *Witness) Load(kv store.Reader) error {
	return store.Scan(kv, Key, func(_ []byte, d *store.Decoder) { w.book.Load(d) })
}

// Replay takes the entries of a batch.
func (w *Witness) Replay(d *store.Decoder) { w.book.Load(d) }

// Save adds them to a checkpoint, with a count that is being synced: the log up to the checkpoint
// is not replayed.
func (w *Witness) Save(c *store.Checkpoint) {
	saved := w.book.Clone()
	saved.Learn(w.syncing)
	if !saved.Empty() {
		c.Set([]byte{Key}, saved.Append(nil, nil), nil)
	}
}
