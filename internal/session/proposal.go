package session

import (
	"sync"
	"time"

	"github.com/holdfast-mqtt/holdfast/internal/clock"
	"github.com/holdfast-mqtt/holdfast/internal/commit"
	"github.com/holdfast-mqtt/holdfast/internal/guard"
	"github.com/holdfast-mqtt/holdfast/internal/packet"
	"github.com/holdfast-mqtt/holdfast/internal/shard"
)

// proposal is a run of records, and the replies that they make true.
type proposal struct {
	records    []byte
	replies    []byte
	replyCount int
	// completed is the last record, while more deliveries may join its run.
	completed shard.Complete
	// barrier says that the connection's continuation follows this proposal.
	barrier bool
	// needsSync says that its replies must hold through a power cut.
	needsSync bool
	// pushed says that its first records are in the pipeline already.
	pushed bool
	// syncing says that it is committed, and waits for its sync.
	syncing  bool
	overflow overflow
	promised promises

	// The rest is for a cluster. See [Proposal].
	parcels []byte
	bodies  Bodies
	confirm bool
	receipt bool    // a reply acknowledges a publish
	posted  bool    // its records add to the outbox
	claims  []claim // of its parcels
	effects []func()
}

// maxProposal is the size at which a connection stops reading until the commit
// before it is done. One packet may take a proposal past it.
const maxProposal = 128 << 10

var proposalPool = sync.Pool{New: func() any { return new(proposal) }}

// size returns the bytes that its records will take, wherever they go.
func (p *proposal) size() int { return len(p.records) + len(p.parcels) + p.bodies.bytes }

// release gives up the room that was kept for the records.
func (p *proposal) release(h *Hub) {
	releaseClaims(p.claims)
	p.promised.release(&h.quotas)
}

func (p *proposal) recycle() {
	if cap(p.records)+cap(p.replies)+cap(p.parcels) <= 2*maxProposal {
		*p = proposal{records: p.records[:0], parcels: p.parcels[:0], replies: p.replies[:0]}
		proposalPool.Put(p)
	}
}

// proposals is a connection's place in the log. It commits one proposal at a
// time and gathers the next meanwhile, which keeps its records and its replies
// in order whichever goroutines run it.
type proposals struct {
	committing, next *proposal
	since            clock.Time // when the first was proposed
	done             uint64     // how many have been committed
	failed           bool
	unsynced         bool      // a power cut could undo one of those
	gate             *sendGate // nil until a delivery has waited for a sync

	// then continues a packet that others must not overtake, once all before it
	// is committed. Nothing but a ping is read until it has.
	then func(*Turn)
	// elsewhere says that it waits for another node first.
	elsewhere bool
}

// draft returns the proposal that is being gathered.
func (l *proposals) draft() *proposal {
	if l.next == nil {
		l.next = proposalPool.Get().(*proposal)
	}
	return l.next
}

// draftNumber returns what done will be once the draft is committed.
func (l *proposals) draftNumber() uint64 {
	if l.committing != nil {
		return l.done + 2
	}
	return l.done + 1
}

// push proposes the records of the draft ahead of their turn. Its replies still
// wait for them.
func (l *proposals) push(t *Turn) {
	if p := l.next; p != nil && len(p.records) > 0 {
		t.propose(p.records, nil)
		p.records, p.pushed = p.records[:0], true
	}
}

func (l *proposals) idle() bool { return l.committing == nil && l.next == nil }

// full reports whether the draft takes no more publishes. One that has turned from parcels
// to the outbox does not: a failover could lose the parcels and keep the outbox, and what
// was posted would then overtake what the client sends again.
func (l *proposals) full() bool {
	p := l.next
	return p != nil && (p.size()+len(p.replies) >= maxProposal || p.posted && len(p.parcels) > 0)
}

// slowCommit is how long a commit takes before the connection is read on past a
// full draft, so that the client's pings are answered.
const slowCommit = 500 * time.Millisecond

// record adds a record to the draft. It is generic so that r stays on the stack.
func record[R interface{ Append([]byte) []byte }](c *Conn, r R) {
	p := c.log.draft()
	p.records = r.Append(p.records)
}

// complete records the end of a stored delivery. A burst of acknowledgements in
// order makes one record.
func (c *Conn) complete(serial shard.Serial) {
	p := c.log.draft()
	if run := &p.completed; serial != run.First+shard.Serial(run.Count) || run.Count == 0 || run.Count == shard.Lap {
		p.endRun()
		*run = shard.Complete{Session: c.stored.ID(), First: serial}
	}
	p.completed.Count++
}

