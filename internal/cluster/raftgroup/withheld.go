package raftgroup

import (
	pb "go.etcd.io/raft/v3/raftpb"

	"github.com/holdfast-mqtt/holdfast/internal/base/guard"
)

// Ticket is the number of a sync of the journal. Syncs end in order, and zero has always ended.
type Ticket uint64

// syncs is those that cover what a replica has appended.
type syncs struct {
	// all comes before it answers for entries or votes, to a peer or to itself.
	all Ticket
	// vote covers its term and vote, and comes before it asks for votes. Raft would let it ask
	// sooner, but it could then be elected, forget the term, and lead that a second time.
	vote Ticket
	// members covers the commit of the last change of those, and comes before that takes effect.
	members Ticket
}

// withheld is a message that waits for a sync.
type withheld struct {
	message *pb.Message
	until   Ticket
}

// maxWithheld is how many may wait before those are dropped that the network could have lost.
// The rest are bounded by Raft's limit on what is committed and not yet applied.
const maxWithheld = 256

func (d *Driver) hasSynced(ticket Ticket) bool {
	return ticket == 0 || d.journal.Synced(ticket) || !guard.Sync.On()
}

// withhold keeps a message until the first [Driver.release] after a sync. One answer for entries
// stands for those before it.
func (g *group) withhold(m *pb.Message, until Ticket) {
	if acceptsEntries(m) {
		for i := range g.withheld {
			w := &g.withheld[i]
			if w.until != until || !sameAnswer(w.message, m) {
				continue
			}
			if m.GetIndex() > w.message.GetIndex() {
				w.message = m
			}
			return
		}
	}
	local := m.GetType() == pb.MsgStorageApply || acceptsEntries(m) && m.GetFrom() == m.GetTo()
	if local || len(g.withheld) < maxWithheld {
		g.withheld = append(g.withheld, withheld{message: m, until: until})
	}
}

func acceptsEntries(m *pb.Message) bool { return m.GetType() == pb.MsgAppResp && !m.GetReject() }

func sameAnswer(a, b *pb.Message) bool {
	return acceptsEntries(a) && a.GetFrom() == b.GetFrom() && a.GetTo() == b.GetTo() && a.GetTerm() == b.GetTerm()
}

// release acts on the messages whose syncs have ended, in their order.
func (d *Driver) release(g *group) {
	if len(g.withheld) == 0 {
		return
	}
	left := g.withheld[:0]
	for _, w := range g.withheld {
		switch m := w.message; {
		case !d.hasSynced(w.until):
			left = append(left, w)
		case m.GetType() == pb.MsgStorageApply:
			g.takeCommitted(m)
		case m.GetTo() == d.id:
			g.step(m)
		default:
			d.send(g, m)
		}
	}
	clear(g.withheld[len(left):])
	g.withheld = left
}
