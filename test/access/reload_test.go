//go:build linux

package access

import (
	"fmt"
	"os"
	"syscall"
	"testing"

	"github.com/holdfast-mqtt/holdfast/internal/app/bench/launch"
	"github.com/holdfast-mqtt/holdfast/internal/base/packet"
	"github.com/holdfast-mqtt/holdfast/test/rig"
)

func TestReloadDropsOnlyThoseWhoLostAccess(t *testing.T) {
	t.Parallel()
	s := newSite(t, "pattern #", "stays", "changes", "goes", "away")
	b := rig.Serve(t, s.settings()...)
	connect := func(user string) *rig.Client { return b.Connect(as(user, rig.Persistent(user))) }
	stays, changes, goes := connect("stays"), connect("changes"), connect("goes")
	reader := b.Connect(as("stays", rig.Clean("reader"))).Subscribe("#", 1)
	connect("away").Subscribe("#", 1).Leave()
	publish(t, stays, "secret", true)
	receives(t, reader, "secret")

	// Nothing of a bad reload takes effect, not even the file that is good.
	s.passwd("changes", "another")
	s.passwd("goes", "", "--delete")
	s.passwd("new", passwordOf("new"))
	s.setACL("pattern open\npattern dney secret")
	hangUp(t, b, s.acl+":2: unknown access")
	rig.Must(t, os.Remove(s.acl))
	hangUp(t, b, "no such file")
	refuses(t, b, as("new", rig.Clean("new")), packet.BadUsernameOrPassword)
	for _, c := range []*rig.Client{changes, goes} {
		publish(t, c, "secret", false)
		receives(t, reader, "secret")
	}

	s.setACL("pattern open\nuser new\ntopic #")
	hangUp(t, b, "settings reloaded")
	changes.ExpectDisconnect(packet.NotAuthorized)
	goes.ExpectDisconnect(packet.NotAuthorized)
	refuses(t, b, as("changes", rig.Clean("changes")), packet.BadUsernameOrPassword)
	b.Connect(with("changes", "another", rig.Clean("changes")))
	if !publish(t, connect("new"), "secret", false) || publish(t, stays, "secret", false) || !publish(t, stays, "open", false) {
		t.Error("publishers are not under the new rules")
	}
	receives(t, reader, "open")
	receives(t, connect("away"), "open") // and not what was queued under the old ones
}

// A persistent session is served by one node, so trying each node tries the others too.
func TestCluster(t *testing.T) {
	t.Parallel()
	s := newSite(t, "pattern %u/%c\nuser root\ntopic #", "alice", "eve", "root")
	var args []string
	for _, setting := range s.settings("auth.allow_anonymous=true") {
		args = append(args, "--set", setting)
	}
	cluster, err := launch.StartCluster(t.Context(), 3, launch.HoldfastCluster(rig.Binary(t), args...))
	rig.Must(t, err)
	defer func() { rig.Must(t, cluster.Stop()) }()
	var nodes []*rig.Broker
	for _, address := range cluster.Addresses() {
		nodes = append(nodes, at(t, address))
	}

	root := nodes[0].Connect(as("root", rig.Clean("root")))
	for _, session := range []func(string) *packet.Connect{rig.Clean, rig.Persistent} {
		for i, node := range nodes {
			c := node.Connect(as("alice", session("c")))
			if publish(t, c, "eve/c", false) || i == 0 && !publish(t, c, "alice/c", false) {
				t.Errorf("node %d does not know what alice may publish", i)
			}
			c.Subscribe("#", 1)
			for _, other := range nodes {
				refuses(t, other, with("alice", "hunter2", session("c")), packet.BadUsernameOrPassword)
				refuses(t, other, as("eve", rig.Clean("c")), packet.NotAuthorized)
				refuses(t, other, as("eve", rig.Persistent("c")), packet.NotAuthorized)
			}
			publish(t, root, "eve/c", false)
			publish(t, root, "alice/c", false)
			receives(t, c, "alice/c")
			c.Leave()
		}
	}

	var losers []*rig.Client
	for i := range 12 {
		losers = append(losers, nodes[i%len(nodes)].Connect(as("eve", rig.Persistent(fmt.Sprint("eve", i)))))
	}
	s.passwd("eve", "", "--delete")
	for _, node := range cluster.Nodes {
		rig.Must(t, syscall.Kill(node.PID, syscall.SIGHUP))
	}
	for _, c := range losers {
		c.ExpectDisconnect(packet.NotAuthorized)
	}
	if !publish(t, root, "still/here", false) {
		t.Error("root lost its access too")
	}
}
