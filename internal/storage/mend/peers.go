package mend

import (
	"slices"
	"sync"
	"time"

	"github.com/holdfast-mqtt/holdfast/internal/storage/store"
)

// Menders send each other two messages, either of which may be lost, repeated or overtaken.
// The one that answers keeps nothing, so the other just asks again.
//
//	ask    = | 1 | serial | place in the index | n | fingerprint … |
//	answer = | 2 | serial | next place, or zero | n | blob … |
const (
	kindAsk = iota + 1
	kindAnswer
)

type ask struct {
	serial, from uint64
	wanted       []store.Fingerprint
}

func (a *ask) encode() []byte {
	b := store.AppendUint(nil, kindAsk, a.serial, a.from, uint64(len(a.wanted)))
	var prev store.Fingerprint
	for _, f := range a.wanted {
		b, prev = f.Append(b, prev), f
	}
	return b
}

func decodeAsk(d *store.Decoder) *ask {
	a := &ask{serial: d.Uint(), from: d.Uint()}
	var f store.Fingerprint
	for range min(d.Count(), maxAsked) {
		f = store.DecodeFingerprint(d, f)
		a.wanted = append(a.wanted, f)
	}
	return a
}

type answer struct {
	serial, next uint64
	blobs        [][]byte
}

func (a *answer) encode() []byte {
	b := store.AppendUint(nil, kindAnswer, a.serial, a.next, uint64(len(a.blobs)))
	for _, blob := range a.blobs {
		b = store.AppendBytes(b, blob)
	}
	return b
}

func decodeAnswer(d *store.Decoder) *answer {
	a := &answer{serial: d.Uint(), next: d.Uint()}
	for range min(d.Count(), maxAsked) {
		a.blobs = append(a.blobs, d.Bytes())
	}
	return a
}

// Peers stands between a node, which carries messages, and its [Mender], which waits for the
// disk. It holds the latest ask and the latest answer to and from each member, and is safe
// for concurrent use.
type Peers struct {
	// Lease is the cluster's, by which a mender times its waiting.
	Lease time.Duration
	// WakeNode and WakeMender each ask for a step soon. They must not block.
	WakeNode, WakeMender func()

	mu      sync.Mutex
	view    View
	former  *store.Image // the store before a replica was wiped, or nil
	asks    []received[*ask]
	answers []received[*answer]
	out     []outgoing
}

// View is what a mender needs to know of its cluster.
type View struct {
	// Members includes this node, which may have the same body in another shard.
	Members []Member
	// Steady says that every replica keeps up, and so has all that it will.
	Steady bool
	// Copying says that this node awaits the image of a shard.
	Copying bool
	// Dispensable says that the other members have all that this one has, with no damage.
	Dispensable bool
	// Checks counts the hurried passes that the node has asked for. See [Report.Checked].
	Checks uint64
}

// Member is a node of the cluster.
type Member struct {
	ID      uint64
	Name    string
	Answers bool // it is running, and its build has a mender
}

type received[T any] struct {
	from    uint64
	message T
}

func replace[T any](list []received[T], from uint64, message T) []received[T] {
	list = slices.DeleteFunc(list, func(r received[T]) bool { return r.from == from })
	return append(list, received[T]{from, message})
}

type outgoing struct {
	to      uint64
	message []byte
}

// See tells the mender how the cluster is now. It keeps the view.
func (p *Peers) See(v View) {
	p.mu.Lock()
	defer p.mu.Unlock()
	p.view = v
}

func (p *Peers) seen() View {
	p.mu.Lock()
	defer p.mu.Unlock()
	return p.view
}

// Receive takes a message from a member, and keeps its bytes.
func (p *Peers) Receive(from uint64, message []byte) error {
	p.mu.Lock()
	defer p.mu.Unlock()
	d := store.NewDecoder(message)
	switch d.Uint() {
	case kindAsk:
		if a := decodeAsk(&d); d.Err() == nil {
			p.asks = replace(p.asks, from, a)
		}
	case kindAnswer:
		if a := decodeAnswer(&d); d.Err() == nil {
			p.answers = replace(p.answers, from, a)
		}
	}
	p.WakeMender()
	return d.Err()
}

func (p *Peers) takeAsks() (asks []received[*ask]) {
	p.mu.Lock()
	defer p.mu.Unlock()
	asks, p.asks = p.asks, nil
	return asks
}

func (p *Peers) takeAnswers() (answers []received[*answer]) {
	p.mu.Lock()
	defer p.mu.Unlock()
	answers, p.answers = p.answers, nil
	return answers
}

func (p *Peers) send(to uint64, message []byte) {
	p.mu.Lock()
	defer p.mu.Unlock()
	p.out = slices.DeleteFunc(p.out, func(o outgoing) bool { return o.to == to && o.message[0] == message[0] })
	p.out = append(p.out, outgoing{to, message})
	p.WakeNode()
}

// Flush hands send each message that waits, for the Receive of a member.
func (p *Peers) Flush(send func(to uint64, message []byte)) {
	p.mu.Lock()
	out := p.out
	p.out = nil
	p.mu.Unlock()
	for _, o := range out {
		send(o.to, o.message)
	}
}
