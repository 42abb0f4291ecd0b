package registry

import (
	"encoding/json"
	"time"

	"github.com/holdfast-mqtt/holdfast/internal/base/inspect"
	"github.com/holdfast-mqtt/holdfast/internal/mqtt/delivery"
	"github.com/holdfast-mqtt/holdfast/internal/mqtt/router"
	"github.com/holdfast-mqtt/holdfast/internal/mqtt/tally"
	"github.com/holdfast-mqtt/holdfast/internal/mqtt/turn"
	"github.com/holdfast-mqtt/holdfast/internal/storage/shard"
	"github.com/holdfast-mqtt/holdfast/internal/storage/store"
)

// History tells of clients' comings and goings, in their stored histories and under $SYS.
//
// A persistent session's connects and disconnects are stored with the records that they make
// anyway. Its drops wait in the tally's ledger, and go ahead of the next of those.
type History struct{ router *delivery.Router }

// Note records an event of a client, behind the drops that came before it.
func (h History) Note(t *turn.Turn, records *shard.Records, clientID string, e shard.Event) {
	if shard.IsSeat(clientID) {
		return
	}
	t.Counts.EnterLosses()
	h.NoteDrops(records, clientID)
	shard.Add(records, shard.Note{ClientID: clientID, Event: e})
}

// NoteDrops moves a client's drops from the ledger to some records.
func (h History) NoteDrops(records *shard.Records, clientID string) {
	for _, e := range h.TakeDrops(clientID) {
		shard.Add(records, shard.Note{ClientID: clientID, Event: e})
	}
}

// TakeDrops removes a client's drops from the ledger, and returns them.
func (h History) TakeDrops(clientID string) []shard.Event {
	return h.events(h.router.Scheduler.Tally.Ledger.Take(clientID))
}

// Drops returns them, and leaves them there.
func (h History) Drops(clientID string) []shard.Event {
	return h.events(h.router.Scheduler.Tally.Ledger.Peek(clientID))
}

func (h History) events(losses []tally.Loss) (events []shard.Event) {
	for _, l := range losses {
		events = append(events, l.Event(h.router.Scheduler.Time.Wall(l.At)))
	}
	return events
}

// EventKinds has the name by which an operator knows each.
var EventKinds = [...]string{shard.Connected: inspect.Connected, shard.Disconnected: inspect.Disconnected, shard.Dropped: inspect.Dropped}

// Connects and disconnects are published like any message at QoS 0, so they reach every
// node of a cluster. A client id is only ever in the payload, where it is just text.
var eventTopics = [...][]byte{
	shard.Connected:    []byte("$SYS/events/connected"),
	shard.Disconnected: []byte("$SYS/events/disconnected"),
}

// Announcement is the payload of one. Its event, time, reason and detail are filled in.
type Announcement struct {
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

// Announce publishes an event of a client, if anybody subscribes to its kind.
func (h History) Announce(t *turn.Turn, e shard.Event, a Announcement) {
	f, body := h.router.Fanout(t), store.Body{Topic: eventTopics[e.Kind], At: t.Now}
	f.Match(body.Topic, 0)
	if e.Kind == shard.Disconnected { // it has lost nothing by missing its own
		f.Matches.Omit(func(r router.Route[*delivery.Subscriber]) bool { return r.Subscriber.Name == a.ClientID })
	}
	if len(f.Matches.Routes) == 0 || shard.IsSeat(a.ClientID) {
		return
	}
	a.Event, a.Time, a.Reason, a.Detail = EventKinds[e.Kind], time.UnixMilli(e.At).UTC(), e.Reason, e.Detail
	payload, err := json.Marshal(a)
	if err != nil { // the wall clock is past the year 9999
		return
	}
	body.Payload = payload
	f.Start(&body)
	if f.Spread() {
		var p delivery.Proposal
		h.router.Backend.AddPublish(t, &p, f)
		h.router.Backend.Propose(t, &p, nil)
		p.Places.Release()
	}
}
