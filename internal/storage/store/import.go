package store

import (
	"bytes"
	"fmt"
	"maps"
	"slices"
)

// An Importer writes to the KV when it has gathered this much.
const (
	importBytes  = 4 << 20
	importBodies = 64 << 10
)

// Importer is a [Sink] that fills a new log and a new KV, in fixed memory. The
// bodies keep their ids, and are stored as if compaction had moved them. What it
// writes is whole only once Finish has returned nil.
type Importer struct {
	disk *Disk
	end  Position
	next MessageID // the least id that the next body may have

	batch   []byte
	slots   []slot // not yet in the index
	placed  int    // those from here on are in batch, and moved is their offset
	changes []change
	size    int // of changes
}

// NewImporter starts on a log that is empty and not yet replayed, and an empty
// KV. nextID must be above the id of every body.
func NewImporter(log Log, kv KV, nextID MessageID) (*Importer, error) {
	_, err := log.Replay(0, func([]byte, Position) error { return fmt.Errorf("%w: the log is not new", ErrMalformed) })
	if err != nil {
		return nil, err
	}
	d := &Disk{log: log, kv: kv, index: diskIndex{kv}, usage: map[Position]usage{}, idBase: uint64(nextID), format: firstFormat}
	return &Importer{disk: d, batch: []byte{MovedBatch}}, nil
}

// Pair implements [Sink]. The last value of a key wins.
func (m *Importer) Pair(key, value []byte) error {
	if placement(key) {
		return fmt.Errorf("key %q: %w", key, ErrMalformed)
	}
	m.changes = append(m.changes, change{key: bytes.Clone(key), value: append([]byte{}, value...)})
	if m.size += len(key) + len(value) + 64; m.size >= importBytes {
		return m.commit()
	}
	return nil
}

// Body implements [Sink].
func (m *Importer) Body(b StoredBody) error {
	var body Body
	if b.ID < m.next || uint64(b.ID) >= m.disk.idBase || b.Refs <= 0 || !body.openBlob(b.Blob) {
		return fmt.Errorf("message %d: %w", b.ID, ErrMalformed)
	}
	m.next = b.ID + 1
	m.slots = append(m.slots, slot{Fingerprint: Fingerprint{Length: uint32(len(b.Blob))}, id: b.ID, refs: b.Refs, moved: Position(len(m.batch)), expires: b.Expires})
	m.batch = append(m.batch, b.Blob...)
	switch {
	case len(m.slots) >= importBodies:
		return m.commit()
	case len(m.batch) >= maxMovedBatch:
		return m.flush()
	}
	return nil
}

func (m *Importer) flush() (err error) {
	if m.placed == len(m.slots) {
		return nil
	}
	if m.end, err = m.disk.log.Append(m.batch); err != nil {
		return err
	}
	start := m.end - Position(len(m.batch))
	pages := map[uint64]struct{}{}
	for ; m.placed < len(m.slots); m.placed++ {
		m.slots[m.placed].moved += start
		pages[pageOf(m.slots[m.placed].id)] = struct{}{}
	}
	m.changes = append(m.changes, change{key: Key(keyMoved, uint64(start)), value: AppendUint(nil, slices.Sorted(maps.Keys(pages))...)})
	m.batch = m.batch[:1]
	if segments := m.disk.log.Segments(); start-segments[len(segments)-1].Base < maxMovedBatch {
		return m.disk.log.Sync() // a full segment stays open until then
	}
	return nil
}

func (m *Importer) commit() error {
	if err := m.flush(); err != nil {
		return err
	}
	u := m.disk.newUpdate()
	for rest := m.slots; len(rest) > 0; {
		n := pageOf(rest[0].id)
		p, err := u.index.read(n, nil) // the commit before may have begun it
		if err != nil {
			return err
		}
		for ; len(rest) > 0 && pageOf(rest[0].id) == n; rest = rest[1:] {
			p = append(p, rest[0])
			u.charge(&rest[0], +1)
		}
		u.pages[n] = p.encode()
	}
	changes := m.changes
	m.slots, m.placed, m.changes, m.size = m.slots[:0], 0, nil, 0
	return u.commit(changes)
}

// Finish writes and syncs what is left.
func (m *Importer) Finish() error {
	if err := m.flush(); err != nil {
		return err
	}
	if err := m.disk.log.Sync(); err != nil {
		return err
	}
	m.changes = append(m.changes, change{key: Key(keyHead), value: m.disk.head(m.end)})
	return m.commit()
}
