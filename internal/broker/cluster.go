package broker

import (
	"fmt"
	"math/rand/v2"
	"runtime"
	"sync"
	"sync/atomic"
	"time"

	"github.com/holdfast-mqtt/holdfast/internal/clock"
	"github.com/holdfast-mqtt/holdfast/internal/cluster"
	"github.com/holdfast-mqtt/holdfast/internal/cluster/peer"
	"github.com/holdfast-mqtt/holdfast/internal/cluster/survey"
	"github.com/holdfast-mqtt/holdfast/internal/config"
	"github.com/holdfast-mqtt/holdfast/internal/inspect"
	"github.com/holdfast-mqtt/holdfast/internal/listen"
)

// member is what a broker has only as a node of a cluster.
type member struct {
	name    string
	node    *cluster.Node
	mesh    *peer.Mesh
	wake    chan struct{}
	shedder atomic.Pointer[shedder]
}

func (b *Broker) bindPeers() (err error) {
	if b.opts.PeerListener == nil {
		if b.opts.PeerListener, err = listen.Listen(b.cfg.Cluster.ListenAddress(), "cluster.address"); err != nil {
			return err
		}
	}
	b.onStop(func() { b.opts.PeerListener.Close() })
	return nil
}

func newMember(settings config.Cluster) (*member, error) {
	name, err := settings.Name()
	return &member{name: name, wake: make(chan struct{}, 1)}, err
}

// links returns what the node needs of the real world.
func (m *member) links() cluster.Options {
	return cluster.Options{
		Send:        func(address string, frame []byte) { m.mesh.Send(address, frame) },
		SendBulk:    func(address string, frame []byte) { m.mesh.SendBulk(address, frame) },
		LinkProblem: func(address string) error { return m.mesh.Problem(address) },
		Wake:        m.signal,
		Random:      rand.Uint64,
	}
}

func (m *member) signal() {
	select {
	case m.wake <- struct{}{}:
	default:
	}
}

// startNode makes the hub, and runs the node that drives it.
func (b *Broker) startNode(limits config.Limits) (err error) {
	m := b.member
	m.node = b.core.Node
	m.mesh, err = peer.New(b.opts.PeerListener, peer.Options{
		Address: b.cfg.Cluster.Address, Secret: b.cfg.Cluster.Secret, PreviousSecret: b.cfg.Cluster.PreviousSecret,
		Receive: m.node.Receive, Dial: b.opts.DialPeer, Logger: b.opts.Logger,
	})
	if err != nil {
		return err
	}
	b.onStop(m.mesh.Close)
	if b.cfg.Cluster.PreviousSecret != "" {
		b.opts.Logger.Warn("cluster.previous_secret still admits a peer; remove it once every node has the new cluster.secret")
	}
	now := clock.Resume(m.node.LastClock(), b.opts.Wall)
	if err := b.core.StartNode(limits, now); err != nil {
		return err
	}
	b.hub = b.core.Hub
	if b.local != nil {
		b.local.Start(m.node.Passed)
		b.startMender(now)
	}
	b.onStop(b.hub.Wait)

	stop := make(chan struct{})
	var done sync.WaitGroup
	done.Go(func() { m.run(stop) })
	b.onStop(func() { close(stop); done.Wait() })
	b.opts.Logger.Info("listening", "protocol", "cluster", "address", b.opts.PeerListener.Addr().String())
	return nil
}

// startSurvey widens the broker's view to its cluster, and lends its own to the others.
func (b *Broker) startSurvey() {
	m := b.member
	b.stops = append(b.stops, survey.Serve(m.mesh.Streams(), ownView{b}, b.opts.Logger).Close)
	b.view = survey.New(m.name, ownView{b}, m.others, m.mesh.DialStream)
}

func (m *member) status() inspect.Cluster {
	c, _ := m.node.Status()
	return c
}

// others returns the other members that serve, and why they and this one are not all
// that an answer needs.
func (m *member) others() (peers []survey.Peer, gaps error) {
	c, stats := m.node.Status()
	for _, other := range c.Members {
		if other.State == inspect.MemberUp && other.Name != m.name {
			peers = append(peers, survey.Peer{Name: other.Name, Address: other.Address})
		}
	}
	switch {
	case !c.Ready:
		gaps = fmt.Errorf("%s accepts no clients: %s", m.name, m.node.Problem())
	case stats.ShardsUnserved > 0:
		gaps = fmt.Errorf("%d of %d shards have no server; see holdfast cluster status", stats.ShardsUnserved, len(c.Shards))
	}
	return peers, gaps
}

// farewell is how long a node that stops goes on, so that its peers hear of it.
const farewell = 3 * clock.Tick

func (m *member) run(stop <-chan struct{}) {
	ticker := time.NewTicker(clock.Tick)
	defer ticker.Stop()
	var end <-chan time.Time
	for {
		m.node.Step()
		runtime.Gosched() // let its frames leave and more come, or the next step syncs for little
		select {
		case <-m.wake:
		case <-ticker.C:
		case <-stop:
			m.node.Leave()
			stop, end = nil, time.After(farewell)
		case <-end:
			return
		}
	}
}