func (p *proposal) endRun() {
	if p.completed.Count > 0 {
		p.records = p.completed.Append(p.records)
		p.completed.Count = 0
	}
}

// ack adds a PUBACK, PUBREC, PUBREL or PUBCOMP to the draft.
func (c *Conn) ack(kind packet.Type, id uint16, code packet.Code) {
	p := c.log.draft()
	ack := packet.Ack{Type: kind, ID: id, Code: code}
	p.replies, p.replyCount = ack.Append(p.replies, c.version), p.replyCount+1
	p.needsSync = p.needsSync || kind != packet.PUBACK
	p.receipt = p.receipt || kind == packet.PUBACK || kind == packet.PUBREC
}

// after runs then once all that has been recorded is committed.
func (c *Conn) after(then func(*Turn)) {
	p := c.log.draft()
	p.barrier = true
	p.needsSync = p.needsSync || c.phase < closing
	c.log.then = then
}

// afterOthers is after, once the connection's claim is granted and its seats agree.
func (c *Conn) afterOthers(then func(*Turn)) { c.log.then, c.log.elsewhere = then, true }

// mustCommit reports whether the replies of a proposal have something to wait for. In a
// cluster even a message that matched nothing must be known to have missed no route.
func (c *Conn) mustCommit(p *proposal) bool {
	if m := c.hub.member; m != nil {
		return len(p.records)+len(p.parcels) > 0 || p.confirm || p.receipt && guard.RoundTrip.On() || len(p.replies) > 0 && !m.Leased(c.tenure.Incarnation)
	}
	return len(p.records) > 0 || p.pushed || p.overflow.conn != nil || p.needsSync && c.log.unsynced
}

// submit proposes the draft, unless another is being committed. A draft with no
// records needs no commit: submit then reports that the connection may be able
// to go on.
func (c *Conn) submit(t *Turn) (again bool) {
	p := c.log.next
	if p == nil || c.log.committing != nil {
		return false
	}
	c.log.next = nil
	if p.endRun(); c.mustCommit(p) {
		c.log.committing, c.log.since = p, t.now
		c.propose(t, p)
		return false
	}
	again = p.barrier || len(p.effects) > 0 || c.in.stalled || c.held.list.Len() > 0
	c.fulfil(t, p)
	return again
}

func (c *Conn) fulfil(t *Turn, p *proposal) {
	c.out.write(t, p.replies, p.replyCount)
	p.release(c.hub)
	for _, effect := range p.effects {
		effect()
	}
	barrier := p.barrier
	p.recycle()
	if then := c.log.then; barrier && then != nil {
		c.log.then = nil
		then(t)
	}
}

// The values of Conn.outcome.
const (
	undecided int32 = iota
	committed
	failed
)

// Committed implements [commit.Proposer].
func (c *Conn) Committed(err error) {
	if err == nil {
		c.outcome.Store(committed)
	} else {
		c.outcome.Store(failed)
	}
	c.hub.wake(&c.task)
}

var errStorage = packet.Errorf(packet.ServerUnavailable, "the broker's storage has failed")

// commitFailure returns what it means that a proposal has failed.
func (h *Hub) commitFailure() *packet.Error {
	if h.member != nil {
		return errMoved
	}
	return errStorage
}

// collect acts on the outcome of the proposal being committed, if it has one.
func (c *Conn) collect(t *Turn) {
	p := c.log.committing
	if p == nil {
		return
	}
	switch c.outcome.Swap(undecided) {
	case committed:
		if c.log.awaitSync(t, c) {
			return
		}
		c.log.committing = nil
		c.log.done++
		c.fulfil(t, p)
	case failed:
		p.release(c.hub)
		if c.log.next != nil {
			c.log.next.release(c.hub)
		}
		c.log = proposals{failed: true}
		c.abandonHeld(t)
		c.close(c.hub.commitFailure())
	}
}

// propose has the connection told when the replies of a proposal may be sent.
func (c *Conn) propose(t *Turn, p *proposal) {
	switch m := c.hub.member; {
	case m != nil:
		var who commit.Proposer = c
		if p.posted {
			who = m.afterOutbox(c.tenure, c, c.self.id)
		}
		t.proposeInCluster(Proposal{Tenure: c.tenure, Parcels: p.parcels, Bodies: p.bodies, Records: p.records, Confirm: p.confirm}, who)
	case p.overflow.conn == nil:
		t.propose(p.records, c)
	case len(p.records) > 0 || p.pushed:
		t.propose(p.records, &p.overflow)
	default:
		p.overflow.Committed(nil)
	}
}
