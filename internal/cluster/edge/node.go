package edge

import (
	"cmp"
	"slices"
	"sync/atomic"
	"time"

	"google.golang.org/protobuf/proto"

	"github.com/holdfast-mqtt/holdfast/internal/cluster/edge/edgepb"
	"github.com/holdfast-mqtt/holdfast/internal/mqtt/writer"
	"github.com/holdfast-mqtt/holdfast/internal/storage/commit"
	"github.com/holdfast-mqtt/holdfast/internal/storage/shard"
	"github.com/holdfast-mqtt/holdfast/internal/storage/store"
)

// Node is what an edge needs of its cluster's node. It is safe for concurrent use, never waits,
// and calls nothing but a proposer.
type Node interface {
	// Propose copies a proposal. who, which may be nil, hears nil once it is safe, or
	// else [delivery.ErrDeposed]. What goes to one destination arrives there in order.
	Propose(p *Proposal, who commit.Proposer)
	// Flush has what was proposed sent on, and Pending returns its bytes.
	Flush()
	Pending() int64

	// Leased reports whether an epoch of this node holds a lease, by its own clock.
	Leased(epoch uint64) bool
	// Vouched reports whether no SUBACK can have been sent without this node before anything
	// that a shard which it serves has applied, so that the node matches that rightly. If
	// not, that is so once any proposal made from now on is safe.
	Vouched(shard int) bool
	// Problem says why the node does not serve.
	Problem() string

	// Announce tells the other nodes of a route of a clean session, and keeps f.
	Announce(epoch uint64, f *shard.Fact)
	// Send copies a message, in two parts, for the [Edge.Receive] of an epoch. It
	// arrives once and in order, unless either epoch ends.
	Send(from, to uint64, head, rest []byte)
	// Backlog returns the bytes of those that have yet to arrive.
	Backlog(to uint64) int
}

// view is the cluster as a node has told its edge of it. It is safe for concurrent use.
type view struct {
	node   Node
	epoch  atomic.Uint64 // zero unless the node serves
	live   atomic.Pointer[[]uint64]
	shards [shard.Count]shardView
}

type shardView struct {
	server      atomic.Uint64 // the epoch that serves it, or zero
	serverTerm  atomic.Uint64 // in which it does
	moves       atomic.Uint64 // counts the changes to those
	term        atomic.Uint64 // zero unless it is this one
	servedSince atomic.Int64
	everywhere  atomic.Bool // each member has a replica
	lagging     atomic.Bool // this node's replica is
}

func newView(node Node) *view {
	v := &view{node: node}
	v.live.Store(new([]uint64))
	return v
}

func (v *view) isLive(epoch uint64) bool { return slices.Contains(*v.live.Load(), epoch) }

// nodeOf returns the epoch that serves a subscriber, or zero.
func (v *view) nodeOf(id shard.ID) uint64 {
	return cmp.Or(id.Epoch(), v.shards[id.Shard()].server.Load())
}

// The first number of a message between edges says which kind it is. Those that each delivery
// needs are in the fields of package store.
//
//	| kindControl | an edgepb.Message |
//	| kindPublish | records: a Publish, perhaps within a Once |
//	| kindDeliveries | holder | ticket | (serial | marks<<1 + released | message, unless released) … |
//	| kindUnstored | holder | message |
//	| kindReport | holder | ticket | credit | unstored messages | bytes | others in flight | (serial<<1 + accepted) … |
//	| kindOffer | session | offer |
//	| kindOffered | holder | ticket | the epoch that made it | offer |
//	| kindTake | number of the offer | safe | elided |
//
//	offer = | number | the newest epoch that may take it | message … |
//	message = | QoS<<1 + retain | subscription identifiers | body, less its payload | payload |
const (
	kindPublish = iota + 1
	kindControl
	kindDeliveries
	kindUnstored
	kindReport
	kindOffer
	kindOffered
	kindTake
)

// tell sends a control message from one epoch to another.
func (v *view) tell(from, to uint64, m *edgepb.Message) {
	encoded, err := proto.MarshalOptions{}.MarshalAppend([]byte{kindControl}, m)
	if err != nil {
		panic(err) // the schema has nothing that can fail
	}
	v.node.Send(from, to, encoded, nil)
}

// appendMessage encodes all but the bytes of the payload.
func appendMessage(dst []byte, body *store.Body, how writer.Terms) []byte {
	head := *body
	head.Payload = nil
	dst = store.AppendBytes(store.AppendUint(dst, store.PackQoS(how.QoS, how.Retain)), how.SubIDs)
	return store.AppendUint(head.Append(dst), uint64(len(body.Payload)))
}

func decodeMessage(d *store.Decoder, body *store.Body) (how writer.Terms) {
	how.QoS, how.Retain = d.QoS()
	how.SubIDs = d.Bytes()
	body.Decode(d)
	body.Payload = d.Bytes()
	return how
}

// seekEvery is how often whatever waits for a shard's server looks whether that has changed.
const seekEvery = 40 * time.Millisecond

// request is something that has been asked of a shard's server, and is asked of the next if that
// goes before it has answered.
type request struct {
	server uint64 // zero until it is asked
	term   uint64
	moves  uint64
}

// aim picks the present server, and reports whether there is one.
func (r *request) aim(s *shardView) bool {
	r.moves = s.moves.Load()
	r.server = s.server.Load()
	r.term = s.serverTerm.Load()
	return r.server != 0
}

// stands reports whether the server that was asked can still answer.
func (r *request) stands(s *shardView) bool { return r.server != 0 && r.moves == s.moves.Load() }
