package survey

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"maps"
	"net"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"testing"

	"github.com/holdfast-mqtt/holdfast/internal/base/inspect"
	"github.com/holdfast-mqtt/holdfast/internal/base/packet"
)

// node is a Local whose queues hold made-up messages.
type node struct {
	Local    // nil: the rest is never asked of another node
	overview inspect.Overview
	shards   []int // that it leads
	server   *Server
	port     *port
	browsed  atomic.Int64
	browsing atomic.Int64
	// before is called first by every method, and may fail it.
	before func(ctx context.Context, method string) error

	mu      sync.Mutex
	clients map[string]inspect.ClientDetail
}

func (n *node) put(id string, messages int64, connected bool) inspect.Queue {
	n.mu.Lock()
	defer n.mu.Unlock()
	q := inspect.Queue{ClientID: id, Messages: messages, Bytes: 10 * messages, Connected: connected}
	n.clients[id] = inspect.ClientDetail{Client: inspect.Client{Queue: q}, Filters: []inspect.Subscription{}}
	return q
}

func (n *node) all() []inspect.ClientDetail {
	n.mu.Lock()
	defer n.mu.Unlock()
	return slices.SortedFunc(maps.Values(n.clients), func(a, b inspect.ClientDetail) int { return cmp.Compare(a.ClientID, b.ClientID) })
}

func isGroup(id string) bool { return strings.HasPrefix(id, "$share/") }

func (n *node) get(ctx context.Context, method, id string, groups bool) (inspect.ClientDetail, error) {
	if err := n.before(ctx, method); err != nil {
		return inspect.ClientDetail{}, err
	}
	n.mu.Lock()
	defer n.mu.Unlock()
	if d, ok := n.clients[id]; ok && (groups || !isGroup(id)) {
		return d, nil
	}
	return inspect.ClientDetail{}, fmt.Errorf("client %q is %w", id, inspect.ErrNotFound)
}

func (n *node) Overview() inspect.Overview { return n.overview }

func (n *node) Clients(ctx context.Context, q inspect.ClientQuery) (page []inspect.Client, err error) {
	if err := n.before(ctx, "Clients"); err != nil {
		return nil, err
	}
	for _, d := range n.all() {
		if d.ClientID > q.After && len(page) < q.Limit {
			page = append(page, d.Client)
		}
	}
	return page, nil
}

func deepestFirst(a, b inspect.Queue) int { return cmp.Compare(b.Messages, a.Messages) }

func (n *node) Queues(ctx context.Context, q inspect.QueueQuery) ([]inspect.Queue, int, error) {
	if err := n.before(ctx, "Queues"); err != nil {
		return nil, 0, err
	}
	var all []inspect.Queue
	for _, d := range n.all() {
		all = append(all, d.Queue)
	}
	slices.SortStableFunc(all, deepestFirst)
	return window(all, q.Offset, q.Limit), len(all), nil
}

func window[T any](all []T, offset, limit int) []T {
	all = all[min(offset, len(all)):]
	return all[:min(limit, len(all))]
}

func (n *node) Client(ctx context.Context, id string) (inspect.ClientDetail, error) {
	return n.get(ctx, "Client", id, false)
}

func (n *node) Disconnect(ctx context.Context, id string) error {
	d, err := n.get(ctx, "Disconnect", id, false)
	if err != nil || !d.Connected {
		return cmp.Or(err, fmt.Errorf("a connection is %w", inspect.ErrNotFound))
	}
	n.put(id, d.Messages, false)
	return nil
}

func (n *node) Delete(ctx context.Context, id string) error {
	_, err := n.get(ctx, "Delete", id, false)
	if err == nil {
		n.remove(id)
	}
	return err
}

func (n *node) remove(id string) {
	n.mu.Lock()
	defer n.mu.Unlock()
	delete(n.clients, id)
}

func (n *node) Purge(ctx context.Context, id string) (int64, error) {
	d, err := n.get(ctx, "Purge", id, true)
	if err == nil {
		n.put(id, 0, d.Connected)
	}
	return d.Messages, err
}

func message(position int64) *inspect.Message {
	m := &inspect.Message{Position: position, State: inspect.Waiting, Topic: []byte("t/\xff"), QoS: 1, Props: packet.Props{1, 1}}
	if position%2 == 0 {
		m.Payload, m.Retain = fmt.Appendf(nil, "\x00\xfe%0999d", position), true
	}
	return m
}

func (n *node) Browse(ctx context.Context, id string, from int64, visit func(*inspect.Message) bool) error {
	n.browsing.Add(1)
	defer n.browsing.Add(-1)
	d, err := n.get(ctx, "Browse", id, true)
	for i := from; i < d.Messages && visit(message(i)); i++ {
		n.browsed.Add(1)
		if _, err := n.get(ctx, "Browse", id, true); err != nil {
			return err
		}
	}
	return err
}

// port is a listener for pipes.
type port struct {
	conns  chan net.Conn
	closed context.Context
	close  context.CancelFunc
	frozen atomic.Bool // connections are made, and never read
}

func (p *port) Addr() net.Addr { return &net.TCPAddr{} }
func (p *port) Close() error   { p.close(); return nil }

func (p *port) Accept() (net.Conn, error) {
	select {
	case c := <-p.conns:
		return c, nil
	case <-p.closed.Done():
		return nil, net.ErrClosed
	}
}

func (p *port) dial(ctx context.Context) (net.Conn, error) {
	near, far := net.Pipe()
	if p.frozen.Load() {
		return near, nil
	}
	select {
	case p.conns <- far:
		return near, nil
	case <-p.closed.Done():
		return nil, errors.New("connection refused")
	case <-ctx.Done():
		return nil, ctx.Err()
	}
}

var names = []string{"a", "b", "c"}

// cluster is three nodes, seen from a.
type cluster struct {
	*Broker
	nodes map[string]*node
	gaps  atomic.Pointer[error]
}

func newNode() *node {
	return &node{clients: map[string]inspect.ClientDetail{}, before: func(context.Context, string) error { return nil }}
}

func newCluster(t *testing.T) *cluster {
	c := &cluster{nodes: map[string]*node{}}
	c.gaps.Store(new(error))
	for _, name := range names {
		n := newNode()
		n.port = &port{conns: make(chan net.Conn)}
		n.port.closed, n.port.close = context.WithCancel(t.Context())
		n.server, c.nodes[name] = Serve(n.port, n, nil), n
		t.Cleanup(func() { n.server.Close() })
	}
	c.Broker = New("a", c.nodes["a"],
		func() ([]Peer, error) { return []Peer{{"b", "b:1"}, {"c", "c:1"}}, *c.gaps.Load() },
		func(ctx context.Context, address string) (net.Conn, error) {
			return c.nodes[address[:1]].port.dial(ctx)
		})
	return c
}
