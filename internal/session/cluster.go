package session

import (
	"cmp"
	"errors"
	"maps"
	"slices"
	"sync"
	"sync/atomic"

	"github.com/holdfast-mqtt/holdfast/internal/commit"
	"github.com/holdfast-mqtt/holdfast/internal/packet"
	"github.com/holdfast-mqtt/holdfast/internal/shard"
	"github.com/holdfast-mqtt/holdfast/internal/store"
)

// Cluster is what the hub of a cluster's node has in place of a pipeline. It is safe
// for concurrent use, never waits, and calls nothing but a proposer.
type Cluster interface {
	// Propose copies a proposal. who, which may be nil, hears nil once it is safe, or
	// else [ErrDeposed]. What goes to one destination arrives there in order.
	Propose(p *Proposal, who commit.Proposer)
	// Flush has what was proposed sent on, and Pending returns its bytes.
	Flush()
	Pending() int64

	// Leased reports whether an incarnation of this node holds a lease, by its own clock.
	Leased(incarnation uint64) bool
	// Vouched reports whether no SUBACK can have been sent without this node before anything
	// that a shard which it serves has applied, so that the node matches that rightly. If
	// not, that is so once any proposal made from now on is safe.
	Vouched(shard int) bool
	// Problem says why the node does not serve.
	Problem() string

	// Announce tells the other nodes of a route of a clean session, and keeps f.
	Announce(incarnation uint64, f *shard.Fact)
	// Send copies a message, in two parts, for the [Hub.Receive] of an incarnation. It
	// arrives once and in order, unless either incarnation ends.
	Send(from, to uint64, head, rest []byte)
	// Backlog returns the bytes of those that have yet to arrive.
	Backlog(to uint64) int
}

// Tenure is the right by which something is proposed. Term is zero for what any node
// may propose, and otherwise that in which this one serves the shard.
type Tenure struct {
	Incarnation uint64
	Shard       int
	Term        uint64
}

// Proposal is some changes to a cluster.
type Proposal struct {
	Tenure Tenure
	// Parcels are records for any shard, or messages for any incarnation, which may
	// name some Bodies. [Proposal.Destinations] reads them.
	Parcels []byte
	Bodies  Bodies
	// Records are for the tenure's shard. They follow the parcels, and take effect
	// together, or if the tenure has ended, not at all.
	Records []byte
	// Confirm makes it wait until every node has the routes and retained messages that
	// it, and the node's clean sessions before it, have changed.
	Confirm bool
}

// ErrDeposed is the outcome of a proposal whose tenure has ended. It may or may not
// have taken effect.
var ErrDeposed = errors.New("this node no longer serves the shard")

var errMoved = packet.Errorf(packet.ServerUnavailable, "the session is moving to another node; connect again")

// member is what a hub keeps only in a cluster.
type member struct {
	Cluster
	hub *Hub

	incarnation atomic.Uint64            // zero unless the node serves
	version     atomic.Uint64            // of the cluster
	everywhere  [shard.Count]atomic.Bool // each member has a replica of the shard
	lagging     [shard.Count]atomic.Bool // this node's replica is
	live        atomic.Pointer[[]uint64]
	servers     [shard.Count]atomic.Uint64
	pumps       [shard.Count]atomic.Pointer[pump] // nil where it does not serve
	lastID      atomic.Uint64                     // of a clean session or a link

	stranded stranded

	jam    jam
	guests registry // the clients of its clean sessions

	mu    sync.Mutex // a leaf
	clean map[shard.ID]*Conn
	links map[linkKey]*link
	remotes

	seen [shard.Count]uint64 // of each outbox; the stepping goroutine's
}

func newMember(h *Hub) *member {
	m := &member{Cluster: h.Cluster, hub: h, clean: map[shard.ID]*Conn{}, links: map[linkKey]*link{}}
	m.far = map[shard.ID]*subscriber{}
	m.live.Store(new([]uint64))
	return m
}

func (m *member) isLive(incarnation uint64) bool { return slices.Contains(*m.live.Load(), incarnation) }

// tenure returns the node's in a shard, whose Term is zero if it has none.
func (m *member) tenure(part int) Tenure {
	if p := m.pumps[part].Load(); p != nil {
		return p.tenure
	}
	return Tenure{Incarnation: m.incarnation.Load(), Shard: part}
}

// serves reports whether the sessions of a shard are this node's to look after.
func (h *Hub) serves(part int) bool { return h.member == nil || h.member.pumps[part].Load() != nil }

// address appends records for a shard to some that [Turn.propose] will be given.
func (h *Hub) address(dst []byte, part int, records []byte) []byte {
	if h.member == nil {
		return append(dst, records...)
	}
	return appendParcel(dst, uint64(part), records)
}

func appendParcel(dst []byte, to uint64, contents []byte) []byte {
	return store.AppendBytes(store.AppendUint(dst, to), contents)
}

func (t *Turn) proposeInCluster(p Proposal, who commit.Proposer) {
	t.proposal, t.proposed = p, true
	t.hub.member.Propose(&t.proposal, who)
	t.proposal = Proposal{}
}

// The methods below are how a node tells its hub of the cluster. They have one caller,
// the goroutine that applies.

