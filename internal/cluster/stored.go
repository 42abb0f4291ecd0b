package cluster

import (
	"cmp"
	"errors"
	"fmt"
	"slices"

	"github.com/holdfast-mqtt/holdfast/internal/base/clock"
	"github.com/holdfast-mqtt/holdfast/internal/cluster/admission"
	"github.com/holdfast-mqtt/holdfast/internal/cluster/control"
	"github.com/holdfast-mqtt/holdfast/internal/cluster/layout"
	"github.com/holdfast-mqtt/holdfast/internal/cluster/lineage"
	"github.com/holdfast-mqtt/holdfast/internal/cluster/proposal"
	"github.com/holdfast-mqtt/holdfast/internal/cluster/transport"
	"github.com/holdfast-mqtt/holdfast/internal/storage/shard"
	"github.com/holdfast-mqtt/holdfast/internal/storage/store"
)

// What a node stores beside its groups: its identity, in a batch of the log whenever
// that changes, and in each checkpoint with the layout and a reading of the clock. The reading
// has a batch of its own when the wall clock jumps. Package lineage has a third kind of batch.
//
//	batch    = | 0x80 | 0 | identity |  or  | 0x80 | 0 | 0 | reading |
//	'N'        | identity | layout | reading |
//	identity = | format | name | id | fenced | genesis, a layout |
const (
	format = 1

	ownBatch     = 0 // where Raft's have their format
	readingBatch = 0 // where an identity has its own
)

// identity is who a node is, and of which cluster.
type identity struct {
	name string
	// id is its Raft id. It is random, so a node that has lost its data cannot pass for
	// the voter that it was.
	id      uint64
	fenced  string // why it is no longer a member, if it is not
	genesis layout.State
}

func (i identity) append(dst []byte) []byte {
	dst = store.AppendUint(dst, format)
	dst = store.AppendBytes(dst, i.name)
	dst = store.AppendUint(dst, i.id)
	dst = store.AppendBytes(dst, i.fenced)
	return i.genesis.Append(dst)
}

func decodeIdentity(d *store.Decoder) (identity, error) {
	if version := d.Uint(); version != format {
		return identity{}, fmt.Errorf("the node's identity is in format %d, and this build reads format %d; run the version of Holdfast that wrote it", version, format)
	}
	i := identity{name: d.Text(), id: d.Uint(), fenced: d.Text(), genesis: layout.Decode(d)}
	return i, d.Err()
}

func (n *Node) identity() identity {
	return identity{name: n.storedName, id: n.view.Self.ID, fenced: n.fenced, genesis: n.view.Genesis}
}

func (n *Node) setIdentity(i identity) {
	n.storedName = i.name
	n.fenced = i.fenced
	n.view.Self.ID = i.id
	n.view.Genesis = i.genesis
	n.network.Identify(transport.Header{Cluster: i.genesis.Cluster, Sender: i.id})
}

// Load reads the last checkpoint. It comes before Start, as does Apply.
func (n *Node) Load(kv store.Reader) error {
	var refusal error
	err := store.Scan(kv, shard.ReplicatedKey, func(_ []byte, d *store.Decoder) {
		i, err := decodeIdentity(d)
		if err != nil {
			refusal = err
			return
		}
		n.setIdentity(i)
		n.view.Layout = layout.Decode(d)
		n.time.SetSaved(control.DecodeReading(d))
	})
	if refusal != nil || err != nil {
		return cmp.Or(refusal, err)
	}
	return cmp.Or(n.witness.Load(kv), n.time.Load(kv), n.applier.Load(kv), n.raft.Load(kv, n.opts.Disk.Saved()))
}

// Apply implements [commit.Machine], for the replay of the log.
func (n *Node) Apply(batch []byte, end store.Position) error {
	switch {
	case len(batch) < 2 || batch[0] != shard.ReplicatedBatch:
		return n.State().Apply(batch, end)
	case batch[1] != ownBatch:
		return n.raft.Replay(batch, end)
	}
	d := store.NewDecoder(batch[2:])
	switch {
	case d.Take(readingBatch):
		n.time.SetSaved(control.DecodeReading(&d))
	case d.Take(lineage.Key):
		n.witness.Replay(&d)
	default:
		i, err := decodeIdentity(&d)
		if err != nil {
			return err
		}
		n.become(i)
	}
	return d.Err()
}

