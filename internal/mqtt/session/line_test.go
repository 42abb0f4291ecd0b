package session_test

import (
	"strconv"
	"testing"
	"time"

	"github.com/holdfast-mqtt/holdfast/internal/base/packet"
	"github.com/holdfast-mqtt/holdfast/internal/mqtt/registry"
	"github.com/holdfast-mqtt/holdfast/internal/mqtt/session"
	"github.com/holdfast-mqtt/holdfast/internal/mqtt/turn"
	"github.com/holdfast-mqtt/holdfast/internal/storage/shard"
	"github.com/holdfast-mqtt/holdfast/internal/storage/store"
	"github.com/holdfast-mqtt/holdfast/internal/storage/store/storetest"
)

func idsIn(part, n int) (ids []string) {
	for i := 0; len(ids) < n; i++ {
		if id := "c" + strconv.Itoa(i); shard.Of(id) == part {
			ids = append(ids, id)
		}
	}
	return ids
}

// crowd starts clients of shard 0: as many as there are places, and some more.
func crowd(more int, start func(id string) *client) (placed, rest []*client) {
	var all []*client
	for _, id := range idsIn(0, session.LinePlaces+more) {
		all = append(all, start(id))
	}
	return all[:session.LinePlaces], all[session.LinePlaces:]
}

func expectAttached(t *testing.T, clients []*client, first int) {
	t.Helper()
	for i, c := range clients {
		if attached := c.attachment != nil; attached != (i < first) {
			t.Fatalf("client %d is attached: %v; want only the first %d", i, attached, first)
		}
	}
}

func TestConnectsGoOnInOrderAFewAtATime(t *testing.T) {
	n := newNode(t)
	placed, rest := crowd(3, n.connect)
	expectAttached(t, placed, len(placed))
	expectAttached(t, rest, 0)
	placed[7].grant()
	expectAttached(t, rest, 1)
	n.hub.Do(func(t *turn.Turn) { placed[3].conn.Kick(t, session.ErrCutOff) })
	expectAttached(t, rest, 2)
}

func TestConnectsWaitAWhileForCheckpointsThatAreBehind(t *testing.T) {
	n := newNode(t)
	disk, err := store.OpenDisk(new(store.Memory), new(storetest.MemoryLog), new(storetest.MemoryKV), false)
	if err != nil {
		t.Fatal(err)
	}
	n.hub.Router.Disk = disk
	kicked := n.welcome("kicked")
	for _, relief := range []func(){disk.QueuesSaved, func() { n.pass(time.Second) }} {
		for !n.hub.Router.ChangesBehind() {
			disk.QueueChanged()
		}
		waiting := []*client{n.connect("c")}
		n.pass(500 * time.Millisecond)
		expectAttached(t, waiting, 0)
		relief()
		n.pass(100 * time.Millisecond)
		expectAttached(t, waiting, 1)
	}
	n.hub.Do(func(t *turn.Turn) { kicked.conn.Kick(t, session.ErrCutOff) })
	if !kicked.attachment.departed {
		t.Error("a connection that is cut off waits too")
	}
}

func TestACrowdHoldsUpNoOtherShard(t *testing.T) {
	n := newNode(t)
	crowd(1, n.connect)
	n.welcome(idsIn(1, 1)[0])
}

func TestClonesOfOneClientHoldUpNobody(t *testing.T) {
	n, ids := newNode(t), idsIn(0, 2)
	for range 2 * session.LinePlaces {
		n.connect(ids[0])
	}
	n.welcome(ids[1])
}

func TestOneThatLeavesTheLineIsPassedOver(t *testing.T) {
	n := newNode(t)
	n.unreachable = true
	placed, rest := crowd(2, n.connect)
	rest[0].hangUp()
	n.pass(time.Second)
	placed[0].grant()
	if !rest[0].closed || rest[0].attachment != nil {
		t.Error("a client that had left was kept, or attached")
	}
	expectAttached(t, rest[1:], 1)
}

