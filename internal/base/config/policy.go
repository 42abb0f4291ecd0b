package config

import (
	"time"
	"unicode/utf8"
)

// Policy is the limits of one queue, and what happens at them. A zero limit is
// no limit. Limits count the messages that wait and those in flight.
type Policy struct {
	MaxMessages int           `key:"max_messages" min:"1" zero:"none"`
	MaxBytes    Size          `key:"max_bytes" min:"1" zero:"none"` // of topics, properties and payloads
	WhenFull    string        `key:"when_full" oneof:"backpressure reject drop-oldest drop-newest"`
	MaxAge      time.Duration `key:"max_age" min:"1s" zero:"none"`
	KeepQoS0    bool          `key:"keep_qos0"`

	// MaxDeliveries is zero when unset. See [Policy.DeliveryLimit].
	MaxDeliveries int `key:"max_deliveries" min:"1" unset:"" unlimited:"none"`
}

// defaultDeliveries is queues.max_deliveries where one message could stop the work of many.
const defaultDeliveries = 5

// DeliveryLimit returns how often a message may fail alone before it is set aside, or zero if
// there is no limit. worker says that the queue is a group's or a bridge's.
func (p Policy) DeliveryLimit(worker bool) int {
	switch {
	case p.MaxDeliveries == Unlimited:
		return 0
	case p.MaxDeliveries == 0 && worker:
		return defaultDeliveries
	}
	return p.MaxDeliveries
}

// The values of queues.when_full.
const (
	Backpressure = "backpressure"
	Reject       = "reject"
	DropOldest   = "drop-oldest"
	DropNewest   = "drop-newest"
)

// Rule is an item of queues.policies. Its Policy is whole: [Load] fills the keys
// that the file omits from queues.*, once every source has had its say.
type Rule struct {
	// ClientID is a pattern: * is any run of characters, slashes too, and ? is one.
	ClientID string `key:"client_id"`
	Policy
}

// PolicyFor returns the policy of the first rule that matches a client id, or a
// shared group's whole filter, or else the default. It does not allocate, and
// the caller must not change what it returns.
func (q *Queues) PolicyFor(clientID string) *Policy {
	for i := range q.Policies {
		if rule := &q.Policies[i]; match(rule.ClientID, clientID) {
			return &rule.Policy
		}
	}
	return &q.Policy
}

// match is not path.Match, whose * stops at a slash and to which [ and \ are
// special. Only the latest star ever needs to take more, so no client id can
// make it cost more than the product of the two lengths.
func match(pattern, id string) bool {
	var starred bool
	var retryPattern, retryID string // what follows the latest star, and what it has not taken
	for id != "" {
		want, n := utf8.DecodeRuneInString(pattern)
		got, m := utf8.DecodeRuneInString(id)
		switch {
		case want == '*':
			pattern = pattern[n:]
			starred, retryPattern, retryID = true, pattern, id
		case n > 0 && (want == '?' || want == got):
			pattern, id = pattern[n:], id[m:]
		case starred:
			_, m = utf8.DecodeRuneInString(retryID)
			retryID = retryID[m:]
			pattern, id = retryPattern, retryID
		default:
			return false
		}
	}
	for pattern != "" && pattern[0] == '*' {
		pattern = pattern[1:]
	}
	return pattern == ""
}
