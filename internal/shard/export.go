package shard

import (
	"cmp"
	"errors"
	"maps"
	"slices"

	"github.com/holdfast-mqtt/holdfast/internal/deque"
	"github.com/holdfast-mqtt/holdfast/internal/store"
)

const (
	// chunkBytes is about the size of a chunk. One message may take it past that.
	chunkBytes = 256 << 10

	// absentBytes is what an entry with no body counts towards that. It takes next to
	// none, and the replica must find memory for it all the same.
	absentBytes = 16

	// cohort is how many queues are read side by side. A body that several of them
	// hold is sent, and so stored, once.
	cohort = 64

	// maxCaptured is the most memory that an export holds for entries which have
	// left their queues. Past it, the export fails.
	maxCaptured = 64 << 20
)

var (
	errOutrun     = errors.New("queues drain faster than they can be copied")
	errRearranged = errors.New("an operator took a message out of a queue and purged the rest while it was being copied")
	errWiped      = errors.New("the shard has moved, or is being replaced")
)

// Export yields an image of a shard as it was at one moment, while the shard goes
// on changing. It reads each queue through a cursor, and captures an entry that is
// about to leave before the cursor has reached it. It belongs to the applying
// goroutine.
type Export struct {
	state  *State
	shard  *shard
	err    error
	format uint64
	size   int    // of a chunk
	chunk  []byte // the last, whose memory the next takes

	// No log follows a backup, so that cannot leave out what has been consumed.
	backup bool
	bodies *store.Image // from which it reads; nil without a disk
	copied int          // bodies

	items    [][]byte // all but the messages, of which the rest are made as needed
	wills    []func([]byte) []byte
	retained []*Retained

	unread []*unread // in the order that they will be read
	byFIFO map[*fifo]*unread
	places deque.Deque[place]
	held   int64 // the memory that those take
	limit  int64
	absent int // entries of the present chunk that have no body
}

// unread is the part of a sequence that an export has yet to read.
type unread struct {
	queue  *Queue
	fifo   *fifo
	id     ID   // of the queue, with the reason
	gapped bool // an entry has been taken from its middle since the export began
	cursor store.Cursor
	depth  store.Depth
	ahead  []place // read, and waiting for other queues to reach the same bodies
}

// Export starts an image of a shard. The caller must close it.
func (s *State) Export(shard int) *Export {
	sh := &s.shards[shard]
	x := &Export{state: s, shard: sh, format: s.format, size: chunkBytes, byFIFO: map[*fifo]*unread{}}
	x.items = [][]byte{sh.appendReplica(store.AppendUint(nil, imageShard, s.lastID.Load()*Count))}
	x.items = sh.appendDossiers(x.items)
	for _, id := range slices.Sorted(maps.Keys(sh.groups)) {
		g := sh.groups[id]
		x.items = append(x.items, store.AppendBytes(store.AppendUint(nil, imageGroup, uint64(id)), g.name))
		x.watch(&g.Queue)
	}
	for ids := range slices.Chunk(slices.Sorted(maps.Keys(sh.sessions)), cohort) {
		var windows []*[]place
		for _, id := range ids {
			session := sh.sessions[id]
			header := session.appendHeader(store.AppendUint(nil, imageSession, uint64(id)))
			x.items = append(x.items, store.AppendBytes(header, session.appendSubscriptions(nil)))
			x.watch(&session.Queue)
			var window []place
			for _, d := range session.Window(s.mem) {
				window = append(window, place{Delivery: d, queue: id, inFlight: true})
			}
			windows = append(windows, &window)
		}
		x.merge(windows, nil)
	}
	for _, id := range slices.Sorted(maps.Keys(sh.claims)) {
		x.items = append(x.items, store.AppendUint(store.AppendBytes([]byte{imageClaim}, id), uint64(sh.claims[id])))
	}
	for _, id := range slices.Sorted(maps.Keys(sh.wills)) {
		w := sh.wills[id]
		x.wills = append(x.wills, func(dst []byte) []byte {
			return appendMessage(store.AppendUint(store.AppendBytes(append(dst, imageWill), id), uint64(w.Delay), uint64(w.Due)), w.Msg)
		})
	}
	x.retained = slices.SortedFunc(maps.Values(sh.retained), func(a, b *Retained) int { return cmp.Compare(a.Version, b.Version) })
	x.limit = x.held + maxCaptured
	sh.exports = append(sh.exports, x)
	return x
}

// ImageSize returns roughly the bytes of a shard's image. It counts a body once for each
// queue that holds it, and is for the applying goroutine.
func (s *State) ImageSize(shard int) (size int64) {
	const perItem = 32
	sh := &s.shards[shard]
	queue := func(q *Queue) {
		depth := q.Depth().Plus(q.DeadLetters())
		size += int64(len(q.name)) + depth.Bytes + (1+depth.Messages)*perItem
	}
	for _, session := range sh.sessions {
		queue(&session.Queue)
		size += int64(session.subs.Len()) * 2 * perItem
	}
	for _, g := range sh.groups {
		queue(&g.Queue)
	}
	for _, w := range sh.wills {
		size += int64(w.Msg.Len()) + perItem
	}
	for _, r := range sh.retained {
		size += int64(r.Msg.Len()) + perItem
	}
	return size
}

