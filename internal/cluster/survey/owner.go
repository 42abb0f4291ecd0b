package survey

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"sync"

	"github.com/holdfast-mqtt/holdfast/internal/base/inspect"
)

// maxMoves is how often a request follows a client or queue to another node.
const maxMoves = 3

// find returns the first node to answer a request that changes nothing, and that
// answer. A silent node delays and spoils only the news that no node has the id.
func (b *Broker) find(ctx context.Context, req request) (Peer, part, error) {
	peers, gaps := b.others()
	got, notHere := b.ask(ctx, b.here(), req, nil)
	if !errors.Is(notHere, inspect.ErrNotFound) {
		return b.here(), got, notHere
	}

	type result struct {
		peer Peer
		part part
		err  error
	}
	results := make(chan result, len(peers))
	ctx, cancel := context.WithCancel(ctx)
	var asking sync.WaitGroup
	defer asking.Wait()
	defer cancel()
	for _, p := range peers {
		asking.Go(func() {
			got, err := b.ask(ctx, p, req, nil)
			results <- result{peer: p, part: got, err: err}
		})
	}
	var doubt error
	for range peers {
		if r := <-results; r.err == nil {
			return r.peer, r.part, nil
		} else if !errors.Is(r.err, inspect.ErrNotFound) {
			doubt = cmp.Or(doubt, r.err)
		}
	}
	if gaps != nil {
		doubt = cmp.Or(doubt, incomplete(gaps))
	}
	return Peer{}, part{}, cmp.Or(doubt, b.covered(peers), notHere)
}

// atOwner makes a request of the node that a probe finds. Only that one is asked,
// so a node that was stalled cannot carry out a change long after it was made.
func (b *Broker) atOwner(ctx context.Context, probe operation, req request, visit func(part) bool) (got part, err error) {
	var asked Peer
	began := false
	for range maxMoves + 1 {
		owner, _, findErr := b.find(ctx, request{Op: probe, ID: req.ID})
		if findErr != nil {
			return part{}, findErr
		}
		if err != nil && owner == asked {
			return part{}, err // it has not moved: a client that is offline has no connection to end
		}
		got, err = b.ask(ctx, owner, req, func(p part) bool {
			began = true
			return visit == nil || visit(p)
		})
		if !errors.Is(err, inspect.ErrNotFound) {
			return got, err
		}
		if began { // starting again would repeat messages
			return part{}, fmt.Errorf("the rest of %q is %w: it left node %q; try again", req.ID, inspect.ErrUnavailable, owner.Name)
		}
		asked = owner
	}
	return part{}, fmt.Errorf("%q is %w: it keeps moving between nodes; try again", req.ID, inspect.ErrUnavailable)
}

// Client is [inspect.Broker.Client], on whichever node serves the client.
func (b *Broker) Client(ctx context.Context, id string) (inspect.ClientDetail, error) {
	owner, got, err := b.find(ctx, request{Op: opClient, ID: id})
	if err != nil {
		return inspect.ClientDetail{}, err
	}
	d := got.Client
	d.Node = owner.Name
	if d.Filters == nil {
		d.Filters = []inspect.Subscription{}
	}
	return d, nil
}

// Queue is [inspect.Broker.Queue], on whichever node serves it.
func (b *Broker) Queue(ctx context.Context, id string) (inspect.Queue, error) {
	owner, got, err := b.find(ctx, request{Op: opQueue, ID: id})
	got.Queue.Node = owner.Name
	return got.Queue, err
}

// Verdict is [inspect.Broker.Verdict], by the node itself.
func (b *Broker) Verdict(ctx context.Context, node string) (inspect.Verdict, error) {
	peers, _ := b.others()
	for _, p := range append([]Peer{b.here()}, peers...) {
		if p.Name == node {
			got, err := b.ask(ctx, p, request{Op: opVerdict, ID: node}, nil)
			return got.Verdict, err
		}
	}
	return inspect.Verdict{}, fmt.Errorf("node %q is %w: it is not up; see holdfast cluster status", node, inspect.ErrUnavailable)
}

// Disconnect is [inspect.Broker.Disconnect], on whichever node serves the client.
func (b *Broker) Disconnect(ctx context.Context, id string) error {
	_, err := b.atOwner(ctx, opClient, request{Op: opDisconnect, ID: id}, nil)
	return err
}

// Delete is [inspect.Broker.Delete], on whichever node serves the client.
func (b *Broker) Delete(ctx context.Context, id string) error {
	_, err := b.atOwner(ctx, opClient, request{Op: opDelete, ID: id}, nil)
	return err
}

// Purge is [inspect.Broker.Purge], on whichever node serves the queue.
func (b *Broker) Purge(ctx context.Context, id string) (int64, error) {
	return b.changeQueue(ctx, request{Op: opPurge, ID: id})
}

// PurgeDead is [inspect.Broker.PurgeDead], in the same way.
func (b *Broker) PurgeDead(ctx context.Context, id string) (int64, error) {
	return b.changeQueue(ctx, request{Op: opPurgeDead, ID: id})
}

// SetAside is [inspect.Broker.SetAside], in the same way.
func (b *Broker) SetAside(ctx context.Context, id string, position int64) (int64, error) {
	return b.changeQueue(ctx, request{Op: opSetAside, ID: id, From: position})
}

// Retry is [inspect.Broker.Retry], in the same way.
func (b *Broker) Retry(ctx context.Context, id string, position int64) (int64, error) {
	return b.changeQueue(ctx, request{Op: opRetry, ID: id, From: position})
}

func (b *Broker) changeQueue(ctx context.Context, req request) (int64, error) {
	got, err := b.atOwner(ctx, opFindQueue, req, nil)
	return got.Count, err
}

// Browse is [inspect.Broker.Browse], on whichever node serves the queue. That node
// reads ahead of visit only as far as the connection buffers.
func (b *Broker) Browse(ctx context.Context, id string, from int64, visit func(*inspect.Message) bool) error {
	return b.browse(ctx, request{Op: opBrowse, ID: id, From: from}, visit)
}

// BrowseDead is [inspect.Broker.BrowseDead], in the same way.
func (b *Broker) BrowseDead(ctx context.Context, id string, from int64, visit func(*inspect.Message) bool) error {
	return b.browse(ctx, request{Op: opBrowseDead, ID: id, From: from}, visit)
}

func (b *Broker) browse(ctx context.Context, req request, visit func(*inspect.Message) bool) error {
	_, err := b.atOwner(ctx, opFindQueue, req, func(p part) bool {
		return p.Message == nil || visit(p.Message)
	})
	return err
}
