package cluster

import (
	"fmt"
	"time"

	"github.com/holdfast-mqtt/holdfast/internal/cluster/raftgroup"
	"github.com/holdfast-mqtt/holdfast/internal/invariant"
	"github.com/holdfast-mqtt/holdfast/internal/shard"
	"github.com/holdfast-mqtt/holdfast/internal/store"
)

// host is a node as its Raft groups see it.
type host struct{ *Node }

func (h host) Apply(group int, term uint64, data []byte, end store.Position) error {
	if invariant.Enabled {
		h.claimEntry(group, term, data)
	}
	if group == controlGroup && len(data) > 0 && data[0] == recordTime {
		d := store.NewDecoder(data[1:])
		return h.applyTime(&d)
	}
	if group == controlGroup {
		if err := h.control.apply(data); err != nil {
			return err
		}
		h.controlChanged()
		return nil
	}
	o, err := shard.OriginOf(data)
	if err == nil && o.Version > h.opts.Version {
		return fmt.Errorf("the cluster is at version %d, and this build knows version %d; upgrade it", o.Version, h.opts.Version)
	}
	h.applying(group, o)
	last, err := h.applyEntry(group, term, data, end)
	if err == nil {
		h.applied(group, o, last)
	}
	return err
}

func (h host) Changed(group int) {
	if invariant.Enabled {
		h.claimLeader(group)
	}
	h.unreviewed, h.pulseDue = true, true
	if group == controlGroup {
		h.excuseAll()
		h.time.newTerm()
		h.condemned, h.grants, h.confirming = nil, nil, nil
		return
	}
	s := h.raft.Status(group)
	h.shards[group].proposed = nil
	h.sawTerm(group, s.Term, h.byID[s.Leader])
}

func (h host) Confirmed(_ int, _ uint64, token []byte) { h.confirmed(token) }

func (h host) Export(group int) raftgroup.Image {
	if group == controlGroup {
		return wholeImage(appendTime(h.control.append(nil), h.time.agreed))
	}
	return h.state.Export(group).At(h.control.version)
}

func (h host) ImageSize(group int) int64 {
	if group == controlGroup {
		return 0
	}
	return h.state.ImageSizes()[group]
}

type wholeImage []byte

func (i wholeImage) Next() (chunk []byte, last bool, err error) { return i, true, nil }
func (wholeImage) Close()                                       {}

func (h host) Wipe(group int) {
	if group != controlGroup {
		h.beforeWipe(group)
		h.state.Wipe(group)
		h.noteChange(group, change{kind: changeWipe}, nil)
		h.swept[group] = false
	}
}

func (h host) ApplyImage(group int, chunk []byte, end store.Position) error {
	if group != controlGroup {
		return h.applyChunk(group, chunk, end)
	}
	d := store.NewDecoder(chunk)
	h.control = decodeControl(&d)
	return h.applyTime(&d)
}

func (h host) Installed(group int) {
	if h.Changed(group); group == controlGroup {
		h.controlChanged()
	} else {
		h.mended(group)
		h.installed(group)
	}
}

// addressed names whom a message is for. A node that has come back empty has the address of
// the voter that it was, and must not answer for that.
//
//	| Raft id | message |
func addressed(to uint64, build func([]byte) []byte) func([]byte) []byte {
	return func(dst []byte) []byte { return build(store.AppendUint(dst, to)) }
}

func (h host) Send(to uint64, build func([]byte) []byte) {
	if c := h.byID[to]; c != nil {
		h.send(c, itemRaft, addressed(to, build))
	}
}

func (h host) SendUrgent(to uint64, build func([]byte) []byte) {
	if c := h.byID[to]; c != nil {
		h.sendUrgent(c, itemRaft, addressed(to, build))
	}
}

func (h host) SendBulk(to uint64, build func([]byte) []byte) {
	if c := h.byID[to]; c != nil {
		h.sendBulk(c, itemRaft, addressed(to, build))
	}
}

func (h host) Congested(to uint64) bool { return h.byID[to] != nil && h.congested(h.byID[to]) }

func (h host) Now() time.Duration { return h.now }

func (h host) Elapsed(peer uint64, since time.Duration) time.Duration {
	return h.elapsed(h.byID[peer], since)
}

func (h host) Flush() { h.flush() }

// Hears counts a node that has been dismissed too, since its vote is needed until it is dropped.
func (h host) Hears(id uint64) bool {
	if m := h.control.withID(id); m != nil {
		return h.hears(m)
	}
	c := h.byID[id]
	return c != nil && c.hello.id == id && h.now-c.helloAt < h.opts.Lease/2
}

func (h host) Lost(id uint64) bool { return !h.isMember(id) && !h.Hears(id) }
