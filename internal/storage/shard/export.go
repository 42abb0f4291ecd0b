package shard

import (
	"errors"
	"maps"
	"slices"

	"github.com/holdfast-mqtt/holdfast/internal/base/deque"
	"github.com/holdfast-mqtt/holdfast/internal/base/guard"
	"github.com/holdfast-mqtt/holdfast/internal/storage/store"
)

const (
	// chunkBytes is about the size of a chunk. One message may take it past that.
	chunkBytes = 256 << 10

	// absentBytes is what an entry with no body counts towards that. It takes next to
	// none, and the replica must find memory for it all the same.
	absentBytes = 16

	// readBytes is what reading on in a queue counts towards it, so that a chunk of a shard with
	// many queues takes no longer than another.
	readBytes = 256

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
	retained []*store.Retained
	unpin    func() // their bodies

	unread     interleaver
	byFIFO     map[*fifo]*unread
	places     deque.Deque[place]
	precedents *precedents
	held       int64 // the memory that the places take
	limit      int64
	effort     int // what the present chunk has cost beside its bytes

	// stalled, unless nil, is what was taken from the places, and waits for a body to be mended.
	stalled *batchOfBodies
}

// batchOfBodies is some bodies that are read together, and the places of each.
type batchOfBodies struct {
	bodies []store.Entry
	places [][]place
}

// Export starts an image of a shard. The caller must close it.
func (s *State) Export(shard int) *Export {
	sh := &s.shards[shard]
	x := &Export{state: s, shard: sh, format: s.format, size: chunkBytes, byFIFO: map[*fifo]*unread{}, limit: maxCaptured}
	x.unread = interleaver{emit: x.push, byBody: map[bodyKey]*meeting{}}
	x.items = [][]byte{sh.appendReplica(store.AppendUint(nil, imageShard, s.lastID.Load()*Count))}
	x.items = sh.appendProfiles(x.items)
	for _, id := range slices.Sorted(maps.Keys(sh.groups)) {
		g := sh.groups[id]
		x.items = append(x.items, store.AppendBytes(store.AppendUint(nil, imageGroup, uint64(id)), g.name))
		x.watch(&g.Queue)
	}
	for _, id := range slices.Sorted(maps.Keys(sh.sessions)) {
		session := sh.sessions[id]
		header := session.appendHeader(store.AppendUint(nil, imageSession, uint64(id)))
		x.items = append(x.items, store.AppendBytes(header, session.appendSubscriptions(nil)))
		if window := session.Window(s.mem); len(window) > 0 {
			x.unread.add(&unread{id: id, ahead: window})
		}
		x.watch(&session.Queue)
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
	x.retained = sh.retained.oldestFirst()
	x.unpin = s.disk.RetainedBodies().Pin()
	sh.exports = append(sh.exports, x)
	return x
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
		x.byFIFO[f] = u
		x.unread.add(u)
	}
}

// placeMemory is about what a place takes.
const placeMemory = 128

func (x *Export) push(p place) {
	p.size = placeMemory
	if n := x.places.Len(); p.Msg != nil && (n == 0 || x.places.At(n-1).Msg != p.Msg) {
		p.size += int64(p.Len)
	}
	x.places.PushBack(p)
	x.held += p.size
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
		u := x.byFIFO[f]
		if u == nil {
			continue
		}
		u.popped = true
		if u.cursor.Pass(position) {
			x.unread.flush(u)
			u.depth.Remove(&e)
			p := u.place(Delivery{Entry: e})
			if x.bodies != nil || x.state.disk != nil && !x.backup {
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
		if u == nil {
			continue
		}
		u.popped = true
		if u.depth.Messages == 0 {
			continue
		}
		if u.gapped { // that entry lives on, and its body is needed
			x.fail(errRearranged)
			continue
		}
		x.unread.flush(u)
		e := store.Entry{QoS: 1, Len: uint32(u.depth.Bytes / u.depth.Messages)}
		entries, _ := f.browseSome(&u.cursor) // a failure shows when the queue itself reads
		for _, next := range slices.Backward(entries) {
			e.At, e.Expires = next.At, next.Expires
			x.state.mem.Release(next.Msg)
		}
		longer := u.depth.Bytes % u.depth.Messages
		x.push(place{Delivery: Delivery{Entry: e}, queue: u.id, from: u, absent: u.depth.Messages - longer})
		if e.Len++; longer > 0 {
			x.push(place{Delivery: Delivery{Entry: e}, queue: u.id, from: u, absent: longer})
		}
		u.depth, u.cursor = store.Depth{}, store.CursorOver(0, 0, nil)
	}
}

// read queues the places of the next bodies, until they would fill a chunk that has some
// weight already.
func (x *Export) read(weight int) {
	for weight < x.size && !x.unread.done() {
		before := x.places.Len()
		read, err := x.unread.step()
		if err != nil {
			x.fail(err)
			return
		}
		if read {
			x.effort, weight = x.effort+readBytes, weight+readBytes
		}
		if added := x.places.Len() - before; added > 0 {
			weight += int(x.places.At(before).Len) + added*placeBytes
			if read { // it is not shared, and so has taken memory
				return
			}
		}
	}
}

// Next returns the next chunk, and whether it is the last. It waits for the disk. The
// chunk is good until the next call. After [store.ErrMending] there is none yet, and the
// caller asks again later.
func (x *Export) Next() (chunk []byte, last bool, err error) {
	defer func() { x.chunk = chunk }()
	if x.stalled == nil {
		chunk, x.effort = store.AppendUint(x.chunk[:0], x.format), 0
	} else {
		chunk = x.appendBodies(x.chunk, *x.stalled)
	}
	for x.weigh(chunk) < x.size && x.err == nil && x.stalled == nil {
		switch {
		case len(x.items) > 0:
			chunk, x.items[0], x.items = append(chunk, x.items[0]...), nil, x.items[1:]
		case x.places.Len() > 0:
			chunk = x.appendPlaces(chunk)
		case !x.unread.done():
			x.read(x.weigh(chunk))
		case len(x.wills) > 0:
			chunk, x.wills = x.wills[0](chunk), x.wills[1:]
		case len(x.retained) > 0:
			chunk = x.appendRetained(chunk)
		default:
			return chunk, true, nil
		}
	}
	if x.stalled != nil {
		return chunk, false, store.ErrMending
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
			if _, again := x.precedents.find(p.ID); again && n > 0 {
				break
			} else if again {
				return x.appendAgain(chunk)
			}
			bodies, places, size, n = append(bodies, p.Entry), append(places, nil), size+int(p.Len)+int(p.absent)*absentBytes, n+1
		} else {
			x.state.mem.Release(p.Msg)
		}
		x.held, size = x.held-p.size, size+placeBytes
		places[n-1] = append(places[n-1], x.places.PopFront())
	}
	return x.appendBodies(chunk, batchOfBodies{bodies, places})
}

