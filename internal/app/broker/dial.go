package broker

import (
	"io"

	"github.com/holdfast-mqtt/holdfast/internal/mqtt/auth"
)

// Dial implements [consumer.Hub].
func (b *Broker) Dial(peer auth.Peer) io.ReadWriteCloser { return b.hub.Dial(peer) }
