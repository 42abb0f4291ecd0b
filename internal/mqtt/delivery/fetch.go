package delivery

import (
	"errors"
	"sync/atomic"
	"time"

	"github.com/holdfast-mqtt/holdfast/internal/base/guard"
	"github.com/holdfast-mqtt/holdfast/internal/base/packet"
	"github.com/holdfast-mqtt/holdfast/internal/mqtt/tally"
	"github.com/holdfast-mqtt/holdfast/internal/mqtt/turn"
	"github.com/holdfast-mqtt/holdfast/internal/storage/shard"
	"github.com/holdfast-mqtt/holdfast/internal/storage/store"
)

const (
	// fetchBytes is how much a feeder reads back from the log at once, unless
	// memory is short. A larger message is read alone.
	fetchBytes = 256 << 10

	// maxFetches is how many readers work at once.
	maxFetches = 8

	// mendingRetry is how soon a body that is being mended is read again.
	mendingRetry = 50 * time.Millisecond
)

// fetchBudget bounds a node's fetches.
type fetchBudget struct {
	reading chan struct{} // holds a token for each that is
	size    atomic.Int64  // of the bodies that are being read back
}

// fetch reads the bodies of some deliveries back from the log, on a goroutine of
// its own, so that a slow disk holds up only the subscriber that is behind.
type fetch struct {
	serials []shard.Serial
	entries []store.Entry
	errs    map[int]error
	next    int // those before it have been taken

	// finished is set by the reader and by the feeder, as each is done with
	// it. Whichever comes second releases what is left.
	finished atomic.Bool
}

// body returns the message of a delivery that has none, with a reference for the
// caller. If ready is false it has to be fetched first.
func (f *Feeder) body(d *shard.Delivery) (msg *store.Message, ready bool, err error) {
	if d.ID == 0 {
		return nil, true, store.ErrDamaged // by the disk buffer, which has said so
	}
	job, mem := f.fetching, f.router.Memory
	if job == nil || !job.finished.Load() {
		return nil, false, nil
	}
	for ; job.next < len(job.serials) && job.serials[job.next] <= d.Serial; job.next++ {
		mem.Release(msg)
		msg, ready, err = job.entries[job.next].Msg, job.serials[job.next] == d.Serial, job.errs[job.next]
	}
	if job.next == len(job.serials) {
		f.fetching = nil
	} else if !ready {
		f.endFetch()
	}
	if !ready {
		mem.Release(msg)
		return nil, false, nil
	}
	return msg, true, err
}

// startFetch reads the next bodies that the feeder lacks, from a delivery on.
func (r *round) startFetch(from shard.Serial) {
	if r.fetching != nil {
		return
	}
	routes, job := r.router, new(fetch)
	room, size := routes.FetchRoom(), int64(0)
	r.session.Deliveries(from, func(d *shard.Delivery, _ bool) bool {
		if d.Msg != nil || d.Released || r.isHeld(d.SentAs()) {
			return true
		}
		if size > 0 && size+int64(d.Len) > room {
			return false
		}
		job.serials = append(job.serials, d.Serial)
		job.entries = append(job.entries, d.Entry)
		size += int64(d.Len)
		return true
	})
	if !routes.Room.Reserve(&routes.fetches.size, size) {
		r.to.Excuse()
		r.retryAt = r.t.Now.Add(turn.SlowestRetry)
		return
	}
	routes.startFetch(r.t, r.task, job, size, func() { routes.Disk.Fetch(job.entries, job.fail) })
	r.fetching = job
}

// FetchRoom returns how many bytes of bodies one fetch should read.
func (r *Router) FetchRoom() int64 {
	free := r.Memory.Free() - r.fetches.size.Load()
	if free < r.Memory.Limit/2 {
		return keepingUp / 2
	}
	return min(fetchBytes, (free-2*r.Room.slice())/2) // no more than Reserve allows
}

// startFetch has a reader fill a job with bodies of some size, and then run a task. That size
// has been added to the budget's.
func (r *Router) startFetch(t *turn.Turn, task *turn.Task, job *fetch, size int64, fill func()) {
	t.HandOff()
	r.Read(fill, func() {
		r.fetches.size.Add(-size)
		if job.finished.Swap(true) {
			job.release(r.Memory)
			return
		}
		r.Scheduler.Do(func(t *turn.Turn) { t.Schedule(task) })
	})
}

// Read gives a reader some work that waits for the disk, and something to do afterwards.
func (r *Router) Read(read, then func()) {
	r.Scheduler.Go(func() {
		r.fetches.reading <- struct{}{}
		read()
		<-r.fetches.reading
		then()
	})
}

func (job *fetch) fail(i int, err error) {
	if job.errs == nil {
		job.errs = map[int]error{}
	}
	job.errs[i] = err
}

func (job *fetch) release(mem *store.Memory) {
	for _, e := range job.entries[job.next:] {
		mem.Release(e.Msg)
	}
}

// end says that the bodies of a job, which may be nil, are no longer wanted.
func (job *fetch) end(mem *store.Memory) {
	if job != nil && job.finished.Swap(true) {
		job.release(mem)
	}
}

func (f *Feeder) endFetch() {
	f.fetching.end(f.router.Memory)
	f.fetching = nil
}

// ErrUnreadable ends a connection whose session's disk gives errors.
var ErrUnreadable = packet.Errorf(packet.UnspecifiedError, "the broker cannot read a stored message")

// unreadable deals with a body that could not be fetched. It waits for one that another node
// may have. What is lost would block its queue for ever, so it is set aside. An error of the
// disk may pass.
func (r *round) unreadable(d *shard.Delivery, again bool, err error) result {
	log, clientID := r.router.Logger, r.queue.Name
	if errors.Is(err, store.ErrGone) {
		err = r.router.Disk.Lacks(&d.Entry)
	}
	switch gone := errors.Is(err, store.ErrGone); {
	case errors.Is(err, store.ErrMending) && guard.Mend.On():
		r.to.Excuse()
		r.retryAt = r.t.Now.Add(mendingRetry)
		return mustWait
	case gone && d.Expires != 0: // by a clock that a crash may have set back
		return r.giveUp(d.Serial, tally.DroppedExpired)
	case !gone && !errors.Is(err, store.ErrDamaged) && !errors.Is(err, store.ErrMending):
		log.Error("cannot read a queued message; check the disk", "client_id", clientID, "error", err)
		r.to.Kick(r.t, ErrUnreadable)
		return mustWait
	case r.router.Disk == nil: // the disk buffer has lost it, and has said so
		return r.giveUp(d.Serial, tally.DroppedDamaged)
	case again && d.QoS == 2:
		log.Error("a message in flight is damaged, and is passed over", "client_id", clientID, "error", err)
		r.withhold(d.Serial)
		return dealtWith
	}
	log.Error("a queued message is damaged, and is set aside", "client_id", clientID, "error", err)
	r.setAside(d.Serial, shard.Damaged)
	r.passBy(d.Serial)
	r.to.Took()
	return dealtWith
}
