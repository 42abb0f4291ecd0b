package client

import (
	"context"
	"errors"
	"slices"
	"testing"

	"github.com/holdfast-mqtt/holdfast/internal/base/packet"
)

// subscribing records the topics handled, and lets each payload give the verdict.
func subscribing(handled *[]string) func(context.Context, Options) error {
	return func(ctx context.Context, opts Options) error {
		return Subscribe(ctx, opts, Subscription{
			Subscribe: packet.Subscribe{Subscriptions: []packet.Subscription{{Filter: "#", Options: 2}}},
			Warn:      func(error) {},
			Handle: func(m *packet.Publish) (Verdict, error) {
				*handled = append(*handled, string(m.Topic))
				if string(m.Payload) == "fail" {
					return Verdict{}, errors.New("handler failed")
				}
				return Verdict{Stop: string(m.Payload) == "stop", ClearRetained: m.Retain}, nil
			},
		})
	}
}

func (p *peer) grant(connack packet.Connack) {
	p.t.Helper()
	p.accept(connack)
	p.expect("SUBSCRIBE")
	p.send(&packet.Suback{Type: packet.SUBACK, ID: subscribeID, Codes: []packet.Code{packet.GrantedQoS2}})
}

func message(qos byte, id uint16, topic, payload string) *packet.Publish {
	return &packet.Publish{QoS: qos, ID: id, Topic: []byte(topic), Payload: []byte(payload)}
}

func wantHandled(t *testing.T, got []string, want ...string) {
	t.Helper()
	if !slices.Equal(got, want) {
		t.Errorf("handled %q, want %q", got, want)
	}
}

func TestSubscribeAcknowledgesNothingAfterTheStop(t *testing.T) {
	var handled []string
	p := newPeer(t, packet.V311, subscribing(&handled))
	p.grant(packet.Connack{})
	p.send(message(2, 1, "a", "stop"), message(1, 2, "b", ""), message(2, 3, "c", ""))
	p.expect("PUBREC id=1 ")
	p.send(ack(packet.PUBREL, 1))
	p.expect("PUBCOMP id=1 ", "DISCONNECT")
	p.finish("")
	wantHandled(t, handled, "a")
}

func TestSubscribeDoesNotAcknowledgeWhatItCouldNotHandle(t *testing.T) {
	var handled []string
	p := newPeer(t, packet.V311, subscribing(&handled))
	p.grant(packet.Connack{})
	p.send(message(1, 1, "a", ""), message(1, 2, "b", "fail"))
	p.expect("PUBACK id=1 ", "DISCONNECT")
	p.finish("handler failed")
}

func TestSubscribeHandlesQoS2OncePerSession(t *testing.T) {
	var handled []string
	p := newPeer(t, packet.V311, subscribing(&handled))
	for _, step := range []struct {
		resumed bool
		topic   string
	}{{false, "first"}, {true, "resent"}, {false, "new session"}} {
		p.grant(packet.Connack{SessionPresent: step.resumed})
		p.send(message(2, 7, step.topic, ""))
		p.expect("PUBREC id=7 ")
		p.socket.Close()
	}
	p.accept(packet.Connack{Code: packet.ServerUnavailable})
	p.accept(packet.Connack{Code: packet.NotAuthorized})
	p.finish("refused the connection: not authorized")
	wantHandled(t, handled, "first", "new session")
}

func TestSubscribeResolvesTopicAliases(t *testing.T) {
	var handled []string
	p := newPeer(t, packet.V5, subscribing(&handled))
	p.grant(packet.Connack{})
	aliased := func(topic string, alias uint32) *packet.Publish {
		return &packet.Publish{Topic: []byte(topic), Props: packet.Props{}.AddInt(packet.TopicAlias, alias)}
	}
	p.send(aliased("a", 1), aliased("", 1), aliased("", 2))
	p.expect("DISCONNECT")
	p.finish("alias 2")
	wantHandled(t, handled, "a", "a")
}

func TestSubscribeClearsRetainedWithinReceiveMaximum(t *testing.T) {
	var handled []string
	p := newPeer(t, packet.V5, subscribing(&handled))
	p.grant(announcing(packet.ReceiveMaximum, 1))
	first, second := message(0, 0, "a", ""), message(1, 1, "b", "stop")
	first.Retain, second.Retain = true, true
	p.send(first, second)
	p.expect(`PUBLISH id=3 topic="a" qos=1 retain=true dup=false bytes=0`, "PUBACK id=1 ")
	p.send(ack(packet.PUBACK, 3))
	p.expect(`PUBLISH id=3 topic="b"`)
	p.send(&packet.Ack{Type: packet.PUBACK, ID: 3, Code: packet.NotAuthorized})
	p.expect("DISCONNECT")
	p.finish(`refused to clear "b"`)
}
