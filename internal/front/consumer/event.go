package consumer

import "github.com/holdfast-mqtt/holdfast/internal/base/packet"

// Kind is what the broker has done.
type Kind byte

// The kinds of event.
const (
	Delivered Kind = iota + 1 // it has sent a message
	Answered                  // it has taken or refused one that was published
	Released                  // it has forgotten a delivery of QoS 2, and awaits [Conn.Complete]
	Completed                 // it has freed the packet id of a [Conn.Release]

	// Only a [Consumer] asks for these.
	accepted
	subscribed
	pinged
)

// Event is one thing that the broker has done on a [Conn].
type Event struct {
	Kind Kind
	// ID is the packet id of the message concerned.
	ID uint16
	// Message is the one Delivered, which the receiver owns.
	Message *packet.Publish
	// QoS is that at which a message was Answered. At 2, the broker awaits [Conn.Release].
	QoS byte
	// Refusal is set if the answer is no.
	Refusal *Error
}

// eventOf translates a packet, or returns the end of the connection that it announces.
func eventOf(p packet.Packet) (Event, *Error) {
	switch p := p.(type) {
	case *packet.Publish:
		return Event{Kind: Delivered, ID: p.ID, Message: p}, nil
	case *packet.Ack:
		return eventOfAck(p), nil
	case *packet.Connack:
		return Event{Kind: accepted}, refusal("the connection", p.Code, p.Props)
	case *packet.Suback:
		return Event{Kind: subscribed, Refusal: refusal("the subscription", p.Codes[0], p.Props)}, nil
	case *packet.Ping:
		return Event{Kind: pinged}, nil
	case *packet.Disconnect:
		return Event{}, &Error{Code: p.Code, Reason: reasonString(p.Props)}
	}
	return Event{}, &Error{Code: packet.ProtocolError, Reason: "it sent a packet that a client does not expect"}
}

func eventOfAck(ack *packet.Ack) Event {
	switch ack.Type {
	case packet.PUBREL:
		return Event{Kind: Released, ID: ack.ID}
	case packet.PUBCOMP:
		return Event{Kind: Completed, ID: ack.ID}
	case packet.PUBREC:
		return Event{Kind: Answered, ID: ack.ID, QoS: 2, Refusal: refusal("the message", ack.Code, ack.Props)}
	}
	return Event{Kind: Answered, ID: ack.ID, QoS: 1, Refusal: refusal("the message", ack.Code, ack.Props)}
}

// weight is about the memory that an event takes.
func weight(e Event) int {
	const overhead = 128
	if m := e.Message; m != nil {
		return overhead + len(m.Topic) + len(m.Props) + len(m.Payload)
	}
	return overhead
}
