package admin

import (
	"encoding/base64"
	"encoding/json"
	"unicode/utf8"

	"github.com/holdfast-mqtt/holdfast/internal/base/inspect"
	"github.com/holdfast-mqtt/holdfast/internal/base/packet"
)

const (
	// Prefix starts the path of every route of the API.
	Prefix = "/api/v1"
	// SizeHeader carries about how many bytes a backup will be.
	SizeHeader = "Holdfast-Estimated-Size"

	// MaxBodyBytes is the largest body of a request.
	MaxBodyBytes = 2 << 20
	// MaxPageItems is the largest limit of a list.
	MaxPageItems = 10_000
	// MaxPayloadShown is the most of a payload that a list can show.
	MaxPayloadShown = 1 << 20
	// DefaultPayloadShown is how much of one it shows unless asked.
	DefaultPayloadShown = 1 << 10
)

// Page is a part of a list.
type Page[T any] struct {
	Items []T `json:"items"`
	// Next is the path and query of the page that follows; null on the last.
	Next *string `json:"next"`
	// Total is the length of the whole list. Only those of queues and receivers have it.
	Total *int `json:"total,omitempty"`
}

// Change is the answer to a request that changed something.
type Change struct {
	// Count is of the clients or messages affected.
	Count int64 `json:"count"`
}

// Trend is how a queue's depth has changed lately.
type Trend struct {
	// Growth is in messages a second. It is null until the queue has been shown twice.
	Growth *float64 `json:"growth_per_second"`
	// SecondsToDrain is null unless it is shrinking.
	SecondsToDrain *int64 `json:"seconds_to_drain"`
}

// Queue is a queue, with its trend.
type Queue struct {
	inspect.Queue
	Trend
}

// ClientDetail is a client, with the trend of its queue.
type ClientDetail struct {
	inspect.ClientDetail
	Trend
}

// History is the last few minutes of a broker's figures.
type History struct {
	IntervalSeconds int              `json:"interval_seconds"`
	Samples         []inspect.Sample `json:"samples"`
}

// TailLine is a line of a tail.
type TailLine struct {
	Kind    string   `json:"kind"`
	Time    int64    `json:"time_ms,omitempty"`
	Message *Message `json:"message,omitempty"`
}

// Publication is a message to publish.
type Publication struct {
	Topic           string      `json:"topic"`
	QoS             *int        `json:"qos,omitempty"` // 1 unless it is given
	Retain          bool        `json:"retain,omitempty"`
	Properties      *Properties `json:"properties,omitempty"`
	PayloadEncoding string      `json:"payload_encoding,omitempty"`
	Payload         string      `json:"payload,omitempty"`
}

// SettingsChange is a change of settings.
type SettingsChange struct {
	// Changes has a value for each key, or null to take back an earlier change.
	Changes         map[string]json.RawMessage `json:"changes"`
	AcceptStranding bool                       `json:"accept_stranding,omitempty"`
}

// RedisAddress is the Redis to test.
type RedisAddress struct {
	URI  string  `json:"uri,omitempty"`  // that of the settings, unless it is given
	Mode *string `json:"mode,omitempty"` // the same; empty is unset
}

// Identity is what a caller may do.
type Identity struct {
	Role string `json:"role"`
}

// LoginCode is a token that is good for one login.
type LoginCode struct {
	Code             string `json:"code"`
	ExpiresInSeconds int    `json:"expires_in_seconds"`
}

// Login is a token that expires.
type Login struct {
	Identity
	Token            string `json:"token"`
	ExpiresInSeconds int    `json:"expires_in_seconds"`
}

// Ticket is a path and query that need no token, once.
type Ticket struct {
	URL              string `json:"url"`
	ExpiresInSeconds int    `json:"expires_in_seconds"`
}

// Failure is the body of every answer of the API that is not a success.
type Failure struct {
	Code    string `json:"code"`
	Message string `json:"message"`
}

// The encodings of a payload or of correlation data.
const (
	Text   = "text"
	Base64 = "base64"
)

