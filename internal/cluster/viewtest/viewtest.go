// Package viewtest makes the view of a node in a cluster that is well, for the tests of the parts
// that decide from one. A test then changes what it is about.
package viewtest

import (
	"bytes"
	"fmt"
	"log/slog"
	"slices"
	"strings"
	"time"

	"github.com/holdfast-mqtt/holdfast/internal/cluster/clusterpb"
	"github.com/holdfast-mqtt/holdfast/internal/cluster/layout"
	"github.com/holdfast-mqtt/holdfast/internal/cluster/raftgroup"
	"github.com/holdfast-mqtt/holdfast/internal/cluster/transport"
	"github.com/holdfast-mqtt/holdfast/internal/cluster/view"
	"github.com/holdfast-mqtt/holdfast/internal/storage/shard"
)

// Lease is that of every cluster here.
const Lease = 2 * time.Second

// Node is the view of the member n0, which leads the control group. The others are n1, n2 and so
// on. A member's address is its name, its slot is its number, and its Raft id is one more.
type Node struct {
	*view.View
	Network *transport.Network
	Raft    *Groups
	Logger  *slog.Logger
	// Down is the members that send no more heartbeats.
	Down layout.Set

	log  bytes.Buffer
	sent map[string][]transport.Item // by address
}

// Groups stands in for the node's Raft driver.
type Groups struct {
	Statuses  [layout.Groups]raftgroup.Status
	Voters    [layout.Groups][]uint64
	Followers [layout.Groups][]uint64
	Full      bool
}

// Status implements [view.Groups].
func (g *Groups) Status(group int) raftgroup.Status { return g.Statuses[group] }

// Members implements [view.Groups].
func (g *Groups) Members(group int) (voters, learners []uint64) { return g.Voters[group], nil }

// Following implements [view.Groups].
func (g *Groups) Following(group int) []uint64 { return g.Followers[group] }

// Stuck implements [view.Groups].
func (g *Groups) Stuck() bool { return g.Full }

// Every group is in this term, and has applied this entry.
const (
	Term    = 2
	Applied = 10
)

// New returns a node whose members have all joined, serve, and keep up.
func New(members, replicaCount int) *Node {
	n := &Node{Raft: new(Groups), sent: map[string][]transport.Item{}}
	n.Logger = slog.New(slog.NewTextHandler(&n.log, nil))
	n.Network = transport.New(1, transport.Options{
		Address: "n0", Lease: Lease, LaneBytes: 8 << 20, StepBytes: 4 << 20, Send: n.record, SendBulk: n.record,
		Wake: func() {}, Trailer: func([]byte, string) []byte { return nil },
	})
	settings := layout.Settings{Version: shard.Version, ReplicaCount: replicaCount}
	var founders []layout.Member
	for i := range members {
		name := fmt.Sprint("n", i)
		founders = append(founders, layout.Member{Name: name, Address: name, ID: uint64(i + 1), Settings: settings})
	}
	genesis := layout.Bootstrap(7, founders, true)
	n.View = &view.View{
		Lease: Lease, Genesis: genesis, Layout: genesis.Clone(), Groups: n.Raft, Peers: view.NewPeers(n.Network),
		Self: view.Self{Name: "n0", Address: "n0", ID: 1, Settings: settings, Serving: true},
	}
	for i := range members {
		n.Apply(layout.JoinRecord(n.MemberAt(i), 100, settings))
	}
	n.Self.Epoch = n.Member().Epoch
	for m := range n.Layout.All {
		p := n.Peers.Meet(m.Address)
		p.ID = m.ID
		p.Heartbeat = n.heartbeatOf(m)
		n.Peers.Route(m.ID, p)
	}
	for group := range layout.Groups {
		n.lead(group)
	}
	n.Pass(2 * Lease)
	n.Due = view.Due{}
	return n
}

