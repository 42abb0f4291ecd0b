package raftgroup

import (
	"cmp"
	"errors"
	"maps"
	"slices"
	"time"

	pb "go.etcd.io/raft/v3/raftpb"

	"github.com/holdfast-mqtt/holdfast/internal/store"
)

// A replica that lacks entries which the leader no longer has pulls an image, a chunk
// at a time, and is hollow from the first chunk to the last. That costs the group no
// copy: the entries that it lacks were committed without it. While hollow it votes by
// the log that it had, and takes no entries.
const (
	maxPulls = 2 // at once

	askAgain = 300 * time.Millisecond
	giveUp   = 3 * time.Second

	// A throttle lets the bytes of this long pass at once, and holds up no chunk for over maxPause.
	burst    = 200 * time.Millisecond
	maxPause = time.Second
)

type transfers struct {
	pulls     []*pull
	offers    map[offerKey]*offer
	lastID    uint64
	oversized int // for how many batches the driver's buffer has been far too large

	rate    int64         // in bytes a second, or zero for any
	nextAsk time.Duration // what has come so far is paid for then
}

// Throttle limits the bytes of images that the node pulls in a second. Zero is no limit.
func (d *Driver) Throttle(rate int64) { d.rate = rate }

// Pulling reports whether an image of a group is on its way.
func (d *Driver) Pulling(number int) bool {
	return slices.ContainsFunc(d.pulls, func(p *pull) bool { return p.number == number })
}

type pull struct {
	*group
	id, from uint64
	offer    uint64 // the serial of the one that the first chunk came from
	next     uint64 // chunk
	bytes    int
	size     int64 // of the image, roughly
	paused   bool  // by the throttle

	began, asked, heard time.Duration
}

type offerKey struct {
	group int
	peer  uint64
}

type offer struct {
	image       Image
	id, next    uint64
	serial      uint64 // a late request can make a second offer for one pull
	index, term uint64
	conf        *pb.ConfState
	chunk       []byte // the one before next, in case it is lost
	last        bool
	sent, size  int64 // bytes; the second is an estimate of all
	asked       time.Duration
}

func (d *Driver) offered() []offerKey {
	return slices.SortedFunc(maps.Keys(d.offers), func(a, b offerKey) int {
		return cmp.Or(cmp.Compare(a.group, b.group), cmp.Compare(a.peer, b.peer))
	})
}

func (d *Driver) stopTransfers(g *group) {
	d.endPull(g)
	for _, key := range d.offered() {
		if key.group == g.number {
			d.withdraw(key)
		}
	}
}

func (d *Driver) tickTransfers(now time.Duration) {
	for _, key := range d.offered() {
		if d.host.Elapsed(key.peer, d.offers[key].asked) > giveUp {
			d.withdraw(key)
		}
	}
	d.pulls = slices.DeleteFunc(d.pulls, func(p *pull) bool { return d.host.Elapsed(p.from, p.heard) > giveUp })
	for _, p := range d.pulls {
		if p.paused && now >= d.nextAsk || !p.paused && d.host.Elapsed(p.from, p.asked) > askAgain {
			d.ask(now, p)
		}
	}
	d.startPulls(now)
}

// startPulls begins with the last group, which says where the others belong.
func (d *Driver) startPulls(now time.Duration) {
	for _, g := range slices.Backward(d.groups) {
		if g == nil || len(d.pulls) >= maxPulls || g.leader == 0 || g.leader == d.id || now >= g.behindUntil || now < g.pullAfter || d.Pulling(g.number) || g.resting {
			continue
		}
		d.pulls = append(d.pulls, &pull{group: g, id: d.newID(now), from: g.leader, began: now, heard: now})
		d.ask(now, d.pulls[len(d.pulls)-1])
	}
}

// newID returns a number that neither this process nor the one before it has used.
func (d *Driver) newID(now time.Duration) uint64 {
	d.lastID = max(d.lastID+1, uint64(now))
	return d.lastID
}

func (d *Driver) endPull(g *group) {
	d.pulls, g.behindUntil = slices.DeleteFunc(d.pulls, func(p *pull) bool { return p.group == g }), 0
}

func (d *Driver) ask(now time.Duration, p *pull) {
	p.asked, p.paused = now, false
	d.host.SendUrgent(p.from, func(dst []byte) []byte { return store.AppendUint(dst, kindRequest, uint64(p.number), p.id, p.next) })
}

func (d *Driver) withdraw(key offerKey) {
	if o := d.offers[key]; o != nil {
		o.image.Close()
		delete(d.offers, key)
	}
}

