package conformance

import (
	"cmp"
	"hash/crc32"
	"io"
	"log/slog"
	"net"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/cockroachdb/pebble/v2/vfs"
	"github.com/cockroachdb/pebble/v2/vfs/errorfs"

	"github.com/holdfast-mqtt/holdfast/internal/app/admin"
	"github.com/holdfast-mqtt/holdfast/internal/app/broker"
	"github.com/holdfast-mqtt/holdfast/internal/base/config"
	"github.com/holdfast-mqtt/holdfast/internal/base/packet"
	"github.com/holdfast-mqtt/holdfast/internal/storage/shard"
	"github.com/holdfast-mqtt/holdfast/internal/storage/store/disktest"
)

// patience is how long a script waits for something that must happen.
const patience = 30 * time.Second

// world is what one run of a script sees: a broker, its disk and its clock.
type world struct {
	*testing.T
	version packet.Version // of the clients, unless they choose
	setup   setup
	config  config.Config

	disk       *vfs.MemFS
	diskFaults errorfs.Injector
	skew       atomic.Int64 // of the wall clock, in nanoseconds
	gate       *gate
	unreliable *unreliable

	cluster    *trio          // nil for a single broker
	broker     *broker.Broker // of a cluster, any node
	pipes      *pipeListener
	sockets    []socket
	first      string // the name of the script's first client
	background sync.WaitGroup
}

func newWorld(t *testing.T, version packet.Version, s setup, settings []string) *world {
	settings = slices.Concat([]string{"data_dir=/data", "listeners=127.0.0.1:0", "admin.address="}, s.settings, settings)
	driver := s.driver
	if driver == "" {
		driver = config.DriverGoroutine
	}
	flags := []config.Flag{{Name: "--set", Key: "network.driver", Value: driver}}
	for _, setting := range settings {
		key, value, _ := strings.Cut(setting, "=")
		flags = append(flags, config.Flag{Name: "--set", Key: key, Value: value})
	}
	w := &world{T: t, version: version, setup: s, disk: vfs.NewCrashableMem()}
	if s.cluster {
		w.cluster = newTrio()
	}
	var err error
	w.config, err = config.Load(config.Sources{Flags: flags})
	w.must(err)
	return w
}

func (w *world) must(err error) {
	if err != nil {
		w.Helper()
		w.Fatal(err)
	}
}

// equal fails the script unless got is want.
func equal[T comparable](w *world, what string, got, want T) {
	if got != want {
		w.Helper()
		w.Fatalf("%s is %v, want %v", what, got, want)
	}
}

func (w *world) v5() bool { return w.version == packet.V5 }

// either returns the code that the world's version has for something.
func (w *world) either(in5, in3 packet.Code) packet.Code {
	if w.v5() {
		return in5
	}
	return in3
}

func (w *world) options(disk vfs.FS) broker.Options {
	opts := broker.Options{
		Logger:          slog.New(slog.NewTextHandler(w.Output(), &slog.HandlerOptions{Level: slog.LevelWarn})),
		FS:              disk,
		Wall:            func() time.Time { return time.Now().Add(time.Duration(w.skew.Load())) },
		CheckpointBytes: w.setup.checkpointBytes,
	}
	if w.setup.checkpointBytes > 0 {
		opts.SegmentSize = 4 << 10
	}
	return opts
}

func (w *world) start() {
	if w.cluster != nil {
		w.revive()
		return
	}
	opts := w.options(w.disk)
	if w.diskFaults != nil {
		opts.FS = errorfs.Wrap(w.disk, w.diskFaults)
	}
	if w.setup.driver == "" {
		w.pipes = newPipeListener()
		opts.Listeners = []net.Listener{w.pipes}
	}
	switch {
	case w.gate != nil:
		opts.WrapCommitter = w.gate.wrap
	case w.setup.unreliable:
		opts.WrapCommitter = func(next shard.Committer) shard.Committer {
			w.unreliable = newUnreliable(next, uint64(crc32.ChecksumIEEE([]byte(w.Name()))))
			return w.unreliable
		}
	}
	var err error
	w.broker, err = broker.Start(w.config, opts)
	w.must(err)
}

// stop ends the broker, and every connection, in the way of the set-up.
func (w *world) stop() {
	switch stop := w.setup.stop; {
	case stop == sigterm:
		for _, s := range w.sockets {
			w.background.Go(func() { drain(s) })
		}
		w.sockets = nil
	case w.cluster != nil:
		w.kill(w.cluster.running()...)
	case stop == kill:
		w.disk = disktest.PowerCut(w.disk, 100, 0)
	case stop == powerCut:
		w.disk = disktest.PowerCut(w.disk, 0, 0)
	}
	w.must(w.close())
}

// drain reads a connection to its end, and closes it.
func drain(s socket) {
	_ = s.SetReadDeadline(time.Now().Add(patience)) // it may be closed already
	_, _ = io.Copy(io.Discard, s)
	s.Close()
}

func (w *world) hangUp() {
	for _, s := range w.sockets {
		s.Close()
	}
	w.sockets = nil
}

func (w *world) close() error {
	defer w.background.Wait()
	if w.hangUp(); w.cluster != nil {
		return w.terminate(w.cluster.running()...)
	}
	if w.gate != nil {
		w.gate.open()
	}
	if w.unreliable != nil {
		w.unreliable.settle()
	}
	return w.broker.Close()
}