func TestALineKeepsItsClientsOnlyWhileItMoves(t *testing.T) {
	n := newNode(t)
	n.unreachable = true
	placed, rest := crowd(4, n.connect)
	last := rest[3]
	for _, c := range placed[:3] {
		n.pass(9 * time.Second)
		c.grant()
	}
	n.pass(9 * time.Second)
	last.expect()
	n.pass(2 * time.Second)
	last.expect(packet.CONNACK)
	if last.code != packet.ServerUnavailable || !last.closed {
		t.Errorf("the last was told %v, and closed: %v", last.code, last.closed)
	}
}

func TestDeparturesAreStoredAFewAtATime(t *testing.T) {
	n := newNode(t)
	placed, rest := crowd(3, n.welcome)
	for _, c := range append(placed, rest...) {
		c.hangUp()
	}
	expectDeparted := func(want [3]bool) {
		t.Helper()
		for i, c := range rest {
			if c.attachment.departed != want[i] {
				t.Fatalf("client %d has departed: %v; want %v", i, c.attachment.departed, want)
			}
		}
	}
	expectDeparted([3]bool{})
	placed[0].conclude(nil)
	expectDeparted([3]bool{true, false, false})
	n.hub.Do(func(t *turn.Turn) { rest[2].conn.Kick(t, registry.ErrTakenOver) })
	expectDeparted([3]bool{true, false, true})

	for _, c := range append(placed, rest...) {
		c.commitAll()
	}
	if open := n.hub.Server.Open(); open != 0 {
		t.Errorf("%d connections are left", open)
	}
}

func TestSubscribesAreStoredAFewAtATime(t *testing.T) {
	n := newNode(t)
	placed, rest := crowd(2, n.welcome)
	for _, c := range append(placed, rest...) {
		c.send(subscription(1))
	}
	rest[1].hangUp() // which loses nothing that it has sent
	if first, second := rest[0].attachment, rest[1].attachment; first.recorded+second.recorded != 0 {
		t.Fatal("a SUBSCRIBE did not wait")
	}
	placed[0].conclude(nil)
	if first, second := rest[0].attachment, rest[1].attachment; first.recorded != 1 || second.recorded != 0 {
		t.Fatalf("they have recorded %d and %d subscriptions, want 1 and 0", first.recorded, second.recorded)
	}
	rest[0].commitAll()
	rest[0].expect(packet.SUBACK)
	if rest[1].attachment.recorded != 1 {
		t.Error("the SUBSCRIBE of a client that had closed was dropped")
	}
}

// subscribers fills the places for the SUBSCRIBEs of shard 0, and welcomes some more clients.
func (n *node) subscribers(more int) (placed, rest []*client) {
	placed, rest = crowd(more, n.welcome)
	for _, c := range placed {
		c.send(subscription(1))
	}
	return placed, rest
}

func TestAPingOvertakesASubscribeInLine(t *testing.T) {
	placed, rest := newNode(t).subscribers(1)
	c := rest[0]
	c.send(subscription(1))
	c.send(&packet.Ping{Type: packet.PINGREQ})
	c.send(&packet.Publish{QoS: 1, ID: 2, Topic: []byte("b")})
	c.expect(packet.PINGRESP)
	placed[0].conclude(nil)
	c.commitAll()
	c.expect(packet.SUBACK, packet.PUBACK)
}

func TestASubscriberThatDoesNotReadKeepsNoPlace(t *testing.T) {
	n := newNode(t)
	placed, rest := n.subscribers(2)
	deaf, next := rest[0], rest[1]
	deaf.send(subscription(1))
	next.send(subscription(1))
	deaf.full = true
	for out := deaf.conn.Writer(); !out.Clogged(); {
		n.hub.Do(func(t *turn.Turn) { out.Reply(t, make([]byte, 16<<10), 1) })
	}
	placed[0].conclude(nil)
	deaf.commitAll()
	if next.attachment.recorded != 1 {
		t.Error("the next SUBSCRIBE still waits")
	}
}

