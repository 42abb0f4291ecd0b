// Package inspect is what an operator can see of a broker and do to it: the
// types that the HTTP API sends, and the interface behind it. Their JSON names
// are part of the API.
package inspect

import (
	"context"
	"errors"
	"fmt"
	"io"
	"time"

	"github.com/holdfast-mqtt/holdfast/internal/base/packet"
)

var (
	// ErrNotFound is wrapped by the error for a client or queue that is not there.
	ErrNotFound = errors.New("not found")
	// ErrInvalid is wrapped by the error for a request that cannot be right.
	ErrInvalid = errors.New("invalid")
	// ErrUnavailable is wrapped by the error for a request that may work later.
	ErrUnavailable = errors.New("unavailable")
)

// Errorf returns an error that wraps one of those, in words of its own.
func Errorf(kind error, format string, args ...any) error {
	return kindError{fmt.Sprintf(format, args...), kind}
}

type kindError struct {
	text string
	kind error
}

func (e kindError) Error() string { return e.text }
func (e kindError) Unwrap() error { return e.kind }

// Broker is a running broker. Its methods may be called concurrently. Those that
// change something return once the change is as safe as an acknowledged message.
// None that reads consumes anything.
type Broker interface {
	Overview() Overview
	// History returns the samples that are later than a Unix millisecond, oldest first.
	History(ctx context.Context, after int64) []Sample
	// Verdict says whether a member of its cluster can be stopped.
	Verdict(ctx context.Context, node string) (Verdict, error)

	// Clients returns a page of the clients that are connected or have a session.
	Clients(ctx context.Context, q ClientQuery) ([]Client, error)
	Client(ctx context.Context, id string) (ClientDetail, error)
	// Disconnect ends a client's connection, and Delete its session too.
	Disconnect(ctx context.Context, id string) error
	Delete(ctx context.Context, id string) error

	// Queues returns a page of the queues, and how many the query finds.
	// A shared group's queue is named by its filter, "$share/NAME/FILTER".
	Queues(ctx context.Context, q QueueQuery) (page []Queue, total int, err error)
	Queue(ctx context.Context, id string) (Queue, error)
	// Browse calls visit for each message that is in a queue now, from the given
	// position on, until it returns false. The message is borrowed.
	Browse(ctx context.Context, id string, from int64, visit func(*Message) bool) error
	// Purge drops the messages of a queue that are not in flight, and counts them.
	Purge(ctx context.Context, id string) (int64, error)

	// A dead letter is a message that a queue could not deliver, and has set aside.
	// BrowseDead and PurgeDead are Browse and Purge for those.
	BrowseDead(ctx context.Context, id string, from int64, visit func(*Message) bool) error
	PurgeDead(ctx context.Context, id string) (int64, error)
	// SetAside makes a dead letter of the message at a position of a queue, and Retry puts
	// the dead letter at a position, or [All], at its back. Both count what they moved.
	SetAside(ctx context.Context, id string, position int64) (int64, error)
	Retry(ctx context.Context, id string, position int64) (int64, error)

	// Retained calls visit for each retained message that matches a filter, in
	// order of topic, starting after the given one, until it returns false.
	Retained(ctx context.Context, filter, after string, visit func(*Message) bool) error
	DeleteRetained(ctx context.Context, filter string) (int64, error)
	// Branches calls visit for each level of the retained topics that follows a prefix,
	// until it returns false. To go on after one, pass its next as from.
	Branches(ctx context.Context, prefix, from string, visit func(b Branch, next string) bool) error
	// Receivers returns the first of those that subscribe to a topic, in order of id, and
	// how many do.
	Receivers(ctx context.Context, topic string, limit int) (page []Receiver, total int, err error)

	// Backup writes a backup of all that was acknowledged before the call. It
	// first calls size with about how many bytes that will be.
	Backup(ctx context.Context, w io.Writer, size func(int64)) error
}

// All stands for every position.
const All = -1

// Overview is the state of a broker at a glance.
type Overview struct {
	Version         string            `json:"version"`
	UptimeSeconds   int64             `json:"uptime_seconds"`
	Persistence     string            `json:"persistence"` // the mode, or "off"
	AcceptingWrites bool              `json:"accepting_writes"`
	CrashLoss       Loss              `json:"crash_loss"`
	Connections     int64             `json:"connections"`
	Sessions        int64             `json:"sessions"`
	Queued          int64             `json:"queued_messages"`
	DeadLetters     int64             `json:"dead_letters"`
	Retained        int64             `json:"retained_messages"`
	Dropped         map[string]uint64 `json:"dropped"` // by reason
	Memory          Room              `json:"memory"`
	Store           *Room             `json:"store"`       // null without persistence
	Buffer          *Room             `json:"disk_buffer"` // null when it is off
	Redis           *Redis            `json:"redis"`       // null unless the store is in Redis
	Scrub           *Scrub            `json:"scrub"`       // null unless the store is on disk
	Cluster         *ClusterBrief     `json:"cluster"`     // null unless it is in one
	Nodes           []Node            `json:"nodes"`       // those of a cluster that answered
	Bridges         []Bridge          `json:"bridges"`
	Largest         []Queue           `json:"largest_queues"`
	Faults          []Fault           `json:"faults"` // its own, and those of a cluster's other nodes
	Warnings        []string          `json:"warnings"`
}

// Loss is what a crash could lose.
type Loss struct {
	Level    string `json:"level"`
	Sentence string `json:"sentence"`
}

// The levels of a [Loss], for the worst crash that leaves the disks whole.
const (
	LosesNothing = "none"
	LosesSome    = "bounded"
	LosesAll     = "all"
)

