package lineage

import (
	"errors"
	"fmt"
	"log/slog"
	"time"

	"github.com/holdfast-mqtt/holdfast/internal/base/clock"
	"github.com/holdfast-mqtt/holdfast/internal/base/guard"
	"github.com/holdfast-mqtt/holdfast/internal/cluster/raftgroup"
	"github.com/holdfast-mqtt/holdfast/internal/cluster/transport"
	"github.com/holdfast-mqtt/holdfast/internal/cluster/view"
	"github.com/holdfast-mqtt/holdfast/internal/storage/store"
)

// What a witness sends and stores, in the fields of package store. Every frame ends with the
// item, so it is encoded by hand.
//
//	item  = | process | uptime | entry … |
//	batch = | 0x80 | 0 | 'W' | entry … |
//	'W'     | entry … |
const (
	// Key is that of the checkpoint, and the third byte of a batch.
	Key = 'W'
)

// ErrRolledBack is wrapped by the error of a node that is told of writes of its own that it lacks.
var ErrRolledBack = errors.New("it runs on an old copy of its data directory")

// Options is what a [Witness] is built from.
type Options struct {
	View    *view.View
	Process uint64 // random, for as long as the node runs
	Random  func() uint64
	Wake    func()
	Logger  *slog.Logger
}

// Clock is the node's.
type Clock interface {
	Read() clock.Reading
	Uptime() time.Duration
}

// Witness counts a node's writes, and compares what it knows of every member with each frame.
// It does nothing without persistence. Only the goroutine that steps the node may use it.
type Witness struct {
	opts    Options
	view    *view.View
	clock   Clock
	journal raftgroup.Journal

	book Book
	run  uint64 // the id of its present run, or zero if its next write starts one
	// What a node writes before it has heard any other is not counted. It would make a node
	// that is merely put back look like one that has gone on from there.
	accompanied bool
	uncounted   bool  // Raft has requested the next sync
	syncing     Entry // the count that the sync under way covers, if any

	unsynced bool // no sync has begun since it logged what it knows of others
	nextSync time.Duration
	awaited  raftgroup.Ticket // see [Witness.Witnessed]

	// rollCall, unless zero, is when the node stops waiting to hear from every member. One
	// that knows nothing of its past must not get its vote ahead of one that does.
	rollCall time.Duration

	heard map[string]*testimony // by address
	told  []Entry               // scratch
	batch []byte                // scratch
}

// testimony is what a peer has said of histories.
type testimony struct {
	id       uint64            // its Raft id
	known    map[uint64]uint64 // by Raft id, how many runs
	process  uint64
	uptime   time.Duration // the latest
	at       time.Duration // when that came
	answered bool          // the roll call

	forkOf   uint64 // the node of which it knows another history, if any
	forkedAt time.Duration
}

// NewWitness returns one that may be loaded and replayed, and must then be started.
func NewWitness(opts Options) *Witness {
	return &Witness{opts: opts, view: opts.View, heard: map[string]*testimony{}}
}

// Start gives it the node's log, which is nil without persistence. It returns the journal for
// Raft, each of whose syncs is a write in the node's history.
func (w *Witness) Start(journal raftgroup.Journal, c Clock) raftgroup.Journal {
	w.journal = journal
	w.clock = c
	if journal == nil {
		return nil
	}
	return countedJournal{Journal: journal, witness: w}
}

// Reset forgets what the peers of a cluster that the node has left behind have said.
func (w *Witness) Reset() { clear(w.heard) }

func (w *Witness) testimonyAt(address string) *testimony {
	t := w.heard[address]
	if t == nil {
		t = &testimony{known: map[uint64]uint64{}}
		w.heard[address] = t
	}
	return t
}

// Testify appends the item that ends a frame for an address, or returns nil if there is none.
func (w *Witness) Testify(dst []byte, to string) []byte {
	if w.book.Empty() {
		return nil
	}
	dst = store.AppendUint(dst, w.opts.Process, uint64(w.view.Now))
	return w.book.Append(dst, w.testimonyAt(to).known)
}