func TestASubscribeThatStoresNothingDoesNotWait(t *testing.T) {
	n := newNode(t)
	n.subscribers(0)
	c := n.connect(idsIn(0, session.LinePlaces+1)[session.LinePlaces])
	c.attachment.clean = true
	c.grant()
	c.send(&packet.Subscribe{ID: 1, Subscriptions: []packet.Subscription{{Filter: "a", Options: packet.RetainedNever}}})
	c.commitAll()
	c.expect(packet.CONNACK, packet.SUBACK)

	c.send(&packet.Subscribe{ID: 2, Subscriptions: []packet.Subscription{{Filter: "$share/g/a"}}})
	if c.attachment.recorded != 0 {
		t.Error("a shared subscription did not wait")
	}
}

func TestAPlaceThatComesAmidAStepLosesNoPackets(t *testing.T) {
	n := newNode(t)
	placed, rest := n.subscribers(1)
	c := rest[0]
	c.send(subscription(1))
	c.send(&packet.Publish{QoS: 1, ID: 2, Topic: []byte("b")})
	c.send(&packet.Disconnect{})
	c.hangUp()
	n.hub.Do(func(now *turn.Turn) {
		placed[0].conn.Journal().Committed(nil)
		placed[0].conn.Run(now) // which passes its place on
		if c.conn.Drained() {
			t.Error("a step that ended now would close the connection with its packets unread")
		}
	})
	c.commitAll()
	c.expect(packet.SUBACK, packet.PUBACK)
}

func TestConnectsThatAreStuckMakeWay(t *testing.T) {
	n := newNode(t)
	placed, rest := crowd(11*session.LinePlaces, n.connect)
	n.pass(900 * time.Millisecond)
	expectAttached(t, rest, 0)
	n.pass(600 * time.Millisecond)
	expectAttached(t, rest, session.LinePlaces)
	n.pass(13 * time.Second) // which is past limits.connect_timeout
	expectAttached(t, rest, len(rest))
	placed[0].grant()
	placed[0].expect(packet.CONNACK)
}

func TestSubscribesAndDeparturesThatAreStuckMakeWay(t *testing.T) {
	n := newNode(t)
	placed, rest := n.subscribers(1)
	last := rest[0]
	last.send(subscription(1))
	n.pass(1500 * time.Millisecond)
	if last.attachment.recorded != 1 {
		t.Fatal("the last SUBSCRIBE still waits")
	}
	for _, c := range append(placed, last) {
		c.commitAll()
		c.expect(packet.SUBACK)
		c.hangUp()
	}
	if last.attachment.departed {
		t.Fatal("the last departure did not wait")
	}
	n.pass(1500 * time.Millisecond)
	if !last.attachment.departed {
		t.Error("the last departure still waits")
	}
}

func TestAConnectWaitsLongOnlyWhileItsHangupWouldBeSeen(t *testing.T) {
	n := newNode(t)
	n.unreachable = true
	placed, rest := crowd(3, n.connect)
	quiet, eager := rest[1], rest[2]
	quiet.send(subscription(1))
	eager.send(&packet.Publish{Topic: []byte("a"), Payload: make([]byte, session.ReadSize)})
	if quiet.paused || !eager.paused {
		t.Errorf("paused after a little: %v, and after much: %v", quiet.paused, eager.paused)
	}
	n.pass(9 * time.Second)
	placed[0].grant()
	n.pass(2 * time.Second)
	quiet.expect()
	eager.expect(packet.CONNACK)
	if eager.code != packet.ServerUnavailable {
		t.Errorf("the one that was paused was told %v", eager.code)
	}
	placed[1].grant()
	quiet.grant()
	quiet.commitAll()
	quiet.expect(packet.CONNACK, packet.SUBACK)
}
