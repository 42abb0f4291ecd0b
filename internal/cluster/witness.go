package cluster

import (
	"errors"
	"fmt"
	"time"

	"github.com/holdfast-mqtt/holdfast/internal/cluster/lineage"
	"github.com/holdfast-mqtt/holdfast/internal/guard"
	"github.com/holdfast-mqtt/holdfast/internal/shard"
	"github.com/holdfast-mqtt/holdfast/internal/store"
)

// Raft counts on a voter to forget nothing that it has answered for. One that is put back to
// an old copy of its directory has, and cannot tell by itself. So every node keeps the
// [lineage.History] of every member, and ends each frame with them. Nothing else in a frame
// is read before that has been compared:
//
//   - A node that is told of writes of its own that it lacks has been put back. It stops, and
//     is refilled.
//   - Two nodes that know forked histories of one member have logs that Raft would take for
//     one. They ignore each other, so neither is overwritten.
//
// A node tells only of writes that are synced, so a power cut never makes it look put back.
//
//	item  = | process | uptime | entry … |
//	batch = | 0x80 | 0 | 'W' | entry … |
//	'W'     | entry … |
const (
	keyWitness     = 'W'
	witnessVersion = 2 // of the cluster; an earlier build could not read the batch
)

var errRolledBack = errors.New("it runs on an old copy of its data directory")

// witness is a node's part in that.
type witness struct {
	book    lineage.Book
	process uint64 // random, for as long as it runs
	run     uint64 // the id of its present run, or zero if its next write starts one
	// What a node writes before it has heard any other is not counted. It would make a node
	// that is merely put back look like one that has gone on from there.
	accompanied bool
	unsynced    bool
	nextSync    time.Duration
	// rollCall, unless zero, is when the node stops waiting to hear from every member. One
	// that knows nothing of its past must not get its vote ahead of one that does.
	rollCall time.Duration

	told  []lineage.Entry // scratch
	batch []byte          // scratch
}

// testimony is what a contact has said of histories.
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

// countedJournal is the journal as Raft has it. Each of its syncs is a write in the node's history.
type countedJournal struct {
	Journal
	node *Node
}

func (n *Node) raftJournal() Journal {
	if n.journal == nil {
		return nil
	}
	return countedJournal{Journal: n.journal, node: n}
}

// Sync logs the count after what it counts, so no log that is cut short has the one without the other.
func (j countedJournal) Sync() error {
	n, w := j.node, &j.node.witness
	if !w.accompanied || n.control.version < witnessVersion && w.book.Empty() {
		return j.Journal.Sync()
	}
	if w.run == 0 {
		// A machine that is restored with its memory may draw the same numbers again.
		w.run = (n.opts.Random()^uint64(n.clock.Read().Wall))<<24>>24 + 1
	}
	step := lineage.Entry{Node: n.id, History: w.book.Of(n.id).Step(w.run)}
	w.batch = step.Append(w.changes())
	_, err := j.Append(w.batch)
	if errors.Is(err, store.ErrNoSpace) {
		return j.Journal.Sync() // the next write that is counted covers this one
	} else if err != nil {
		return err
	}
	if err := j.Journal.Sync(); err != nil {
		return err
	}
	w.book.Learn(step)
	w.book.Stored()
	w.unsynced = false
	return nil
}

func (w *witness) changes() []byte {
	return w.book.AppendChanges(append(w.batch[:0], shard.ReplicatedBatch, 0, keyWitness))
}

// keepTestimony logs what this step has learned of other nodes, before anything is acknowledged
// on their word. While a member is away this node may be the only one to know, so it syncs too.
// Otherwise that is left to the next step, and done once a tick, so that no commit waits for it.
func (n *Node) keepTestimony() error {
	w := &n.witness
	if err := n.syncTestimonyIfDue(); err != nil {
		return err
	}
	if n.journal == nil || !w.book.Changed() {
		return nil
	}
	w.batch = w.changes()
	if _, err := n.journal.Append(w.batch); err != nil {
		return unlessFull(err)
	}
	w.book.Stored()
	w.unsynced = true
	if n.control.find(func(m *member) bool { return !n.hears(m) }) != nil {
		return n.syncTestimony()
	}
	if n.now >= w.nextSync {
		n.opts.Wake()
	}
	return nil
}

func (n *Node) syncTestimonyIfDue() error {
	if !n.witness.unsynced || n.now < n.witness.nextSync {
		return nil
	}
	return n.syncTestimony()
}

func (n *Node) syncTestimony() error {
	n.witness.unsynced = false
	n.witness.nextSync = n.now + n.tick()
	return n.journal.Sync()
}

func (n *Node) tickWitness() error {
	// With every member at hand and agreed, those that have gone can divide nobody.
	if n.status.Load().Healthy && n.self() != nil {
		n.witness.book.Keep(n.isMember)
	}
	return n.syncTestimonyIfDue()
}

