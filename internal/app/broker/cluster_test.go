package broker_test

import (
	"errors"
	"fmt"
	"net/http"
	"slices"
	"strings"
	"testing"

	"github.com/cockroachdb/pebble/v2/vfs"

	"github.com/holdfast-mqtt/holdfast/internal/app/admin"
	. "github.com/holdfast-mqtt/holdfast/internal/app/backup/backuptest" //nolint:revive // the tests read as scripts
	"github.com/holdfast-mqtt/holdfast/internal/base/inspect"
	"github.com/holdfast-mqtt/holdfast/internal/base/packet"
	"github.com/holdfast-mqtt/holdfast/internal/storage/shard"
)

const group = "$share/g/jobs"

// populate leaves a client of each kind, some with messages in flight.
func populate(at func(int) *Broker) {
	for i := range 6 {
		at(i).Connect(fmt.Sprint("away", i), nil).Subscribe("jobs").Leave()
	}
	at(1).ConnectWith(&packet.Connect{Version: packet.V311, ClientID: "guest", CleanStart: true}).Subscribe("jobs")
	member := at(2).Connect("member", nil).Subscribe(group)
	boss := at(0).Connect("boss", nil)
	boss.Publish("jobs", Payloads(0, 3)...)
	boss.Send(&packet.Publish{QoS: 1, ID: 1, Retain: true, Topic: []byte("state"), Payload: []byte("on")})
	Read[*packet.Ack](boss)
	for range 3 {
		Read[*packet.Publish](member)
	}
}

// describe is what an operator sees, but for times and places.
func describe(t *testing.T, b *Broker) string {
	clients, err := b.Clients(t.Context(), inspect.ClientQuery{Limit: 100})
	queues, total, queuesErr := b.Queues(t.Context(), inspect.QueueQuery{Limit: 100})
	Must(t, errors.Join(err, queuesErr))
	o := b.Overview()
	text := fmt.Sprintln(total, o.Connections, o.Sessions, o.Queued, o.Retained, o.Warnings)
	for _, c := range clients {
		text += fmt.Sprintln(c.ClientID, c.Connected, c.Persistent, c.Subscriptions, c.Messages)
	}
	for _, q := range queues {
		text += fmt.Sprintln(q.ClientID, q.Messages)
	}
	return text
}

func TestEveryNodeAnswersAsOneBroker(t *testing.T) {
	t.Parallel()
	single, nodes := Start(t, vfs.NewMem()), startAll(founders(t))
	populate(func(int) *Broker { return single })
	populate(func(i int) *Broker { return nodes[i%3].Broker })
	agree := func() {
		t.Helper()
		var got, want string
		defer func() {
			if got != want {
				t.Logf("a node shows\n%s\nand a single broker\n%s", got, want)
			}
		}()
		for _, n := range nodes {
			await(t, "the same view", func() bool {
				got, want = describe(t, n.Broker), describe(t, single)
				return got == want
			})
		}
	}
	agree()

	shards := nodes[0].Cluster().Shards
	for _, c := range ask[admin.Page[inspect.Client]](nodes[0], "/clients").Items {
		want := shards[shard.Of(c.ClientID)].Server
		if !c.Persistent {
			want = "n2"
		}
		if c.Node != want {
			t.Errorf("%s is on %q, want %q", c.ClientID, c.Node, want)
		}
	}
	for _, n := range nodes {
		wantPayloads(t, n.Queue("away0"), Payloads(0, 3))
		if shards[shard.Of(group)].Server != n.cfg.Cluster.NodeName {
			continue
		}
		for i := range 20 { // the member's session is among the first
			seat := shard.SeatName(group, shard.ID(i*shard.Count+shard.Of("member")))
			if _, err := n.Client(t.Context(), seat); !errors.Is(err, inspect.ErrNotFound) {
				t.Errorf("the seat %q passes for a client: %v", seat, err)
			}
		}
	}
	for i, n := range nodes {
		for _, b := range []*Broker{single, n.Broker} {
			if purged, err := b.Purge(t.Context(), fmt.Sprint("away", i)); purged != 3 || err != nil {
				t.Errorf("purged %d: %v", purged, err)
			}
			Must(t, b.Delete(t.Context(), fmt.Sprint("away", i+3)))
		}
	}
	for _, b := range []*Broker{single, nodes[0].Broker} {
		Must(t, errors.Join(b.Disconnect(t.Context(), "guest"), b.Disconnect(t.Context(), "member")))
		if deleted, err := b.DeleteRetained(t.Context(), "#"); deleted != 1 || err != nil {
			t.Errorf("deleted %d: %v", deleted, err)
		}
	}
	agree()
}

