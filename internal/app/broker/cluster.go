package broker

import (
	"fmt"
	"log/slog"
	"math/rand/v2"
	"net"
	"runtime"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"github.com/holdfast-mqtt/holdfast/internal/app/admin"
	"github.com/holdfast-mqtt/holdfast/internal/base/clock"
	"github.com/holdfast-mqtt/holdfast/internal/base/config"
	"github.com/holdfast-mqtt/holdfast/internal/base/inspect"
	"github.com/holdfast-mqtt/holdfast/internal/cluster"
	"github.com/holdfast-mqtt/holdfast/internal/cluster/peer"
	"github.com/holdfast-mqtt/holdfast/internal/cluster/survey"
	"github.com/holdfast-mqtt/holdfast/internal/front/listen"
	"github.com/holdfast-mqtt/holdfast/internal/storage/store/datadir"
)

// member is the backend of a node of a cluster.
type member struct {
	*base
	name  string
	peers net.Listener
	wake  signal
	syncs sync.WaitGroup

	// These are made in turn, as it starts.
	storage  *storage
	node     *cluster.Node
	refiller *refiller
	mesh     *peer.Mesh
	shedder  *shedder
	server   atomic.Pointer[listen.Server] // nil until it takes clients
}

func newMember(base *base) (*member, error) {
	name, err := base.cfg.Cluster.Name()
	if err != nil {
		return nil, err
	}
	m := &member{base: base, name: name, peers: base.opts.PeerListener, wake: newSignal()}
	if m.peers == nil {
		m.peers, err = listen.Listen(base.cfg.Cluster.ListenAddress(), "cluster.address")
		if err != nil {
			return nil, err
		}
	}
	m.life.onStop(func() { m.peers.Close() })
	return m, nil
}

func (m *member) links() cluster.Options {
	return cluster.Options{
		Send:        func(address string, frame []byte) { m.mesh.Send(address, frame) },
		SendBulk:    func(address string, frame []byte) { m.mesh.SendBulk(address, frame) },
		LinkProblem: func(address string) error { return m.mesh.Problem(address) },
		HasClients:  func() bool { server := m.server.Load(); return server != nil && server.Clients() > 0 },
		Background:  m.background,
		Wake:        m.wake.raise,
		Random:      rand.Uint64,
	}
}

func (m *member) background(work, done func()) {
	m.syncs.Go(func() {
		work()
		done()
	})
}

func (m *member) recover(storage *storage) error {
	cfg := &m.cfg
	if !cfg.Persistence.Enabled && cfg.DataDir != "" && datadir.HasStore(m.opts.FS, cfg.DataDir) {
		// It would join as an empty node, and the cluster would write off what is stored.
		return fmt.Errorf("data directory %q holds a store, and persistence.enabled is false; turn persistence on, or give the node an empty data directory", cfg.DataDir)
	}
	m.storage = storage
	m.refiller = &refiller{base: m.base, storage: storage}
	dir, err := storage.prepare()
	if err != nil {
		return err
	}
	if cfg.Persistence.Enabled {
		err = m.refiller.recover(dir)
	} else {
		m.opts.Logger.Warn("persistence is off, so sessions and messages last only while a majority of the nodes keep running")
		err = storage.core.StartEmpty()
	}
	if err != nil {
		return err
	}
	m.node = storage.core.Node
	storage.restartOnFailure(cluster.Untrusted) // for that, the refiller waits until the store can be spared
	m.refiller.watch()
	return nil
}

func (m *member) limits(memoryCap config.Size) config.Limits {
	return m.cfg.Limits.Within(memoryCap, true)
}

func (m *member) start(limits config.Limits) (err error) {
	core, settings := m.storage.core, &m.cfg.Cluster
	m.mesh, err = peer.New(m.peers, peer.Options{
		Address: settings.Address, Secret: settings.Secret, PreviousSecret: settings.PreviousSecret,
		Receive: m.node.Receive, Dial: m.opts.DialPeer, Logger: m.opts.Logger,
	})
	if err != nil {
		return err
	}
	m.life.onStop(m.mesh.Close)
	if settings.PreviousSecret != "" {
		m.opts.Logger.Warn("cluster.previous_secret still admits a peer; remove it once every node has the new cluster.secret")
	}
	now := clock.Resume(m.node.LastClock(), m.opts.Wall)
	if err := core.StartNode(limits, now); err != nil {
		return err
	}
	if core.Local != nil {
		core.Local.Start(m.node.Passed)
		startMender(&m.life, core, now)
	}
	m.life.onStop(core.Hub.Wait)
	m.life.run(m.run)
	m.opts.Logger.Info("listening", "protocol", "cluster", "address", m.peers.Addr().String())
	return nil
}

// widen gives the view of the whole cluster, and lends the node's own to the others.
func (m *member) widen(own *ownView) inspect.Broker {
	local := nodeView{ownView: own, node: m.node}
	m.life.onClose(survey.Serve(m.mesh.Streams(), local, m.opts.Logger).Close)
	return clusterView{survey.New(m.name, local, m.others, m.mesh.DialStream)}
}

func (m *member) attend(server *listen.Server) {
	status := func() inspect.Cluster {
		c, _ := m.node.Status()
		return c
	}
	m.server.Store(server)
	m.shedder = &shedder{server: server, status: status, within: m.cfg.Cluster.ShedTime, log: m.log}
	m.life.repeat(clock.Tick, func() { m.shedder.step() })
}

func (m *member) announce(log *slog.Logger, took time.Duration) {
	log.Info("started", "duration_ms", took.Milliseconds()) // it is ready once it has joined
}

func (m *member) prepareStop() {
	m.shedder.beginStop()
	m.handOver()
	m.shedder.await()
}

// handOver passes on what the node leads, so that its stop needs no election. It gives up
// after as long as the others would take to do without it.
func (m *member) handOver() {
	m.node.HandOver()
	for began := time.Now(); !m.node.HandedOver() && time.Since(began) < m.cfg.Cluster.FailureTimeout; {
		time.Sleep(clock.Tick / 2)
	}
}

func (m *member) abandon() { m.node.Leave() }

func (m *member) nodeName() string    { return m.name }
func (m *member) portsClosed() string { return m.shedder.whyClosed() }
func (m *member) givesUpStore() bool  { return m.refiller.givesUp() }

// A voter that forgets loses commits, so a node syncs whatever persistence.mode says.
func (*member) persistence() string { return config.ModeSuperDurable }

// The other nodes keep what is queued.
func (*member) outlivesRestart(config.Config) bool { return true }

func (m *member) cluster() *inspect.Cluster {
	c, _ := m.node.Status()
	c.Problems = append(slices.Clip(c.Problems), m.mesh.Refusals()...) // never nil, which JSON would call null
	return &c
}

func (m *member) unready() string {
	if err := m.storage.failure(); err != nil && !cluster.Untrusted(err) { // the node explains that one
		return err.Error()
	}
	if m.node.Ready() {
		return ""
	}
	return m.node.Problem()
}

func (m *member) addStatus(status *admin.Status) {
	c, stats := m.node.Status()
	status.AcceptingWrites = c.Ready
	status.Faults = c.FaultsOf(c.Node)
	status.Cluster = &admin.ClusterStatus{Stats: stats, Members: len(c.Members), Healthy: c.Healthy, Peers: m.mesh.Stats()}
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
	defer m.syncs.Wait()
	var end <-chan time.Time
	for {
		runtime.Gosched() // so that one step takes all the frames and packets that have come
		m.wake.lower()
		m.node.Step()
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
