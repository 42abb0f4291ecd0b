package conformance

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"net"
	"slices"
	"sync"
	"testing/synctest"
	"time"

	"github.com/cockroachdb/pebble/v2/vfs"

	"github.com/holdfast-mqtt/holdfast/internal/app/admin"
	"github.com/holdfast-mqtt/holdfast/internal/app/broker"
	"github.com/holdfast-mqtt/holdfast/internal/base/config"
	"github.com/holdfast-mqtt/holdfast/internal/base/inspect"
	"github.com/holdfast-mqtt/holdfast/internal/storage/shard"
	"github.com/holdfast-mqtt/holdfast/internal/storage/store/disktest"
)

// trio is a cluster of three brokers, and the pipes between them.
type trio struct {
	nodes  []*node
	turn   int            // of the node that is dialled next
	chosen *node          // out of turn
	only   *node          // that takes every connection, if one does
	ghosts sync.WaitGroup // brokers that have been killed, and are winding down unheard

	mu sync.Mutex // guards each node's plug
}

// node is a member, through all its runs.
type node struct {
	name, address string
	disk          *vfs.MemFS
	broker        *broker.Broker // nil while it is down
	pipes         *pipeListener
	sockets       []socket // its ends of its clients' connections
	plug          *plug
}

// plug joins one run of a node to the others.
type plug struct {
	listener *pipeListener
	out      bool
	links    []io.Closer
}

func newTrio() *trio {
	c := new(trio)
	for _, name := range []string{"n1", "n2", "n3"} {
		c.nodes = append(c.nodes, &node{name: name, address: name + ":7883", disk: vfs.NewCrashableMem(), plug: &plug{out: true}})
	}
	return c
}

var errUnreachable = errors.New("no route to the node")

func (c *trio) link(from *plug, address string) (net.Conn, error) {
	c.mu.Lock()
	to := c.nodes[slices.IndexFunc(c.nodes, func(n *node) bool { return n.address == address })].plug
	if from.out || to.out {
		c.mu.Unlock()
		return nil, errUnreachable
	}
	near, far := newPipe()
	from.links, to.links = append(from.links, near, far), append(to.links, near, far)
	c.mu.Unlock()
	return near, to.listener.offer(far)
}

// cutOff parts a node from the others, and not from its clients.
func (c *trio) cutOff(n *node) {
	c.mu.Lock()
	defer c.mu.Unlock()
	for _, link := range n.plug.links {
		link.Close()
	}
	n.plug.out, n.plug.links = true, nil
}

func (c *trio) reconnect(n *node) {
	c.mu.Lock()
	defer c.mu.Unlock()
	n.plug.out = false
}

// running returns the nodes that are not down, and majority those not cut off either.
func (c *trio) running() []*node {
	return slices.DeleteFunc(slices.Clone(c.nodes), func(n *node) bool { return n.broker == nil })
}

func (c *trio) majority() []*node {
	return slices.DeleteFunc(c.running(), func(n *node) bool { return n.plug.out })
}

// next is the script's choice of a node, or else a load balancer's.
func (c *trio) next() *node {
	if n := cmp.Or(c.chosen, c.only); n != nil {
		c.chosen = nil
		return n
	}
	nodes := c.majority()
	c.turn++
	return nodes[(c.turn-1)%len(nodes)]
}

// besides returns a node of the majority that is none of some.
func (c *trio) besides(not ...*node) *node {
	nodes := c.majority()
	return nodes[slices.IndexFunc(nodes, func(n *node) bool { return !slices.Contains(not, n) })]
}

func (n *node) view() inspect.Cluster { return *n.broker.Cluster() }

// server returns the node that serves a client id, or the filter of a group.
func (c *trio) server(name string) *node {
	server := c.majority()[0].view().Shards[shard.Of(name)].Server
	return c.nodes[slices.IndexFunc(c.nodes, func(n *node) bool { return n.name == server })]
}

// servedBy returns a client id or a filter, with some prefix, that a node serves.
func (c *trio) servedBy(n *node, prefix string) string {
	for i := 0; ; i++ {
		if name := fmt.Sprint(prefix, i); c.server(name) == n {
			return name
		}
	}
}

func (w *world) settingsOf(n *node) config.Config {
	cfg := w.config
	cfg.Cluster.Address, cfg.Cluster.NodeName, cfg.Cluster.Secret = n.address, n.name, "known to these three nodes and no other"
	for _, peer := range w.cluster.nodes {
		cfg.Cluster.Peers = append(cfg.Cluster.Peers, peer.address)
	}
	return cfg
}

