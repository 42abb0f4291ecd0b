package cluster

import (
	"slices"
	"sync/atomic"
	"time"

	"github.com/holdfast-mqtt/holdfast/internal/clock"
	"github.com/holdfast-mqtt/holdfast/internal/guard"
	"github.com/holdfast-mqtt/holdfast/internal/shard"
	"github.com/holdfast-mqtt/holdfast/internal/store"
)

// A lease is no proof after a machine was suspended. Go's time runs on CLOCK_MONOTONIC,
// which leaves that out, and a hypervisor that pauses a machine can stop CLOCK_BOOTTIME and
// the wall clock too. The node then wakes in the very state in which it would be had no time
// passed, so nothing that it can read by itself tells the two apart.
//
// So a proposal is done only once a majority of the control group, asked after it was made,
// has nothing in its logs that this node has not applied. An expulsion from before the
// proposal is in the log of one of them. The question needs no leader and no write, and
// travels with the proposal's own records.
//
//	question = | incarnation | round |
//	answer   = | incarnation | round | the last entry of the control group | broker time, or zero |

// inquiry is how far a node has got with asking. Proposals share a numbered round.
type inquiry struct {
	// The node's lock guards these.
	asked  uint64
	wanted bool // a proposal waits for the next

	vouched atomic.Uint64 // the last round that a majority has answered
	// applied is, for each shard that the node serves, the round for all that it has applied.
	applied [shard.Count]atomic.Uint64
	askedAt time.Duration
	own     answers
}

// answers is what one voter has said.
type answers struct {
	from        uint64 // its Raft id
	round, last uint64 // the latest
	counted     uint64 // the latest round whose entries have been applied here
}

func (a *answers) count(applied uint64) uint64 {
	if a.last <= applied {
		a.counted = a.round
	}
	return a.counted
}

// next returns the round that vouches for what has been matched by now. The node is locked.
func (q *inquiry) next() uint64 {
	q.wanted = true
	return q.asked + 1
}

func (q *inquiry) answered(round uint64) bool {
	return round <= q.vouched.Load() || !guard.RoundTrip.On()
}

// Vouched implements [session.Cluster].
func (n *Node) Vouched(part int) bool { return n.inquiry.answered(n.inquiry.applied[part].Load()) }

// applying notes the round of a batch that a shard is about to apply, if this node serves
// the shard and sent the batch.
func (n *Node) applying(group int, o shard.Origin) {
	if n.shards[group].tenure == 0 || o.Incarnation != n.incarnation {
		return
	}
	n.mu.Lock()
	defer n.mu.Unlock()
	batches := n.streams[group].batches
	at := slices.IndexFunc(batches, func(b *parcel) bool { return b.number == o.Number })
	if at < 0 {
		return
	}
	round := n.inquiry.applied[group].Load()
	for _, p := range batches[at].waiters {
		round = max(round, p.round)
	}
	n.inquiry.applied[group].Store(round)
}

// inquire starts a round if a proposal waits for one, or if the last may have been lost.
func (n *Node) inquire() {
	q := &n.inquiry
	n.mu.Lock()
	open := q.asked > q.vouched.Load()
	due := n.serving && (q.wanted || open && n.now-q.askedAt > n.tick())
	if due {
		q.asked++
		q.wanted = false
	}
	n.mu.Unlock()
	if !due {
		return
	}
	q.askedAt = n.now
	q.own.round, q.own.last = q.asked, n.raft.Status(controlGroup).Last
	voters, _ := n.raft.Members(controlGroup)
	for _, id := range voters {
		if c := n.byID[id]; c != nil && id != n.id {
			n.sendNumbers(c, itemQuestion, n.incarnation, q.asked)
		}
	}
}

// onQuestion answers whoever asks, since it is for that node to judge.
func (n *Node) onQuestion(c *contact, d *store.Decoder) {
	incarnation, round := d.Uint(), d.Uint()
	status := n.raft.Status(controlGroup)
	if d.Err() != nil || status.Last == 0 {
		return
	}
	var now clock.Time
	if n.hasTime() {
		now = n.clock.Now()
	}
	n.sendNumbers(c, itemAnswer, incarnation, round, status.Last, uint64(now))
}

// onAnswer passes over a voter whose time is far ahead. If this node stood still and was
// not expelled for it, what it has stamped since would expire early, and the next grant ends it.
func (n *Node) onAnswer(c *contact, d *store.Decoder) {
	incarnation, round, last, now := d.Uint(), d.Uint(), d.Uint(), clock.Time(d.Uint())
	if d.Err() != nil || incarnation != n.incarnation || now-n.clock.Now() > n.farOff() {
		return
	}
	if c.answers.from != c.id {
		c.answers = answers{from: c.id}
	}
	if round > c.answers.round {
		c.answers.round, c.answers.last = round, last
	}
}

// countAnswers finds the last round that a majority has answered.
func (n *Node) countAnswers() {
	q := &n.inquiry
	if q.asked == q.vouched.Load() {
		return
	}
	applied := n.raft.Status(controlGroup).Applied
	voters, _ := n.raft.Members(controlGroup)
	rounds := make([]uint64, 0, 32)
	for _, id := range voters {
		var round uint64
		if c := n.byID[id]; id == n.id {
			round = q.own.count(applied)
		} else if c != nil && c.answers.from == id {
			round = c.answers.count(applied)
		}
		rounds = append(rounds, round)
	}
	if len(rounds) > 0 {
		q.vouched.Store(max(q.vouched.Load(), clock.Reached(rounds, len(rounds)/2+1)))
	}
}
