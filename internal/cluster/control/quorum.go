package control

import (
	"maps"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"github.com/holdfast-mqtt/holdfast/internal/base/clock"
	"github.com/holdfast-mqtt/holdfast/internal/base/config"
	"github.com/holdfast-mqtt/holdfast/internal/base/guard"
	"github.com/holdfast-mqtt/holdfast/internal/cluster/clusterpb"
	"github.com/holdfast-mqtt/holdfast/internal/cluster/layout"
	"github.com/holdfast-mqtt/holdfast/internal/cluster/view"
)

// QuorumReads shows that a node has not been expelled without its knowing.
//
// A proposal is done only once a majority of the control group, asked after it was made, has
// nothing in its logs that this node has not applied. An expulsion from before the proposal is in
// the log of one of them. All that is proposed between two steps shares one numbered round.
type QuorumReads struct {
	view *view.View
	time *Timekeeper

	mu     sync.Mutex // a leaf; a step may read asked without it
	asked  uint64
	wanted bool // a proposal waits for the next

	confirmed atomic.Uint64 // the last round that a majority has answered
	askedAt   time.Duration
	replies   map[uint64]reply // by the Raft id of a voter
}

// reply is what one voter has said.
type reply struct {
	round, last uint64 // the latest
	counted     uint64 // the latest round whose entries have been applied here
}

// NewQuorumReads returns those of a node that has made none.
func NewQuorumReads(v *view.View, t *Timekeeper) *QuorumReads {
	return &QuorumReads{view: v, time: t, replies: map[uint64]reply{}}
}

// Next returns the round that covers all that has been matched by now. Any goroutine may call it.
func (q *QuorumReads) Next() uint64 {
	q.mu.Lock()
	defer q.mu.Unlock()
	q.wanted = true
	return q.asked + 1
}

// Confirmed reports whether a majority has answered a round. Any goroutine may call it.
func (q *QuorumReads) Confirmed(round uint64) bool {
	return round <= q.confirmed.Load() || !guard.RoundTrip.On()
}

// Ask starts a round if a proposal waits for one, or if the last may have been lost.
func (q *QuorumReads) Ask(out *Effects) {
	v := q.view
	if !v.Self.Serving || !q.beginRound() {
		return
	}
	q.askedAt = v.Now
	voters, _ := v.Groups.Members(layout.ControlGroup)
	maps.DeleteFunc(q.replies, func(id uint64, _ reply) bool { return !slices.Contains(voters, id) })
	read := &clusterpb.Control{QuorumRead: &clusterpb.QuorumRead{Epoch: v.Self.Epoch, Round: q.asked}}
	for _, id := range voters {
		if id == v.Self.ID {
			q.note(id, q.asked, v.Control().Last)
		} else if p := v.Peers.ByID(id); p != nil {
			out.send(p, read)
		}
	}
}

func (q *QuorumReads) beginRound() bool {
	q.mu.Lock()
	defer q.mu.Unlock()
	overdue := q.asked > q.confirmed.Load() && q.view.Now-q.askedAt > q.view.Tick()
	if !q.wanted && !overdue {
		return false
	}
	q.asked++
	q.wanted = false
	return true
}

// OnRead answers whoever asks, since it is for that node to judge.
func (q *QuorumReads) OnRead(from *view.Peer, m *clusterpb.QuorumRead, out *Effects) {
	if last := q.view.Control().Last; last != 0 {
		answer := &clusterpb.QuorumReply{Epoch: m.Epoch, Round: m.Round, Last: last, Time: int64(q.time.best())}
		out.send(from, &clusterpb.Control{QuorumReply: answer})
	}
}

// OnReply passes over a voter whose time is far ahead. If this node stood still and was not
// expelled for it, what it has stamped since would expire early, and the next grant ends its epoch.
func (q *QuorumReads) OnReply(from *view.Peer, m *clusterpb.QuorumReply) {
	voters, _ := q.view.Groups.Members(layout.ControlGroup)
	ahead := clock.Time(m.Time) - q.time.clock.Now()
	if m.Epoch == q.view.Self.Epoch && m.Round <= q.asked && ahead <= q.time.farOff() && slices.Contains(voters, from.ID) {
		q.note(from.ID, m.Round, m.Last)
	}
}

func (q *QuorumReads) note(voter, round, last uint64) {
	if r := q.replies[voter]; round > r.round {
		q.replies[voter] = reply{round: round, last: last, counted: r.counted}
	}
}

// Count finds the last round that a majority has answered.
func (q *QuorumReads) Count() {
	voters, _ := q.view.Groups.Members(layout.ControlGroup)
	if q.asked == q.confirmed.Load() || len(voters) == 0 {
		return
	}
	applied := q.view.Control().Applied
	rounds := make([]uint64, 0, 2*config.MaxNodes)
	for _, id := range voters {
		r := q.replies[id]
		if r.last <= applied {
			r.counted = r.round
			q.replies[id] = r
		}
		rounds = append(rounds, r.counted)
	}
	q.confirmed.Store(max(q.confirmed.Load(), clock.Reached(rounds, len(rounds)/2+1)))
}

// Reset forgets the replies of a cluster that the node has left behind.
func (q *QuorumReads) Reset() { clear(q.replies) }
