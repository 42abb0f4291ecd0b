package promise

import (
	"encoding/json"
	"fmt"
	"net/http"
	"net/url"
	"os"
	"path/filepath"
	"regexp"
	"strings"
	"sync/atomic"
	"testing"

	"github.com/holdfast-mqtt/holdfast/internal/app/admin"
	"github.com/holdfast-mqtt/holdfast/internal/base/inspect"
	"github.com/holdfast-mqtt/holdfast/test/rig"
)

// site is a broker or a cluster, under one ACL file.
type site struct {
	t     *testing.T
	nodes []*node
	acl   string
	turn  atomic.Uint64
}

type node struct {
	*rig.Broker
	forClients, forPeers atomic.Value // its addresses, which change with each start
}

var listensForPeers = regexp.MustCompile(`protocol=cluster address=(\S+)`)

// startSite takes the text of its ACL file and of its settings file.
func startSite(t *testing.T, size int, acl, settings string) *site {
	s := &site{t: t, acl: filepath.Join(t.TempDir(), "acl")}
	file := filepath.Join(t.TempDir(), "holdfast.yaml")
	rig.Must(t, os.WriteFile(s.acl, []byte(acl), 0o600))
	rig.Must(t, os.WriteFile(file, []byte(settings), 0o600))
	var peers []string
	for range size {
		n := &node{Broker: rig.New(t, "auth.acl_file="+s.acl, "admin.token=promise")}
		n.File = file
		n.forPeers.Store("")
		s.nodes = append(s.nodes, n)
		peers = append(peers, rig.Relay(t, func() string { return n.forPeers.Load().(string) }))
	}
	for i, n := range s.nodes {
		if size > 1 {
			n.Set(fmt.Sprint("cluster.node_name=n", i), "cluster.address="+peers[i], "cluster.listen=127.0.0.1:0",
				"cluster.peers="+strings.Join(peers, ","), "cluster.secret=known only to these three nodes")
		}
		n.start()
	}
	s.awaitHealth()
	return s
}

func (n *node) start() {
	n.Start()
	n.forClients.Store(n.Address)
	if match := listensForPeers.FindStringSubmatch(n.Output()); match != nil {
		n.forPeers.Store(match[1])
	}
}

// kill clears the node's addresses first, as its ports may soon be another's.
func (n *node) kill() {
	n.forClients.Store("")
	n.forPeers.Store("")
	n.Kill()
}

func (s *site) awaitHealth() {
	s.t.Helper()
	for _, n := range s.nodes {
		rig.Await(s.t, "a healthy cluster", func() bool {
			var c inspect.Cluster
			return len(s.nodes) == 1 || n.get("/cluster", &c) && c.Healthy && c.Ready
		})
	}
}

// address returns that of each node in turn.
func (s *site) address() string {
	return s.nodes[s.turn.Add(1)%uint64(len(s.nodes))].forClients.Load().(string)
}

func (s *site) setACL(text string) {
	rig.Must(s.t, os.WriteFile(s.acl, []byte(text), 0o600))
	for _, n := range s.nodes {
		n.Reload()
	}
}

func (n *node) get(path string, out any) (ok bool) {
	status, body := n.Get("/api/v1" + path)
	return status == http.StatusOK && json.Unmarshal([]byte(body), out) == nil
}

func (s *site) queue(id string) (q inspect.Queue) {
	s.t.Helper()
	rig.Await(s.t, "the queue "+id, func() bool { return s.nodes[0].get("/queue?client_id="+url.QueryEscape(id), &q) })
	return q
}

// command runs one that may find a shard moving, and is then told to try again.
func (s *site) command(args ...string) (output string) {
	s.t.Helper()
	rig.Await(s.t, "holdfast "+strings.Join(args, " "), func() bool {
		p := s.nodes[0].StartCommand(args...)
		status := p.Wait()
		output = p.Output()
		return status == 0
	})
	return output
}

// export returns the payloads of a queue.
func (s *site) export(id string, flags ...string) (payloads []string) {
	s.t.Helper()
	for line := range strings.Lines(s.command(append([]string{"queues", "export", id}, flags...)...)) {
		if m := new(admin.Message); json.Unmarshal([]byte(line), m) == nil {
			payloads = append(payloads, m.Payload)
		}
	}
	return payloads
}