func (x *Export) appendBodies(chunk []byte, b batchOfBodies) []byte {
	x.stalled = nil
	if mending := x.fetch(b); mending && x.err == nil {
		x.stalled = &b
		return chunk
	}
	for i, e := range b.bodies {
		if e.Msg == nil {
			for _, p := range b.places[i] {
				chunk = x.appendAbsent(chunk, &p, max(p.absent, 1))
			}
			continue
		}
		chunk = x.appendBody(chunk, &e, b.places[i])
		x.state.mem.Release(e.Msg)
	}
	return chunk
}

// appendBody appends the places of a body that has been fetched.
func (x *Export) appendBody(chunk []byte, e *store.Entry, places []place) []byte {
	if earlier, again := x.precedents.find(e.ID); again { // in this very chunk
		return appendEach(earlier.append(chunk), places)
	}
	x.precedents.remember(e, precedent{sequence: places[0].from, index: places[0].from.written})
	x.copied++
	var body store.Body
	e.Msg.View(&body)
	return appendEach(body.AppendBlob(append(chunk, imageMessage)), places)
}

// appendAgain appends the first places, whose body the image has already.
func (x *Export) appendAgain(chunk []byte) []byte {
	e := x.places.At(0).Entry
	earlier, _ := x.precedents.find(e.ID)
	x.precedents.remember(&e, earlier)
	var places []place
	for x.places.Len() > 0 && x.places.At(0).ID == e.ID {
		p := x.places.PopFront()
		x.state.mem.Release(p.Msg)
		places, x.held = append(places, p), x.held-p.size
	}
	x.effort += againBytes
	return appendEach(earlier.append(chunk), places)
}

func appendEach(chunk []byte, places []place) []byte {
	chunk = store.AppendUint(chunk, uint64(len(places)))
	for i := range places {
		chunk = places[i].append(chunk)
		places[i].from.written++
	}
	return chunk
}

// fetch reports whether a body is being mended. One that has gone, or that no node has, is left out.
func (x *Export) fetch(b batchOfBodies) (mending bool) {
	bodies := b.bodies
	failed := func(i int, err error) {
		if errors.Is(err, store.ErrGone) && slices.ContainsFunc(b.places[i], stillQueued) {
			err = x.state.disk.Lacks(&bodies[i])
		}
		switch {
		case errors.Is(err, store.ErrMending):
			mending = guard.CopyWhole.On()
		case !errors.Is(err, store.ErrGone) && !errors.Is(err, store.ErrLost):
			x.fail(err)
		}
	}
	if x.bodies != nil {
		x.bodies.Fetch(bodies, failed)
	} else if x.state.disk != nil {
		x.state.disk.Fetch(bodies, failed)
	}
	return mending
}

func stillQueued(p place) bool { return p.from.fifo != nil && !p.from.popped && !p.from.gapped }

func (x *Export) weigh(chunk []byte) int { return len(chunk) + x.effort }

func (x *Export) appendAbsent(dst []byte, p *place, count int64) []byte {
	if x.effort += int(count) * absentBytes; x.backup && !p.inFlight { // it has expired, or was purged
		return dst
	}
	p.from.written += count
	return p.append(store.AppendUint(dst, imageAbsent, uint64(count), uint64(p.Len), uint64(p.At), uint64(p.Expires)))
}

func (x *Export) fail(err error) {
	if x.state.disk != nil {
		_ = x.state.disk.Doubt(err) // this copy has failed, whatever becomes of the node
	}
	x.err = err
	x.Close()
}

// Close releases what the export holds. It may be called again.
func (x *Export) Close() {
	x.shard.exports = slices.DeleteFunc(x.shard.exports, func(other *Export) bool { return other == x })
	x.unread.close()
	x.unpin()
	if x.stalled != nil {
		for _, e := range x.stalled.bodies {
			x.state.mem.Release(e.Msg)
		}
		x.stalled = nil
	}
	for x.places.Len() > 0 {
		x.state.mem.Release(x.places.PopFront().Msg)
	}
	x.items, x.wills, x.retained, x.byFIFO, x.precedents = nil, nil, nil, nil, nil
}