func (d *Driver) answer(now time.Duration, g *group, peer, id, n uint64) {
	key := offerKey{g.number, peer}
	o := d.offers[key]
	// A leader need not have settled: that may take the very replica that asks.
	if (o == nil || o.id != id) && n == 0 && g.leader == d.id && !g.halted && g.includes(peer) {
		d.withdraw(key)
		o = &offer{image: d.host.Export(g.number), id: id, serial: d.newID(now), index: g.applied, conf: g.conf}
		o.term, _ = g.Term(g.applied)
		o.size = d.host.ImageSize(g.number)
		d.offers[key] = o
	}
	if o == nil || o.id != id {
		return
	}
	if n == o.next && !o.last {
		var err error
		o.chunk, o.last, err = o.image.Next()
		if errors.Is(err, store.ErrMending) {
			o.chunk, o.asked = nil, now
			return // it is asked for again
		}
		if err != nil {
			d.log.Warn("copying a shard to a peer failed, and will start again", "group", g.number, "error", err)
			d.withdraw(key)
			return
		}
		if o.next, o.sent = o.next+1, o.sent+int64(len(o.chunk)); o.last {
			o.image.Close()
		}
	}
	if o.asked = now; n+1 == o.next && o.chunk != nil {
		d.sendData(g, peer, func(dst []byte) []byte {
			if n+1 != o.next { // it has had another copy
				return nil
			}
			dst = store.AppendUint(dst, kindChunk, uint64(g.number), id, o.serial, n, store.Bit(o.last), o.index, o.term)
			dst = slices.Grow(appendConf(dst, o.conf), len(o.chunk)+slack)
			return store.AppendUint(store.AppendBytes(dst, o.chunk), uint64(o.size))
		})
	}
}

func (d *Driver) take(now time.Duration, g *group, from uint64, in *store.Decoder) error {
	id, serial, n, last, index, term, conf, chunk := in.Uint(), in.Uint(), in.Uint(), in.Bool(), in.Uint(), in.Uint(), decodeConf(in), in.Bytes()
	size := int64(in.Uint())
	at := slices.IndexFunc(d.pulls, func(p *pull) bool { return p.group == g && p.from == from && p.id == id && p.next == n })
	if in.Err() != nil || at < 0 || n > 0 && d.pulls[at].offer != serial {
		return in.Err()
	}
	p := d.pulls[at]
	if n == 0 && index < g.applied {
		d.endPull(g)
		return nil
	}
	if n == 0 {
		p.size = size
	}
	if n == 0 && !d.fits(p, last) {
		d.endPull(g)
		g.pullAfter = now + giveUp
		return nil
	}
	end, err := d.logChunk(g, n == 0, chunk, last, index, term, conf)
	if errors.Is(err, store.ErrNoSpace) {
		return nil // it is asked for again
	} else if err != nil {
		return err
	}
	if n == 0 {
		g.hollow, p.offer = true, serial
		d.host.Wipe(g.number)
	}
	if err := d.host.ApplyImage(g.number, chunk, end); errors.Is(err, ErrHalted) {
		d.endPull(g)
		g.pullAfter = now + pullAgain
		if last { // as the journal has it
			g.install(index, term, conf)
			g.hollow = true
			d.start(g)
		}
		return nil
	} else if err != nil {
		return errors.New("an image does not apply: " + err.Error())
	}
	if d.rate > 0 {
		d.nextAsk = min(max(d.nextAsk, now-burst)+time.Duration(int64(len(chunk))*int64(time.Second)/d.rate), now+maxPause)
	}
	if p.next, p.heard, p.bytes = n+1, now, p.bytes+len(chunk); !last {
		if p.paused = now < d.nextAsk; !p.paused {
			d.ask(now, p)
		}
		return nil
	}
	g.install(index, term, conf)
	g.halted = false
	d.endPull(g)
	d.start(g)
	d.host.Installed(g.number)
	d.log.Info("replica copied", "group", g.number, "bytes", p.bytes, "duration_ms", (now - p.began).Milliseconds())
	d.startPulls(now)
	return nil
}

// fits asks for room for an image, and for the rest of those that are on their way. One that is
// no more than a chunk is not worth going without.
func (d *Driver) fits(p *pull, whole bool) bool {
	var size int64
	if !whole {
		for _, each := range d.pulls {
			size += max(each.size-int64(each.bytes), 0)
		}
	}
	return d.host.Fits(p.number, size)
}

// logChunk returns the position at which the chunk ends.
func (d *Driver) logChunk(g *group, first bool, chunk []byte, last bool, index, term uint64, conf *pb.ConfState) (store.Position, error) {
	if d.journal == nil {
		return 0, nil
	}
	number, b := uint64(g.number), startBatch(d.batch)
	if first {
		b = store.AppendUint(b, itemWipe, number)
	}
	b = store.AppendBytes(store.AppendUint(b, itemChunk, number), chunk)
	chunkEnd := len(b)
	if last {
		b = appendConf(store.AppendUint(b, itemInstall, number, index, term), conf)
	}
	d.batch = b
	end, err := d.journal.Append(b)
	if err == nil && last {
		err = d.journal.Sync()
	}
	return end - store.Position(len(b)-chunkEnd), err
}
