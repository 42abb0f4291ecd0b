package conformance

import (
	"errors"
	"fmt"
	"math"
	"strings"

	"github.com/holdfast-mqtt/holdfast/internal/base/packet"
)

// audit checks every packet that the broker sends, in every script, against the
// rules that hold for a whole connection. The decoder has already checked its
// form, its reason codes and where its properties may appear.
type audit struct {
	asked           packet.Props // in CONNECT
	greeted, parted bool
	inFlight        map[uint16]bool
	aliases         map[uint32]string
}

func (a *audit) sent(p packet.Packet) {
	switch p := p.(type) {
	case *packet.Connect:
		if p.Version == packet.V5 && !a.greeted {
			a.asked = p.Props
		}
	case *packet.Ack:
		if p.Type == packet.PUBACK || p.Type == packet.PUBCOMP || p.Type == packet.PUBREC && p.Code.Failed() {
			delete(a.inFlight, p.ID)
		}
	}
}

func has(props packet.Props, ids ...packet.PropID) bool {
	for _, id := range ids {
		if _, ok := props.Find(id); ok {
			return true
		}
	}
	return false
}

func (a *audit) received(h packet.Header, p packet.Packet) error {
	switch {
	case a.parted:
		return errors.New("it follows DISCONNECT or a refusal [MQTT-3.14.4-1] [MQTT-3.2.2-7]")
	case a.greeted == (h.Type == packet.CONNACK):
		return errors.New("CONNACK must come first, and once [MQTT-3.2.0-1] [MQTT-3.2.0-2]")
	case uint32(h.Size) > a.asked.Int(packet.MaximumPacketSize, math.MaxUint32):
		return errors.New("it is over the client's Maximum Packet Size [MQTT-3.1.2-24]")
	}
	a.greeted = true
	switch p := p.(type) {
	case *packet.Connack:
		return a.connack(p)
	case *packet.Publish:
		return a.publish(p)
	case *packet.Ack:
		return a.problemInformation(p.Props)
	case *packet.Suback:
		return a.problemInformation(p.Props)
	case *packet.Disconnect:
		if a.parted = true; has(p.Props, packet.SessionExpiry) {
			return errors.New("it has a Session Expiry Interval [MQTT-3.14.2-2]")
		}
		return nil
	}
	if h.Type != packet.PINGRESP {
		return errors.New("no script calls for one [MQTT-4.12.0-6]")
	}
	return nil
}

func (a *audit) connack(p *packet.Connack) error {
	a.parted = p.Code != packet.Success
	a.inFlight, a.aliases = map[uint16]bool{}, map[uint32]string{}
	switch {
	case a.parted && p.SessionPresent:
		return errors.New("a refusal has Session Present [MQTT-3.2.2-6]")
	case has(p.Props, packet.ResponseInfo) && a.asked.Int(packet.RequestResponseInfo, 0) == 0:
		return errors.New("it has Response Information, unasked [MQTT-3.1.2-28]")
	case has(p.Props, packet.AuthMethod) && !has(a.asked, packet.AuthMethod):
		return errors.New("it has an Authentication Method, unasked [MQTT-4.12.0-6]")
	}
	return nil
}

func (a *audit) problemInformation(props packet.Props) error {
	if a.asked.Int(packet.RequestProblemInfo, 1) == 0 && has(props, packet.ReasonString, packet.UserProperty) {
		return errors.New("it has problem information, which the client declined [MQTT-3.1.2-29]")
	}
	return nil
}

func (a *audit) publish(p *packet.Publish) error {
	alias := p.Props.Int(packet.TopicAlias, 0)
	switch {
	case has(p.Props, packet.TopicAlias) && (alias == 0 || alias > a.asked.Int(packet.TopicAliasMaximum, 0)):
		return fmt.Errorf("alias %d is out of range [MQTT-3.3.2-8] [MQTT-3.3.2-11]", alias)
	case len(p.Topic) == 0 && a.aliases[alias] == "":
		return errors.New("it has no topic, nor an alias set on this connection [MQTT-3.3.2-7]")
	case strings.ContainsAny(string(p.Topic), "+#"):
		return errors.New("its topic has a wildcard [MQTT-3.3.2-2]")
	case p.QoS == 0:
		return nil
	case a.inFlight[p.ID]:
		return fmt.Errorf("packet id %d is in use [MQTT-2.2.1-4] [MQTT-4.4.0-1]", p.ID)
	case uint32(len(a.inFlight)) >= a.asked.Int(packet.ReceiveMaximum, math.MaxUint16):
		return errors.New("it is over the client's Receive Maximum [MQTT-3.3.4-9]")
	}
	a.inFlight[p.ID] = true
	return nil
}

// resolve returns the message of a PUBLISH that has passed, with its full topic.
func (a *audit) resolve(p *packet.Publish) msg {
	m := msg{topic: string(p.Topic), payload: string(p.Payload), qos: p.QoS, retain: p.Retain, dup: p.Dup, id: p.ID, props: p.Props}
	if alias := p.Props.Int(packet.TopicAlias, 0); m.topic == "" {
		m.topic = a.aliases[alias]
	} else if alias != 0 {
		a.aliases[alias] = m.topic
	}
	return m
}
