package bridge

import (
	"github.com/holdfast-mqtt/holdfast/internal/base/packet"
	"github.com/holdfast-mqtt/holdfast/internal/front/consumer"
)

// side is one of the two brokers, as a lane sees it. Nothing that is sent to it waits.
type side interface {
	name() string // for errors
	size(*packet.Publish) int
	hasRoom() bool

	publish(*packet.Publish)
	acknowledge(id uint16, qos byte)
	release(id uint16)
	complete(id uint16)
}

// receipt is a side's answer to a message.
type receipt struct {
	id     uint16
	qos    byte // that it answered at, which need not be the message's
	code   packet.Code
	reason string // quoted, or empty
}

// local is the side of this broker.
type local struct{ *consumer.Conn }

func (local) name() string                      { return "this broker" }
func (local) size(p *packet.Publish) int        { return p.Size(packet.V5) }
func (l local) hasRoom() bool                   { return l.HasRoom() }
func (l local) publish(p *packet.Publish)       { l.Publish(p) }
func (l local) acknowledge(id uint16, qos byte) { l.Acknowledge(id, qos) }
func (l local) release(id uint16)               { l.Release(id) }
func (l local) complete(id uint16)              { l.Complete(id) }
