package session

import (
	"maps"
	"slices"
	"sync/atomic"
	"time"

	"github.com/holdfast-mqtt/holdfast/internal/clock"
	"github.com/holdfast-mqtt/holdfast/internal/guard"
	"github.com/holdfast-mqtt/holdfast/internal/packet"
	"github.com/holdfast-mqtt/holdfast/internal/shard"
	"github.com/holdfast-mqtt/holdfast/internal/store"
)

// In a cluster, a clean session is served by the node that it connects to, as a guest.
// Its client id is lent by the server of the id's shard, where it stands in the same
// line as any connection. The claim is stored there with the will, so both outlast the
// guest's node and the server.

// seekEvery is how often a connection looks for a server while its shard has none.
const seekEvery = 40 * time.Millisecond

// guest is a connection's side of its claim.
type guest struct {
	asked           uint64 // the incarnation that has its request
	askAt, giveUpAt clock.Time
	withdraw        bool // its will, as it leaves

	granted, refused atomic.Bool
}

func (m *member) guest(id shard.ID) *Conn {
	m.mu.Lock()
	defer m.mu.Unlock()
	return m.clean[id]
}

// becomeGuest is attach for a clean session in a cluster.
func (c *Conn) becomeGuest(t *Turn) {
	c.guest = &guest{giveUpAt: t.now.Add(c.hub.Limits.ConnectTimeout)}
	c.enrol()
	c.afterOthers(c.welcome)
}

// enrol gives a session that is not stored the ID by which other nodes reach it. It is a
// guest's, or one that was relayed to be resumed, found nothing and has no expiry.
func (c *Conn) enrol() {
	m := c.hub.member
	c.cleanID = shard.CleanID(c.tenure.Incarnation, m.lastID.Add(1))
	m.mu.Lock()
	defer m.mu.Unlock()
	m.clean[c.cleanID] = c
}

func (c *Conn) unenrol() {
	m := c.hub.member
	m.mu.Lock()
	defer m.mu.Unlock()
	delete(m.clean, c.cleanID)
}

var errNoServer = packet.Errorf(packet.ServerUnavailable, "no node serves the shard of this client id now")

// pursueClaim asks for the client id until that is answered, and reports when it is
// granted.
func (c *Conn) pursueClaim(t *Turn) (granted bool) {
	m, g := c.hub.member, c.guest
	if g.granted.Load() {
		return true
	}
	if g.asked != 0 && (g.refused.Swap(false) || !m.isLive(g.asked)) {
		g.asked, g.askAt = 0, t.now.Add(seekEvery/2)
	}
	if server := m.servers[c.tenure.Shard].Load(); g.asked == 0 && server != 0 && t.now >= g.askAt {
		g.asked = server
		want := store.AppendBytes(nil, c.client.id)
		if c.user != (shard.User{}) {
			want = shard.Own{ClientID: c.client.id, User: c.user}.Append(want)
		}
		m.tell(server, append(want, c.hello.will...), msgWant, uint64(c.cleanID))
	}
	if c.retryAt = t.now.Add(seekEvery); t.now > g.giveUpAt || c.kicked.Load() == errShutdown {
		c.close(errNoServer)
	}
	return false
}

// unclaim gives the client id back. The will of a client that was never let in goes too.
func (c *Conn) unclaim() {
	if !c.acked {
		c.unenrol() // its claim may yet land behind this, and is then given back as a stranger's
	}
	r := shard.Unclaim{ClientID: c.client.id, Holder: c.cleanID, WithdrawWill: c.guest.withdraw || !c.acked}
	p := c.log.draft()
	p.parcels = appendParcel(p.parcels, uint64(c.tenure.Shard), r.Append(nil))
}

func (m *member) onAnswer(t *Turn, kind uint64, holder shard.ID, clientID string) {
	c := m.guest(holder)
	switch {
	case c == nil && kind != msgRefused && kind != msgDenied: // it gave up waiting
		t.propose(appendParcel(nil, uint64(shard.Of(clientID)), shard.Unclaim{ClientID: clientID, Holder: holder, WithdrawWill: true}.Append(nil)), nil)
		return
	case c == nil:
		return
	case kind == msgRefused:
		c.guest.refused.Store(true)
	case kind == msgDenied:
		c.kicked.Store(errNotYours)
	case kind == msgEvict: // which shows that it was granted, though the answer may be lost
		c.kicked.CompareAndSwap(nil, errTakenOver)
		fallthrough
	default:
		c.guest.granted.Store(true)
	}
	t.schedule(&c.task)
}

