package store

import (
	"maps"
	"slices"
)

// MovedBatch is the first byte of a batch that holds no records, only blobs that have been
// moved, one after another. Replay skips it.
const MovedBatch = 0

const maxMovedBatch = 256 << 10

// mover writes blobs to the end of the log. Its caller syncs them, and updates the index.
type mover struct {
	appendBatch func(batch []byte) (end Position, err error)
	err         error

	batch   []byte
	pending []MessageID            // in that batch, where moved is their offset so far
	moved   map[MessageID]Position // where each blob has gone
	lists   []change               // of their pages, by which compaction will find them
}

func newMover(appendBatch func([]byte) (Position, error)) *mover {
	return &mover{appendBatch: appendBatch, batch: []byte{MovedBatch}, moved: map[MessageID]Position{}}
}

func (m *mover) add(s *slot, blob []byte) {
	if m.err != nil {
		return
	}
	m.moved[s.id], m.pending = Position(len(m.batch)), append(m.pending, s.id)
	m.batch = append(m.batch, blob...)
	if len(m.batch) >= maxMovedBatch {
		m.flush()
	}
}

func (m *mover) flush() {
	var end Position
	if end, m.err = m.appendBatch(m.batch); m.err != nil {
		return
	}
	start := end - Position(len(m.batch))
	pages := map[uint64]struct{}{}
	for _, id := range m.pending {
		m.moved[id] += start
		pages[pageOf(id)] = struct{}{}
	}
	m.lists = append(m.lists, change{key: Key(keyMoved, uint64(start)), value: AppendUint(nil, slices.Sorted(maps.Keys(pages))...)})
	m.batch, m.pending = m.batch[:1], m.pending[:0]
}

// finish writes what is left, and returns the first error.
func (m *mover) finish() error {
	if m.err == nil && len(m.pending) > 0 {
		m.flush()
	}
	return m.err
}
