package client

import (
	"fmt"

	"github.com/holdfast-mqtt/holdfast/internal/base/packet"
)

func (c *conn) trace(verb string, p packet.Packet) {
	if c.opts.Trace != nil {
		c.opts.Trace(verb + " " + describe(p))
	}
}

// describe sums a packet up on one line, without payloads or passwords.
func describe(p packet.Packet) string {
	switch p := p.(type) {
	case *packet.Connect:
		return fmt.Sprintf("CONNECT version=%v client_id=%q clean=%t keep_alive=%d", p.Version, p.ClientID, p.CleanStart, p.KeepAlive)
	case *packet.Connack:
		return fmt.Sprintf("CONNACK session_present=%t %s", p.SessionPresent, reason(p.Code, p.Props))
	case *packet.Publish:
		return fmt.Sprintf("PUBLISH id=%d topic=%q qos=%d retain=%t dup=%t bytes=%d", p.ID, p.Topic, p.QoS, p.Retain, p.Dup, len(p.Payload))
	case *packet.Ack:
		return fmt.Sprintf("%v id=%d %s", p.Type, p.ID, reason(p.Code, p.Props))
	case *packet.Subscribe:
		line := fmt.Sprintf("SUBSCRIBE id=%d", p.ID)
		for _, s := range p.Subscriptions {
			line += fmt.Sprintf(" filter=%q qos=%d", s.Filter, s.Options.QoS())
		}
		return line
	case *packet.Unsubscribe:
		return fmt.Sprintf("UNSUBSCRIBE id=%d filters=%q", p.ID, p.Filters)
	case *packet.Suback:
		return fmt.Sprintf("%v id=%d %v", p.Type, p.ID, p.Codes)
	case *packet.Ping:
		return p.Type.String()
	case *packet.Disconnect:
		return "DISCONNECT " + reason(p.Code, p.Props)
	default:
		return "AUTH"
	}
}
