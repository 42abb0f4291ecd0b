// Package survey answers an operator for the whole cluster, from any node. Each
// node shows only what it serves; a [Broker] asks them all, and puts the answers
// together.
//
// An answer that may be incomplete is an error that wraps [inspect.ErrUnavailable]. The
// nodes are not asked at one instant, so a client or queue that moves between them
// during a call may be missed, or counted on both.
package survey

import (
	"context"
	"fmt"
	"net"
	"slices"
	"time"

	"github.com/holdfast-mqtt/holdfast/internal/base/inspect"
	"github.com/holdfast-mqtt/holdfast/internal/storage/shard"
)

// Local is one node's view. What the node does not serve is [inspect.ErrNotFound]. Its
// pages are handed over.
type Local interface {
	inspect.Broker
	// Export copies the shards that the node leads. They stand still for at least hold.
	Export(ctx context.Context, hold time.Duration, to shard.Copier) error
}

// Peer is another member of the cluster.
type Peer struct{ Name, Address string }

// Broker is the view of the whole cluster. Retained messages, which every node has,
// and the file of a backup are left to the local node. Its methods may be called concurrently.
type Broker struct {
	Local
	name   string
	others func() ([]Peer, error)
	dial   func(context.Context, string) (net.Conn, error)
}

// New returns the view from the node of the given name. Others returns the other
// live members, and an error while a shard has no server or this node is cut off.
// Dial reaches the listener that a member gave to [Serve].
func New(
	name string, local Local,
	others func() (peers []Peer, gaps error),
	dial func(ctx context.Context, address string) (net.Conn, error),
) *Broker {
	return &Broker{Local: local, name: name, others: others, dial: dial}
}

// covered returns an error unless this node and those asked serve everything.
func (b *Broker) covered(asked []Peer) error {
	peers, gaps := b.others()
	if gaps != nil {
		return incomplete(gaps)
	}
	for _, p := range peers {
		if !slices.Contains(asked, p) {
			return incomplete(fmt.Errorf("node %q has just joined; try again", p.Name))
		}
	}
	return nil
}

func incomplete(cause error) error {
	return fmt.Errorf("part of the cluster is %w: %w", inspect.ErrUnavailable, cause)
}
