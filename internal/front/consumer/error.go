package consumer

import (
	"fmt"
	"math"
	"net"
	"strings"
	"unicode/utf8"

	"github.com/holdfast-mqtt/holdfast/internal/base/packet"
)

// Error says that something was refused, or that the connection has ended.
type Error struct {
	// Refused is what the broker refused, like "the message". It is empty if the connection
	// ended instead.
	Refused string
	// Code is the broker's reason code, and Success if it gave none.
	Code packet.Code
	// Reason is the broker's own words, if it gave any.
	Reason string

	cause error
}

var (
	errClosed = &Error{cause: net.ErrClosed}
	errHangup = &Error{}
)

func (e *Error) Error() string {
	if e == errClosed {
		return "the broker or the connection to it is closed"
	}
	text := "the broker ended the connection"
	if e.Refused != "" {
		text = "the broker refused " + e.Refused
	}
	if e.Code != packet.Success {
		text += ": " + e.Code.String()
	}
	if e.Reason != "" {
		text += ": " + e.Reason
	}
	return text
}

// Unwrap returns [net.ErrClosed] if the connection was closed by its owner, or by the end
// of [Options.Lifetime].
func (e *Error) Unwrap() error { return e.cause }

// refusal returns nil unless the code is one of failure.
func refusal(what string, code packet.Code, props packet.Props) *Error {
	if !code.Failed() {
		return nil
	}
	return &Error{Refused: what, Code: code, Reason: reasonString(props)}
}

func reasonString(props packet.Props) string {
	reason, _ := props.Find(packet.ReasonString)
	return string(reason.Bytes)
}

// CheckMessage refuses what MQTT cannot carry. The broker judges the rest.
func CheckMessage(p *packet.Publish) error {
	if p.QoS > 2 {
		return &Error{Refused: "the message", Code: packet.MalformedPacket, Reason: fmt.Sprintf("there is no QoS %d; use 0, 1 or 2", p.QoS)}
	}
	if size := p.Size(packet.V5); size > packet.MaxSize {
		return &Error{Refused: "the message", Code: packet.PacketTooLarge, Reason: fmt.Sprintf("no packet can hold %d bytes", size)}
	}
	return checkText("the message", "a topic", string(p.Topic), packet.TopicNameInvalid)
}

// checkText refuses what MQTT cannot carry as a topic or a filter (1.5.4).
func checkText(refused, what, text string, code packet.Code) error {
	if len(text) > math.MaxUint16 || !utf8.ValidString(text) || strings.ContainsRune(text, 0) {
		return &Error{Refused: refused, Code: code, Reason: fmt.Sprintf("%s must be UTF-8 without NUL, of at most %d bytes", what, math.MaxUint16)}
	}
	return nil
}

// maxDetail is the most bytes of an owner's words that are passed to the broker.
const maxDetail = 4 << 10

// asText makes any string one that MQTT can carry, since a far side may have chosen its bytes.
func asText(s string) string {
	s = strings.ReplaceAll(s[:min(len(s), maxDetail)], "\x00", " ")
	return strings.ToValidUTF8(s, "?")
}
