package shard

import (
	"slices"
	"strings"

	"github.com/holdfast-mqtt/holdfast/internal/storage/store"
)

// The bounds of a [History]. Past either of the first two, the oldest events go.
const (
	maxEvents       = 16
	maxHistoryBytes = 512
	maxEventText    = 100
)

// EventKind is what happened to a client. Its values are stored.
type EventKind uint8

// The kinds of event.
const (
	Connected EventKind = iota + 1
	Disconnected
	Dropped
)

// Event is an entry of a client's history.
type Event struct {
	Kind EventKind
	At   int64 // in Unix milliseconds; of drops, the last

	Remote, Node string // of a connect
	Reason       string // of the others
	Detail       string // of a disconnect
	Count        uint64 // of drops
}

// append encodes the event, as one of:
//
//	| Connected | at | remote | node |
//	| Disconnected | at | reason | detail |
//	| Dropped | at | reason | count |
func (e *Event) append(dst []byte) []byte {
	dst = store.AppendUint(dst, uint64(e.Kind), uint64(e.At))
	switch e.Kind {
	case Connected:
		return appendShort(appendShort(dst, e.Remote), e.Node)
	case Disconnected:
		return appendShort(appendShort(dst, e.Reason), e.Detail)
	default:
		return store.AppendUint(appendShort(dst, e.Reason), e.Count)
	}
}

func appendShort(dst []byte, text string) []byte {
	if len(text) > maxEventText {
		text = strings.ToValidUTF8(text[:maxEventText], "")
	}
	return store.AppendBytes(dst, text)
}

func decodeEvent(d *store.Decoder) Event {
	e := Event{Kind: EventKind(d.Uint()), At: int64(d.Uint())}
	switch e.Kind {
	case Connected:
		e.Remote, e.Node = d.Text(), d.Text()
	case Disconnected:
		e.Reason, e.Detail = d.Text(), d.Text()
	case Dropped:
		e.Reason, e.Count = d.Text(), d.Uint()
	default:
		d.Fail()
	}
	return e
}

// History is a client's latest events, encoded, so that it takes one allocation and
// holds no pointers. The zero History is empty.
type History string

// Events returns them, oldest first.
func (h History) Events() (events []Event) {
	for d := store.NewDecoder([]byte(h)); d.More(); {
		if e := decodeEvent(&d); d.Err() == nil {
			events = append(events, e)
		}
	}
	return events
}

// With returns the history after an event. Drops for one reason make one event, until
// the client next connects or disconnects.
func (h History) With(e Event) History {
	if e.Kind == Dropped {
		return h.withDrops(e)
	}
	var buffer [maxHistoryBytes + 4*maxEventText]byte
	return latest(e.append(append(buffer[:0], h...)))
}

func (h History) withDrops(e Event) History {
	events := h.Events()
	for i := len(events) - 1; i >= 0 && events[i].Kind == Dropped; i-- {
		if old := events[i]; old.Reason == e.Reason {
			e.Count, e.At = e.Count+old.Count, max(e.At, old.At)
			events = slices.Delete(events, i, i+1)
		}
	}
	var b []byte
	for _, kept := range append(events, e) {
		b = kept.append(b)
	}
	return latest(b)
}

// latest returns as many of some encoded events as a history keeps.
func latest(events []byte) History {
	count := 0
	for d := store.NewDecoder(events); d.More(); skipEvent(&d) {
		count++
	}
	d := store.NewDecoder(events)
	for ; count > maxEvents || d.Len() > maxHistoryBytes; count-- {
		skipEvent(&d)
	}
	return History(d.Rest())
}

func skipEvent(d *store.Decoder) {
	kind := EventKind(d.Uint())
	d.Uint()
	d.Bytes()
	if kind == Dropped {
		d.Uint()
	} else {
		d.Bytes()
	}
}

// Note adds an event to the history of a client, if its session can outlive a connection.
type Note struct {
	ClientID string
	Event    Event
}

// Append encodes the record.
func (r Note) Append(dst []byte) []byte {
	return r.Event.append(store.AppendBytes(append(dst, typeNote), r.ClientID))
}

func (s *State) note(r Note) {
	sh := s.byName(r.ClientID)
	if session := sh.clients[r.ClientID]; session != nil && session.durable {
		profile := sh.profiles[r.ClientID]
		profile.History = profile.History.With(r.Event)
		s.setProfile(r.ClientID, profile)
	}
}
