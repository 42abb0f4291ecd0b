package session

import (
	"errors"
	"sync"
	"sync/atomic"
	"time"

	"github.com/holdfast-mqtt/holdfast/internal/base/clock"
	"github.com/holdfast-mqtt/holdfast/internal/base/packet"
	"github.com/holdfast-mqtt/holdfast/internal/mqtt/delivery"
	"github.com/holdfast-mqtt/holdfast/internal/mqtt/quota"
	"github.com/holdfast-mqtt/holdfast/internal/mqtt/turn"
	"github.com/holdfast-mqtt/holdfast/internal/storage/shard"
	"github.com/holdfast-mqtt/holdfast/internal/storage/store"
)

// Draft is a proposal, and the replies that it makes true.
type Draft struct {
	delivery.Proposal
	// Receipt says that a reply acknowledges a publish.
	Receipt bool

	// These are the attachment's.

	// Forwards says that its records hold messages which their shard is to send on.
	Forwards bool
	// Pushed says that its first records have been proposed already.
	Pushed bool

	replies    []byte
	replyCount int
	promised   quota.Promises
	effects    []func(*turn.Turn)
	// barrier says that the connection's continuation follows it.
	barrier bool
	// needsSync says that its replies must hold through a power cut.
	needsSync bool
	// syncing says that it is committed, and waits for its sync.
	syncing bool
}

var draftPool = sync.Pool{New: func() any { return new(Draft) }}

// HasReplies reports whether the client is to be sent anything.
func (d *Draft) HasReplies() bool { return len(d.replies) > 0 }

// OnCommit has something done, with the connection locked, once the draft is committed.
func (d *Draft) OnCommit(effect func(*turn.Turn)) { d.effects = append(d.effects, effect) }

// release gives up the room that was kept for the records.
func (d *Draft) release(quotas *quota.Set) {
	d.Release()
	d.promised.Release(quotas)
}

func (d *Draft) recycle() {
	if cap(d.Records.Bytes)+cap(d.replies)+cap(d.Addressed) <= 2*delivery.MaxProposal {
		d.Reset()
		*d = Draft{Proposal: d.Proposal, replies: d.replies[:0]}
		draftPool.Put(d)
	}
}

// bufferBytes leaves out a large record, which is counted as on its way to the log.
func (d *Draft) bufferBytes() int64 {
	if d == nil {
		return 0
	}
	return int64(min(len(d.Records.Bytes)+len(d.Addressed)+d.OfferedBytes, delivery.MaxProposal) + len(d.replies))
}

// Journal is a connection's place in the log. It commits one draft at a time and gathers the next
// meanwhile, which keeps its records and its replies in order whichever goroutines run it. The
// connection's lock guards it.
//
// Where commits are not synced, a power cut takes the broker back a moment, while its clients
// remember. A PUBACK may be sent regardless, as that is the risk that the mode takes. Every other
// reply waits for a sync after its commit: those of QoS 2, and those that tell a client which
// session and subscriptions it has.
type Journal struct {
	conn             *Conn
	committing, next *Draft
	since            clock.Time // when the first was proposed
	done             uint64     // how many have been committed
	drafted          int        // its part of the node's count

	// then continues a packet that others must not overtake, once all before it
	// is committed. Nothing but a ping is read until it has.
	then func(*turn.Turn)
	// until, unless nil, is what it waits for instead.
	until func(*turn.Turn) bool

	outcome  atomic.Int32 // of the draft that is being committed
	failed   bool
	unsynced bool // a power cut could undo what has been committed
}

// The outcomes.
const (
	undecided int32 = iota
	committed
	deposed
	stopped
)

// Draft returns the one that is being gathered.
func (j *Journal) Draft() *Draft {
	if j.next == nil {
		j.next = draftPool.Get().(*Draft)
	}
	return j.next
}

// Drafts returns the one that is being committed, and the one that is being gathered. Either may be nil.
func (j *Journal) Drafts() (committing, next *Draft) { return j.committing, j.next }

// Done returns the number of drafts that have been committed.
func (j *Journal) Done() uint64 { return j.done }

// Mark returns what that will be once all that has been recorded so far is.
func (j *Journal) Mark() uint64 {
	return j.done + store.Bit(j.committing != nil) + store.Bit(j.next != nil && !j.next.Empty())
}

// Unsynced says that records which the connection relies on were committed by another.
func (j *Journal) Unsynced() { j.unsynced = j.conn.server.router.Syncer != nil }

func (j *Journal) idle() bool { return j.committing == nil && j.next == nil }

// Full reports whether the draft takes no more publishes. One that both forwards messages and has
// addressed records does not: a crash could lose those and keep the rest, and what was forwarded
// would then overtake what the client sends again.
func (j *Journal) Full() bool {
	d := j.next
	return d != nil && (d.Size()+len(d.replies) >= delivery.MaxProposal || d.Forwards && len(d.Addressed) > 0)
}

// slowCommit is how long a commit takes before the connection is read on past a
// full draft, so that the client's pings are answered.
const slowCommit = 500 * time.Millisecond

// Record adds a record for the connection's own shard to the draft. It is generic so that r stays
// on the stack.
func Record[R interface{ Append([]byte) []byte }](j *Journal, r R) { shard.Add(&j.Draft().Records, r) }

