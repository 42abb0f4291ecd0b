package raftgroup

import (
	"hash/crc32"
	"slices"
	"time"

	pb "go.etcd.io/raft/v3/raftpb"

	"github.com/holdfast-mqtt/holdfast/internal/storage/store"
)

// Links is a node's ways to its peers. Each gives the message that build appends to a peer's
// [Driver.Receive], or loses it.
type Links interface {
	// SendUrgent is for what must not wait behind data, and Send for what is small.
	SendUrgent(to uint64, build func([]byte) []byte)
	Send(to uint64, build func([]byte) []byte)
	// SendBulk is for data, which keeps its order. While a peer is Congested, build is called
	// later or never. It returns nil if it has nothing to send any more.
	SendBulk(to uint64, build func([]byte) []byte)
	Congested(to uint64) bool
	// Flush says that what has been sent should leave now, since long work follows.
	Flush()

	// Hears reports whether a peer has lately shown that it is running.
	Hears(id uint64) bool
	// Lost reports whether it never will again, as when it has come back empty under another id.
	Lost(id uint64) bool

	// Now returns the time, and Elapsed how long a peer has had to answer what was sent at an
	// earlier one. That leaves out the time for which either was still on its way.
	Now() time.Duration
	Elapsed(peer uint64, since time.Duration) time.Duration
}

// post sends a message of Raft's the way that suits it. Nothing of the last group, which keeps
// the leases, waits behind data.
func (d *Driver) post(g *group, m *pb.Message) {
	build := func(dst []byte) []byte { return appendMessage(dst, g.number, m) }
	switch kind, to := m.GetType(), m.GetTo(); {
	case kind == pb.MsgApp:
		d.postAppend(g, m)
	case d.isUrgent(g) || kind != pb.MsgAppResp && kind != pb.MsgSnap:
		d.links.SendUrgent(to, build)
	default:
		d.links.Send(to, build)
	}
}

func (d *Driver) isUrgent(g *group) bool { return g.number == len(d.groups)-1 }

// sendData is [Links.SendBulk], but for the last group.
func (d *Driver) sendData(g *group, to uint64, build func([]byte) []byte) {
	if d.isUrgent(g) {
		d.links.SendUrgent(to, build)
	} else {
		d.links.SendBulk(to, build)
	}
}

func (d *Driver) postAppend(g *group, m *pb.Message) {
	if len(m.Entries) > 0 && !d.isUrgent(g) {
		if d.repeats(g, m) {
			return
		}
		if d.links.Congested(m.GetTo()) { // it may wait for longer than the log keeps them in memory
			m.Entries = slices.Clone(m.Entries)
			for i, e := range m.Entries {
				m.Entries[i] = standIn(e.GetTerm(), e.GetIndex(), e.GetType(), len(e.Data))
			}
		}
	}
	d.sendData(g, m.GetTo(), func(dst []byte) []byte {
		if !g.fill(m) {
			return nil
		}
		return appendMessage(dst, g.number, m)
	})
}

// appended is the last large append that a peer was sent.
type appended struct {
	term, index uint64
	at          time.Duration
}

// largeAppend is the size from which an append is worth not repeating.
const largeAppend = 16 << 10

// repeats reports whether the peer has yet to get the same append. While Raft looks for the end
// of a peer's log, it sends one for each heartbeat that is answered, and those overtake it.
func (d *Driver) repeats(g *group, m *pb.Message) bool {
	size := 0
	for _, e := range m.Entries {
		size += len(e.Data)
	}
	if size < largeAppend {
		return false
	}
	to := m.GetTo()
	if last := g.appended[to]; last.term == m.GetTerm() && last.index == m.GetIndex() && d.links.Elapsed(to, last.at) <= 0 {
		return true
	}
	if g.appended == nil {
		g.appended = map[uint64]appended{}
	}
	g.appended[to] = appended{term: m.GetTerm(), index: m.GetIndex(), at: d.links.Now()}
	return false
}

// blank stands in for the data of an entry that is read only when it is sent. Raft looks only at
// its length, and this is enough to fill its window. Nothing touches it, so it takes no memory.
var blank [maxInflightBytes]byte

func standIn(term, index uint64, kind pb.EntryType, size int) *pb.Entry {
	return newEntry(term, index, kind, blank[:min(size, len(blank))])
}

func isStandIn(e *pb.Entry) bool { return len(e.Data) > 0 && &e.Data[0] == &blank[0] }

// fill puts the entries in place of their stand-ins, and reports whether the log still has them.
func (l *raftLog) fill(m *pb.Message) bool {
	if !slices.ContainsFunc(m.Entries, isStandIn) {
		return true
	}
	entries := slices.Clone(m.Entries)
	for i, e := range entries {
		if !isStandIn(e) {
			continue
		}
		if e.GetIndex() <= l.base || !l.has(e.GetIndex(), e.GetTerm()) {
			return false
		}
		entries[i] = l.load(e.GetIndex())
		if entries[i] == nil {
			return false
		}
	}
	m.Entries = entries
	return true
}

// load returns an entry, or nil if it is only in the journal and cannot be read. The log then
// starts after it, so a peer that lacks it will pull a snapshot.
func (l *raftLog) load(index uint64) *pb.Entry {
	s := l.at(index)
	if s.entry != nil {
		return s.entry
	}
	data := make([]byte, s.size)
	if l.journal.ReadAt(data, s.end-store.Position(s.size)) != nil || crc32.Checksum(data, castagnoli) != s.crc {
		l.compact(index)
		return nil
	}
	return newEntry(s.term, index, s.kind, data)
}

// trimBatch gives up a large buffer once large entries have stopped coming. Fresh memory for each
// would cost as much as writing it.
func (d *Driver) trimBatch() {
	const patience = 100
	d.oversized++
	if cap(d.batch) <= 4*maxMessageBytes || len(d.batch) > cap(d.batch)/4 {
		d.oversized = 0
	}
	if d.oversized > patience {
		d.batch = nil
	}
}

// Awaits reports whether an entry of some size or more has yet to be applied, by a replica that
// has a leader and so may soon do that.
func (d *Driver) Awaits(size int) bool {
	for _, g := range d.groups {
		if g == nil || g.stateless || g.leader == 0 {
			continue
		}
		for index := g.applied + 1; index <= g.last(); index++ {
			if int(g.at(index).size) >= size {
				return true
			}
		}
	}
	return false
}
