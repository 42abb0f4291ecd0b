package cluster

import (
	"cmp"
	"errors"
	"fmt"
	"slices"

	"github.com/holdfast-mqtt/holdfast/internal/clock"
	"github.com/holdfast-mqtt/holdfast/internal/shard"
	"github.com/holdfast-mqtt/holdfast/internal/store"
)

// What a node stores beside its groups: its identity, in a batch of the log whenever
// that changes, and in each checkpoint with the control state and the time. The time
// has a batch of its own when the wall clock jumps.
//
//	batch    = | 0x80 | 0 | identity |  or  | 0x80 | 0 | 0 | broker time | wall time |
//	'N'        | identity | control | broker time | wall time |
//	identity = | format | name | id | fenced | genesis, a control state |
const format = 1

// identity is who a node is, and of which cluster.
type identity struct {
	name string
	// id is its Raft id. It is random, so a node that has lost its data cannot pass for
	// the voter that it was.
	id      uint64
	fenced  string  // why it is no longer a member, if it is not
	genesis control // the cluster when it entered; for a founder, at revision zero
}

func (i *identity) appendIdentity(dst []byte) []byte {
	return i.genesis.append(store.AppendBytes(store.AppendUint(store.AppendBytes(store.AppendUint(dst, format), i.name), i.id), i.fenced))
}

func decodeIdentity(d *store.Decoder) (identity, error) {
	if version := d.Uint(); version != format {
		return identity{}, fmt.Errorf("the node's identity is in format %d, and this build reads format %d; run the version of Holdfast that wrote it", version, format)
	}
	i := identity{d.Text(), d.Uint(), d.Text(), decodeControl(d)}
	return i, d.Err()
}

// Load reads the last checkpoint. It comes before Start, as does Apply.
func (n *Node) Load(kv store.Reader) error {
	n.halts.kv = kv
	var refusal error
	err := store.Scan(kv, shard.ReplicatedKey, func(_ []byte, d *store.Decoder) {
		if n.identity, refusal = decodeIdentity(d); refusal == nil {
			n.control, n.saved = decodeControl(d), decodeReading(d)
		}
	})
	if err = cmp.Or(refusal, err); err != nil {
		return err
	}
	err = store.Scan(kv, keyWitness, func(_ []byte, d *store.Decoder) { n.witness.book.Load(d) })
	n.keepFingerprints()
	return cmp.Or(err, n.time.load(kv), n.state.Load(kv), n.raft.Load(kv, n.opts.Disk.Saved()))
}

// Apply implements [commit.Machine], for the replay of the log.
func (n *Node) Apply(batch []byte, end store.Position) error {
	switch {
	case len(batch) < 2 || batch[0] != shard.ReplicatedBatch:
		return n.state.Apply(batch, end)
	case batch[1] != 0:
		return n.raft.Replay(batch, end)
	case len(batch) > 2 && batch[2] == 0:
		d := store.NewDecoder(batch[3:])
		n.saved = decodeReading(&d)
		return d.Err()
	case len(batch) > 2 && batch[2] == keyWitness:
		d := store.NewDecoder(batch[3:])
		n.witness.book.Load(&d)
		return d.Err()
	}
	d := store.NewDecoder(batch[2:])
	i, err := decodeIdentity(&d)
	if err == nil {
		n.become(i)
	}
	return err
}

// Checkpoint implements [commit.Machine].
func (n *Node) Checkpoint(end store.Position) *store.Checkpoint {
	c := n.state.Checkpoint(end)
	n.halts.gathered()
	if n.timeKnown {
		n.saved = n.clock.Read()
	}
	n.raft.Save(c, end)
	n.time.save(c)
	if !n.witness.book.Empty() {
		c.Set([]byte{keyWitness}, n.witness.book.Append(nil, nil), nil)
	}
	c.Set([]byte{shard.ReplicatedKey}, store.AppendUint(n.control.append(n.appendIdentity(nil)), uint64(n.saved.Now), uint64(n.saved.Wall)), nil)
	return c
}

