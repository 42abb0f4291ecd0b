package main

import (
	"context"
	"fmt"
	"math/rand/v2"
	"time"
)

// period is the time between two messages of a client, in the steady stage.
const period = time.Minute

// stage is something that some clients do. It is over once they are owed nothing.
type stage struct {
	name    string
	clients int
	// begin, unless nil, is done by them all first. Then each does act.
	begin, act func(client int32)
	// over is the time through which the acts are spread, or zero if they come at once.
	over time.Duration
	// remaining, unless nil, counts what else the stage waits for.
	remaining func() int
}

func stages(f *fleet, o options) []stage {
	all := len(f.clients)
	moveAndPublish := func(i int32) {
		c := &f.clients[i]
		c.node = (c.node + 1) % uint8(o.nodes)
		f.publish(i)
		f.connect(i)
	}
	open := func() (n int) {
		for _, h := range f.driver.hubs {
			n += h.Server.Open()
		}
		return n
	}
	return []stage{
		{name: "connect", clients: all, act: f.connect},
		{name: "subscribe", clients: all, act: f.subscribe},
		{name: "steady", clients: int(float64(all) * o.steady.Seconds() / period.Seconds()), act: f.publish, over: o.steady},
		{name: "reconnect", clients: all, begin: f.cut, act: moveAndPublish},
		{name: "leave", clients: all, act: f.cut, remaining: open},
	}
}

// shuffle keeps a stage from meeting the clients in the order of their memory, or of their keys on disk.
func (f *fleet) shuffle() {
	rand.Shuffle(len(f.order), func(i, j int) { f.order[i], f.order[j] = f.order[j], f.order[i] })
}

// pollEvery is how often clients that have been sent nothing look at the time.
const pollEvery = 5 * time.Millisecond

// play runs a stage to its end, and checks that nothing is lost.
func (f *fleet) play(ctx context.Context, s stage, patience time.Duration) error {
	began := time.Now()
	f.shuffle()
	for i := 0; s.begin != nil && i < s.clients; i++ {
		s.begin(f.order[i])
	}
	ticker := time.NewTicker(pollEvery)
	defer ticker.Stop()
	acted, lastOwed, movedAt := 0, 0, began
	for {
		due := s.clients
		if passed := time.Since(began); passed < s.over {
			due = int(float64(s.clients) * passed.Seconds() / s.over.Seconds())
		}
		for ; acted < due; acted++ {
			s.act(f.order[acted])
		}
		f.driver.poll(f.read, f.lose)
		f.tick()
		f.driver.flush()

		owed := f.owed() + s.clients - acted
		if s.remaining != nil {
			owed += s.remaining()
		}
		if owed != lastOwed {
			lastOwed, movedAt = owed, time.Now()
		}
		switch {
		case f.fault != nil:
			return f.fault
		case owed == 0:
			return f.audit()
		case time.Since(movedAt) > patience:
			return fmt.Errorf("no progress for %v, with %d CONNACKs, %d SUBACKs, %d PUBACKs and %d messages missing",
				patience, f.unwelcomed, f.unsubscribed, f.unacked, f.undelivered)
		}
		select {
		case <-f.driver.arrived:
		case <-ticker.C:
		case <-ctx.Done():
			return fmt.Errorf("interrupted after %v, with %d clients not connected and %d messages to come",
				time.Since(began).Round(time.Second), f.unwelcomed, f.undelivered)
		}
	}
}
