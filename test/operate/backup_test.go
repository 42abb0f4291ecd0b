package operate

import (
	"encoding/json"
	"fmt"
	"io"
	"net"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/holdfast-mqtt/holdfast/internal/base/inspect"
	"github.com/holdfast-mqtt/holdfast/internal/base/packet"
	"github.com/holdfast-mqtt/holdfast/test/rig"
)

// wideWindow lets the members of a group take every message and acknowledge none.
const wideWindow = "limits.max_inflight=16000"

var portsTried atomic.Int64

// freeAddresses returns some below the ports that the system hands out, since those could be
// taken before a node has started.
func freeAddresses(t *testing.T, n int) (addresses []string) {
	const first, count = 20000, 10000
	for len(addresses) < n {
		tried := portsTried.Add(1)
		if tried > count {
			t.Fatal("no port is free")
		}
		if l, err := net.Listen("tcp", fmt.Sprint("127.0.0.1:", first+(100*int64(os.Getpid())+tried)%count)); err == nil {
			addresses = append(addresses, l.Addr().String())
			l.Close()
		}
	}
	return addresses
}

func asNode(i int, address string, peers ...string) []string {
	return []string{
		fmt.Sprint("cluster.node_name=n", i+1), "cluster.address=" + address, "cluster.peers=" + strings.Join(peers, ","),
		"cluster.secret=known only to these nodes", wideWindow,
	}
}

// startNode starts a node, and lends its token to the rig.
func startNode(t *testing.T, n *rig.Broker) *rig.Broker {
	n.Start()
	token, err := os.ReadFile(filepath.Join(n.DataDir, "admin.token"))
	rig.Must(t, err)
	n.Settings = append(n.Settings, "admin.token="+strings.TrimSpace(string(token)))
	return n
}

func awaitStatus(t *testing.T, n *rig.Broker, what string, reached func(inspect.Cluster) bool) {
	t.Helper()
	rig.Await(t, what, func() bool {
		var c inspect.Cluster
		_, body := n.Get("/api/v1/cluster")
		rig.Must(t, json.Unmarshal([]byte(body), &c))
		return reached(c)
	})
}

// awaitSettled waits until each node has every shard, and their leaders have stopped changing.
func awaitSettled(t *testing.T, nodes []*rig.Broker) {
	t.Helper()
	for _, n := range nodes {
		awaitStatus(t, n, "a healthy and balanced cluster", func(c inspect.Cluster) bool {
			return c.Healthy && !slices.ContainsFunc(c.Shards, func(s inspect.Shard) bool {
				return len(s.InSync) < len(nodes) || s.Server != s.Replicas[0]
			})
		})
	}
}

func foundThree(t *testing.T, settings ...string) (nodes []*rig.Broker) {
	addresses := freeAddresses(t, 3)
	for i, address := range addresses {
		nodes = append(nodes, startNode(t, rig.New(t, append(asNode(i, address, addresses...), settings...)...)))
	}
	awaitSettled(t, nodes)
	return nodes
}

func lasting(id string) *packet.Connect { return &packet.Connect{Version: packet.V311, ClientID: id} }

// source publishes numbered messages. At QoS 2 each has a packet id of its own, and none is
// released, so it can be sent again to a broker that was restored to any moment.
type source struct {
	name  string
	qos   byte
	acked atomic.Int64
}

const (
	sourceWindow = 8
	sourceLimit  = 4000
)

func (s *source) message(i int) *packet.Publish {
	return &packet.Publish{QoS: s.qos, ID: uint16(i + 1), Topic: []byte("load/" + s.name), Payload: fmt.Append(nil, s.name, "#", i)}
}

// send publishes the messages from one number up to another.
func (s *source) send(c *rig.Client, from, to int) error {
	var out []byte
	for i := from; i < to; i++ {
		out = s.message(i).Append(out, packet.V311)
	}
	_, err := c.Write(out)
	for i := from; i < to && err == nil; i++ {
		_, err = c.Next()
	}
	return err
}

func (s *source) run(c *rig.Client, stop *atomic.Bool) error {
	for i := 0; i < sourceLimit && !stop.Load(); i += sourceWindow {
		if err := s.send(c, i, i+sourceWindow); err != nil {
			return err
		}
		s.acked.Add(sourceWindow)
		time.Sleep(time.Millisecond) // so that the limit lasts
	}
	return nil
}

// tally counts the copies of each message that some clients are given.
type tally struct {
	mu     sync.Mutex
	copies map[string]int
}

// consume acknowledges everything, until the connection ends.
func (y *tally) consume(c *rig.Client) {
	for {
		var reply packet.Ack
		switch p, _ := c.Next(); p := p.(type) {
		case *packet.Publish:
			y.mu.Lock()
			y.copies[string(p.Payload)]++
			y.mu.Unlock()
			reply = packet.Ack{Type: packet.PUBACK + packet.Type(p.QoS-1), ID: p.ID}
		case *packet.Ack:
			reply = packet.Ack{Type: packet.PUBCOMP, ID: p.ID}
		default:
			return
		}
		_, _ = c.Write(reply.Append(nil, packet.V311)) // the next read fails too
	}
}

// audience is who must be given each message: any one of each list.
var audience = [][]string{{"away-1"}, {"away-2"}, {"away-3"}, {"away-4"}, {"member-1", "member-2", "member-3"}}

func lamp(i int) *packet.Publish {
	return &packet.Publish{QoS: 1, Retain: true, Topic: fmt.Appendf(nil, "lamp/%02d", i), Payload: []byte("on")}
}