// PageOut implements [commit.Machine].
func (n *Node) PageOut() {
	n.state.PageOut()
	n.written()
}

// LastClock returns the last reading of the clock that was stored.
func (n *Node) LastClock() clock.Reading {
	if n.saved.Now == 0 { // it may have been a single broker
		last, _ := n.state.LastClock()
		return last
	}
	return n.saved
}

func decodeReading(d *store.Decoder) clock.Reading {
	return clock.Reading{Now: clock.Time(d.Uint()), Wall: int64(d.Uint())}
}

// clockSlack is how far the wall clock may stray from the last reading stored.
const clockSlack = 250 // milliseconds

// saveClock stores the time if a restart could not tell it from the last reading. A wall
// clock that was set forward would pass for time spent down, and expire things early.
func (n *Node) saveClock() error {
	r := n.clock.Read()
	jump := r.Wall - n.saved.Wall - int64(r.Now-n.saved.Now)
	if n.journal == nil || !n.timeKnown || n.saved.Now != 0 && max(jump, -jump) <= clockSlack {
		return nil
	}
	_, err := n.journal.Append(store.AppendUint([]byte{shard.ReplicatedBatch, 0, 0}, uint64(r.Now), uint64(r.Wall)))
	if errors.Is(err, store.ErrNoSpace) {
		return nil // the next tick tries again
	} else if err != nil {
		return err
	}
	n.saved = r
	return n.journal.Sync()
}

// ErrSingle is the error for a single broker's data, when it is opened by a node of a
// cluster.
var ErrSingle = errors.New("it holds the sessions or retained messages of a single broker, which joining a cluster would lose; " +
	"to grow it into one, list only its own address in cluster.peers and let the others join, or else give the node an empty data directory")

// Check refuses what has been loaded and replayed, if the node's settings do not fit it.
func (n *Node) Check() error {
	switch {
	case n.genesis.cluster == 0 && !n.state.Empty() && !n.alone():
		return ErrSingle
	case n.id != 0 && n.name != n.opts.Name:
		return fmt.Errorf("it belongs to the node %q, and cluster.node_name is %q; set that name, or give the node an empty data directory", n.name, n.opts.Name)
	case n.control.cluster != 0:
		if why := misfit(n.control.version, n.ownHello()); why != "" {
			return errors.New(why)
		}
	}
	return nil
}

// identify gives a new node its id. A single broker founds its cluster in the same write.
func (n *Node) identify() error {
	if err := n.Check(); err != nil || n.id != 0 {
		return err
	}
	i := identity{name: n.opts.Name, id: n.opts.Random()>>16 + 1}
	if !n.state.Empty() {
		i.genesis = found(n.newClusterID(), []member{{name: i.name, address: n.opts.Address, id: i.id, settings: n.ownSettings()}}, true)
		n.log.Info("the single broker becomes a cluster of one, with all its data", "cluster_id", fmt.Sprintf("%x", i.genesis.cluster))
	}
	return n.adopt(i)
}

func (n *Node) newClusterID() uint64 { return n.opts.Random()>>16 + 1 }

// adopt stores an identity, and then takes it on.
func (n *Node) adopt(i identity) error {
	if n.journal != nil {
		if _, err := n.journal.Append(i.appendIdentity([]byte{shard.ReplicatedBatch, 0})); err != nil {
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
	n.state.Enlist()
	before := n.genesis.cluster
	if n.identity = i; i.genesis.cluster == before {
		return
	}
	n.control = i.genesis.clone()
	for group := range shard.Count + 1 {
		switch voters, term := i.genesis.voters(group), i.genesis.firstTerm(); {
		case i.genesis.revision > 0 || !slices.Contains(voters, i.id):
			if n.raft.Status(group).Hosted {
				n.raft.Forget(group, term)
			}
		case len(i.genesis.ancestors) > 0 && group != controlGroup:
			n.raft.Refound(group, term, i.id)
		default:
			n.raft.Found(group, term, voters)
		}
	}
}
