// Package browser tests the dashboard in Chromium, against real brokers.
package browser

import (
	"fmt"
	"net/http"
	"os"
	"path/filepath"
	"regexp"
	"strings"
	"sync/atomic"
	"testing"

	"github.com/holdfast-mqtt/holdfast/internal/base/packet"
	"github.com/holdfast-mqtt/holdfast/test/rig"
)

func TestMain(m *testing.M) {
	rig.RunAtOnce(3)
	rig.Main(m)
	stopBrowser()
}

const adminToken = "the-token-of-the-tests"

// node is a broker whose dashboard keeps its address through a restart.
type node struct {
	*rig.Broker
	t    *testing.T
	file string // of settings

	dashboard, peer fixed
}

// fixed is an address that outlasts the process behind it.
type fixed struct {
	address string
	target  atomic.Value
}

func (f *fixed) open(t *testing.T) {
	f.target.Store("")
	f.address = rig.Relay(t, func() string { return f.target.Load().(string) })
}

// newNode returns a broker that has not been started, with a settings file.
func newNode(t *testing.T, yaml string, settings ...string) *node {
	n := &node{Broker: rig.New(t, settings...), t: t, file: filepath.Join(t.TempDir(), "holdfast.yaml")}
	n.Set("admin.token=" + adminToken)
	rig.Must(t, os.WriteFile(n.file, []byte(yaml), 0o600))
	n.dashboard.open(t)
	n.peer.open(t)
	return n
}

func serve(t *testing.T, settings ...string) *node {
	t.Helper()
	n := newNode(t, "", settings...)
	n.start()
	return n
}

var listensForPeers = regexp.MustCompile(`protocol=cluster address=(\S+)`)

func (n *node) start() {
	n.t.Helper()
	argv := []string{rig.Binary(n.t), "serve", "--config", n.file, "--data-dir", n.DataDir, "--listen", "127.0.0.1:0", "--admin-listen", "127.0.0.1:0"}
	for _, setting := range n.Settings {
		argv = append(argv, "--set", setting)
	}
	n.Process = rig.Run(n.t, argv...)
	n.AwaitListening()
	n.dashboard.target.Store(n.Admin)
	if listens := listensForPeers.FindStringSubmatch(n.Output()); listens != nil {
		n.peer.target.Store(listens[1])
	}
}

// kill is kill -9. The relays let go first, since its ports may then be another's.
func (n *node) kill() {
	n.dashboard.target.Store("")
	n.peer.target.Store("")
	n.Kill()
}

// startCluster returns the nodes n1, n2 and n3, once they are healthy.
func startCluster(t *testing.T, yaml string) []*node {
	t.Helper()
	var nodes []*node
	var peers []string
	for range 3 {
		n := newNode(t, yaml)
		nodes, peers = append(nodes, n), append(peers, n.peer.address)
	}
	for i, n := range nodes {
		n.Set(fmt.Sprint("cluster.node_name=n", i+1), "cluster.address="+peers[i], "cluster.listen=127.0.0.1:0",
			"cluster.peers="+strings.Join(peers, ","), "cluster.secret=known to these three nodes")
		n.start()
	}
	for _, n := range nodes {
		rig.Await(t, "a healthy cluster", func() bool {
			status, body := n.Get("/api/v1/cluster")
			return status == http.StatusOK && strings.Contains(body, `"healthy":true`)
		})
	}
	return nodes
}

// leaveSession makes a persistent session that is subscribed and offline.
func (n *node) leaveSession(id, filter string) {
	n.t.Helper()
	n.Connect(rig.Persistent(id)).Subscribe(filter, 1).Leave()
}

func (n *node) publish(count int, message func(i int) *packet.Publish) {
	n.t.Helper()
	c := n.Connect(rig.Clean("publisher"))
	rig.Must(n.t, c.Publish(count, message))
	c.Leave()
}

func (n *node) retain(topic, payload string) {
	n.t.Helper()
	n.publish(1, func(int) *packet.Publish {
		return &packet.Publish{Topic: []byte(topic), QoS: 1, Retain: true, Payload: []byte(payload)}
	})
}