// testify ends a frame.
func (n *Node) testify(to *contact, frame []byte) []byte {
	w := &n.witness
	if w.book.Empty() || !n.takesPart() || to.address == n.opts.Address {
		return frame
	}
	return appendItem(frame, itemWitness, func(dst []byte) []byte {
		return w.book.Append(store.AppendUint(dst, w.process, uint64(n.now)), to.testimony.known)
	})
}

// hearTestimony compares the histories at the end of a frame with this node's, and reports
// whether the frame's items may be acted on. ours says that it is from this cluster.
func (n *Node) hearTestimony(c *contact, ours bool, items []byte) (agreed bool, err error) {
	if n.journal == nil || c.address == n.opts.Address || !guard.Lineage.On() {
		return true, nil
	}
	var kind byte
	var item []byte
	for len(items) > 0 {
		if kind, item, err = nextItem(&items); err != nil {
			return false, err
		}
	}
	w, t := &n.witness, &c.testimony
	if t.id != c.id && t.id != 0 { // another node has come to that address
		*t = testimony{}
	}
	t.id = c.id
	w.told = w.told[:0]
	if kind == itemWitness {
		d := store.NewDecoder(item)
		process, uptime := d.Uint(), time.Duration(d.Uint())
		w.told = lineage.Decode(&d, w.told)
		if d.Err() != nil {
			return false, d.Err()
		}
		n.noteGap(t, process, uptime)
		t.noteKnown(w.told)
	} else if ours && n.disputes(c) {
		return false, nil
	}
	agreed, err = n.compareHistories(c, ours)
	if !ours {
		return agreed, err
	}
	t.answered = t.answered || agreed || n.disputes(c)
	if agreed {
		w.accompanied = true
		n.learnHistories(c)
	}
	return agreed, err
}

func (t *testimony) noteKnown(told []lineage.Entry) {
	if t.known == nil {
		t.known = map[uint64]uint64{}
	}
	clear(t.known)
	for _, e := range told {
		t.known[e.Node] = e.Len()
	}
}

// noteGap looks for signs that this machine has been restored with its memory, in which case
// it is in the run that it was. Either a peer that has missed what followed seems to have
// restarted, or its clock has jumped.
func (n *Node) noteGap(t *testimony, process uint64, uptime time.Duration) {
	passed := uptime - t.uptime
	switch {
	case process != t.process:
		n.witness.run, n.pulseDue = 0, true // which answers its roll call
	case passed <= 0:
		return
	case passed > (n.now-t.at)*9/8+n.opts.Lease:
		n.witness.run = 0
		n.callRoll()
	case passed > n.opts.Lease/2:
		n.witness.run = 0
	}
	t.process, t.uptime, t.at = process, uptime, n.now
}

func (n *Node) compareHistories(c *contact, ours bool) (agreed bool, err error) {
	agreed = true
	for _, e := range n.witness.told {
		known := n.witness.book.Of(e.Node)
		switch relation := known.Compare(e.History); {
		case e.Node == n.id && (relation == lineage.Later || relation == lineage.Detached && len(known.Runs) == 0):
			return false, fmt.Errorf("%w: the node at %s knows of later writes that it had made", errRolledBack, c.address)
		case relation == lineage.Forked && ours:
			n.noteFork(c, e.Node)
			agreed = false
		case relation == lineage.Detached && len(known.Runs) > 0:
			agreed = false // it sends more once it has heard how much this node knows
		}
	}
	return agreed, nil
}

// learnHistories takes a contact's word. A node that is new takes only its leader's, or it
// could come to side with a member that the cluster has left behind.
func (n *Node) learnHistories(c *contact) {
	s := n.raft.Status(controlGroup)
	isNew := !s.Hosted || s.Hollow
	if isNew && s.Leader != c.id {
		return
	}
	for _, e := range n.witness.told {
		if isNew || n.isMember(e.Node) {
			n.witness.book.Learn(e)
		}
	}
}

// callRoll keeps the node out of its Raft groups until every member has said what it knows of
// it, or has been silent for a lease.
func (n *Node) callRoll() {
	if n.journal == nil || !guard.RollCall.On() || !guard.Lineage.On() {
		return
	}
	n.witness.rollCall = n.clock.Uptime() + n.opts.Lease
	for _, c := range n.all {
		c.testimony.answered = false
	}
}

// callingRoll reports whether it still waits.
func (n *Node) callingRoll() bool {
	if n.witness.rollCall == 0 {
		return false
	}
	for c := range n.peers {
		if !c.testimony.answered && n.now < n.witness.rollCall {
			return true
		}
	}
	n.witness.rollCall, n.pulseDue = 0, true
	return false
}

// awaitRoll is a step meanwhile. Its frames answer the roll calls of others.
func (n *Node) awaitRoll() error {
	n.excuseAll()
	if n.leaving.Load() {
		n.leave("")
	}
	if n.now < n.nextTick {
		return nil
	}
	n.nextTick = n.now + n.tick()
	for c := range n.peers {
		n.begin(c)
	}
	n.tickOrders()
	n.publishStatus()
	return n.greet()
}
