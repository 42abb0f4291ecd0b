//go:build linux

package chaos

import (
	"cmp"
	"encoding/json"
	"errors"
	"fmt"
	"math/rand/v2"
	"net"
	"net/http"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"sync/atomic"
	"syscall"
	"testing"
	"time"

	"github.com/holdfast-mqtt/holdfast/internal/base/inspect"
	"github.com/holdfast-mqtt/holdfast/test/rig"
	"github.com/holdfast-mqtt/holdfast/test/workload"
)

const (
	founders = 3 // unless a test says otherwise
	maxNodes = 6
)

// cluster is some nodes under the workload.
type cluster struct {
	*workload.Workload
	*network
	t     *testing.T
	rng   *rand.Rand
	nodes [maxNodes]*node
	// members are the nodes that belong to it or have been told to join, and leaving those
	// that are being removed.
	members, leaving []int
	expected         *regexp.Regexp  // the errors that the test provokes, if any
	diary            strings.Builder // what was done to it
}

type node struct {
	*rig.Broker
	name    string
	address atomic.Pointer[string] // nil while it is down
	admin   atomic.Pointer[string] // likewise
	ready   atomic.Bool            // a load balancer would send it clients
	lives   []*rig.Process

	peers   string // where it listens for them
	home    string // its DataDir, unless that is on its small disk
	disk    string // the root of that, if it has had one
	oldCopy string // of its directory, if one was made
}

// newCluster returns machines on which nothing has been started.
func newCluster(t *testing.T, settings ...string) *cluster {
	t.Parallel()
	c := &cluster{t: t, network: newNetwork(t)}
	for i := range c.nodes {
		name := fmt.Sprint("n", i+1)
		c.nodes[i] = &node{name: name, Broker: rig.New(t, append([]string{"admin.token=chaos", "cluster.shed_time=100ms"}, settings...)...)}
		c.nodes[i].settle()
	}
	t.Cleanup(c.keepLogs)
	return c
}

// settle gives a node a loopback address of its own, with ports that stay. One that is refilled
// listens anew without a restart, and must be found where it was.
func (n *node) settle() {
	host := fmt.Sprintf("127.%d.%d.%d", 1+rand.IntN(254), rand.IntN(256), 1+rand.IntN(254))
	n.Listen, n.AdminListen, n.peers = host+":21883", host+":21884", host+":21885"
	n.home = n.DataDir
}

func startCluster(t *testing.T, settings ...string) *cluster {
	c := newCluster(t, settings...)
	c.found(founders)
	c.begin(load)
	return c
}

// found starts the first few nodes as a cluster.
func (c *cluster) found(size int) {
	c.t.Helper()
	for i := range size {
		c.members = append(c.members, i)
	}
	c.configure(c.members...)
	c.start(c.members...)
	c.awaitHealth()
}

// configure gives nodes their cluster settings, with the present members as their peers.
func (c *cluster) configure(nodes ...int) {
	var peers []string
	for _, i := range c.members {
		peers = append(peers, c.addresses[i])
	}
	for _, i := range nodes {
		c.nodes[i].Set("cluster.node_name="+c.nodes[i].name, "cluster.address="+c.addresses[i], "cluster.listen="+c.nodes[i].peers,
			"cluster.peers="+strings.Join(peers, ","), "cluster.secret=known to these few nodes")
	}
}

func (c *cluster) begin(shape workload.Shape) {
	c.t.Helper()
	c.Workload, c.rng = workload.Begin(c.t, *seed, c.dialAny, shape)
	c.AwaitAcks(200)
}

func (c *cluster) named(name string) int {
	return slices.IndexFunc(c.nodes[:], func(n *node) bool { return n.name == name })
}

func (c *cluster) note(format string, args ...any) {
	fmt.Fprintf(&c.diary, "time=%s %s\n", time.Now().Format("2006-01-02T15:04:05.000Z07:00"), fmt.Sprintf(format, args...))
}

func (c *cluster) keepLogs() {
	if !c.t.Failed() && !*keep {
		return
	}
	dir, err := os.MkdirTemp("", "holdfast-chaos-")
	rig.Must(c.t, err)
	rig.Must(c.t, os.WriteFile(filepath.Join(dir, "faults.log"), []byte(c.diary.String()), 0o600))
	for _, n := range c.nodes {
		if n.lives != nil {
			rig.Must(c.t, os.WriteFile(filepath.Join(dir, n.name+".log"), []byte(n.log()), 0o600))
		}
		n.Process = nil // so that the rig does not print it too
	}
	c.t.Logf("the logs are in %s; repeat with -seed %d", dir, *seed)
}

func (n *node) dial() (net.Conn, error) {
	if address := n.address.Load(); address != nil {
		return net.Dial("tcp", *address)
	}
	return nil, errors.New(n.name + " is down")
}

// dialAny is a load balancer that checks nobody's health.
func (c *cluster) dialAny() (net.Conn, error) {
	return c.dialOneOf(func(n *node) bool { return n.address.Load() != nil })
}

// dialReady is one that does.
func (c *cluster) dialReady() (net.Conn, error) {
	return c.dialOneOf(func(n *node) bool { return n.ready.Load() })
}

func (c *cluster) dialOneOf(eligible func(*node) bool) (net.Conn, error) {
	for _, i := range rand.Perm(maxNodes) {
		if eligible(c.nodes[i]) {
			return c.nodes[i].dial()
		}
	}
	return nil, errors.New("no node is up")
}

var listensForPeers = regexp.MustCompile(`protocol=cluster address=(\S+)`)