func appendMessage(dst []byte, m *store.Message) []byte {
	var body store.Body
	m.View(&body)
	return body.Append(dst)
}

func (x *Export) watch(q *Queue) {
	for reason, f := range q.fifos {
		if f.count() == 0 {
			continue
		}
		head, tail := f.Span()
		u := &unread{queue: q, fifo: f, id: q.id.with(reason), cursor: store.CursorOver(head, tail, f.gapPositions()), depth: f.Depth()}
		x.unread, x.byFIFO[f] = append(x.unread, u), u
	}
}

func (p *place) size() int64 {
	if p.Msg != nil {
		return 128 + int64(p.Len)
	}
	return 128
}

func (x *Export) push(p place) {
	x.places.PushBack(p)
	x.held += p.size()
}

// merge moves some lists of places to the queue, each in its order, with those that share
// a body side by side. It stops early if one of them that is unfinished runs out.
func (x *Export) merge(lists, unfinished []*[]place) {
	empty := func(l *[]place) bool { return len(*l) == 0 }
	for !slices.ContainsFunc(unfinished, empty) {
		if lists = slices.DeleteFunc(lists, empty); len(lists) == 0 {
			return
		}
		first := &(*lists[0])[0].Entry
		for _, l := range lists {
			if e := &(*l)[0].Entry; e.ID < first.ID || e.ID == first.ID && e.At < first.At {
				first = e
			}
		}
		for _, l := range lists {
			if e := &(*l)[0].Entry; e == first || sameBody(e, first) {
				x.push((*l)[0])
				*l = (*l)[1:]
			}
		}
	}
}

// flush queues what has been read ahead of a queue.
func (x *Export) flush(u *unread) {
	for _, p := range u.ahead {
		x.push(p)
	}
	u.ahead = nil
}

func sameBody(a, b *store.Entry) bool {
	return a.ID == b.ID && (a.ID != 0 || a.Msg != nil && a.Msg == b.Msg)
}

// popCaptured pops an entry, and gives it to the exports that have yet to read it. The
// shard is locked.
func (q *Queue) popCaptured(f *fifo) store.Entry {
	if len(q.home.exports) == 0 {
		return f.Pop()
	}
	position, _ := f.Span()
	e := f.Pop()
	for _, x := range slices.Clone(q.home.exports) {
		if u := x.byFIFO[f]; u != nil && u.cursor.Pass(position) {
			x.flush(u)
			u.depth.Remove(&e)
			p := place{Delivery: Delivery{Entry: e}, queue: u.id}
			if x.bodies != nil {
				p.Msg = nil
			}
			x.state.mem.Hold(p.Msg)
			if x.push(p); x.held > x.limit {
				x.fail(errOutrun)
			}
		}
	}
	return e
}

// gapped tells the exports that an entry has been taken from the middle of a sequence. They
// still find it there.
func (q *Queue) gapped(f *fifo) {
	for _, x := range q.home.exports {
		if u := x.byFIFO[f]; u != nil {
			u.gapped = true
		}
	}
}

// clearing tells the exports that what they have yet to read of a queue is about to
// be dropped. Nothing will have seen more of it than its depth and its front.
func (q *Queue) clearing(f *fifo) {
	for _, x := range slices.Clone(q.home.exports) {
		u := x.byFIFO[f]
		if u == nil || u.depth.Messages == 0 {
			continue
		}
		if u.gapped { // that entry lives on, and its body is needed
			x.fail(errRearranged)
			continue
		}
		x.flush(u)
		e := store.Entry{QoS: 1, Len: uint32(u.depth.Bytes / u.depth.Messages)}
		entries, _ := f.browseSome(&u.cursor) // a failure shows when the queue itself reads
		for _, next := range slices.Backward(entries) {
			e.At, e.Expires = next.At, next.Expires
			x.state.mem.Release(next.Msg)
		}
		longer := u.depth.Bytes % u.depth.Messages
		x.push(place{Delivery: Delivery{Entry: e}, queue: u.id, absent: u.depth.Messages - longer})
		if e.Len++; longer > 0 {
			x.push(place{Delivery: Delivery{Entry: e}, queue: u.id, absent: longer})
		}
		u.depth, u.cursor = store.Depth{}, store.CursorOver(0, 0, nil)
	}
}

