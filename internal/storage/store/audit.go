package store

import (
	"cmp"
	"errors"
	"fmt"
	"maps"
	"slices"
)

// Audit checks that the queues, the index and the log of a [Disk] agree. The Disk
// must have just written a checkpoint, and stand still. An Audit takes 8 bytes of
// memory for each entry of a queue.
//
// Call [Disk.Audit], then [Audit.Queue] for every queue and [Audit.Retained], then [Audit.Finish].
type Audit struct {
	// Problems has a line for each thing that is wrong with the store itself.
	Problems []string

	disk    *Disk
	bytes   int64       // of the bodies that are sound
	damaged []MessageID // ascending
	held    []MessageID // once for each reference
	queues  map[uint64]*PagedQueue

	retained []*Retained     // those whose bodies have keys of their own, and are sound
	lostKeys map[string]bool // of the retained messages that are lost

	page   page // the last one read
	loaded uint64
	err    error
}

// finding counts things that are wrong in the same way, and keeps the first.
type finding struct {
	count int
	first string
}

func (f *finding) add(describe func() string) {
	if f.count++; f.count == 1 {
		f.first = describe()
	}
}

func (a *Audit) report(f finding, what string) {
	if f.count > 0 {
		a.Problems = append(a.Problems, fmt.Sprintf("%s: %d, starting with %s", what, f.count, f.first))
	}
}

func (d *Disk) liveBytes() (total int64) {
	for _, use := range d.usage {
		total += use.live
	}
	return total
}

// Audit reads and checks every body, and what is recorded of each segment. It
// tells progress how many bytes it has read.
func (d *Disk) Audit(progress func(done, total int64) error) (*Audit, error) {
	a := &Audit{disk: d, queues: map[uint64]*PagedQueue{}, lostKeys: map[string]bool{}, loaded: ^uint64(0)}
	u := d.newUpdate()
	listed := map[[2]uint64]bool{} // by segment and page
	err := ScanNumbered(d.kv, keyMoved, func(pos uint64, in *Decoder) {
		for segment, _ := u.segmentAt(Position(pos)); in.More(); {
			listed[[2]uint64{uint64(segment.Base), in.Uint()}] = true
		}
	})
	if err != nil {
		return nil, err
	}

	var missing, unlisted finding
	bad, found := map[Position]finding{}, map[Position]usage{}
	done, total := int64(0), d.liveBytes()
	err = d.eachBody(d.kv, func(s *slot, blob []byte) error {
		where := func() string { return d.log.Where(d.position(s)) }
		segment, ok := u.segmentAt(d.position(s))
		if ok {
			use := found[segment.Base]
			if use.live += int64(s.Length); s.expires != 0 {
				use.expiring += int64(s.Length)
			}
			found[segment.Base] = use
			if s.moved != 0 && !listed[[2]uint64{uint64(segment.Base), pageOf(s.id)}] {
				unlisted.add(where)
			}
		}
		switch {
		case blob != nil:
			a.bytes += int64(len(blob))
		case ok:
			f := bad[segment.Base]
			f.add(where)
			bad[segment.Base], a.damaged = f, append(a.damaged, s.id)
		default:
			missing.add(where)
			a.damaged = append(a.damaged, s.id)
		}
		done += int64(s.Length)
		return progress(done, max(done, total))
	})
	if err != nil {
		return nil, err
	}
	for _, base := range slices.Sorted(maps.Keys(bad)) {
		a.report(bad[base], "message bodies that fail their checksum")
	}
	a.report(missing, "message bodies whose log file is missing or cut short")
	a.report(unlisted, "moved message bodies that compaction would not find")
	for base := range d.usage {
		found[base] = cmp.Or(found[base], usage{})
	}
	for _, base := range slices.Sorted(maps.Keys(found)) {
		if got, want := d.usage[base], found[base]; got.live != want.live || got.expiring != want.expiring {
			a.Problems = append(a.Problems, fmt.Sprintf("log segment %016x is recorded with %d live bytes (%d expiring), and has %d (%d)",
				uint64(base), got.live, got.expiring, want.live, want.expiring))
		}
	}
	return a, nil
}

// fate is what has become of an entry's body.
type fate int

const (
	sound   fate = iota
	dropped      // by compaction, once it had expired
	lost
)

func (a *Audit) indexed(id MessageID) bool {
	if n := pageOf(id); n != a.loaded {
		var err error
		a.page, err = a.disk.index.read(n, a.page[:0])
		a.loaded, a.err = n, cmp.Or(a.err, err)
	}
	_, ok := a.page.find(id)
	return ok
}

func (a *Audit) fate(e *Entry) fate {
	_, damaged := slices.BinarySearch(a.damaged, e.ID)
	switch indexed := a.indexed(e.ID); {
	case indexed && !damaged:
		return sound
	case !indexed && e.Expires != 0:
		return dropped
	}
	return lost
}

// InFlight checks an entry that was popped from its queue, and reports whether
// its body is lost.
func (a *Audit) InFlight(e *Entry) bool {
	a.held = append(a.held, e.ID)
	return a.fate(e) == lost
}

