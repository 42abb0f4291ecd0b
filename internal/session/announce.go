package session

import (
	"encoding/json"
	"time"

	"github.com/holdfast-mqtt/holdfast/internal/router"
	"github.com/holdfast-mqtt/holdfast/internal/shard"
	"github.com/holdfast-mqtt/holdfast/internal/store"
)

// Connects and disconnects are published like any message at QoS 0, so they reach every
// node of a cluster. A client id is only ever in the payload, where it is just text.
var eventTopics = [...][]byte{
	shard.Connected:    []byte("$SYS/events/connected"),
	shard.Disconnected: []byte("$SYS/events/disconnected"),
}

// announcement is the payload of one.
type announcement struct {
	Event      string    `json:"event"`
	Time       time.Time `json:"time"`
	ClientID   string    `json:"client_id"`
	User       string    `json:"user,omitempty"`
	Remote     string    `json:"remote,omitempty"`
	Node       string    `json:"node,omitempty"`
	Protocol   string    `json:"protocol,omitempty"`
	Persistent bool      `json:"persistent"`
	Reason     string    `json:"reason,omitempty"`
	Detail     string    `json:"detail,omitempty"`
}

// announce publishes an event of a client, if anybody subscribes to its kind.
func (t *Turn) announce(e shard.Event, a announcement) {
	h, body := t.hub, store.Body{Topic: eventTopics[e.Kind], At: t.now}
	if t.match(&body, 0); e.Kind == shard.Disconnected { // it has lost nothing by missing its own
		t.matches.Omit(func(r router.Route[*subscriber]) bool { return r.Subscriber.name == a.ClientID })
	}
	if len(t.matches.Routes) == 0 || shard.IsSeat(a.ClientID) || h.member != nil && h.member.incarnation.Load() == 0 {
		return
	}
	a.Event, a.Time, a.Reason, a.Detail = eventKinds[e.Kind], time.UnixMilli(e.At).UTC(), e.Reason, e.Detail
	var err error
	if body.Payload, err = json.Marshal(a); err != nil { // the wall clock is past the year 9999
		return
	}
	switch {
	case !t.spread(&body):
	case h.member == nil:
		t.propose(t.appendPublish(nil), nil)
	default:
		t.propose(t.appendParcels(nil, nil, nil), nil)
		releaseClaims(t.appendClaims(nil))
	}
}

func (c *Conn) announce(t *Turn, e shard.Event) {
	if c.onErrand(c.client.id) {
		return
	}
	t.announce(e, announcement{
		ClientID: c.client.id, User: c.user.Name, Remote: c.remote, Node: c.hub.Node,
		Protocol: c.version.String(), Persistent: c.durable(),
	})
}

// announceEnd leaves an end that could not be stored to the node that finds it unsettled.
func (c *Conn) announceEnd(t *Turn) {
	if !c.log.failed || c.hub.member == nil {
		c.announce(t, c.disconnectEvent(t))
	}
}

// announceUnseen publishes the end of a connection that went with its broker or its
// server, and returns the event.
func (cl *client) announceUnseen(t *Turn, persistent bool) shard.Event {
	e := shard.Event{Kind: shard.Disconnected, At: cl.hub.wall(cl.leftAt), Reason: "broker_crashed"}
	if cl.hub.member != nil {
		e.Reason = "failover"
	}
	t.announce(e, announcement{ClientID: cl.id, User: cl.hub.State.Dossier(cl.id).User.Name, Persistent: persistent})
	return e
}
