package inspect

import (
	"context"
	"errors"

	"github.com/holdfast-mqtt/holdfast/internal/base/packet"
)

var (
	// ErrRefused is wrapped by the error for a message that the broker did not take.
	ErrRefused = errors.New("refused")
	// ErrTooLarge is wrapped by the error for one that is over a limit on size.
	ErrTooLarge = errors.New("too large")
)

// Messenger publishes and listens for an operator, whom no login or ACL binds.
type Messenger interface {
	// Publish returns once a client would have had the message's last acknowledgement.
	Publish(ctx context.Context, p *packet.Publish) error
	// Tail shows a sample of the messages that are published to a filter, until visit
	// returns false or ctx ends. However slow visit is, it holds nothing else back.
	Tail(ctx context.Context, filter string, visit func(kind string, m *Message) bool) error
}

// The kinds of thing that a tail shows. Only the second comes with a message.
const (
	TailSubscribed = "subscribed"
	TailMessage    = "message"
	TailGap        = "gap"  // messages may have been passed over
	TailIdle       = "idle" // nothing has come for a while
)

// MaxBelow is how far the retained messages under a branch are counted.
const MaxBelow = 1000

// Branch is a level of topic that has a retained message, or has some under it.
type Branch struct {
	Name        string `json:"name"`
	Topic       string `json:"topic"`
	Retained    bool   `json:"retained"`
	Below       int    `json:"below"`
	BelowCapped bool   `json:"below_capped"` // there are more
}

// Receiver is a client or group that subscribes to a topic.
type Receiver struct {
	ClientID   string   `json:"client_id"`
	Shared     bool     `json:"shared"`
	Filters    []string `json:"filters"` // those that match
	QoS        byte     `json:"qos"`     // the highest of theirs
	Connected  bool     `json:"connected"`
	Persistent bool     `json:"persistent"`
	Allowed    bool     `json:"allowed"` // by the ACL
	Queued     int64    `json:"queued_messages"`
	Node       string   `json:"node,omitempty"`
}