// Node is one member's part of an [Overview].
type Node struct {
	Name            string `json:"name"`
	Version         string `json:"version"`
	UptimeSeconds   int64  `json:"uptime_seconds"`
	AcceptingWrites bool   `json:"accepting_writes"`
	Connections     int64  `json:"connections"`
	Sessions        int64  `json:"sessions"`
	Queued          int64  `json:"queued_messages"`
	Memory          Room   `json:"memory"`
	Store           *Room  `json:"store"` // null without persistence
	Scrub           *Scrub `json:"scrub"` // the same, and for a node of the release before
}

// Redis is the state of the server that holds the store.
type Redis struct {
	Server    string `json:"server"` // its address, database and prefix
	Available bool   `json:"available"`
	// Durability is always, everysec, unsynced, snapshot, none or unknown.
	Durability string `json:"durability"`
	CanLose    string `json:"can_lose"`
	// Rewritten counts the operations that it lost, and was given again.
	Rewritten uint64 `json:"rewritten_operations"`
}

// Room is a place in which queues are kept.
type Room struct {
	Used     int64 `json:"used_bytes"`
	Capacity int64 `json:"capacity_bytes"`
	// Full says that queues with a backlog can grow no further in it.
	Full bool `json:"full"`
	// SecondsLeft is when it will be full at the recent rate; null if that is over 30 days off.
	SecondsLeft *int64 `json:"seconds_until_full"`
}

// Queue is the messages that wait, or are in flight, for a client or a group.
type Queue struct {
	ClientID         string  `json:"client_id"`
	Messages         int64   `json:"messages"`
	Bytes            int64   `json:"bytes"` // of topics, properties and payloads
	OldestAgeSeconds float64 `json:"oldest_age_seconds"`
	Connected        bool    `json:"connected"`
	Node             string  `json:"node,omitempty"` // the one that serves it, in a cluster
	InFlight         int     `json:"in_flight"`      // of its messages
	Full             bool    `json:"full"`           // it is at a limit, or has had its share of the room

	// Its dead letters are not among its messages, but take room as those do.
	DeadLetters       int64             `json:"dead_letters"`
	DeadLetterBytes   int64             `json:"dead_letter_bytes"`
	DeadLetterReasons DeadLetterReasons `json:"dead_letter_reasons"`
}

// DeadLetterReasons counts dead letters by why they were set aside.
type DeadLetterReasons struct {
	ReadDenied int64 `json:"read_denied,omitempty"`
	TooLarge   int64 `json:"too_large,omitempty"`
	Refused    int64 `json:"refused,omitempty"`
	Unmapped   int64 `json:"unmapped,omitempty"`
	Poison     int64 `json:"poison,omitempty"`
	Damaged    int64 `json:"damaged,omitempty"`
	Operator   int64 `json:"operator,omitempty"`
	Abandoned  int64 `json:"abandoned,omitempty"`
}

// Client is a client that is connected or has a session.
type Client struct {
	Queue
	Persistent    bool   `json:"persistent"`
	User          string `json:"user,omitempty"`
	Remote        string `json:"remote,omitempty"`
	Protocol      string `json:"protocol,omitempty"`
	Subscriptions int    `json:"subscription_count"`
}

// ClientDetail is all that is known of a client.
type ClientDetail struct {
	Client
	// Authenticated says that the user proved its name, and so owns the client id.
	Authenticated    bool `json:"authenticated"`
	KeepAliveSeconds int  `json:"keep_alive_seconds"`
	InFlight         int  `json:"in_flight"`
	// ExpiresInSeconds is null while it is connected, or if the session never ends.
	ExpiresInSeconds *int64         `json:"expires_in_seconds"`
	WillTopic        string         `json:"will_topic,omitempty"`
	WhenFull         string         `json:"when_full"`
	Filters          []Subscription `json:"subscriptions"`
	Events           []Event        `json:"events"` // the latest few, oldest first
}

// The kinds of event.
const (
	Connected    = "connected"
	Disconnected = "disconnected"
	Dropped      = "dropped"
)

// Event is something that happened to a client.
type Event struct {
	Time   time.Time `json:"time"` // of drops, the last
	Kind   string    `json:"kind"`
	Remote string    `json:"remote,omitempty"`
	Node   string    `json:"node,omitempty"`
	Reason string    `json:"reason,omitempty"`
	Detail string    `json:"detail,omitempty"`
	Count  uint64    `json:"count,omitempty"` // of the messages dropped
}

// Subscription is one of a client's filters.
type Subscription struct {
	Filter            string `json:"filter"`
	QoS               byte   `json:"qos"`
	NoLocal           bool   `json:"no_local"`
	RetainAsPublished bool   `json:"retain_as_published"`
	ID                uint32 `json:"id,omitempty"`
}

// The delivery states of a queued message.
const (
	Waiting  = "waiting"
	InFlight = "in-flight" // it has a packet id, and may have been sent
	Released = "released"  // the client has sent PUBREC
	SetAside = "set-aside" // it is a dead letter
)

// Message is a queued or retained message.
type Message struct {
	Position   int64 // in its queue, from 0
	State      string
	PacketID   uint16 // 0 while it waits
	Topic      []byte
	QoS        byte
	Retain     bool
	Props      packet.Props // with the Message Expiry Interval that it has left
	Payload    []byte
	AgeSeconds float64
	// Problem is set, and the body is empty, if that has expired or cannot be read.
	Problem string

	Tries      int         // how often it has been sent and not accepted
	DeadLetter *DeadLetter // nil unless it is one
}

// DeadLetter says why and when a message was set aside.
type DeadLetter struct {
	Reason string    `json:"reason"`
	Detail string    `json:"detail,omitempty"`
	Time   time.Time `json:"time"`
}