// Checkpoint implements [commit.Machine].
func (n *Node) Checkpoint(end store.Position) *store.Checkpoint {
	c := n.applier.Checkpoint(end)
	n.raft.Save(c, end)
	reading := n.time.Save(c)
	n.witness.Save(c)
	own := n.identity().append(nil)
	own = n.view.Layout.Append(own)
	own = control.AppendReading(own, reading)
	c.Set([]byte{shard.ReplicatedKey}, own, nil)
	return c
}

// PageOut implements [commit.Machine].
func (n *Node) PageOut() {
	if err := n.applier.PageOut(); err != nil {
		_ = n.journal.Fail(err) // which the next step finds
	}
}

// Burdened implements [commit.Burdened].
func (n *Node) Burdened() bool { return n.raft.Awaits(proposal.HugeBatch) }

// Passed returns the time up to which the node may reclaim the bodies that have expired.
func (n *Node) Passed() clock.Time { return n.time.Passed() }

// LastClock returns the last reading of the clock that was stored.
func (n *Node) LastClock() clock.Reading {
	if saved := n.time.Saved(); saved.Now != 0 {
		return saved
	}
	last, _ := n.State().LastClock() // it may have been a single broker
	return last
}

// saveClock stores the time if a restart could not tell it from the last reading.
func (n *Node) saveClock() error {
	reading, due := n.time.Unsaved()
	if n.journal == nil || !due {
		return nil
	}
	batch := control.AppendReading([]byte{shard.ReplicatedBatch, ownBatch, readingBatch}, reading)
	if _, err := n.writes.Append(batch); err != nil {
		return unlessFull(err)
	}
	n.time.SetSaved(reading)
	n.writes.RequestSync()
	return nil
}

// ErrSingle is the error for a single broker's data, when it is opened by a node of a
// cluster.
var ErrSingle = errors.New("it holds the sessions or retained messages of a single broker, which joining a cluster would lose; " +
	"to grow it into one, list only its own address in cluster.peers and let the others join, or else give the node an empty data directory")

// Check refuses what has been loaded and replayed, if the node's settings do not fit it.
func (n *Node) Check() error {
	v := n.view
	switch {
	case !v.InCluster() && !n.State().Empty() && !n.greeter.Alone():
		return ErrSingle
	case v.Self.ID != 0 && n.storedName != v.Self.Name:
		return fmt.Errorf("it belongs to the node %q, and cluster.node_name is %q; set that name, or give the node an empty data directory", n.storedName, v.Self.Name)
	case v.Layout.Cluster != 0:
		if why := admission.Misfit(v.Layout.Version, n.greeter.Hello()); why != "" {
			return errors.New(why)
		}
	}
	return nil
}

// identify gives a new node its id. A single broker bootstraps its cluster in the same write.
func (n *Node) identify() error {
	self := &n.view.Self
	if err := n.Check(); err != nil || self.ID != 0 {
		return err
	}
	i := identity{name: self.Name, id: newID(n.opts.Random)}
	if !n.State().Empty() {
		founder := layout.Member{Name: self.Name, Address: self.Address, ID: i.id, Settings: self.Settings}
		i.genesis = layout.Bootstrap(newID(n.opts.Random), []layout.Member{founder}, true)
		n.log.Info("the single broker becomes a cluster of one, with all its data", "cluster_id", fmt.Sprintf("%x", i.genesis.Cluster))
	}
	return n.adopt(i)
}

// adopt stores an identity, and then takes it on. That is rare enough for the step to wait.
func (n *Node) adopt(i identity) error {
	if n.journal != nil {
		if _, err := n.writes.Append(i.append([]byte{shard.ReplicatedBatch, ownBatch})); err != nil {
			return err
		}
		if err := n.journal.Sync(); err != nil {
			return err
		}
	}
	n.become(i)
	return nil
}

// become takes on an identity. A founder makes its replicas, from those that it had if the
// cluster is recovered. Any other node gets them from the members, once those have admitted it.
func (n *Node) become(i identity) {
	n.State().Enlist()
	before := n.view.Genesis.Cluster
	n.setIdentity(i)
	if i.genesis.Cluster == before {
		return
	}
	n.view.Layout = i.genesis.Clone()
	term := i.genesis.FirstTerm()
	for group := range layout.Groups {
		voters := i.genesis.Voters(group)
		switch {
		case i.genesis.Revision > 0 || !slices.Contains(voters, i.id):
			if n.raft.Status(group).Hosted {
				n.raft.Forget(group, term)
			}
		case len(i.genesis.Ancestors) > 0 && group != layout.ControlGroup:
			n.raft.Rebootstrap(group, term, i.id)
		default:
			n.raft.Bootstrap(group, term, voters)
		}
	}
}