func TestANodeExplainsItselfWhileOthersStop(t *testing.T) {
	t.Parallel()
	nodes := startAll(founders(t))
	n := nodes[0]
	n.Connect("worker", nil).Subscribe("jobs").Leave()
	awaitMetrics(t, n.Broker, "cluster_members 3", "cluster_members_up 3", "shards_unserved 0", "shards_under_replicated 0", "metadata_lag 0")
	if page := get(t, n.Broker, "/metrics"); strings.Contains(page, "peer_sent_bytes_total 0\n") || strings.Contains(page, "peer_received_bytes_total 0\n") {
		t.Error("no bytes are counted between peers")
	}

	Must(t, nodes[2].Close())
	awaitMetrics(t, n.Broker, "cluster_members_up 2", "shards_unserved 0", "shards_under_replicated 16")
	await(t, "about half of the shards", func() bool { // which depends on the order of the ports
		page := get(t, n.Broker, "/metrics")
		return slices.ContainsFunc([]string{"7", "8", "9"}, func(served string) bool { return strings.Contains(page, "shards_served "+served+"\n") })
	})
	want := inspect.ClusterBrief{Node: "n1", State: "degraded", MembersUp: 2, Members: 3}
	await(t, "a whole answer from two nodes", func() bool {
		o := ask[inspect.Overview](n, "/status")
		return *o.Cluster == want && o.Sessions == 1 && len(o.Warnings) == 0
	})

	Must(t, nodes[1].Close())
	const why = "cut off from the majority: it does not hear n"
	n.awaitProblem(why)
	awaitMetrics(t, n.Broker, "accepting_writes 0", "shards_unserved 16")
	for _, route := range []string{
		"GET /readyz", "GET /api/v1/clients", "GET /api/v1/queues", "GET /api/v1/client?client_id=worker", "DELETE /api/v1/client?client_id=worker",
		"GET /api/v1/queue/messages?client_id=worker", "GET /api/v1/retained?filter=a", "DELETE /api/v1/retained?filter=a",
	} {
		method, path, _ := strings.Cut(route, " ")
		if status, body := n.call(method, path); status != http.StatusServiceUnavailable || !strings.Contains(body, why) {
			t.Errorf("%s answers %d: %s", route, status, body)
		}
	}
	o := ask[inspect.Overview](n, "/status")
	if o.Cluster.State != "not serving" || !slices.ContainsFunc(o.Warnings, func(w string) bool { return strings.Contains(w, why) }) {
		t.Errorf("the status is %+v, with the warnings %q", o.Cluster, o.Warnings)
	}
	await(t, "a complaint", func() bool { return strings.Contains(n.logged(), `msg="not serving" reason="it is cut off`) })
}

func TestShardsThatCannotAcknowledgeAreNamed(t *testing.T) {
	t.Parallel()
	nodes := founders(t)
	for _, n := range nodes {
		n.cfg.Cluster.ReplicaCount = 3
	}
	Must(t, startAll(nodes)[2].Close())
	nodes[0].awaitProblem("so they acknowledge nothing")
	if state := nodes[0].Cluster().Brief().State; state != "partly unavailable" {
		t.Errorf("the cluster is %s", state)
	}
}
