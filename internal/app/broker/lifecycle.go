package broker

import (
	"errors"
	"net"
	"slices"
	"sync"
	"time"
)

// lifecycle is what a broker has started, so that it can be stopped in reverse. One goroutine
// starts the parts, and one stops them.
type lifecycle struct {
	stops []func() error
}

func (l *lifecycle) onClose(stop func() error) { l.stops = append(l.stops, stop) }

func (l *lifecycle) onStop(stop func()) {
	l.onClose(func() error {
		stop()
		return nil
	})
}

// mark returns a point to which stopBackTo can return. The start is 0.
func (l *lifecycle) mark() int { return len(l.stops) }

// stopBackTo stops all that was started since a mark, and returns the first failure.
func (l *lifecycle) stopBackTo(mark int) error {
	var first error
	for _, stop := range slices.Backward(l.stops[mark:]) {
		err := stop()
		if first == nil && !errors.Is(err, net.ErrClosed) {
			first = err
		}
	}
	l.stops = l.stops[:mark]
	return first
}

// run gives a job a goroutine. A stop closes its channel, and waits for it.
func (l *lifecycle) run(job func(stop <-chan struct{})) {
	stop := make(chan struct{})
	var done sync.WaitGroup
	done.Go(func() { job(stop) })
	l.onStop(func() {
		close(stop)
		done.Wait()
	})
}

// repeat runs a job now, and then at intervals until the broker stops.
func (l *lifecycle) repeat(every time.Duration, job func()) {
	job()
	l.loop(every, nil, job)
}

// loop runs a job at intervals, and whenever wake is raised, until the broker stops.
func (l *lifecycle) loop(every time.Duration, wake signal, job func()) {
	l.run(func(stop <-chan struct{}) {
		ticker := time.NewTicker(every)
		defer ticker.Stop()
		for {
			select {
			case <-ticker.C:
			case <-wake:
			case <-stop:
				return
			}
			job()
		}
	})
}

// A signal wakes a goroutine. Several that come before it looks count as one.
type signal chan struct{}

func newSignal() signal { return make(signal, 1) }

// lower is for a goroutine that is about to look anyway.
func (s signal) lower() {
	select {
	case <-s:
	default:
	}
}

func (s signal) raise() {
	select {
	case s <- struct{}{}:
	default:
	}
}
