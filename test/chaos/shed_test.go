//go:build linux

package chaos

import (
	"errors"
	"fmt"
	"net/http"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/holdfast-mqtt/holdfast/internal/base/packet"
	"github.com/holdfast-mqtt/holdfast/test/rig"
)

const shedTime = 2 * time.Second

// crowd connects clean MQTT 5 clients.
func (c *cluster) crowd(i, size int) (clients []*rig.Client) {
	for n := range size {
		clients = append(clients, c.nodes[i].Connect(rig.Clean(fmt.Sprint(c.nodes[i].name, "-", n))))
	}
	return clients
}

// expectShedding gives a node a crowd, and checks how that leaves once the node is told to go.
func (c *cluster) expectShedding(i int, why string, tell func()) {
	c.t.Helper()
	n := c.nodes[i]
	clients := c.crowd(i, 61)
	told := time.Now()
	tell()
	for at, client := range clients {
		client.ExpectDisconnect(packet.ServerShuttingDown)
		client.Close()
		// The oldest go first. A busy machine can make each later, but never earlier.
		if took, least := time.Since(told), shedTime*time.Duration(at)/60; took < least {
			c.t.Fatalf("client %d was disconnected after %v, want %v at least", at, took, least)
		}
		if at == 0 {
			c.expectClosed(n, why)
		}
	}
}

func (c *cluster) expectClosed(n *node, why string) {
	c.t.Helper()
	rig.Await(c.t, n.name+" to say that "+why, func() bool {
		status, body := n.Get("/readyz")
		if status != http.StatusServiceUnavailable {
			c.t.Fatalf("/readyz answers %d", status)
		}
		return strings.Contains(body, why)
	})
	if _, err := n.dial(); !errors.Is(err, syscall.ECONNREFUSED) {
		c.t.Fatalf("a new connection gets %v, want it refused", err)
	}
}

func TestANodeShedsItsClients(t *testing.T) {
	c := newCluster(t, fmt.Sprint("cluster.shed_time=", shedTime))
	c.found(founders)
	n1, n2 := c.nodes[0], c.nodes[1]
	bystanders := c.crowd(2, 3)

	c.expectShedding(0, "it is drained", func() { c.ask(0, "drain") })
	c.end(syscall.SIGTERM, 0)
	c.start(0)
	rig.Await(t, "n1 to learn that it is drained", func() bool { return strings.Contains(n1.Output(), "ports for clients are closed") })
	c.expectClosed(n1, "it is drained")
	c.order(0, "drain", "--cancel")
	c.awaitReady(n1)
	c.awaitHealth()

	c.expectShedding(0, "it is stopping", func() { n1.Signal(syscall.SIGTERM) })
	if status := n1.Wait(); status != 0 {
		t.Fatalf("n1 ended with status %d", status)
	}
	for _, client := range bystanders {
		client.Send(&packet.Ping{Type: packet.PINGREQ})
		rig.Expect[*packet.Ping](client)
	}

	clients := c.crowd(1, 61)
	n2.Signal(syscall.SIGTERM)
	clients[0].ExpectDisconnect(packet.ServerShuttingDown)
	n2.Signal(syscall.SIGTERM)
	if status := n2.Wait(); status != 1 {
		t.Errorf("after a second signal, n2 ended with status %d", status)
	}
}

func TestARemovalWaitsForShedding(t *testing.T) {
	c := newCluster(t, fmt.Sprint("cluster.shed_time=", shedTime))
	c.found(founders)
	c.expectShedding(0, "it is leaving", func() { c.ask(1, "remove", c.nodes[0].name, "--yes") })
}

func TestTheOnlyMemberStopsAtOnce(t *testing.T) {
	c := newCluster(t)
	c.found(1)
	clients := c.crowd(0, 3)
	c.nodes[0].Signal(syscall.SIGTERM)
	for _, client := range clients {
		client.ExpectDisconnect(packet.ServerShuttingDown)
		client.Close()
	}
	if c.nodes[0].Wait() != 0 || strings.Contains(c.nodes[0].Output(), "shedding clients") {
		t.Error("it failed, or waited for clients that had nowhere to go")
	}
}