// Queue checks a queue, and returns how many of its messages are lost. The entries at
// the positions of its gaps are no longer messages of it.
func (a *Audit) Queue(q *PagedQueue, gaps []int64) (losses int64) {
	a.queues[q.id] = q
	for i := range q.returned.Len() {
		a.held = append(a.held, q.returned.At(i).ID)
	}
	var depth Depth
	a.err = cmp.Or(a.err, q.each(func(position int64, e *Entry) {
		depth.Add(e)
		if a.fate(e) == lost && !isGap(position, gaps) {
			losses++
		}
	}))
	if depth != q.depth {
		a.Problems = append(a.Problems, fmt.Sprintf("queue %d is recorded with %d messages of %d bytes, and has %d of %d",
			q.id, q.depth.Messages, q.depth.Bytes, depth.Messages, depth.Bytes))
	}
	return losses + max(q.depth.Messages-depth.Messages, 0)
}

// each visits the entries of a queue that has been saved, passing over any that
// its chunks lack.
func (q *PagedQueue) each(visit func(position int64, e *Entry)) error {
	head, _ := q.Span()
	for i := range q.returned.Len() {
		visit(head+int64(i), q.returned.At(i))
	}
	if q.head == q.tail {
		return nil
	}
	return scan(q.disk.kv, chunkKey(q.id, q.head+1), chunkKey(q.id, q.tail+1), func(key []byte, in *Decoder) bool {
		decodeChunk(in, keyUint(key, 1), func(pos uint64, e *Entry) {
			if pos >= q.head {
				visit(int64(pos), e)
			}
		})
		return true
	})
}

// Retained reads the bodies of all retained messages, which a start does not, and returns in order
// the topics of those that are lost. keyOf gives the key under which a topic's message was saved.
func (a *Audit) Retained(messages []*Retained, keyOf func(topic string) []byte) (topics []string) {
	a.disk.retained.read(messages, written(messages), func(i int, body *Body, err error) {
		switch r := messages[i]; {
		case body != nil:
			a.retained = append(a.retained, r)
		case err == nil || errors.Is(err, ErrBadBlock):
			topics = append(topics, r.Topic())
			a.lostKeys[string(keyOf(r.Topic()))] = true
		default:
			a.err = cmp.Or(a.err, err)
		}
	})
	slices.Sort(topics)
	if len(topics) > 0 {
		a.report(finding{count: len(topics), first: fmt.Sprintf("that of %q", topics[0])}, "retained messages that are missing or fail their checksum")
	}
	return topics
}

// written returns the indexes of the messages whose bodies have keys of their own.
func written(messages []*Retained) (indexes []int) {
	for i, r := range messages {
		if r.id != 0 {
			indexes = append(indexes, i)
		}
	}
	return indexes
}

// Finish checks that every chunk has an owner, and that the index counts exactly
// the references that exist. An error means that the check could not be made.
func (a *Audit) Finish() error {
	d := a.disk
	awaiting := map[uint64][]garbage{}
	for _, g := range d.garbage {
		awaiting[g.queue] = append(awaiting[g.queue], g)
	}
	var orphans, unindexed, miscounted finding
	err := scan(d.kv, Key(keyChunk), Key(keyChunk+1), func(key []byte, in *Decoder) bool {
		id, end := keyUint(key, 0), keyUint(key, 1)
		q := a.queues[id]
		if (q == nil || end <= q.head || end > q.tail) &&
			!slices.ContainsFunc(awaiting[id], func(g garbage) bool { return g.from < end && end <= g.to }) {
			orphans.add(func() string { return fmt.Sprintf("the one that ends at %d in queue %d", end, id) })
		}
		decodeChunk(in, end, func(_ uint64, e *Entry) {
			if a.held = append(a.held, e.ID); e.Expires == 0 && !a.indexed(e.ID) {
				unindexed.add(func() string { return fmt.Sprintf("message %d in queue %d", e.ID, id) })
			}
		})
		return true
	})
	slices.Sort(a.held)
	err = cmp.Or(err, scan(d.kv, Key(keyPage), Key(keyPage+1), func(_ []byte, in *Decoder) bool {
		for _, s := range decodePage(in, nil) {
			if n := a.references(s.id); n != s.refs {
				miscounted.add(func() string { return fmt.Sprintf("message %d, which counts %d and has %d", s.id, s.refs, n) })
			}
		}
		return true
	}))
	a.report(orphans, "chunks that belong to no queue")
	a.report(unindexed, "queue entries whose body the index lacks")
	a.report(miscounted, "message bodies with a wrong count of references")
	a.held = a.held[:0]
	return cmp.Or(a.err, err)
}

// references counts an id in held, which is sorted.
func (a *Audit) references(id MessageID) int64 {
	from, _ := slices.BinarySearch(a.held, id)
	to, _ := slices.BinarySearch(a.held, id+1)
	return int64(to - from)
}