// Join says that the node serves, as an incarnation.
func (h *Hub) Join(_ *Turn, incarnation uint64) { h.member.incarnation.Store(incarnation) }

// Leave says that its incarnation has ended, after each of its tenures. So does every
// connection.
func (h *Hub) Leave(t *Turn) {
	m := h.member
	m.incarnation.Store(0)
	for part := range m.guests {
		m.guests.abandon(t, part)
	}
	for _, c := range h.connections() {
		c.kicked.Store(errMoved)
		t.schedule(&c.task)
	}
	m.resetLinks(func(uint64) bool { return true })
}

// Members says which incarnations there are. It keeps the list.
func (h *Hub) Members(t *Turn, live []uint64) {
	m := h.member
	old := *m.live.Swap(&live)
	if !slices.ContainsFunc(old, func(incarnation uint64) bool { return !m.isLive(incarnation) }) {
		return
	}
	m.resetLinks(func(peer uint64) bool { return !m.isLive(peer) })
	for part := range shard.Count {
		if h.serves(part) {
			h.attend(t.now, h.State.Claimed(part, func(holder shard.ID) bool { return !m.isLive(holder.Incarnation()) }))
		}
	}
}

// Agree says which version the cluster is at, and of which shards every member has a replica.
func (h *Hub) Agree(version uint64, everywhere [shard.Count]bool) {
	h.member.version.Store(version)
	for part, all := range everywhere {
		h.member.everywhere[part].Store(all)
	}
}

// Locate says which incarnation serves a shard, or with zero, that none does.
func (h *Hub) Locate(_ *Turn, part int, incarnation uint64) {
	h.member.servers[part].Store(incarnation)
	if incarnation == 0 {
		h.member.strand()
	} else {
		h.member.forgetReports(part)
	}
}

// Serve starts a tenure. The connections of the one before have all ended by now.
func (h *Hub) Serve(t *Turn, part int, term uint64) {
	m := h.member
	p := newPump(h, Tenure{m.incarnation.Load(), part, term})
	h.State.Serve(part, true)
	m.pumps[part].Store(p)
	t.schedule(&p.task)
	h.attend(t.now, h.State.ClientIDs(part))
}

// Depose ends a tenure, and the connections of its sessions.
func (h *Hub) Depose(t *Turn, part int) {
	h.member.pumps[part].Swap(nil).stop()
	h.State.Serve(part, false)
	h.clients.abandon(t, part)
}

// Learn takes a route or a retained message that another node, or a shard, has made.
func (h *Hub) Learn(f *shard.Fact) {
	if f.Subscriber == 0 {
		h.retained.Set(f.Name, f.Retained)
	} else {
		h.member.learnRoute(f)
	}
}

// The messages between hubs, in the fields of package store.
//
//	| msgPublish | records: a Publish, perhaps within a Once |
//	| msgWant | holder | client id | the records of its user and its will, if any |
//	| msgGranted, msgRefused, msgDenied or msgEvict | holder | client id |
//	| msgFull | queue | is full | messages | bytes |
//	| msgWaiting | queue |
//	| msgOpen | link | remote address | seat | user, unless it is anonymous |
//	| msgData | link | bytes |   | msgCredit | link | n |   | msgSignal | link | signal |
//
// A link is its number, doubled, plus one if the sender opened it.
const (
	msgPublish = iota + 1
	msgWant
	msgGranted
	msgRefused
	msgEvict
	msgFull
	msgWaiting
	msgOpen
	msgData
	msgCredit
	msgSignal
	msgDenied
)

func (m *member) tell(to uint64, rest []byte, numbers ...uint64) {
	m.Send(m.incarnation.Load(), to, store.AppendUint(make([]byte, 0, 32), numbers...), rest)
}

// Receive takes a message from the hub of an incarnation, borrowing it.
func (h *Hub) Receive(t *Turn, from uint64, message []byte) error {
	m, d := h.member, store.NewDecoder(message)
	switch kind := d.Uint(); kind {
	case msgPublish:
		return shard.ReadPublishes(d.Rest(), &m.seen, &t.received, func() { m.deliver(t) })
	case msgWant:
		if w := (claimant{holder: shard.ID(d.Uint()), clientID: d.Text(), records: slices.Clone(d.Rest())}); d.Err() == nil {
			m.onWant(t, &w)
		}
	case msgGranted, msgRefused, msgDenied, msgEvict:
		m.onAnswer(t, kind, shard.ID(d.Uint()), d.Text())
	case msgFull:
		m.onFull(t, from, shard.ID(d.Uint()), d.Bool(), store.Depth{Messages: int64(d.Uint()), Bytes: int64(d.Uint())})
	case msgWaiting:
		if s := m.near(shard.ID(d.Uint())); s != nil {
			s.holdsBack(t)
		}
	case msgOpen, msgData, msgCredit, msgSignal:
		m.onLink(t, from, kind, &d)
	default:
		d.Fail()
	}
	return d.Err()
}

// connections returns them in the order that they came.
func (h *Hub) connections() []*Conn {
	h.mu.Lock()
	conns := slices.Collect(maps.Keys(h.conns))
	h.mu.Unlock()
	slices.SortFunc(conns, func(a, b *Conn) int { return cmp.Compare(a.serial, b.serial) })
	return conns
}
