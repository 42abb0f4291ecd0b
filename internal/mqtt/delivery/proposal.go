package delivery

import (
	"github.com/holdfast-mqtt/holdfast/internal/storage/shard"
)

// MaxProposal is the size at which a proposal should take no more. One packet may take it past that.
const MaxProposal = 128 << 10

// Proposal is some changes that are being gathered.
type Proposal struct {
	// Records are for the proposer's own shard. They take effect together, and after what the
	// [Backend] has added. If Term is not zero, that is only while this node serves Shard in it.
	Records shard.Records
	Shard   int
	Term    uint64

	// Addressed and Bodies are the backend's, for what it cannot put among the records.
	// Bodies are blobs that never change, and SharedBytes counts each for every envelope that names it.
	Addressed   []byte
	Bodies      [][]byte
	SharedBytes int

	// Confirm makes it wait until every node has the routes and retained messages that it,
	// and the node's clean sessions before it, have changed.
	Confirm bool

	// Places are kept for its messages, until its owner releases them.
	Places Places

	// OfferedBytes is the size of the messages that it offers, for each of their targets.
	OfferedBytes int
	offering     *Offering
	written      bool // it has the record of a message
}

// Release gives up its places, and the messages that it has yet to offer.
func (p *Proposal) Release() {
	p.Places.Release()
	if o := p.TakeOffering(); o != nil {
		o.recycle()
	}
}

// Size returns the bytes that its records will take, wherever they go.
func (p *Proposal) Size() int {
	return len(p.Records.Bytes) + len(p.Addressed) + p.SharedBytes + p.OfferedBytes
}

// Empty reports whether it has no records for any shard.
func (p *Proposal) Empty() bool { return p.Records.Empty() && len(p.Addressed) == 0 }

// Reset empties a proposal whose places have been released, and keeps its memory.
func (p *Proposal) Reset() {
	p.Records.Reset()
	*p = Proposal{Records: p.Records, Addressed: p.Addressed[:0]}
}

// Places are kept in limited queues for messages that are on their way to them.
type Places []place

type place struct {
	queue *Subscriber
	size  int64
}

// Release gives them up.
func (p *Places) Release() {
	for _, kept := range *p {
		kept.queue.expect(-1, -kept.size)
	}
	*p = nil
}
