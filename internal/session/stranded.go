package session

import (
	"sync/atomic"

	"github.com/holdfast-mqtt/holdfast/internal/shard"
	"github.com/holdfast-mqtt/holdfast/internal/store"
)

// stranded is the most of a node's uncommitted bytes that can be waiting for shards which have
// no server. Those may wait for hours, so they must not take the room of what goes elsewhere.
type stranded struct{ bytes atomic.Int64 }

// strand notes that a shard has lost its server. Any of what is under way may be for it.
func (m *member) strand() { m.stranded.bytes.Store(m.hub.uncommitted()) }

// tickStranded takes off what has since been committed.
func (m *member) tickStranded() {
	var most int64
	for part := range shard.Count {
		if m.servers[part].Load() == 0 {
			most = m.hub.uncommitted()
			break
		}
	}
	m.stranded.bytes.Store(min(m.stranded.bytes.Load(), most))
}

// strandedBytes is zero on a single broker.
func (h *Hub) strandedBytes() int64 {
	if h.member == nil {
		return 0
	}
	return h.member.stranded.bytes.Load()
}

// wouldStrand reports whether a message for a shard must stay with its publisher, because the
// shard has no server and half of the room for what is uncommitted is taken.
func (h *Hub) wouldStrand(part int, more store.Depth) bool {
	return h.member != nil && h.member.servers[part].Load() == 0 && h.uncommitted()+more.Bytes > h.mostUncommitted()/2
}