// launch starts a node on the disk that it has.
func (w *world) launch(n *node) error {
	c, p := w.cluster, &plug{listener: newPipeListener()}
	c.mu.Lock()
	n.plug, n.pipes = p, newPipeListener()
	c.mu.Unlock()

	opts := w.options(n.disk)
	opts.Logger, opts.Listeners, opts.PeerListener = opts.Logger.With("on", n.name), []net.Listener{n.pipes}, p.listener
	opts.DialPeer = func(_ context.Context, address string) (net.Conn, error) { return c.link(p, address) }
	var err error
	n.broker, err = broker.Start(w.settingsOf(n), opts)
	return err
}

// revive starts the nodes that are down.
func (w *world) revive() {
	for _, n := range w.cluster.nodes {
		if n.broker == nil {
			w.must(w.launch(n))
		}
	}
	w.settle()
}

// settle waits until the majority has shared the shards out among itself.
func (w *world) settle() {
	w.Helper()
	nodes := w.cluster.majority()
	unsettled := func(n *node) bool {
		view, served := n.view(), 0
		for _, m := range view.Members {
			if slices.ContainsFunc(nodes, func(n *node) bool { return n.name == m.Name }) {
				if served += m.Shards; m.Shards < shard.Count/len(w.cluster.nodes) {
					return true
				}
			}
		}
		return !view.Ready || served < shard.Count || !view.Healthy && len(nodes) == len(w.cluster.nodes)
	}
	for began := time.Now(); slices.ContainsFunc(nodes, unsettled); time.Sleep(20 * time.Millisecond) {
		if time.Since(began) > patience {
			w.Fatalf("the cluster does not settle: %+v", nodes[slices.IndexFunc(nodes, unsettled)].view())
		}
	}
	w.broker = nodes[0].broker
}

// kill cuts the power of some nodes at one moment. Nobody hears from them again.
func (w *world) kill(nodes ...*node) {
	for _, n := range nodes {
		w.cluster.cutOff(n)
	}
	for _, n := range nodes {
		n.disk = disktest.PowerCut(n.disk, 0, 0)
		for _, s := range n.sockets {
			s.Close()
		}
		ghost := n.broker
		w.cluster.ghosts.Go(func() { _ = ghost.Close() }) // on a disk that is no longer the node's
		n.broker, n.sockets = nil, nil
	}
}

// failOver kills a node, and waits until the others have taken its place.
func (w *world) failOver(n *node) {
	w.Helper()
	w.kill(n)
	w.settle()
}

// terminate stops some nodes at once, as SIGTERM does.
func (w *world) terminate(nodes ...*node) error {
	var all sync.WaitGroup
	errs := make([]error, len(nodes))
	for i, n := range nodes {
		b := n.broker
		all.Go(func() { errs[i] = b.Close() })
		n.broker, n.sockets = nil, nil
	}
	all.Wait()
	return errors.Join(errs...)
}

// status adds up what each node counts for itself. Of what each has a copy or a limit
// of, it takes the most that any has.
func (c *trio) status() admin.Status {
	synctest.Wait()
	var sum admin.Status
	sum.Dropped = map[string]uint64{}
	for _, n := range c.majority() {
		s := n.broker.Status()
		for reason, count := range s.Dropped {
			sum.Dropped[reason] += count
		}
		sum.Connected += s.Connected
		sum.MessagesSent += s.MessagesSent
		sum.PublisherWaits += s.PublisherWaits
		sum.StallDisconnects += s.StallDisconnects
		sum.Sessions += s.Sessions
		sum.Queued += s.Queued
		sum.DeadLetters += s.DeadLetters

		sum.Routes, sum.Retained = max(sum.Routes, s.Routes), max(sum.Retained, s.Retained)
		sum.QueueBytes, sum.PartialBytes = max(sum.QueueBytes, s.QueueBytes), max(sum.PartialBytes, s.PartialBytes)
		sum.RouteBytes, sum.SessionBytes = max(sum.RouteBytes, s.RouteBytes), max(sum.SessionBytes, s.SessionBytes)
		sum.ConnectionBytes = max(sum.ConnectionBytes, s.ConnectionBytes)
		sum.BufferBytes, sum.LoggedBytes = max(sum.BufferBytes, s.BufferBytes), max(sum.LoggedBytes, s.LoggedBytes)
	}
	return sum
}

// spreadDepths lets every node hear how full the queues are, in a script where they can
// fill. That news can trail an acknowledgement, so a client that is quicker than it may
// pass a limit by a message. Fake time moves only once all else has stopped.
func (w *world) spreadDepths() {
	q := &w.config.Queues
	if w.cluster != nil && (q.MemoryLimit <= 1<<20 || q.MaxBytes > 0 || q.MaxMessages > 0 || len(q.Policies) > 0) {
		time.Sleep(time.Microsecond)
	}
}