// traffic is some sources, and an audience that acknowledges nothing.
type traffic struct {
	sources []*source
	stop    func()
}

func startTraffic(t *testing.T, nodes []*rig.Broker) *traffic {
	rig.Must(t, nodes[0].Connect(rig.Clean("switch")).Publish(50, lamp))
	for _, ids := range audience {
		for i, id := range ids {
			if c := nodes[i%len(nodes)].Connect(lasting(id)); len(ids) == 1 {
				c.Subscribe("load/#", 2).Leave()
			} else {
				go io.Copy(io.Discard, c.Subscribe("$share/g/load/#", 2).TCPConn) //nolint:errcheck // it ends with the test
			}
		}
	}
	r := &traffic{sources: []*source{{name: "exact-1", qos: 2}, {name: "exact-2", qos: 2}, {name: "plain", qos: 1}}}
	var stop atomic.Bool
	var waits []func()
	for i, s := range r.sources {
		c := nodes[i%len(nodes)].Connect(lasting(s.name))
		waits = append(waits, rig.Background(t, func() error { return s.run(c, &stop) }))
	}
	r.stop = func() {
		stop.Store(true)
		for _, wait := range waits {
			wait()
		}
	}
	return r
}

// progress waits until every source has got further, and returns how far.
func (r *traffic) progress(t *testing.T) (acked []int) {
	for _, s := range r.sources {
		want := min(s.acked.Load()+5*sourceWindow, sourceLimit)
		rig.Await(t, "acknowledgements", func() bool { return s.acked.Load() >= want })
	}
	for _, s := range r.sources {
		acked = append(acked, int(s.acked.Load()))
	}
	return acked
}

// check has the sources send again all that some brokers need not have, and expects each
// message to arrive; at QoS 2, once.
func (r *traffic) check(t *testing.T, nodes []*rig.Broker, acked []int) {
	t.Helper()
	rig.Must(t, nodes[0].Connect(rig.Clean("viewer")).Subscribe("lamp/#", 1).Receive(50, lamp))
	for i, s := range r.sources {
		rig.Must(t, s.send(nodes[i%len(nodes)].Connect(lasting(s.name)), acked[i], int(s.acked.Load())))
	}
	tallies := make([]tally, len(audience))
	for i, ids := range audience {
		tallies[i].copies = map[string]int{}
		for j, id := range ids {
			go tallies[i].consume(nodes[(i+j)%len(nodes)].Connect(lasting(id)))
		}
	}
	empty := 0
	rig.Await(t, "the queues to empty", func() bool {
		// The nodes are not asked at one moment, so a message can slip between them.
		if empty++; slices.ContainsFunc(nodes, func(n *rig.Broker) bool { return n.Metric("holdfast_queued_messages") > 0 }) {
			empty = 0
		}
		return empty == 5
	})
	for i := range tallies {
		y := &tallies[i]
		y.mu.Lock()
		defer y.mu.Unlock()
		for j, s := range r.sources {
			for n := range int(s.acked.Load()) {
				if copies := y.copies[string(s.message(n).Payload)]; copies == 0 || copies > 1 && (s.qos == 2 || n < acked[j]) {
					t.Fatalf("%s got %d copies of %s, of whose source %d were acknowledged", audience[i], copies, s.message(n).Payload, acked[j])
				}
			}
		}
	}
}

func restored(t *testing.T, file string) *rig.Broker {
	t.Helper()
	b := rig.New(t, wideWindow)
	b.Offline("restore", file)
	b.Offline("data", "verify")
	return b
}

func TestBackupOfACluster(t *testing.T) {
	t.Parallel()
	for _, persistence := range []string{"persistence.enabled=true", "persistence.enabled=false"} {
		t.Run(persistence, func(t *testing.T) {
			t.Parallel()
			nodes := foundThree(t, persistence)
			r := startTraffic(t, nodes)
			var files []string
			var acked [][]int
			for i, n := range nodes {
				files, acked = append(files, filepath.Join(t.TempDir(), "backup")), append(acked, r.progress(t))
				n.Command("backup", files[i])
			}
			r.stop()
			t.Logf("acknowledged before each backup: %v", acked)
			for _, n := range nodes {
				n.Kill()
			}
			for i, file := range files[:2] {
				b := restored(t, file)
				b.Start()
				r.check(t, []*rig.Broker{b}, acked[i])
			}
			redis := rig.Redis(t)
			rig.Run(t, rig.Binary(t), "restore", files[2], "--redis-uri", redis.URI()).Succeed()
			r.check(t, []*rig.Broker{rig.Serve(t, rig.OnRedis(redis), wideWindow)}, acked[2])
		})
	}
}

func TestBackupNeedsEveryShardButNotEveryNode(t *testing.T) {
	t.Parallel()
	nodes, file := foundThree(t), filepath.Join(t.TempDir(), "backup")
	backlog(t, nodes[0], 20)
	nodes[2].Kill()
	rig.Await(t, "a backup by two nodes", func() bool { return nodes[0].StartCommand("backup", file).Wait() == 0 })
	b := restored(t, file)
	b.Start()
	expectBacklog(t, b, 20)

	nodes[1].Kill()
	failed := nodes[0].StartCommand("backup", file+"2")
	status := failed.Wait()
	if _, err := os.Stat(file + "2"); status != 1 || err == nil || !strings.Contains(failed.Output(), "unavailable") {
		t.Errorf("one node of three said: %s", failed.Output())
	}
}
