package replica

import (
	"time"

	"github.com/holdfast-mqtt/holdfast/internal/cluster/raftgroup"
	"github.com/holdfast-mqtt/holdfast/internal/cluster/transport"
	"github.com/holdfast-mqtt/holdfast/internal/cluster/view"
	"github.com/holdfast-mqtt/holdfast/internal/storage/store"
)

// Links returns a Raft driver's ways to the peers of a view. Each message is an item of
// [transport.KindRaft], which names whom it is for: a node that has come back empty has the
// address of the voter that it was, and must not answer for that.
//
//	| Raft id | message |
func Links(v *view.View, network *transport.Network) raftgroup.Links {
	return links{view: v, network: network}
}

// Receive gives such an item to a driver.
func Receive(v *view.View, driver *raftgroup.Driver, from *view.Peer, item []byte) error {
	d := store.NewDecoder(item)
	if to := d.Uint(); d.Err() != nil || to != v.Self.ID {
		return d.Err()
	}
	return driver.Receive(v.Now, from.ID, d.Rest())
}

type links struct {
	view    *view.View
	network *transport.Network
}

func addressed(to uint64, build transport.Build) transport.Build {
	return func(dst []byte) []byte { return build(store.AppendUint(dst, to)) }
}

func (l links) Send(to uint64, build transport.Build) {
	if p := l.view.Peers.ByID(to); p != nil {
		p.SendSmall(transport.KindRaft, addressed(to, build))
	}
}

func (l links) SendUrgent(to uint64, build transport.Build) {
	if p := l.view.Peers.ByID(to); p != nil {
		p.SendUrgent(transport.KindRaft, addressed(to, build))
	}
}

func (l links) SendBulk(to uint64, build transport.Build) {
	if p := l.view.Peers.ByID(to); p != nil {
		p.SendBulk(transport.KindRaft, addressed(to, build))
	}
}

func (l links) Congested(to uint64) bool {
	p := l.view.Peers.ByID(to)
	return p != nil && p.Congested()
}

func (l links) Flush() { l.network.Flush() }

func (l links) Now() time.Duration { return l.view.Now }

func (l links) Elapsed(peer uint64, since time.Duration) time.Duration {
	return l.view.Elapsed(peer, since)
}

// Hears counts a node that has been dismissed too, since its vote is needed until it is dropped.
func (l links) Hears(id uint64) bool {
	v := l.view
	if m := v.Layout.WithID(id); m != nil {
		return v.Hears(m)
	}
	p := v.Peers.ByID(id)
	return p != nil && p.Hello.ID == id && v.Now-p.HelloAt < v.Lease/2
}

func (l links) Lost(id uint64) bool { return !l.view.Layout.IsMember(id) && !l.Hears(id) }