// start gives a node another network driver than it had last time.
func (c *cluster) start(nodes ...int) {
	c.t.Helper()
	drivers := rig.Drivers()
	for _, i := range nodes {
		n := c.nodes[i]
		driver := cmp.Or(*driver, drivers[(i+len(n.lives))%len(drivers)])
		c.note("start %s on %s", n.name, driver)
		n.Set("network.driver=" + driver)
		n.Spawn()
		n.lives = append(n.lives, n.Process)
		c.plug(i, end{pid: n.PID()})
	}
	for _, i := range nodes {
		n := c.nodes[i]
		n.AwaitListening()
		if listens := listensForPeers.FindStringSubmatch(n.Output()); listens != nil {
			c.plug(i, end{n.PID(), listens[1]})
		}
		n.admin.Store(new(n.Admin))
		n.address.Store(new(n.Address))
	}
}

// kill is kill -9, of all the nodes before it waits for any.
func (c *cluster) kill(nodes ...int) {
	c.t.Helper()
	c.end(syscall.SIGKILL, nodes...)
}

func (c *cluster) end(signal syscall.Signal, nodes ...int) {
	c.t.Helper()
	c.running()
	for _, i := range nodes {
		c.note("%s %v", c.nodes[i].name, signal)
		c.nodes[i].address.Store(nil)
		c.nodes[i].admin.Store(nil)
		c.nodes[i].ready.Store(false)
		c.plug(i, end{pid: c.nodes[i].PID()})
		c.nodes[i].Signal(signal)
	}
	for _, i := range nodes {
		if status := c.nodes[i].Wait(); status > 0 {
			c.t.Fatalf("%s ended with status %d", c.nodes[i].name, status)
		}
		c.plug(i, end{})
	}
}

// running returns the nodes that should be, and checks that they are.
func (c *cluster) running() (nodes []*node) {
	c.t.Helper()
	for _, n := range c.nodes {
		if n.address.Load() == nil {
			continue
		}
		if nodes = append(nodes, n); n.Exited() {
			n.address.Store(nil)
			c.t.Fatalf("%s died by itself", n.name)
		}
	}
	return nodes
}

func (c *cluster) status(n *node) (status inspect.Cluster) {
	c.t.Helper()
	c.get(n, "/api/v1/cluster", &status)
	return status
}

// get leaves the answer as it is while a node starts over, to be refilled.
func (c *cluster) get(n *node, path string, answer any) {
	c.t.Helper()
	_, body, err := n.TryGet(path)
	if err == nil {
		rig.Must(c.t, json.Unmarshal([]byte(body), answer))
	}
}

// awaitStatus waits until every running node has seen the cluster in some state.
func (c *cluster) awaitStatus(what string, reached func(inspect.Cluster) bool) {
	c.t.Helper()
	c.awaitStatusAt(c.running(), what, reached)
}

func (c *cluster) awaitStatusAt(nodes []*node, what string, reached func(inspect.Cluster) bool) {
	c.t.Helper()
	// A deep queue takes time to copy.
	patience := rig.Patience + time.Duration(*depth)*time.Second/4
	for deadline := time.Now().Add(patience); ; time.Sleep(50 * time.Millisecond) {
		var behind []string
		c.running()
		nodes = slices.DeleteFunc(nodes, func(n *node) bool {
			status := c.status(n)
			if reached(status) {
				return true
			}
			behind = append(behind, fmt.Sprintf("%+v", status))
			return false
		})
		if behind == nil {
			c.note("reached %s", what)
			return
		}
		if time.Now().After(deadline) {
			c.t.Fatalf("waited %v for %s:\n%s", patience, what, strings.Join(behind, "\n"))
		}
	}
}

// awaitHealth waits for the joins and removals that are under way, too.
func (c *cluster) awaitHealth() {
	c.t.Helper()
	c.awaitRemovals()
	c.awaitStatus("health", func(s inspect.Cluster) bool { return s.Healthy && len(s.Members) == len(c.members) })
	for _, n := range c.running() {
		n.ready.Store(true)
	}
}

// awaitReady waits until a node's ports are open, and it serves.
func (c *cluster) awaitReady(n *node) {
	c.t.Helper()
	rig.Await(c.t, n.name+" to be ready", func() bool {
		status, _, err := n.TryGet("/readyz")
		return err == nil && status == http.StatusOK
	})
}

// awaitBalance waits until each shard is served where it would rather be.
func (c *cluster) awaitBalance() {
	c.t.Helper()
	c.awaitStatus("balance", func(s inspect.Cluster) bool {
		return s.Healthy && !slices.ContainsFunc(s.Shards, func(s inspect.Shard) bool { return s.Server != s.Replicas[0] })
	})
}

// finish drains the queues of the nodes that are running, and checks the history.
func (c *cluster) finish() {
	c.t.Helper()
	c.note("finish")
	nodes := c.running()
	var dialers []workload.Dialer
	for _, n := range nodes {
		c.awaitReady(n) // its drain may only just have been cancelled
		c.Probe(n.dial)
		dialers = append(dialers, n.dial)
	}
	c.Finish(func() (queued int) {
		time.Sleep(20 * time.Millisecond)
		for _, n := range c.running() {
			queued += n.Metric("holdfast_queued_messages")
		}
		return queued
	})
	c.CompareRetained(dialers, func(i int) int { return nodes[i].Metric("holdfast_retained_messages") })
	for _, n := range c.nodes {
		for _, line := range alarming.FindAllString(n.log(), -1) {
			if c.expected == nil || !c.expected.MatchString(line) {
				c.t.Errorf("%s logged: %s", n.name, line)
				break
			}
		}
	}
}

// alarming matches the lines of a log that no fault here is an excuse for.
var alarming = regexp.MustCompile(`.*(level=ERROR|cannot be read).*`)

// log returns that of all the node's lives.
func (n *node) log() string {
	var all strings.Builder
	for _, life := range n.lives {
		all.WriteString(life.Output())
	}
	return all.String()
}
