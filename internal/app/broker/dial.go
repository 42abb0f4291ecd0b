package broker

import (
	"io"

	"github.com/holdfast-mqtt/holdfast/internal/mqtt/auth"
	"github.com/holdfast-mqtt/holdfast/internal/mqtt/hub"
)

// Dial implements [consumer.Hub].
func (b *Broker) Dial(peer auth.Peer) io.ReadWriteCloser { return b.hub.Dial(peer) }

// Hub returns where a driver in this process may bring connections of its own.
func (b *Broker) Hub() *hub.Hub { return b.hub }