// claimant is a guest of any node, in line for its client id.
type claimant struct {
	holder   shard.ID
	clientID string
	records  []byte // that store its user and its will, if it has them
}

func (m *member) answer(kind uint64, holder shard.ID, clientID string) {
	m.tell(holder.Incarnation(), store.AppendBytes(nil, clientID), kind, uint64(holder))
}

func (m *member) onWant(t *Turn, w *claimant) {
	cl := m.hub.lockClient(&m.hub.clients, w.clientID)
	if cl == nil {
		m.answer(msgRefused, w.holder, w.clientID)
		return
	}
	defer cl.mu.Unlock()
	if m.hub.State.Holder(w.clientID) == w.holder { // from the server before this one
		m.answer(msgGranted, w.holder, w.clientID)
		t.schedule(&cl.task)
	} else {
		cl.line(t, waiter{claimant: w})
	}
}

// lent looks after a client id that a guest has. It reports false if none has, and
// otherwise when to look again.
func (cl *client) lent(t *Turn) (due clock.Time, lent bool) {
	m := cl.hub.member
	if m == nil || cl.tenure.Term == 0 {
		return 0, false
	}
	if w := cl.granting; w != nil {
		cl.granting = nil
		m.answer(msgGranted, w.holder, cl.id)
	}
	holder := cl.hub.State.Holder(cl.id)
	if holder != 0 && m.isLive(holder.Incarnation()) {
		cl.turnAway(t)
	}
	switch {
	case holder == 0:
		return 0, false
	case !m.isLive(holder.Incarnation()), len(cl.waiting) > 0 && !guard.Claim.On():
		cl.leftAt = t.now
		cl.announceUnseen(t, false)
		cl.store(t, nil, shard.Unclaim{ClientID: cl.id, Holder: holder}.Append(nil))
	case len(cl.waiting) == 0 || cl.evicted == holder:
	case t.now <= cl.contested.Add(clock.Tick):
		return cl.contested.Add(clock.Tick), true
	default:
		cl.evicted = holder
		m.answer(msgEvict, holder, cl.id)
	}
	return clock.Never, true
}

// grant stores the claim of the guest that is first in line.
func (cl *client) grant(t *Turn, w *claimant) {
	if !cl.hub.member.isLive(w.holder.Incarnation()) {
		t.schedule(&cl.task)
		return
	}
	records := shard.ClearWill{ClientID: cl.id}.Append(nil)
	if old, _ := cl.hub.State.Client(cl.id); old != nil {
		records = shard.End{Session: old.ID()}.Append(records)
	}
	cl.granting = w
	cl.store(t, nil, shard.Claim{ClientID: cl.id, Holder: w.holder}.Append(append(records, w.records...)))
}

// abandon forgets the clients of a shard, and sends those who have or want their ids away.
func (r *registry) abandon(t *Turn, part int) {
	r[part].mu.Lock()
	clients := r[part].clients
	r[part].clients = nil
	r[part].mu.Unlock()
	for _, id := range slices.Sorted(maps.Keys(clients)) {
		cl := clients[id]
		cl.mu.Lock()
		cl.gone = true
		for _, w := range append(cl.waiting, waiter{cl.holder, cl.granting}) {
			if w.conn != nil {
				w.conn.kicked.Store(errMoved)
				t.schedule(&w.conn.task)
			}
			if w.claimant != nil {
				cl.hub.member.answer(msgRefused, w.claimant.holder, id)
			}
		}
		for _, o := range cl.orders {
			o.done <- ErrDeposed
		}
		cl.waiting, cl.orders = nil, nil
		cl.hub.wheel.Set(&cl.task.timer, clock.Never)
		cl.mu.Unlock()
	}
}
