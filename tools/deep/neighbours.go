package main

import (
	"context"
	"errors"
	"fmt"
	"os"
	"slices"
	"time"

	"golang.org/x/sync/errgroup"

	"github.com/holdfast-mqtt/holdfast/internal/app/bench"
	"github.com/holdfast-mqtt/holdfast/tools/internal/tool"
)

// neighbours measures a persistent pair on three brokers with the same settings:
// one with no other queue, one with a deep queue, and one with a full queue whose
// publisher waits. They take turns, so that the machine's moods fall on all alike.
func neighbours(ctx context.Context, o *options, t *table) error {
	backlog := max(o.scaled(1_000_000), window)
	limit := backlog + 1
	settings := []string{fmt.Sprintf("queues.max_messages=%d", limit)}
	s := newSeries("backlog", 1, smallPayload)
	return o.withBroker(ctx, settings, func(alone *broker) error {
		return o.withBroker(ctx, settings, func(behind *broker) error {
			return o.withBroker(ctx, settings, func(full *broker) error {
				if _, err := behind.fill(s, 1, backlog); err != nil {
					return err
				}
				release, err := overfill(full, s, limit)
				if err != nil {
					return err
				}
				rates, err := takeTurns(o, alone, behind, full)
				if err != nil {
					return err
				}
				t.note("A persistent pair alone", describeRates(rates[0]))
				for i, where := range []string{"a queue that is " + count(backlog) + " behind", "a full queue and its waiting publisher"} {
					share := rates[i+1].Median() / rates[0].Median()
					t.note("Beside "+where, describeRates(rates[i+1]))
					t.judge("Against the pair alone", percent(share), "at least 80%", share >= 0.8)
				}
				if _, err := behind.drain(s, 0, backlog); err != nil {
					return err
				}
				released, err := release()
				if err == nil {
					t.checked(backlog + released + len(rates)*(o.rounds+1)*o.scaled(turnMessages))
				}
				return err
			})
		})
	})
}

// overfill fills a queue to its limit, and offers it a window more. Release checks
// that the publisher is still waiting, drains the queue, and returns how many
// messages came.
func overfill(b *broker, s *series, limit int) (release func() (int, error), err error) {
	if err := b.enrol(s, 1); err != nil {
		return nil, err
	}
	c, err := connect(b.ctx, b.Address, "waiting")
	if err != nil {
		return nil, err
	}
	if err := c.offer(s, limit+c.window/2); err != nil {
		return nil, err
	}
	if err := c.awaitAcks(c.sent - limit); err != nil {
		return nil, err
	}
	return func() (int, error) {
		// The deadline is set on the socket, and read past the client, which would renew it.
		if err := c.Socket.SetReadDeadline(time.Now().Add(sampleEvery)); err != nil {
			return 0, err
		}
		if _, err := c.Socket.Read(make([]byte, 1)); c.In.Buffered() > 0 || !errors.Is(err, os.ErrDeadlineExceeded) {
			return 0, errors.New("the publisher to the full queue was not kept waiting")
		}
		if _, err := b.drain(s, 0, c.sent); err != nil {
			return 0, err
		}
		return c.sent, c.awaitAcks(0)
	}, nil
}

// turnMessages is how many messages a pair passes in one turn.
const turnMessages = 500_000

// takeTurns returns, for each broker, the rates of a pair. A first round
// warms the brokers up, and is not counted.
func takeTurns(o *options, brokers ...*broker) ([]tool.Rounds, error) {
	s, rates := newSeries("pair", 1, smallPayload), make([]tool.Rounds, len(brokers))
	for round := range o.rounds + 1 {
		for turn := range brokers {
			i := (round + turn) % len(brokers)
			rate, err := pairRate(brokers[i], s, o.scaled(turnMessages))
			if err != nil {
				return nil, err
			}
			if round > 0 {
				rates[i] = append(rates[i], rate)
			}
		}
	}
	return rates, nil
}

func pairRate(b *broker, s *series, n int) (rate float64, err error) {
	err = b.visit(subscriberID(s, 0), func(sub *client) error {
		if err := sub.subscribe(s.topic(0)); err != nil {
			return err
		}
		return b.visit(s.name+"-publisher", func(pub *client) (err error) {
			rate, err = rateOf(n, func() error {
				var both errgroup.Group
				both.Go(func() error { return pub.publish(s, n) })
				both.Go(func() error { return sub.receive(s, 0, n) })
				return both.Wait()
			})
			return err
		})
	})
	return rate, err
}

func describeRates(rates tool.Rounds) string {
	return fmt.Sprintf("%s (%s to %s)", perSecond(rates.Median()), bench.Count(slices.Min(rates)), bench.Count(slices.Max(rates)))
}
