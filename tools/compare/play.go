package main

import (
	"context"
	"errors"
	"fmt"
	"io"
	"strings"
	"time"

	"github.com/holdfast-mqtt/holdfast/internal/app/bench"
)

const (
	// clusterTries is how often a peer's cluster is tried: on one core, NATS now and
	// then times out as it makes a consumer. Everything else gets one try.
	clusterTries = 3
	// overtime is how much longer than is measured a run may take before it is given up.
	overtime = 3 * time.Minute
	// peerTimeout is how long a peer may keep a client waiting, so that one which is slow
	// to make or remove sessions still gets its figure. Holdfast has the usual 10 s.
	peerTimeout = time.Minute
)

// match is a row and those who take part in it, Holdfast first.
type match struct {
	row
	entrants []*entrant
}

// run is one measurement of an entrant.
type run struct {
	*bench.Result
	idleShare float64 // of a core, for the busiest node of a cluster with no clients
}

// play runs all the rounds. It fails only if it is interrupted.
func play(ctx context.Context, o options, matches []match, progress io.Writer) error {
	for round := range o.rounds {
		for _, m := range matches {
			for turn := range m.entrants {
				e := m.entrants[(turn+round)%len(m.entrants)]
				if e.failure != nil || e.slow || m.once && round > 0 {
					continue
				}
				began := time.Now()
				e.takeTurn(ctx, o, m.row)
				if ctx.Err() != nil {
					return context.Cause(ctx)
				}
				fmt.Fprintf(progress, "round %d of %d  %-16s %-9s %3.0f s  %s\n", round+1, o.rounds, m.name, e.name, time.Since(began).Seconds(), e.headline(m.row))
			}
		}
	}
	return nil
}

func (e *entrant) takeTurn(ctx context.Context, o options, r row) {
	result, err := e.measure(ctx, o, r)
	for try := 1; err != nil && e.rival() && r.setup == threeNodes && try < clusterTries && ctx.Err() == nil; try++ {
		result, err = e.measure(ctx, o, r)
	}
	if e.failure = err; err == nil {
		e.runs = append(e.runs, result)
	}
}

// measure runs a row's load on a fresh broker.
func (e *entrant) measure(ctx context.Context, o options, r row) (result run, err error) {
	limit := 2*(o.Warmup+o.Duration) + overtime
	ctx, cancel := context.WithTimeoutCause(ctx, limit, fmt.Errorf("the run had not ended after %v", limit))
	defer cancel()
	broker, err := e.start(ctx)
	if err != nil {
		return result, err
	}
	stop := broker.Stop
	if !e.ours() {
		stop = broker.Discard
	}
	defer func() { err = errors.Join(err, stop()) }()

	if r.idle {
		if result.idleShare, err = idleShare(ctx, o, broker); err != nil {
			return result, err
		}
	}
	began := time.Now()
	args := e.benchArgs
	if r.mqtt5 {
		args = append([]string{"--protocol-version", "5"}, args...)
	}
	if e.rival() {
		args = append([]string{"--timeout", peerTimeout.String()}, args...)
	}
	if result.Result, err = o.Load(ctx, broker.Nodes, r.shape, args...); err != nil {
		return result, broker.Explain(err)
	}
	if result.Delivery != nil && result.Delivery.Messages == 0 {
		return result, errors.New("it delivered nothing in the measured time; use a longer -duration")
	}
	// Holdfast's ratio on three nodes has no other peer, so that one is waited for.
	e.slow = e.rival() && r.setup != threeNodes && time.Since(began) > o.Warmup+o.Duration+o.patience
	if e.verify != nil {
		err = e.verify(ctx, broker)
	}
	return result, err
}

// headline describes the last run.
func (e *entrant) headline(r row) string {
	if e.failure != nil {
		return "failed: " + firstLine(e.failure)
	}
	last := e.runs[len(e.runs)-1]
	var parts []string
	for _, f := range r.figures {
		text := f.show(f.read(last))
		if f.phase != nil {
			text += fmt.Sprintf(" per CPU-second, %s a second", bench.Count(f.phase(last).PerSecond))
		}
		parts = append(parts, text)
	}
	return strings.Join(parts, "; ")
}

func firstLine(err error) string {
	line, _, _ := strings.Cut(err.Error(), "\n")
	return line
}