// ack adds a PUBACK, PUBREC, PUBREL or PUBCOMP to the draft.
func (j *Journal) ack(kind packet.Type, id uint16, code packet.Code) {
	d := j.Draft()
	ack := packet.Ack{Type: kind, ID: id, Code: code}
	d.replies = ack.Append(d.replies, j.conn.peer.Version)
	d.replyCount++
	d.needsSync = d.needsSync || kind != packet.PUBACK
	d.Receipt = d.Receipt || kind == packet.PUBACK || kind == packet.PUBREC
}

// after runs then once all that has been recorded is committed.
func (j *Journal) after(then func(*turn.Turn)) {
	d := j.Draft()
	d.barrier = true
	d.needsSync = d.needsSync || j.conn.phase < closing
	j.then = then
}

// when runs then once a condition holds, which may be now. It is tested in each run.
func (j *Journal) when(t *turn.Turn, until func(*turn.Turn) bool, then func(*turn.Turn)) {
	j.then, j.until = then, until
	j.poll(t)
}

func (j *Journal) poll(t *turn.Turn) {
	if j.until != nil && j.until(t) {
		j.proceed(t)
	}
}

func (j *Journal) proceed(t *turn.Turn) {
	then := j.then
	j.then, j.until = nil, nil
	if then != nil {
		then(t)
	}
}

// cancel drops the continuation.
func (j *Journal) cancel() {
	j.then, j.until = nil, nil
	for _, d := range []*Draft{j.committing, j.next} {
		if d != nil {
			d.barrier = false
		}
	}
}

// submit proposes the draft, unless another is being committed. One that needs no commit is done
// at once, and submit then reports whether the connection may be able to go on.
func (j *Journal) submit(t *turn.Turn) (again bool) {
	c, d := j.conn, j.next
	if d == nil || j.committing != nil {
		return false
	}
	j.next = nil
	d.Records.End()
	if c.attachment != nil && c.attachment.Commit(t, d, d.needsSync && j.unsynced) {
		j.committing, j.since = d, t.Now
		return false
	}
	again = d.barrier || len(d.effects) > 0 || c.in.stalled || c.publisher.holding() || c.phase == closing
	j.fulfil(t, d)
	return again
}

func (j *Journal) fulfil(t *turn.Turn, d *Draft) {
	j.conn.out.Reply(t, d.replies, d.replyCount)
	d.release(j.conn.server.router.Quotas)
	for _, effect := range d.effects {
		effect(t)
	}
	barrier := d.barrier
	d.recycle()
	if barrier {
		j.proceed(t)
	}
}

// Committed implements [commit.Proposer].
func (j *Journal) Committed(err error) {
	switch {
	case err == nil:
		j.outcome.Store(committed)
	case errors.Is(err, delivery.ErrDeposed):
		j.outcome.Store(deposed)
	default:
		j.outcome.Store(stopped)
	}
	j.conn.server.router.Scheduler.Wake(&j.conn.task)
}

// collect acts on the outcome of the draft that is being committed, if it has one. If that has
// failed, it returns why the connection must end.
func (j *Journal) collect(t *turn.Turn) *packet.Error {
	d := j.committing
	if d == nil {
		return nil
	}
	switch j.outcome.Swap(undecided) {
	case committed:
		if !d.Empty() && d.OfferedBytes == 0 && !d.Confirm && !d.Forwards && !d.syncing {
			j.conn.server.router.Pace.Committed(j.since, t.Now)
		}
		if !j.awaitSync(t) {
			j.committing = nil
			j.done++
			j.fulfil(t, d)
		}
	case deposed:
		j.fail()
		return ErrCutOff
	case stopped:
		j.fail()
		return delivery.ErrStorage
	}
	return nil
}

func (j *Journal) fail() {
	for _, d := range []*Draft{j.committing, j.next} {
		if d != nil {
			d.release(j.conn.server.router.Quotas)
		}
	}
	j.committing, j.next, j.then, j.until = nil, nil, nil, nil
	j.failed, j.unsynced = true, false
}

// awaitSync reports whether the draft that has been committed has yet to be synced. If
// so, the journal is told again once it has been.
func (j *Journal) awaitSync(t *turn.Turn) bool {
	syncer, d := j.conn.server.router.Syncer, j.committing
	if syncer == nil {
		return false
	}
	if d.needsSync && !d.syncing {
		d.syncing = true
		syncer.Await(j)
		t.HandOff()
		return true
	}
	// The record behind a later reply may be here, as a retained message's is.
	j.unsynced = !d.syncing
	return false
}

// recount tells the node of a draft that is left waiting behind a commit. One
// is small, but when storage is slow every publisher has one.
func (j *Journal) recount() {
	size := 0
	if j.next != nil {
		size = j.next.Size()
	}
	// What a shard is to send on is in the memory of every replica, until it has.
	if d := j.committing; d != nil && d.Forwards && len(d.Records.Bytes) > delivery.MaxProposal {
		size += len(d.Records.Bytes)
	}
	if size != j.drafted {
		j.conn.server.router.Room.Drafted.Add(int64(size - j.drafted))
		j.drafted = size
	}
}
