package session

import (
	"github.com/holdfast-mqtt/holdfast/internal/base/clock"
	"github.com/holdfast-mqtt/holdfast/internal/base/packet"
	"github.com/holdfast-mqtt/holdfast/internal/mqtt/delivery"
	"github.com/holdfast-mqtt/holdfast/internal/mqtt/registry"
	"github.com/holdfast-mqtt/holdfast/internal/mqtt/turn"
	"github.com/holdfast-mqtt/holdfast/internal/mqtt/writer"
	"github.com/holdfast-mqtt/holdfast/internal/storage/shard"
	"github.com/holdfast-mqtt/holdfast/internal/storage/store"
)

// Backend is where a server's sessions are. It is safe for concurrent use, and never waits.
type Backend interface {
	// Ready reports false while Attach would refuse everybody.
	Ready() bool
	// Attach starts to get a connection its client id and its session, or says why none can be
	// served now. It keeps req until that is answered.
	Attach(t *turn.Turn, c *Conn, req *registry.Request, willDelay uint32) (Attachment, *packet.Error)
	// Holder returns the connection on this node that has a client id, or nil.
	Holder(clientID string) *Conn
	// Reachable reports whether a record for a shard could be committed now, as far as is known.
	Reachable(shard int) bool
	// Overhead returns the bytes of routes and of sessions that a subscription takes, beyond its own.
	Overhead(clientID, filter string) (routes, sessions int64)
	// Crowded says how storage stands for a large packet: whether that would have to be held once
	// it was read, and whether it must not be read at all.
	Crowded(now clock.Time) (behind, stop bool)
}

// Attachment is a connection's hold on its client id, its session and its groups. It lasts as long
// as the connection, wherever those are served meanwhile.
//
// It is called with the connection locked, and adds its records to the connection's [Journal].
// It has the connection's task run whenever it has news.
type Attachment interface {
	Lifecycle
	Messages
	Subscriptions
}

// Lifecycle is the part of an [Attachment] that is called in this order.
type Lifecycle interface {
	// Opened returns the session once the connection has its id, or else the reason if it never will.
	Opened(t *turn.Turn) (*delivery.Snapshot, *packet.Error)
	// Start follows the CONNACK. It returns where the connection's own routes are to lead, and
	// Connect then lets deliveries find it.
	Start() *delivery.Subscriber
	Connect(t *turn.Turn, snap *delivery.Snapshot)
	// Stop ends deliveries. Depart records the end, behind all else, of a connection that was started or not.
	Stop(t *turn.Turn, how delivery.Departure)
	Depart(t *turn.Turn, how delivery.Departure)
	// Release follows the last commit, or a failure.
	Release()

	// Tend comes first in each run of the connection, and Deadline and Buffered last. They return when
	// it must next run, and the bytes that the attachment holds.
	Tend(t *turn.Turn)
	Deadline() clock.Time
	Buffered() int64
}

// Messages is the part of an [Attachment] that moves messages.
type Messages interface {
	// Publish routes the message of a fan-out, which has been matched, admitted and started.
	Publish(t *turn.Turn, f *delivery.Fanout)
	// Commit proposes a draft, and has the journal told when its replies may be sent. Unless it
	// must, it may report false instead, if they have nothing to wait for.
	Commit(t *turn.Turn, d *Draft, must bool) bool

	// Deliver sends what waits for the client, as far as it can take it.
	Deliver(t *turn.Turn)
	// Answered records a reply to a stored delivery.
	Answered(t *turn.Turn, a delivery.Answer)

	// Progress returns how the session stands, as of no earlier than a [Journal.Mark], or reports
	// false until that is known. The same answer is not given twice.
	Progress(t *turn.Turn, mark uint64) (delivery.Progress, bool)
	// Replay puts a retained message straight into the session's window.
	Replay(t *turn.Turn, body *store.Body, how writer.Terms)
}

// Subscriptions is the part of an [Attachment] that keeps those of a persistent session, and
// any that are shared.
type Subscriptions interface {
	Subscription(filter string) (shard.Subscription, bool)
	// Subscribed returns their number, and Lingering the filters that have gone but still take room.
	Subscribed() int
	Lingering() []string

	// Subscribe records one. replay says that it is owed the retained messages.
	Subscribe(t *turn.Turn, filter string, sub shard.Subscription, replay bool)
	// Reaffirm has the draft wait until every node routes as the session's subscriptions say,
	// though it changes none.
	Reaffirm()
	// Leave starts to end one, and Unsubscribe records that once the attachment has settled.
	Leave(filter string)
	Unsubscribe(filter string)
	// Settled reports whether every group has the connection as it has been told to, by what is committed.
	Settled() bool
}
