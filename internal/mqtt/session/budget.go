package session

import (
	"cmp"
	"container/list"
	"sync"
	"sync/atomic"

	"github.com/holdfast-mqtt/holdfast/internal/base/buffers"
	"github.com/holdfast-mqtt/holdfast/internal/base/clock"
	"github.com/holdfast-mqtt/holdfast/internal/base/config"
	"github.com/holdfast-mqtt/holdfast/internal/base/packet"
	"github.com/holdfast-mqtt/holdfast/internal/mqtt/delivery"
	"github.com/holdfast-mqtt/holdfast/internal/mqtt/turn"
)

// inputBudget is the node's limits.max_partial_bytes: its room for packets that are half read,
// and for publishes that are held. It is safe for concurrent use.
type inputBudget struct {
	scheduler *turn.Scheduler
	limit     int64
	used      atomic.Int64 // by those packets
	held      atomic.Int64
	refused   atomic.Int64 // when it last turned a packet away

	// The first in line is woken as soon as there may be room. The rest look now
	// and then, so a packet that does not fit holds up none that do.
	mu   sync.Mutex
	line list.List // of *turn.Task
}

func (b *inputBudget) wakeFirst() {
	b.mu.Lock()
	defer b.mu.Unlock()
	if first := b.line.Front(); first != nil {
		b.scheduler.Wake(first.Value.(*turn.Task))
	}
}

func (b *inputBudget) join(k *turn.Task) *list.Element {
	b.mu.Lock()
	defer b.mu.Unlock()
	return b.line.PushBack(k)
}

func (b *inputBudget) leave(place *list.Element) {
	b.mu.Lock()
	b.line.Remove(place)
	b.mu.Unlock()
	b.wakeFirst() // there may be room for it too
}

// reserve takes room for a whole packet, so that one that is let in can always
// finish. It gives no packet more than half of what is free, so that large
// ones leave room for smaller.
func (b *inputBudget) reserve(size int, now clock.Time) bool {
	for n := int64(size); ; {
		used := b.used.Load()
		if used > 0 && n > (b.limit-used)/2 {
			b.refused.Store(int64(now))
			return false
		}
		if b.used.CompareAndSwap(used, used+n) {
			return true
		}
	}
}

// couldHold reports false if a packet would have to wait for storage once it was read, and
// find no room to. It is better left unread than its connection ended.
func (s *Server) couldHold(size int, now clock.Time) bool {
	behind := s.router.Room.Behind()
	if size > delivery.MaxProposal {
		var stop bool
		behind, stop = s.Backend.Crowded(now)
		if stop {
			return false
		}
	}
	held := s.input.held.Load()
	return held == 0 || held+s.input.used.Load()+int64(size) <= s.input.limit/4*3 || !behind
}

const (
	// ReadSize is the most that a driver should pass to one [Conn.Receive]. A
	// connection that has been paused can hold that much, outside any budget.
	ReadSize = 32 << 10

	// freePartial is the size up to which a half-read packet needs no budget.
	freePartial = 4 << 10

	// partialProgress is how much more of a packet must come in each connect
	// time-out, if it is to keep room that others are waiting for.
	partialProgress = 32 << 10
)

// input is what a connection has read and not yet handled.
type input struct {
	buf     []byte
	stalled bool // buf starts with a packet that has to wait
	clogged bool // because the peer is not reading its replies
	paused  bool
	leaving bool
	ended   bool

	large *largeInput // nil until a packet has needed the budget
}

// largeInput is how a half-read packet stands with the budget.
type largeInput struct {
	reserved   int        // budget held for it
	progress   int        // how much of it had come
	progressAt clock.Time // at this time
	wantedAt   clock.Time // when room was first refused; zero if it is not wanted
	retry      clock.Time
	place      *list.Element // in the budget's line
}

// reserved returns the budget that is held for the half-read packet in buf.
func (in *input) reserved() int {
	if in.large == nil {
		return 0
	}
	return in.large.reserved
}

func (in *input) wantsRoom() bool { return in.large != nil && in.large.wantedAt != 0 }

// takeWanted returns since when room has been wanted, or zero, and forgets that.
func (in *input) takeWanted() (since clock.Time) {
	if in.large != nil {
		since, in.large.wantedAt = in.large.wantedAt, 0
	}
	return since
}

// keep adds bytes to buf. A packet that has its room in the budget is copied once, unless it is
// larger than a lent buffer: then buf grows only as it arrives.
func (in *input) keep(data []byte) {
	need := len(in.buf) + len(data)
	if need > cap(in.buf) && need > buffers.Least {
		in.buf = buffers.Move(in.buf, max(need, min(max(2*need, buffers.Most), in.reserved())))
	}
	in.buf = append(in.buf, data...)
}

func (in *input) deadline(limits *config.Limits) clock.Time {
	switch {
	case in.reserved() > 0:
		return in.large.progressAt.Add(limits.ConnectTimeout)
	case in.wantsRoom():
		return in.large.retry
	}
	return clock.Never
}

// expect makes room for the rest of a packet, or stalls until there is some.
func (in *input) expect(t *turn.Turn, s *Server, size int, wantedAt clock.Time) {
	if size <= freePartial || in.reserved() > 0 {
		return
	}
	if in.large == nil {
		in.large = new(largeInput)
	}
	l := in.large
	if s.couldHold(size, t.Now) && s.input.reserve(size, t.Now) {
		l.reserved, l.progress, l.progressAt = size, 0, t.Now
		return
	}
	in.stalled = true
	l.wantedAt = cmp.Or(wantedAt, t.Now)
	l.retry = t.RetryAt(l.wantedAt)
}

func (in *input) unreserve(b *inputBudget) {
	if size := in.reserved(); size > 0 {
		b.used.Add(-int64(size))
		in.large.reserved = 0
		b.wakeFirst()
	}
}

// standInLine joins or leaves the line for room in the budget.
func (in *input) standInLine(b *inputBudget, k *turn.Task, wanted bool) {
	switch l := in.large; {
	case l == nil:
	case wanted && l.place == nil:
		l.place = b.join(k)
	case !wanted && l.place != nil:
		b.leave(l.place)
		l.place = nil
	}
}

var errPartial = packet.Errorf(packet.QuotaExceeded, "a half-sent packet stalled while limits.max_partial_bytes was used up")

// hogs reports whether the connection sits on room which others want.
func (in *input) hogs(b *inputBudget, limits *config.Limits, now clock.Time) bool {
	if in.reserved() == 0 || now <= in.deadline(limits) {
		return false
	}
	wanted := clock.Time(b.refused.Load()).Add(4*turn.SlowestRetry) > now
	if wanted && len(in.buf)-in.large.progress < partialProgress {
		return true
	}
	in.large.progress, in.large.progressAt = len(in.buf), now
	return false
}