func (w *world) end() {
	if err := w.close(); err != nil && w.diskFaults == nil {
		w.Error(err)
	}
	if w.cluster != nil {
		w.cluster.ghosts.Wait()
	}
}

func (w *world) restart() {
	if w.setup.stop != killOne {
		w.restartAfter(0)
		return
	}
	// Scripts expect to lose every connection. The node stays down until the next is due.
	w.revive()
	w.kill(w.cluster.server(w.first))
	w.hangUp()
	w.settle()
}

// restartAfter leaves the broker down for a while, which costs no real time.
func (w *world) restartAfter(down time.Duration) {
	w.stop()
	if down > 0 {
		w.sleep(down)
	}
	w.start()
	if w.setup.twice {
		w.stop()
		w.start()
	}
}

func (w *world) sleep(d time.Duration) {
	if w.setup.driver != "" {
		w.Fatal("a script that sleeps must be timed")
	}
	time.Sleep(d)
}

// converge gives every node of a cluster time to learn how full things are.
func (w *world) converge() {
	if w.cluster != nil {
		time.Sleep(300 * time.Millisecond)
	}
}

func (w *world) status() admin.Status {
	if w.cluster != nil {
		return w.cluster.status()
	}
	return w.broker.Status()
}

// await waits for the broker's figures to satisfy a condition.
func (w *world) await(what string, holds func(admin.Status) bool) {
	w.Helper()
	for began := time.Now(); !holds(w.status()); time.Sleep(5 * time.Millisecond) {
		if time.Since(began) > patience {
			w.Fatalf("waited in vain for %s: %+v", what, w.status())
		}
	}
}

// dropped checks the count of messages dropped for a reason.
func (w *world) dropped(reason string, n int) {
	w.Helper()
	w.await("drops for "+reason, func(s admin.Status) bool { return s.Dropped[reason] == uint64(n) })
}

// emptied checks that no message is left in a queue, or half read.
func (w *world) emptied() {
	w.Helper()
	w.await("empty queues", func(s admin.Status) bool { return s.Queued == 0 && s.PartialBytes == 0 })
}

// dial opens a connection, and sends nothing.
func (w *world) dial(name string) *client {
	c := &client{w: w, name: name, version: w.version}
	near, far := newPipe()
	switch c.socket = near; {
	case w.cluster != nil:
		c.node = w.cluster.next()
		c.node.sockets = append(c.node.sockets, far)
		w.must(c.node.pipes.offer(far))
	case w.setup.driver == "":
		w.must(w.pipes.offer(far))
	default:
		conn, err := net.Dial("tcp", w.broker.Addrs()[0].String())
		w.must(err)
		c.socket = conn.(*net.TCPConn)
	}
	w.sockets, w.first = append(w.sockets, c.socket), cmp.Or(w.first, name)
	return c
}

// at has the next connection go to a node of the cluster.
func (w *world) at(n *node) *world {
	w.cluster.chosen = n
	return w
}

// hail opens a connection and sends CONNECT, by default for a clean session.
func (w *world) hail(id string, options ...option) *client {
	c := w.dial(id)
	c.send(w.hello(id, options...))
	return c
}

func (w *world) hello(id string, options ...option) *packet.Connect {
	p := &packet.Connect{Version: w.version, ClientID: id, CleanStart: true}
	for _, apply := range options {
		apply(p)
	}
	return p
}

// connect returns a client that the broker has given a new session.
func (w *world) connect(id string, options ...option) *client {
	w.Helper()
	c := w.hail(id, options...)
	c.accepted(false)
	return c
}

// resume returns a client that the broker has given its persistent session back.
func (w *world) resume(id string, options ...option) *client {
	w.Helper()
	c := w.hail(id, append(slices.Clip(options), persistent)...)
	c.accepted(c.version != packet.V31)
	return c
}

// subscriber returns a new client that has one subscription.
func (w *world) subscriber(id, filter string, how packet.Options, options ...option) *client {
	w.Helper()
	c := w.connect(id, options...)
	c.subscribe(filter, how)
	return c
}

// option changes a CONNECT.
type option func(*packet.Connect)

// persistent asks for the old session, and unless an earlier option has said
// otherwise, for it to last an hour.
func persistent(p *packet.Connect) {
	p.CleanStart = false
	if _, ok := p.Props.Find(packet.SessionExpiry); !ok {
		p.Props = p.Props.AddInt(packet.SessionExpiry, 3600)
	}
}

func clean(*packet.Connect) {}

// sessionKinds names the two kinds of session, which take different paths.
var sessionKinds = []struct {
	name   string
	option option
}{{"clean", clean}, {"persistent", persistent}}

func property(id packet.PropID, value uint32) option {
	return func(p *packet.Connect) { p.Props = p.Props.AddInt(id, value) }
}

func expiry(seconds uint32) option      { return property(packet.SessionExpiry, seconds) }
func receiveMaximum(n uint32) option    { return property(packet.ReceiveMaximum, n) }
func keepAlive(seconds uint16) option   { return func(p *packet.Connect) { p.KeepAlive = seconds } }
func speaking(v packet.Version) option  { return func(p *packet.Connect) { p.Version = v } }
func maximumPacketSize(n uint32) option { return property(packet.MaximumPacketSize, n) }

func will(m msg) option {
	return func(p *packet.Connect) {
		p.Will = &packet.Will{QoS: m.qos, Retain: m.retain, Props: m.props, Topic: []byte(m.topic), Payload: []byte(m.payload)}
	}
}