func (n *Node) heartbeatOf(m *layout.Member) view.Heartbeat {
	h := view.Heartbeat{
		Nonce: m.Nonce, Epoch: m.Epoch, Joins: m.Joins, Settings: m.Settings, Serving: true,
		LastEpoch: n.Layout.LastEpoch, Generation: n.Layout.Generation, Facts: view.Vector{},
		Health: view.Health{Room: view.Room{Free: 1 << 30, Reserve: 1 << 20}},
	}
	for group := range h.Replicas {
		h.Replicas[group].Cleared = Term
		if n.Layout.Places(group, m) {
			h.Replicas[group] = view.Replica{Term: Term, Cleared: Term, Applied: Applied, Last: Applied, LastTerm: Term, Voters: n.Layout.Wanted(group)}
		}
	}
	return h
}

// lead has a group led by its first choice.
func (n *Node) lead(group int) {
	leader, role := n.Member(), view.LeaderReady
	if group != layout.ControlGroup {
		leader, role = n.MemberAt(n.Layout.Placement[group][0]), view.Serving
		n.SawTerm(group, Term, n.Peers.ByID(leader.ID))
	}
	led := &n.PeerAt(leader.Slot).Heartbeat.Replicas[group]
	led.Role = role
	led.Following = led.Voters
	if !n.Layout.Places(group, n.Member()) {
		return
	}
	own := leader == n.Member()
	n.Raft.Voters[group] = n.Layout.Voters(group)
	n.Raft.Statuses[group] = raftgroup.Status{
		Hosted: true, Term: Term, Leader: leader.ID, Leading: own, LeaderReady: own, Applied: Applied, Last: Applied, LastTerm: Term,
	}
	if own {
		n.Raft.Followers[group] = n.Layout.Voters(group)
	}
}

// MemberAt returns the member in a slot.
func (n *Node) MemberAt(slot int) *layout.Member { return n.Layout.InSlot(slot) }

// PeerAt returns its peer, whose heartbeat a test may change.
func (n *Node) PeerAt(slot int) *view.Peer { return n.Peers.At(fmt.Sprint("n", slot)) }

// LedBy returns a shard that the member in a slot leads.
func (n *Node) LedBy(slot int) int {
	return slices.IndexFunc(n.Layout.Placement[:], func(slots []int) bool { return slots[0] == slot })
}

// Stop takes the members in some slots down, and waits until they are silent.
func (n *Node) Stop(slots ...int) {
	for _, slot := range slots {
		n.Down.Add(n.MemberAt(slot))
	}
	n.Pass(Lease/2 + n.Tick())
}

// Apply applies records of the control group, and panics at one that does not apply.
func (n *Node) Apply(records ...[]byte) {
	for _, record := range records {
		if err := n.Layout.Apply(record); err != nil {
			panic(err)
		}
	}
}

// Pass lets time go by, a tick at a time, in which the members that are up repeat their heartbeats.
func (n *Node) Pass(d time.Duration) {
	for end := n.Now + d; n.Now < end; {
		n.Now = min(n.Now+n.Tick(), end)
		n.Self.LeasedUntil = n.Now + Lease/2
		n.Network.Begin(transport.Step{Now: n.Now})
		for m := range n.Layout.All {
			if p := n.Peers.ByID(m.ID); p != nil && !n.Down.Has(m) {
				p.HeardAt = n.Now
			}
		}
		n.SampleProgress()
	}
}

func (n *Node) record(address string, encoded []byte) {
	frame, err := transport.Parse(encoded, nil)
	if err != nil {
		panic(err)
	}
	n.sent[address] = append(n.sent[address], frame.Items...)
}

// Sent takes the items of a kind that have been sent to an address.
func (n *Node) Sent(address string, kind transport.Kind) (contents [][]byte) {
	n.Network.Flush()
	n.sent[address] = slices.DeleteFunc(n.sent[address], func(item transport.Item) bool {
		if item.Kind == kind {
			contents = append(contents, item.Contents)
		}
		return item.Kind == kind
	})
	return contents
}

// Told is Sent for control messages, which it merges into one.
func (n *Node) Told(address string) *clusterpb.Control {
	told := new(clusterpb.Control)
	if err := clusterpb.Decode(bytes.Join(n.Sent(address, transport.KindControl), nil), told); err != nil {
		panic(err)
	}
	return told
}

// Logged counts the lines of the log that hold a text.
func (n *Node) Logged(text string) int { return strings.Count(n.log.String(), text) }
