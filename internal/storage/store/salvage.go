package store

import (
	"cmp"
	"fmt"
	"slices"
)

// Salvage sends what an [Audit] found sound to a [Sink], with every reference
// counted afresh. It alters the queues in memory, so the Disk is then spent.
//
// Call [Audit.Salvage], then sift every queue and save it, then [Salvage.Finish].
type Salvage struct {
	audit *Audit
	to    Sink
	err   error
}

// NextID returns an id above that of every body.
func (a *Audit) NextID() MessageID { return a.disk.indexed() }

// Salvage starts by copying all that is not a queue's chunk or a lost retained message. The audit
// must have finished.
func (a *Audit) Salvage(to Sink) *Salvage {
	skip := func(key []byte) bool {
		return placement(key) || key[0] == keyChunk || key[0] == keyGarbage || key[0] == keyRetainedID || a.lostKeys[string(key)]
	}
	// No scan may cross the bodies of retained messages, as a damaged block would end it.
	s := &Salvage{audit: a, to: to}
	s.err = cmp.Or(
		exportPairs(a.disk.kv, nil, Key(keyRetainedBody), to, skip),
		exportPairs(a.disk.kv, Key(keyRetainedBody+1), Key(keyEnd), to, skip))
	s.copyRetained()
	return s
}

// copyRetained sends on the bodies of retained messages that were found sound.
func (s *Salvage) copyRetained() {
	messages := s.audit.retained
	var value []byte
	s.audit.disk.retained.read(messages, written(messages), func(i int, body *Body, err error) {
		r := messages[i]
		if body == nil {
			s.err = cmp.Or(s.err, err, fmt.Errorf("%w: the retained message of %.100q has gone bad since it was checked", ErrDamaged, r.Topic()))
			return
		}
		value = body.Append(value[:0])
		s.pair(Key(keyRetainedID, r.id), []byte{})
		s.pair(Key(keyRetainedBody, r.id), value)
	})
}

func (s *Salvage) pair(key, value []byte) {
	if s.err == nil {
		s.err = s.to.Pair(key, value)
	}
}

// Keep reports whether an entry's body is sound, and if so counts its reference.
func (s *Salvage) Keep(e *Entry) bool {
	if s.audit.fate(e) != sound {
		return false
	}
	s.audit.held = append(s.audit.held, e.ID)
	return true
}

// Sift writes new chunks for the entries of a queue whose bodies are sound, and
// leaves out its gaps.
func (s *Salvage) Sift(q *PagedQueue, gaps []int64) {
	sifted := PagedQueue{disk: q.disk, id: q.id}
	var entries []byte
	var prev Entry
	n, size := uint64(0), 0
	flush := func() {
		sifted.tail += n
		s.pair(chunkKey(q.id, sifted.tail), append(AppendUint(nil, n), entries...))
		entries, prev, n, size = entries[:0], Entry{}, 0, 0
	}
	err := q.each(func(position int64, e *Entry) {
		if isGap(position, gaps) || !s.Keep(e) {
			return
		}
		if sifted.depth.Add(e); sifted.depth.Messages == 1 {
			sifted.first = e.Stamp()
		}
		entries, prev = e.append(entries, &prev), *e
		if n, size = n+1, size+int(e.Len); n == chunkEntries || size >= chunkBytes {
			flush()
		}
	})
	if n > 0 {
		flush()
	}
	sifted.saved = sifted.tail
	*q, s.err = sifted, cmp.Or(s.err, err)
}

// Save sends on the keys that save sets, none of which may have a body.
func (s *Salvage) Save(save func(*Checkpoint)) {
	var c Checkpoint
	save(&c)
	for ch := range c.all().all {
		s.pair(ch.key, ch.value)
	}
}

// Finish sends the bodies that were kept, and returns the first error of all.
func (s *Salvage) Finish(progress func(done, total int64) error) error {
	a := s.audit
	if err := cmp.Or(s.err, a.err); err != nil {
		return err
	}
	slices.Sort(a.held)
	var done int64
	return a.disk.eachBody(a.disk.kv, func(body *slot, blob []byte) error {
		refs := a.references(body.id)
		if refs == 0 {
			return nil
		}
		done += int64(len(blob))
		// The sink refuses a blob that has gone bad since the audit.
		return cmp.Or(s.to.Body(StoredBody{body.id, refs, body.expires, blob}), progress(done, a.bytes))
	})
}