// Message is a queued or retained message, as the API sends it.
type Message struct {
	Position   *int64     `json:"position,omitempty"` // a retained message has none
	State      string     `json:"state,omitempty"`
	PacketID   uint16     `json:"packet_id,omitempty"`
	Topic      string     `json:"topic"`
	QoS        byte       `json:"qos"`
	Retain     bool       `json:"retain"`
	AgeSeconds float64    `json:"age_seconds"`
	Properties Properties `json:"properties"`
	// PayloadBytes is the length of the whole payload, before any cut or encoding.
	PayloadBytes     int    `json:"payload_bytes"`
	PayloadEncoding  string `json:"payload_encoding"`
	PayloadTruncated bool   `json:"payload_truncated"`
	Payload          string `json:"payload"`
	Problem          string `json:"problem,omitempty"`
	// Tries is how often it has been sent and not accepted.
	Tries      int                 `json:"tries,omitempty"`
	DeadLetter *inspect.DeadLetter `json:"dead_letter,omitempty"`
}

// Properties are the MQTT 5 properties of a message. An empty string is not the
// same as none, hence the pointers.
type Properties struct {
	PayloadFormat           *uint32        `json:"payload_format_indicator,omitempty"`
	MessageExpiry           *uint32        `json:"message_expiry_interval,omitempty"`
	ContentType             *string        `json:"content_type,omitempty"`
	ResponseTopic           *string        `json:"response_topic,omitempty"`
	CorrelationData         *string        `json:"correlation_data,omitempty"`
	CorrelationDataEncoding string         `json:"correlation_data_encoding,omitempty"`
	SubscriptionIDs         []uint32       `json:"subscription_identifiers,omitempty"`
	User                    []UserProperty `json:"user_properties,omitempty"`
	UserTruncated           bool           `json:"user_properties_truncated,omitempty"`
}

// UserProperty is an item of a list, not of a map, because keys may repeat and
// their order counts [MQTT-3.3.2-18].
type UserProperty struct {
	Key   string `json:"key"`
	Value string `json:"value"`
}

// A cut is how many bytes of a message's unbounded parts are shown.
type cut struct{ payload, userProperties int }

// newMessage copies what it keeps of m.
func newMessage(m *inspect.Message, c cut) Message {
	out := Message{
		State: m.State, PacketID: m.PacketID, Topic: string(m.Topic), QoS: m.QoS, Retain: m.Retain,
		AgeSeconds: m.AgeSeconds, Properties: newProperties(m.Props, c.userProperties),
		PayloadBytes: len(m.Payload), PayloadTruncated: len(m.Payload) > c.payload, Problem: m.Problem,
	}
	out.Payload, out.PayloadEncoding = encode(m.Payload, c.payload)
	return out
}

func newQueuedMessage(m *inspect.Message, c cut) Message {
	out := newMessage(m, c)
	out.Position = new(m.Position)
	out.Tries = m.Tries
	if m.DeadLetter != nil {
		out.DeadLetter = new(*m.DeadLetter)
	}
	return out
}

func newProperties(props packet.Props, room int) (out Properties) {
	for p := range props.All() {
		switch p.ID {
		case packet.PayloadFormat:
			out.PayloadFormat = new(p.Int)
		case packet.MessageExpiry:
			out.MessageExpiry = new(p.Int)
		case packet.ContentType:
			out.ContentType = new(string(p.Bytes))
		case packet.ResponseTopic:
			out.ResponseTopic = new(string(p.Bytes))
		case packet.CorrelationData:
			data, encoding := encode(p.Bytes, len(p.Bytes))
			out.CorrelationData, out.CorrelationDataEncoding = &data, encoding
		case packet.SubscriptionID:
			out.SubscriptionIDs = append(out.SubscriptionIDs, p.Int)
		case packet.UserProperty:
			if room -= len(p.Raw); room < 0 {
				out.UserTruncated = true
			} else {
				out.User = append(out.User, UserProperty{string(p.Key), string(p.Bytes)})
			}
		}
	}
	return out
}

// encode renders up to limit bytes of data. The whole decides the encoding, so
// that it does not change with the limit, and text is cut between characters.
func encode(data []byte, limit int) (text, encoding string) {
	n := min(len(data), limit)
	if !utf8.Valid(data) {
		return base64.StdEncoding.EncodeToString(data[:n]), Base64
	}
	for n < len(data) && !utf8.RuneStart(data[n]) {
		n--
	}
	return string(data[:n]), Text
}
