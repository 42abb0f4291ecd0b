package edge

import (
	"sync"
	"sync/atomic"

	"github.com/holdfast-mqtt/holdfast/internal/cluster/edge/edgepb"
	"github.com/holdfast-mqtt/holdfast/internal/mqtt/delivery"
	"github.com/holdfast-mqtt/holdfast/internal/mqtt/session"
	"github.com/holdfast-mqtt/holdfast/internal/mqtt/tally"
	"github.com/holdfast-mqtt/holdfast/internal/mqtt/turn"
	"github.com/holdfast-mqtt/holdfast/internal/mqtt/writer"
	"github.com/holdfast-mqtt/holdfast/internal/storage/commit"
	"github.com/holdfast-mqtt/holdfast/internal/storage/shard"
	"github.com/holdfast-mqtt/holdfast/internal/storage/store"
)

// links are those of this node's connections. They take what leaders send.
type links struct {
	*view
	router    *delivery.Router
	offers    *offers
	lastID    atomic.Uint64
	largeRoom largeRoom

	mu        sync.Mutex // a leaf
	byHolder  map[shard.ID]*link
	byName    map[string]*attachment   // of those that are served, by client id
	bySession map[shard.ID]*attachment // and by the ID of their subscriber

	out writer.Outgoing // the applying goroutine's
}

func (ls *links) add(l *link) {
	ls.mu.Lock()
	defer ls.mu.Unlock()
	ls.byHolder[l.id] = l
}

func (ls *links) remove(l *link) {
	ls.mu.Lock()
	defer ls.mu.Unlock()
	delete(ls.byHolder, l.id)
}

func (ls *links) find(id shard.ID) *link {
	ls.mu.Lock()
	defer ls.mu.Unlock()
	return ls.byHolder[id]
}

// list makes a connection that is being served one that can be found.
func (ls *links) list(a *attachment, self *delivery.Subscriber) {
	ls.mu.Lock()
	defer ls.mu.Unlock()
	ls.byName[self.Name], ls.bySession[self.ID] = a, a
}

func (ls *links) unlist(a *attachment, self *delivery.Subscriber) {
	ls.mu.Lock()
	defer ls.mu.Unlock()
	if ls.byName[self.Name] == a {
		delete(ls.byName, self.Name)
	}
	if ls.bySession[self.ID] == a {
		delete(ls.bySession, self.ID)
	}
}

func (ls *links) conn(clientID string) *session.Conn {
	ls.mu.Lock()
	defer ls.mu.Unlock()
	if a := ls.byName[clientID]; a != nil {
		return a.conn
	}
	return nil
}

// subscriber returns that of a session's connection, if it is on this node.
func (ls *links) subscriber(id shard.ID) *delivery.Subscriber {
	ls.mu.Lock()
	defer ls.mu.Unlock()
	if a := ls.bySession[id]; a != nil {
		return a.self.Load()
	}
	return nil
}

// withdraw gives back a claim that may have been granted to a link which has not heard of it.
func (ls *links) withdraw(t *turn.Turn, id shard.ID, name string, who commit.Proposer) {
	r := shard.Withdraw{ClientID: name, Holder: id, At: t.Now}
	ls.propose(t, Proposal{ServingTerm: ServingTerm{Epoch: id.Epoch()}, Addressed: appendEnvelope(nil, uint64(shard.Of(name)), r.Append(nil))}, who)
}

func (ls *links) onControl(t *turn.Turn, id shard.ID, m *edgepb.Message) {
	l := ls.find(id)
	if l != nil {
		l.onControl(t, m)
		return
	}
	switch m.GetBody().(type) {
	case *edgepb.Message_Attached, *edgepb.Message_Moved, *edgepb.Message_Kick: // it gave up before its claim was stored
		ls.withdraw(t, id, string(m.GetName()), nil)
	}
}

func (ls *links) onDeliveries(t *turn.Turn, d *store.Decoder) {
	if l := ls.find(shard.ID(d.Uint())); l != nil {
		l.onDeliveries(t, d.Uint(), d)
	}
}

func (ls *links) onUnstored(t *turn.Turn, d *store.Decoder) {
	l := ls.find(shard.ID(d.Uint()))
	how := decodeMessage(d, &ls.out.Body)
	switch {
	case d.Err() != nil || how.QoS > 0:
		d.Fail()
	case l == nil || l.owner.self.Load() == nil:
		t.Counts.Add(tally.DroppedOffline, 1)
	default:
		l.owner.self.Load().HandOver(t, &ls.out, how)
		if l.owner.conn.Writer().Waiting() > 0 { // the feeder should hear of that
			t.Schedule(l.owner.conn.Task())
		}
	}
	ls.out.Release(ls.router.Memory)
}
