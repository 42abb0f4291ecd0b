package redisstore

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"os"
	"strings"
	"sync"
	"sync/atomic"
	"time"

	"github.com/holdfast-mqtt/holdfast/internal/base/backoff"
	"github.com/holdfast-mqtt/holdfast/internal/base/throttle"
)

var (
	retries     = backoff.Doubling{First: 10 * time.Millisecond, Longest: 250 * time.Millisecond}
	warningPace = throttle.Pace{Period: 10 * time.Second}
)

const (
	// An attempt gets firstTimeout, and as long again as its bytes take at
	// slowestRate. After each that runs out it gets twice that, up to maxStretch
	// times, so that a Redis that is only slow is not asked in vain for ever.
	firstTimeout = 2 * time.Second
	slowestRate  = 8 << 20
	maxStretch   = 16

	// silence is how long Redis may say nothing before that is an outage.
	silence = time.Second
)

// outage is whether Redis is taking writes.
type outage struct {
	heard   atomic.Pointer[time.Time] // when it last answered a script that may write
	repairs atomic.Int32
	held    atomic.Pointer[string] // why writes wait for a replica, if they do

	waiting atomic.Int32 // calls that have failed, and are trying again; changed under mu

	mu      sync.Mutex
	cause   string
	began   time.Time // the latest outage, or else the first warning
	warning throttle.Line
}

func (o *outage) hear() { o.heard.Store(new(time.Now())) }

// warningDue is called with mu held.
func (o *outage) warningDue() bool {
	if o.began.IsZero() {
		o.began = time.Now()
	}
	return o.warning.Due(warningPace, time.Since(o.began), "")
}

// hold notes that the journal is full of what a server lacks.
func (s *Store) hold(laggard string) {
	o := &s.outage
	o.held.Store(new("the broker's memory for writes that a failover would lose is full: " + laggard))
	o.mu.Lock()
	due := o.warningDue()
	o.mu.Unlock()
	if due {
		s.logger.Warn("a failover would lose more than the broker could write again, so what must be stored waits", "error", laggard, "remedy", remedyLag)
	}
}

// Trouble says why writes are waiting or failing, or nothing if they are not. In that case
// it takes no lock, so it can be asked for every message.
func (s *Store) Trouble() string {
	if s.life.Err() != nil {
		return s.Err().Error()
	}
	o := &s.outage
	held := o.held.Load()
	switch {
	case o.waiting.Load() > 0:
		o.mu.Lock()
		defer o.mu.Unlock()
		return o.cause
	case o.repairs.Load() > 0:
		return "it is being given again what it has lost"
	case time.Since(*o.heard.Load()) > silence:
		return "it does not answer"
	case held != nil:
		return *held
	}
	return s.Durability().Refusal
}

// retry repeats an exchange of about size bytes until it works, or the store has
// stopped. A mistake of configuration ends it only while the store is being
// opened: later, the operator can mend it with nothing lost.
func (s *Store) retry(size int64, attempt func(context.Context) error) error {
	timeout := firstTimeout + time.Duration(size/slowestRate)*time.Second
	timeouts, timedOut := backoff.Doubling{First: timeout, Longest: maxStretch * timeout}, 0
	for waits := 0; s.Err() == nil; waits++ {
		ctx, cancel := context.WithTimeout(s.life, timeouts.Wait(timedOut))
		err := attempt(ctx)
		cancel()
		if err == nil {
			return nil
		}
		if s.Err() != nil {
			break
		}
		cause, remedy := describe(err), remedyFor(err)
		switch {
		case strings.HasPrefix(cause, damagedReply):
			return s.fail(s.damaged("a key has been deleted or cut short"))
		case remedy != "" && !s.opened.Load():
			return s.fail(fmt.Errorf("cannot use %s: %s: %s", s.where, cause, remedy))
		case errors.Is(err, context.DeadlineExceeded), errors.Is(err, os.ErrDeadlineExceeded):
			cause = "it does not answer"
			timedOut++
		}
		first := waits == 0
		s.beginWait(first, cause, remedy)
		if first {
			defer s.endWait()
		}
		_ = s.pause(retries.Wait(waits))
	}
	return s.Err()
}

func (s *Store) beginWait(first bool, cause, remedy string) {
	o := &s.outage
	o.mu.Lock()
	if first {
		if o.waiting.Add(1) == 1 {
			o.began = time.Now()
			o.warning = throttle.Line{} // a new outage is logged at once
		}
	}
	o.cause = cause
	due := o.warningDue()
	o.mu.Unlock()
	if due {
		s.logger.Warn("Redis is unavailable, so what must be stored waits; retrying", "error", cause,
			"remedy", cmp.Or(remedy, "check that Redis is running and well, and that persistence.redis_uri names its master"))
	}
}

func (s *Store) endWait() {
	o := &s.outage
	o.mu.Lock()
	over := o.waiting.Add(-1) == 0
	began := o.began
	o.mu.Unlock()
	if over && s.Err() == nil {
		s.logger.Info("Redis is available again", "duration_ms", time.Since(began).Milliseconds())
	}
}

// pause waits, and returns early if the store stops.
func (s *Store) pause(d time.Duration) error {
	select {
	case <-time.After(d):
	case <-s.life.Done():
	}
	return s.Err()
}

// LimitPatience has the store fail once it has spent so long in outages from now on.
func (s *Store) LimitPatience(patience time.Duration) {
	const step = 50 * time.Millisecond
	go func() {
		for s.pause(step) == nil {
			if trouble := s.Trouble(); trouble != "" {
				if patience -= step; patience <= 0 {
					s.end(fmt.Errorf("gave up waiting for %s: %s", s.where, trouble))
				}
			}
		}
	}()
}
