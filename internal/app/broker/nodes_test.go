package broker_test

import (
	"encoding/json"
	"fmt"
	"io"
	"log/slog"
	"net"
	"net/http"
	"slices"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/cockroachdb/pebble/v2/vfs"

	. "github.com/holdfast-mqtt/holdfast/internal/app/backup/backuptest" //nolint:revive // the tests read as scripts
	"github.com/holdfast-mqtt/holdfast/internal/app/broker"
	"github.com/holdfast-mqtt/holdfast/internal/base/config"
	"github.com/holdfast-mqtt/holdfast/internal/base/inspect"
)

// A node is a broker of a cluster, with the settings, disk and log that outlive it.
type node struct {
	*Broker
	t    *testing.T
	cfg  config.Config
	fs   vfs.FS
	port net.Listener // held until its first start
	wall wrongClock

	mu  sync.Mutex
	log strings.Builder
}

func newNode(t *testing.T, name string, peers ...string) *node {
	l, err := net.Listen("tcp", "127.0.0.1:0")
	Must(t, err)
	t.Cleanup(func() { l.Close() })
	n := &node{t: t, cfg: config.Default(), fs: vfs.NewMem(), port: l}
	n.cfg.DataDir, n.cfg.Persistence.MinFree, n.cfg.Admin = Dir, 0, config.Admin{Address: "127.0.0.1:0", Token: "token"}
	c := &n.cfg.Cluster
	c.Address, c.NodeName, c.Peers, c.Secret, c.FailureTimeout = l.Addr().String(), name, peers, "hunter2-and-some-more", time.Second
	t.Cleanup(func() {
		if t.Failed() {
			t.Logf("the log of %s:\n%s", name, n.logged())
		}
	})
	return n
}

// founders returns n1, n2 and n3, not yet started.
func founders(t *testing.T) []*node {
	nodes := []*node{newNode(t, "n1"), newNode(t, "n2"), newNode(t, "n3")}
	for _, n := range nodes {
		n.cfg.Cluster.Peers = []string{nodes[0].address(), nodes[1].address(), nodes[2].address()}
	}
	return nodes
}

func startAll(nodes []*node) []*node {
	for _, n := range nodes {
		n.start()
	}
	awaitHealth(nodes)
	return nodes
}

func awaitHealth(nodes []*node) {
	await(nodes[0].t, "a healthy cluster with its shards spread", func() bool {
		return !slices.ContainsFunc(nodes, func(n *node) bool {
			c := n.Cluster()
			return !c.Healthy || len(c.Problems) > 0 || slices.ContainsFunc(c.Shards, func(s inspect.Shard) bool { return s.Server != s.Replicas[0] })
		})
	})
}

func (n *node) address() string { return n.cfg.Cluster.Address }

func (n *node) tryStart() (err error) {
	opts := broker.Options{FS: n.fs, PeerListener: n.port, Wall: n.wall.now, Logger: slog.New(slog.NewTextHandler(n, nil))}
	n.port = nil
	n.Broker, err = StartWith(n.t, n.cfg, opts)
	return err
}

func (n *node) start() {
	n.t.Helper()
	Must(n.t, n.tryStart())
}

func (n *node) Write(line []byte) (int, error) {
	n.mu.Lock()
	defer n.mu.Unlock()
	return n.log.Write(line)
}

func (n *node) logged() string {
	n.mu.Lock()
	defer n.mu.Unlock()
	return strings.ReplaceAll(n.log.String(), `\"`, `"`)
}

func (n *node) call(method, path string) (status int, body string) {
	n.t.Helper()
	request, err := http.NewRequest(method, fmt.Sprint("http://", n.AdminAddr(), path), nil)
	Must(n.t, err)
	request.Header.Set("Authorization", "Bearer token")
	reply, err := (&http.Transport{DisableKeepAlives: true}).RoundTrip(request)
	Must(n.t, err)
	defer reply.Body.Close()
	text, err := io.ReadAll(reply.Body)
	Must(n.t, err)
	return reply.StatusCode, string(text)
}

// ask reads a route of the API.
func ask[T any](n *node, path string) (answer T) {
	n.t.Helper()
	status, body := n.call(http.MethodGet, "/api/v1"+path)
	if status != http.StatusOK {
		n.t.Fatalf("%s answers %d: %s", path, status, body)
	}
	Must(n.t, json.Unmarshal([]byte(body), &answer))
	return answer
}

func (n *node) awaitProblem(text string) {
	n.t.Helper()
	await(n.t, fmt.Sprintf("%s to report %q", n.cfg.Cluster.NodeName, text), func() bool {
		return strings.Contains(strings.Join(ask[inspect.Cluster](n, "/cluster").Problems, "\n"), text)
	})
}
