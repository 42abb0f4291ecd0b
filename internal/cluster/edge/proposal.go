package edge

import (
	"cmp"
	"iter"
	"math"

	"github.com/holdfast-mqtt/holdfast/internal/mqtt/delivery"
	"github.com/holdfast-mqtt/holdfast/internal/mqtt/tally"
	"github.com/holdfast-mqtt/holdfast/internal/mqtt/turn"
	"github.com/holdfast-mqtt/holdfast/internal/storage/commit"
	"github.com/holdfast-mqtt/holdfast/internal/storage/shard"
	"github.com/holdfast-mqtt/holdfast/internal/storage/store"
)

// ServingTerm is the right by which something is proposed. Term is zero for what any node
// may propose, and otherwise that in which this one serves the shard.
type ServingTerm struct {
	Epoch uint64
	Shard int
	Term  uint64
}

// Proposal is some changes to a cluster.
type Proposal struct {
	ServingTerm ServingTerm
	// Addressed are records for any shard, or messages for any epoch, which may
	// name some Bodies. [Proposal.Destinations] reads them.
	Addressed []byte
	Bodies    [][]byte
	// Records are for the serving term's shard, and follow the addressed ones. They take effect together,
	// and only in its term, or if it has none, while Holds is true.
	Records []byte
	Holds   shard.Holds
	// Confirm makes it wait until every node has the routes and retained messages that
	// it, and the node's clean sessions before it, have changed.
	Confirm bool
}

// AppendRecords appends the records, with their condition.
func (p *Proposal) AppendRecords(dst []byte) []byte {
	if p.ServingTerm.Term != 0 {
		return shard.AppendOwned(dst, p.ServingTerm.Term, p.Records)
	}
	return append(p.Holds.Append(dst), p.Records...)
}

var scratchProposals = turn.NewScratch[Proposal]()

func (v *view) propose(t *turn.Turn, p Proposal, who commit.Proposer) {
	scratch := scratchProposals.Of(t)
	*scratch = p
	v.node.Propose(scratch, who)
	*scratch = Proposal{}
	t.Proposed()
}

// proposalOf returns one that an epoch may propose.
func proposalOf(p *delivery.Proposal, epoch uint64) Proposal {
	return Proposal{
		ServingTerm: ServingTerm{Epoch: epoch, Shard: p.Shard, Term: p.Term},
		Addressed:   p.Addressed, Bodies: p.Bodies, Records: p.Records.End(), Confirm: p.Confirm,
	}
}

// A message may be bound for every shard and every node. If its body is large, its envelopes
// for those do not each have a copy, but name one of their proposal's bodies:
//
//	envelope = | destination | contents, as bytes |
//	       | sharing | destination | index | what precedes the body, as bytes | what follows, as bytes |
const (
	sharing = 1 << 62 // no epoch is

	// sharedBody is the size from which a body is large.
	sharedBody = 4 << 10
)

// Contents is those of one envelope. Shared is nil, or one of its proposal's bodies.
type Contents struct{ Head, Shared, Tail []byte }

// Len returns their length.
func (c Contents) Len() int { return len(c.Head) + len(c.Shared) + len(c.Tail) }

// Size returns the bytes that the proposal will take once it has reached all its destinations.
func (p *Proposal) Size() int {
	size := len(p.Addressed) + len(p.Records)
	if len(p.Bodies) > 0 {
		for _, c := range p.Destinations() {
			size += len(c.Shared)
		}
	}
	return size
}

// Destinations yields each envelope, with the shard or the epoch that it is for.
func (p *Proposal) Destinations() iter.Seq2[uint64, Contents] {
	return func(yield func(uint64, Contents) bool) {
		for d := store.NewDecoder(p.Addressed); d.More(); {
			var c Contents
			to := d.Uint()
			if to == sharing {
				to = d.Uint()
				c.Shared = p.Bodies[d.Uint()]
				c.Head = d.Bytes()
				c.Tail = d.Bytes()
			} else {
				c.Head = d.Bytes()
			}
			if !yield(to, c) {
				return
			}
		}
	}
}

func appendEnvelope(dst []byte, to uint64, contents []byte) []byte {
	return store.AppendBytes(store.AppendUint(dst, to), contents)
}

// addressing is a turn's room for addPublish.
type addressing struct {
	destinations []uint64
	targets      []shard.Target
	records      []byte
}

var addressings = turn.NewScratch[addressing]()

// nowhere is the destination of a target that has none, or has been dealt with.
const nowhere = math.MaxUint64

// forwarding says how a message comes out of an outbox. It is zero for any other.
type forwarding struct {
	once  *shard.Once // makes each Publish take effect only the first time
	again bool        // an earlier server may have sent it
}

// addPublish gives a proposal one Publish for each shard or node that a fan-out has a target in.
func (v *view) addPublish(t *turn.Turn, p *delivery.Proposal, f *delivery.Fanout, how forwarding) {
	a := addressings.Of(t)
	a.destinations = a.destinations[:0]
	for _, target := range f.Targets {
		var to uint64
		switch {
		case target.Queued:
			to = uint64(target.ID.Shard())
		case target.Stored && how.again: // its server may be new, and not know that it has had it
			to = nowhere
		default:
			to = cmp.Or(v.nodeOf(target.ID), nowhere)
		}
		if to == nowhere {
			t.Drop(tally.DroppedOffline, target.Name)
		}
		a.destinations = append(a.destinations, to)
	}
	r := shard.Publish{Body: f.Publish.Body}
	var blob []byte
	if r.Body.Len() >= sharedBody {
		const fields = 64
		blob = r.Body.AppendBlob(make([]byte, 0, r.Body.Len()+fields))
		p.Bodies = append(p.Bodies, blob)
	}
	for first, to := range a.destinations {
		if to == nowhere {
			continue
		}
		a.targets = a.targets[:0]
		for i := first; i < len(a.destinations); i++ {
			if a.destinations[i] == to {
				a.targets = append(a.targets, f.Publish.Targets[i])
				a.destinations[i] = nowhere
			}
		}
		r.Targets = a.targets
		a.addEnvelope(p, to, &r, blob, how.once)
	}
	for _, evict := range f.Evictions {
		a.records = evict.Append(a.records[:0])
		p.Addressed = appendEnvelope(p.Addressed, uint64(evict.Queue.Shard()), a.records)
	}
	f.TakePlaces(&p.Places)
	if cap(a.records) > delivery.MaxProposal {
		a.records = nil
	}
}

// addEnvelope adds one whose body, unless blob is nil, is the proposal's last.
func (a *addressing) addEnvelope(p *delivery.Proposal, to uint64, r *shard.Publish, blob []byte, once *shard.Once) {
	a.records = a.records[:0]
	if to >= shard.Count {
		a.records = append(a.records, kindPublish)
	}
	switch {
	case blob != nil:
		head, tail := r.AppendAround(a.records, len(blob), once)
		p.Addressed = store.AppendUint(p.Addressed, sharing, to, uint64(len(p.Bodies)-1))
		p.Addressed = store.AppendBytes(store.AppendBytes(p.Addressed, head), tail)
		p.SharedBytes += len(blob)
		return
	case once != nil:
		a.records = once.Append(a.records, r.Append(nil))
	default:
		a.records = r.Append(a.records)
	}
	p.Addressed = appendEnvelope(p.Addressed, to, a.records)
}
