package bench

import (
	"context"
	"errors"
	"os"
	"time"

	"github.com/holdfast-mqtt/holdfast/internal/app/bench/process"
)

// perform takes the run through the phases of its layout.
func (r *run) perform(result *Result) error {
	before, err := r.sample()
	if err != nil {
		return err
	}
	if err := r.connectSubscribers(); err != nil {
		return err
	}
	if err := r.connectPublishers(); err != nil {
		return err
	}
	for _, p := range r.publishers {
		if p.quota < uint64(r.cfg.InFlight) {
			result.ReceiveMaximum = int(p.quota)
		}
	}
	if r.cfg.Rate > 0 && len(r.publishers) > 0 {
		if err := r.startPacing(); err != nil {
			return err
		}
	}
	switch r.cfg.Layout {
	case Idle:
		return r.idle(result, before)
	case Backlog:
		return r.backlog(result)
	}
	return r.steady(result)
}

func (r *run) steady(result *Result) error {
	for _, p := range r.publishers {
		p.allow(unlimited)
	}
	from, to, err := r.window()
	if err != nil {
		return err
	}
	result.Delivery = new(Measure).add(from, to, to.delivered-from.delivered)
	result.Memory = r.memory(to, to, 0, "")

	r.phase.Store("finishing")
	var owed uint64
	if r.cfg.OpenLoop {
		owed = r.dueBy(to.at)
	}
	for _, p := range r.publishers {
		p.finish(owed)
	}
	err = r.settle()
	if result.Latency = r.latency.summary(); r.cfg.OpenLoop {
		result.Lag = r.lag.summary()
	}
	return err
}

func (r *run) idle(result *Result, before sample) error {
	from, to, err := r.window()
	if err != nil {
		return err
	}
	result.Idle = new(Measure).add(from, to, 0)
	result.Memory = r.memory(before, to, r.cfg.Clients, "connection")
	return nil
}

// window waits out the warm-up, and samples both ends of the measured time.
func (r *run) window() (from, to sample, err error) {
	r.phase.Store("warming up")
	r.sleep(r.cfg.Warmup)
	if from, err = r.sample(); err != nil {
		return from, to, err
	}
	r.phase.Store("measuring")
	r.timing.Store(true)
	r.sleep(r.cfg.Duration)
	r.timing.Store(r.cfg.OpenLoop) // whose last messages may be its slowest
	to, err = r.sample()
	return from, to, err
}

func (r *run) backlog(result *Result) error {
	messages := r.cfg.Clients * r.cfg.Depth
	var fill, drain Measure
	for end := r.now() + r.cfg.Duration; result.Fill == nil || r.now() < end; {
		conns := make([]*conn, len(r.subscribers))
		for i, s := range r.subscribers {
			conns[i] = s.conn
		}
		r.disconnect(conns)

		empty, full, err := r.timed("filling", r.fill)
		if err != nil {
			return err
		}
		if result.Fill == nil {
			// Later rounds reuse the memory of the first.
			result.Memory = r.memory(empty, full, messages, "message")
		}
		result.Fill = fill.add(empty, full, uint64(messages))

		from, to, err := r.timed("draining", r.drain)
		if err != nil {
			return err
		}
		result.Delivery = drain.add(from, to, to.delivered-from.delivered)
	}
	return nil
}

func (r *run) fill() error {
	for _, p := range r.publishers {
		p.setAway(true)
		p.allow(uint64(r.cfg.Depth))
	}
	return r.settle()
}

func (r *run) drain() error {
	if err := r.connectSubscribers(); err != nil {
		return err
	}
	for _, p := range r.publishers {
		p.setAway(false)
	}
	return r.settle()
}

// timed samples both ends of a phase.
func (r *run) timed(name string, phase func() error) (from, to sample, err error) {
	r.phase.Store(name)
	if from, err = r.sample(); err != nil {
		return from, to, err
	}
	if err = phase(); err != nil {
		return from, to, err
	}
	to, err = r.sample()
	return from, to, err
}

// settle waits until all that is allowed has been sent, none is in flight, and the
// subscribers have answered. The watchdog bounds the wait for the broker.
func (r *run) settle() error {
	for _, p := range r.publishers {
		for f := p.flight(); f.unsent > 0 || f.waiting(); f = p.flight() {
			if !r.sleep(time.Millisecond) {
				return context.Cause(r.ctx)
			}
		}
	}
	for end := r.now() + r.cfg.AckDelay + r.cfg.Timeout; r.owed.Load() > 0; {
		if r.now() > end {
			return errors.New("the broker has stopped reading acknowledgements; see its log")
		}
		if !r.sleep(time.Millisecond) {
			return context.Cause(r.ctx)
		}
	}
	return nil
}

// sleep returns false, at once, when the run ends.
func (r *run) sleep(d time.Duration) bool {
	select {
	case <-time.After(d):
		return r.ctx.Err() == nil
	case <-r.ctx.Done():
		return false
	}
}

// sample is the state of the run, the broker and this process at one moment.
type sample struct {
	at           time.Duration
	delivered    uint64
	broker, self process.Usage
}

// sample fails if the run has ended.
func (r *run) sample() (sample, error) {
	s := sample{at: r.now(), delivered: r.delivered.Load()}
	err := context.Cause(r.ctx)
	if err == nil {
		s.broker, err = process.Sum(r.cfg.PIDs)
	}
	if err == nil {
		if s.self, err = process.Read(os.Getpid()); errors.Is(err, errors.ErrUnsupported) {
			err = nil
		}
	}
	return s, err
}

// memory shares the growth between two samples among n of unit.
func (r *run) memory(from, to sample, n int, unit string) *Memory {
	if len(r.cfg.PIDs) == 0 {
		return nil
	}
	m := &Memory{Resident: to.broker.Resident, Per: unit}
	if n > 0 {
		m.Growth = float64(to.broker.Resident-from.broker.Resident) / float64(n)
	}
	return m
}
