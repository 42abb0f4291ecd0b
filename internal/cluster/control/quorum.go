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
//
// A round asks only as many prompt voters as it needs, and first those that are being sent a frame
// anyway. It asks all that are not prompt too, which shows when they are again.
type QuorumReads struct {
	view *view.View
	time *Timekeeper

	mu     sync.Mutex // a leaf; a step may read asked without it
	asked  uint64
	wanted bool // a proposal waits for the next

	confirmed atomic.Uint64 // the last round that a majority has answered
	askedAt   time.Duration
	reliedOn  []uint64          // the prompt voters that the last round has asked
	replies   map[uint64]*reply // by the Raft id of a voter
}

// promptWithin is how soon a voter's reply must count, for a round to rely on it.
const promptWithin = 5 * time.Millisecond

// reply is what one voter has said.
type reply struct {
	round, last uint64 // the latest
	counted     uint64 // the latest round whose entries have been applied here

	asked     uint64        // the latest round that it has been
	owesSince time.Duration // when it was first asked, or last counted, if that is not counted yet
	took      time.Duration // the last time
}

func (r *reply) prompt(now time.Duration) bool {
	return r.took <= promptWithin && (r.counted >= r.asked || now-r.owesSince <= promptWithin)
}

// NewQuorumReads returns those of a node that has made none.
func NewQuorumReads(v *view.View, t *Timekeeper) *QuorumReads {
	return &QuorumReads{view: v, time: t, replies: map[uint64]*reply{}}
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

// Ask starts a round if a proposal waits for one, or if the last may have been lost. It comes once
// a step's other messages have been gathered.
func (q *QuorumReads) Ask(out *Effects) {
	v := q.view
	if !v.Self.Serving || !q.beginRound() {
		return
	}
	q.askedAt = v.Now
	q.reliedOn = q.reliedOn[:0]
	voters, _ := v.Groups.Members(layout.ControlGroup)
	maps.DeleteFunc(q.replies, func(id uint64, _ *reply) bool { return !slices.Contains(voters, id) })
	needed := len(voters)/2 + 1
	if slices.Contains(voters, v.Self.ID) {
		q.note(v.Self.ID, q.asked, v.Control().Last)
		needed--
	}
	out.Wake = out.Wake || needed == 0 // no reply will
	read := &clusterpb.Control{QuorumRead: &clusterpb.QuorumRead{Epoch: v.Self.Epoch, Round: q.asked}}
	for _, free := range []bool{true, false} {
		for _, id := range voters {
			p := v.Peers.ByID(id)
			if id == v.Self.ID || p == nil || p.Carries() != free {
				continue
			}
			switch r := q.replyOf(id); {
			case p.Silent() || !r.prompt(v.Now):
				q.expect(r)
				out.sendAlong(p, read)
			case len(q.reliedOn) < needed:
				q.reliedOn = append(q.reliedOn, id)
				q.expect(r)
				out.sendAlong(p, read)
			}
		}
	}
}

func (q *QuorumReads) beginRound() bool {
	q.mu.Lock()
	defer q.mu.Unlock()
	if !q.wanted && !q.overdue() {
		return false
	}
	q.asked++
	q.wanted = false
	return true
}

func (q *QuorumReads) overdue() bool {
	now := q.view.Now
	if q.asked == q.confirmed.Load() {
		return false
	}
	letDown := slices.ContainsFunc(q.reliedOn, func(id uint64) bool { return !q.replyOf(id).prompt(now) })
	return letDown || now-q.askedAt > q.view.Tick()
}

func (q *QuorumReads) replyOf(voter uint64) *reply {
	r := q.replies[voter]
	if r == nil {
		r = new(reply)
		q.replies[voter] = r
	}
	return r
}

// expect notes that a voter is asked in this round.
func (q *QuorumReads) expect(r *reply) {
	if r.counted >= r.asked {
		r.owesSince = q.view.Now
	}
	r.asked = q.asked
}

// OnRead answers whoever asks, since it is for that node to judge.
func (q *QuorumReads) OnRead(from *view.Peer, m *clusterpb.QuorumRead, out *Effects) {
	if last := q.view.Control().Last; last != 0 {
		answer := &clusterpb.QuorumReply{Epoch: m.Epoch, Round: m.Round, Last: last, Time: int64(q.time.best())}
		out.sendAlong(from, &clusterpb.Control{QuorumReply: answer})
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
	if r := q.replyOf(voter); round > r.round {
		r.round = round
		r.last = last
	}
}

// Count finds the last round that a majority has answered.
func (q *QuorumReads) Count() {
	voters, _ := q.view.Groups.Members(layout.ControlGroup)
	if len(voters) == 0 {
		return
	}
	applied := q.view.Control().Applied
	rounds := make([]uint64, 0, 2*config.MaxNodes)
	for _, id := range voters {
		r := q.replyOf(id)
		if r.last <= applied && r.counted < r.round {
			r.counted = r.round
			r.took = q.view.Now - r.owesSince
			r.owesSince = q.view.Now
		}
		rounds = append(rounds, r.counted)
	}
	q.confirmed.Store(max(q.confirmed.Load(), clock.Reached(rounds, len(rounds)/2+1)))
}

// Reset forgets the replies of a cluster that the node has left behind.
func (q *QuorumReads) Reset() { clear(q.replies) }
