package client

import (
	"context"
	"testing"

	"github.com/holdfast-mqtt/holdfast/internal/base/packet"
)

func publishing(qos byte, count int) func(context.Context, Options) error {
	return func(ctx context.Context, opts Options) error {
		return Publish(ctx, opts, Publication{
			Message: packet.Publish{Topic: []byte("t"), QoS: qos, Retain: true},
			Payloads: func(yield func([]byte, error) bool) {
				for range count {
					if !yield([]byte("payload"), nil) {
						return
					}
				}
			},
		})
	}
}

func TestPublishFillsReceiveMaximumAndNoMore(t *testing.T) {
	p := newPeer(t, packet.V5, publishing(1, 5))
	p.accept(announcing(packet.ReceiveMaximum, 3))
	p.expect("PUBLISH id=1 ", "PUBLISH id=2 ", "PUBLISH id=3 ")
	p.send(ack(packet.PUBACK, 2))
	p.expect("PUBLISH id=2 ")
	p.send(ack(packet.PUBACK, 1))
	p.expect("PUBLISH id=1 ")
	p.send(ack(packet.PUBACK, 3), ack(packet.PUBACK, 2), &packet.Ack{Type: packet.PUBACK, ID: 1, Code: packet.NoMatchingSubscribers})
	p.expect("DISCONNECT")
	p.finish("")
}

func TestPublishCountsAcknowledgementsOfALostConnection(t *testing.T) {
	p := newPeer(t, packet.V311, publishing(1, 3))
	p.accept(packet.Connack{})
	p.expect("PUBLISH", "PUBLISH", "PUBLISH")
	p.send(ack(packet.PUBACK, 1), ack(packet.PUBACK, 1), ack(packet.PUBACK, 9), ack(packet.PUBCOMP, 3), ack(packet.PUBACK, 2))
	p.finish("connection lost: closed by the broker; 2 acknowledged of 3 sent")
}

func TestPublishStopsAtARefusal(t *testing.T) {
	p := newPeer(t, packet.V5, publishing(2, 100))
	p.accept(announcing(packet.ReceiveMaximum, 2))
	p.expect("PUBLISH id=1 ", "PUBLISH id=2 ")
	why := packet.Props{}.AddString(packet.ReasonString, "full\n")
	p.send(ack(packet.PUBREC, 1), &packet.Ack{Type: packet.PUBREC, ID: 2, Code: packet.QuotaExceeded, Props: why})
	p.expect("PUBREL id=1 ")
	p.send(ack(packet.PUBCOMP, 1))
	p.expect("DISCONNECT")
	p.finish(`refused message 2: quota exceeded (0x97): "full\n"; 1 acknowledged of 2 sent`)
}

func TestPublishAtQoS0NoticesADisconnect(t *testing.T) {
	p := newPeer(t, packet.V5, publishing(0, 2))
	p.accept(packet.Connack{})
	p.expect("PUBLISH", "PUBLISH", "PINGREQ")
	p.send(&packet.Disconnect{Code: packet.TopicNameInvalid})
	p.finish("(0x90); 2 sent at QoS 0")
}

func TestPublishReleasesIDsOfAResumedSession(t *testing.T) {
	p := newPeer(t, packet.V5, publishing(2, 1))
	p.accept(packet.Connack{SessionPresent: true})
	p.expect("PUBREL id=1 ")
	p.send(&packet.Ack{Type: packet.PUBCOMP, ID: 1, Code: packet.PacketIDNotFound})
	p.expect("PUBLISH id=1 ")
	p.send(ack(packet.PUBREC, 1))
	p.expect("PUBREL id=1 ")
	p.send(ack(packet.PUBCOMP, 1))
	p.expect("DISCONNECT")
	p.finish("")
}

func TestPublishHeedsTheConnack(t *testing.T) {
	for want, connack := range map[string]packet.Connack{
		"at most QoS 1":        announcing(packet.MaximumQoS, 1),
		"no retained messages": announcing(packet.RetainAvailable, 0),
		"takes at most 10;":    announcing(packet.MaximumPacketSize, 10),
	} {
		t.Run(want, func(t *testing.T) {
			p := newPeer(t, packet.V5, publishing(2, 1))
			p.accept(connack)
			p.expect("DISCONNECT")
			p.finish(want)
		})
	}
}

func TestPublishGivesUpOnASilentBroker(t *testing.T) {
	p := newPeer(t, packet.V5, publishing(1, 1))
	p.accept(announcing(packet.ServerKeepAlive, 1))
	p.expect("PUBLISH", "PINGREQ")
	for err := error(nil); err == nil; {
		_, err = p.reader.Read()
	}
	p.finish("no answer in time; 0 acknowledged of 1 sent")
}

func TestCancelledPublishFails(t *testing.T) {
	p := newPeer(t, packet.V311, publishing(1, 1))
	p.accept(packet.Connack{})
	p.expect("PUBLISH")
	p.cancel()
	p.expect("DISCONNECT")
	p.finish("0 acknowledged of 1 sent")
}