// read queues the next entries of the first few queues. It stops when one of them needs
// reading again, as its next bodies may be those that the others have ahead.
func (x *Export) read() {
	var lists, unfinished []*[]place
	var size int64
	for _, u := range x.unread[:min(len(x.unread), cohort)] {
		if len(u.ahead) == 0 && u.depth.Messages > 0 && size <= maxCaptured/4 {
			if err := u.readAhead(); err != nil {
				x.fail(err)
				return
			}
		}
		for i := range u.ahead {
			size += u.ahead[i].size()
		}
		if lists = append(lists, &u.ahead); len(u.ahead) > 0 && u.depth.Messages > 0 {
			unfinished = append(unfinished, &u.ahead)
		}
	}
	x.merge(lists, unfinished)
	for len(x.unread) > 0 && x.unread[0].depth.Messages == 0 && len(x.unread[0].ahead) == 0 {
		delete(x.byFIFO, x.unread[0].fifo)
		x.unread = x.unread[1:]
	}
}

func (u *unread) readAhead() error {
	u.queue.mu.Lock()
	entries, err := u.fifo.browseSome(&u.cursor)
	u.queue.mu.Unlock()
	u.ahead = make([]place, len(entries))
	for i, e := range entries {
		u.ahead[i] = place{Delivery: Delivery{Entry: e}, queue: u.id}
		u.depth.Remove(&e)
	}
	if err != nil || len(entries) == 0 {
		return errors.Join(store.ErrDamaged, err)
	}
	return nil
}

// Next returns the next chunk, and whether it is the last. It waits for the disk. The
// chunk is good until the next call.
func (x *Export) Next() (chunk []byte, last bool, err error) {
	defer func() { x.chunk = chunk }()
	chunk = store.AppendUint(x.chunk[:0], x.format)
	for x.absent = 0; x.weigh(chunk) < x.size && x.err == nil; {
		switch {
		case len(x.items) > 0:
			chunk, x.items[0], x.items = append(chunk, x.items[0]...), nil, x.items[1:]
		case x.places.Len() > 0:
			chunk = x.appendPlaces(chunk)
		case len(x.unread) > 0:
			x.read()
		case len(x.wills) > 0:
			chunk, x.wills = x.wills[0](chunk), x.wills[1:]
		case len(x.retained) > 0:
			r := x.retained[0]
			chunk = appendMessage(store.AppendBytes(store.AppendUint(chunk, imageRetained, r.Version), r.Origin), r.Msg)
			x.retained[0], x.retained = nil, x.retained[1:]
		default:
			return chunk, true, nil
		}
	}
	return chunk, false, x.err
}

func (x *Export) appendPlaces(chunk []byte) []byte {
	if p := x.places.At(0); p.absent > maxAbsent {
		p.absent -= maxAbsent
		return x.appendAbsent(chunk, p, maxAbsent)
	}
	var bodies []store.Entry
	var places [][]place
	for size := x.weigh(chunk); x.places.Len() > 0 && x.places.At(0).absent <= maxAbsent; {
		p, n := x.places.At(0), len(bodies)
		if n == 0 || !sameBody(&p.Entry, &bodies[n-1]) {
			if size >= x.size {
				break
			}
			bodies, places, size, n = append(bodies, p.Entry), append(places, nil), size+int(p.Len)+int(p.absent)*absentBytes, n+1
		} else {
			x.state.mem.Release(p.Msg)
		}
		x.held -= p.size()
		places[n-1] = append(places[n-1], x.places.PopFront())
	}
	x.fetch(bodies)
	for i, e := range bodies {
		if e.Msg == nil {
			for _, p := range places[i] {
				chunk = x.appendAbsent(chunk, &p, max(p.absent, 1))
			}
			continue
		}
		var body store.Body
		e.Msg.View(&body)
		chunk = store.AppendUint(body.AppendBlob(append(chunk, imageMessage)), uint64(len(places[i])))
		for _, p := range places[i] {
			chunk = p.append(chunk)
		}
		x.state.mem.Release(e.Msg)
		x.copied++
	}
	return chunk
}

func (x *Export) fetch(bodies []store.Entry) {
	failed := func(_ int, err error) {
		if !errors.Is(err, store.ErrGone) && (x.backup || !errors.Is(err, store.ErrDamaged)) {
			x.fail(err)
		}
	}
	if x.bodies != nil {
		x.bodies.Fetch(bodies, failed)
	} else if x.state.disk != nil {
		x.state.disk.Fetch(bodies, failed)
	}
}

func (x *Export) weigh(chunk []byte) int { return len(chunk) + x.absent*absentBytes }

func (x *Export) appendAbsent(dst []byte, p *place, count int64) []byte {
	if x.absent += int(count); x.backup && !p.inFlight { // it has expired, or was purged
		return dst
	}
	return p.append(store.AppendUint(dst, imageAbsent, uint64(count), uint64(p.Len), uint64(p.At), uint64(p.Expires)))
}

func (x *Export) fail(err error) {
	x.err = err
	x.Close()
}

// Close releases what the export holds. It may be called again.
func (x *Export) Close() {
	x.shard.exports = slices.DeleteFunc(x.shard.exports, func(other *Export) bool { return other == x })
	for _, u := range x.unread {
		x.flush(u)
	}
	for x.places.Len() > 0 {
		x.state.mem.Release(x.places.PopFront().Msg)
	}
	x.items, x.wills, x.retained, x.unread = nil, nil, nil, nil
}
