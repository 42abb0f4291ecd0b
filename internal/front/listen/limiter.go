package listen

import (
	"container/list"
	"errors"
	"runtime"
	"sync"
	"time"

	"golang.org/x/time/rate"
)

const (
	// maxHandshakes is how many may be under way. Past it, new connections wait in
	// the kernel's backlog until one ends or is evicted.
	maxHandshakes = 1024
	// maxEvicted is how many more may have lost their places, and not yet gone.
	maxEvicted = 32
	// grace is how long a client may keep its handshake waiting before it can be evicted.
	grace = 500 * time.Millisecond
	// cpuShare is the part of the cores that TLS handshakes may use, after a burst.
	cpuShare = 1.0 / 3
	cpuBurst = 100 * time.Millisecond
)

var (
	errEvicted  = errors.New("it stalled while other clients were waiting")
	errBusy     = errors.New("too many TLS handshakes are waiting for the CPU")
	errStopping = errors.New("the broker is stopping")
)

// handshakeLimiter holds the connections that are in a handshake, and bounds their number and
// their CPU time.
//
// When it is full, a newcomer takes the place of one that has stalled, so those
// who stall cannot keep others out. But the older half is left alone, so a crowd
// of slow devices still gets through, rather than each evicting another.
type handshakeLimiter struct {
	places  int
	vacancy chan struct{}
	closed  chan struct{}

	// Computing takes a lane. A handshake that has had no answer yet takes the door
	// first, so that those in progress wait behind one such at most.
	door, lanes chan struct{}
	budget      *rate.Limiter // in microseconds

	mu       sync.Mutex
	settled  list.List // the older half, of *handshake
	newcomer list.List // the rest, oldest first
	evicted  int
}

func newHandshakeLimiter(places int) *handshakeLimiter {
	cores := runtime.GOMAXPROCS(0)
	return &handshakeLimiter{
		places: places, vacancy: make(chan struct{}, 1), closed: make(chan struct{}),
		door: make(chan struct{}, 1), lanes: make(chan struct{}, (cores+1)/2),
		budget: rate.NewLimiter(rate.Limit(1e6*cpuShare*float64(cores)), int(cpuBurst.Microseconds())),
	}
}

// enter waits for a place. It fails only if the limiter closes.
func (l *handshakeLimiter) enter(h *handshake) bool {
	for !l.tryEnter(h) {
		select {
		case <-l.vacancy:
		case <-time.After(grace / 20):
		case <-l.closed:
			return false
		}
	}
	return true
}

func (l *handshakeLimiter) tryEnter(h *handshake) bool {
	l.mu.Lock()
	defer l.mu.Unlock()
	select {
	case <-l.closed:
		return false
	default:
	}
	if l.settled.Len()+l.newcomer.Len() >= l.places && !l.evict() {
		return false
	}
	h.since, h.place = time.Now(), l.newcomer.PushBack(h)
	l.settle()
	return true
}

func (l *handshakeLimiter) settle() {
	if l.settled.Len() < l.places/2 && l.newcomer.Len() > 0 {
		h := l.newcomer.Remove(l.newcomer.Front()).(*handshake)
		h.place = l.settled.PushBack(h)
	}
}

func (l *handshakeLimiter) evict() bool {
	now := time.Now()
	for e := l.newcomer.Front(); e != nil && l.evicted < maxEvicted; e = e.Next() {
		if h := e.Value.(*handshake); h.excusedAt.IsZero() && now.Sub(h.since) >= grace {
			l.newcomer.Remove(e)
			l.evicted++
			h.expel(errEvicted)
			return true
		}
	}
	return false
}

// leave gives up a place, and says why if it was lost already.
func (l *handshakeLimiter) leave(h *handshake) error {
	l.mu.Lock()
	defer l.mu.Unlock()
	l.settled.Remove(h.place) // each does nothing if it is not there
	l.newcomer.Remove(h.place)
	if errors.Is(h.expelled, errEvicted) {
		l.evicted--
	}
	l.settle()
	select {
	case l.vacancy <- struct{}{}:
	default:
	}
	return h.expelled
}

// close ends every handshake.
func (l *handshakeLimiter) close() {
	l.mu.Lock()
	defer l.mu.Unlock()
	close(l.closed)
	for _, half := range []*list.List{&l.settled, &l.newcomer} {
		for e := half.Front(); e != nil; e = e.Next() {
			e.Value.(*handshake).expel(errStopping)
		}
	}
}

// compute waits for a lane. Until rest, the delay is not the client's fault.
func (l *handshakeLimiter) compute(h *handshake, first bool, deadline time.Time) error {
	l.mu.Lock()
	h.excusedAt = time.Now()
	l.mu.Unlock()

	late := time.NewTimer(time.Until(deadline))
	defer late.Stop()
	take := func(turn chan struct{}) error {
		select {
		case turn <- struct{}{}:
			return nil
		case <-late.C:
			return errBusy
		case <-l.closed:
			return errStopping
		}
	}
	if first {
		if err := take(l.door); err != nil {
			return err
		}
		defer func() { <-l.door }()
	}
	if err := take(l.lanes); err != nil {
		return err
	}
	h.computing = time.Now()
	return nil
}

// rest gives up the lane, if h has one. It stays shut until the time spent is paid for.
func (l *handshakeLimiter) rest(h *handshake) {
	if h.computing.IsZero() {
		return
	}
	now := time.Now()
	spent := min(now.Sub(h.computing), cpuBurst)
	if debt := l.budget.ReserveN(now, int(spent.Microseconds())).DelayFrom(now); debt > 0 {
		time.AfterFunc(debt, func() { <-l.lanes })
	} else {
		<-l.lanes
	}
	l.mu.Lock()
	defer l.mu.Unlock()
	h.since = h.since.Add(now.Sub(h.excusedAt))
	h.computing, h.excusedAt = time.Time{}, time.Time{}
}