// Hear compares the histories at the end of a frame with this node's, and reports whether the
// frame's items may be acted on. ours says that it is from this cluster.
func (w *Witness) Hear(p *view.Peer, ours bool, items []transport.Item) (agreed bool, err error) {
	if w.journal == nil || w.view.IsSelf(p) || !guard.Lineage.On() {
		return true, nil
	}
	if t := w.heard[p.Address]; t != nil && t.id != p.ID && t.id != 0 { // another node has come to that address
		delete(w.heard, p.Address)
	}
	t := w.testimonyAt(p.Address)
	t.id = p.ID
	w.told = w.told[:0]
	if last := len(items) - 1; last >= 0 && items[last].Kind == transport.KindHistories {
		if err := w.read(t, items[last].Contents); err != nil {
			return false, err
		}
	} else if ours && w.disputes(t) {
		return false, nil
	}
	agreed, err = w.compare(p, ours)
	if !ours {
		return agreed, err
	}
	t.answered = t.answered || agreed || w.disputes(t)
	if agreed {
		w.accompanied = true
		w.learn(p)
	}
	return agreed, err
}

func (w *Witness) read(t *testimony, item []byte) error {
	d := store.NewDecoder(item)
	process, uptime := d.Uint(), time.Duration(d.Uint())
	w.told = Decode(&d, w.told)
	if d.Err() != nil {
		return d.Err()
	}
	w.noteGap(t, process, uptime)
	clear(t.known)
	for _, e := range w.told {
		t.known[e.Node] = e.Len()
	}
	return nil
}

// noteGap looks for signs that this machine has been restored with its memory, in which case
// it is in the run that it was. Either a peer that has missed what followed seems to have
// restarted, or its clock has jumped.
func (w *Witness) noteGap(t *testimony, process uint64, uptime time.Duration) {
	v := w.view
	passed := uptime - t.uptime
	switch {
	case process != t.process:
		w.run = 0
		v.Due.Heartbeat = true // which answers its roll call
	case passed <= 0:
		return
	case passed > (v.Now-t.at)*9/8+v.Lease:
		w.run = 0
		w.CallRoll()
	case passed > v.Lease/2:
		w.run = 0
	}
	t.process = process
	t.uptime = uptime
	t.at = v.Now
}

func (w *Witness) compare(p *view.Peer, ours bool) (agreed bool, err error) {
	agreed = true
	for _, e := range w.told {
		known := w.book.Of(e.Node)
		relation := known.Compare(e.History)
		unknown := len(known.Runs) == 0
		switch {
		case e.Node == w.view.Self.ID && (relation == Later || relation == Detached && unknown):
			return false, fmt.Errorf("%w: the node at %s knows of later writes that it had made", ErrRolledBack, p.Address)
		case relation == Forked && ours:
			w.noteFork(p, e.Node)
			agreed = false
		case relation == Detached && !unknown:
			agreed = false // it sends more once it has heard how much this node knows
		}
	}
	return agreed, nil
}

// learn takes a peer's word. A node that is new takes only its leader's, or it could come to
// side with a member that the cluster has left behind.
func (w *Witness) learn(p *view.Peer) {
	status := w.view.Control()
	isNew := !status.Hosted || status.Stateless
	if isNew && status.Leader != p.ID {
		return
	}
	for _, e := range w.told {
		if isNew || w.view.Layout.IsMember(e.Node) {
			w.book.Learn(e)
		}
	}
}

// CallRoll keeps the node out of its Raft groups until every member has said what it knows of
// it, or has been silent for a lease.
func (w *Witness) CallRoll() {
	if w.journal == nil || !guard.RollCall.On() || !guard.Lineage.On() {
		return
	}
	w.rollCall = w.clock.Uptime() + w.view.Lease
	for _, t := range w.heard {
		t.answered = false
	}
}

// CallingRoll reports whether it still waits.
func (w *Witness) CallingRoll() bool {
	if w.rollCall == 0 {
		return false
	}
	for p := range w.view.Others {
		if !w.testimonyAt(p.Address).answered && w.view.Now < w.rollCall {
			return true
		}
	}
	w.rollCall = 0
	w.view.Due.Heartbeat = true
	return false
}
