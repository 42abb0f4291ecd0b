package broker

import (
	"cmp"
	"context"
	"fmt"
	"sync"
	"sync/atomic"
	"time"

	"github.com/holdfast-mqtt/holdfast/internal/base/inspect"
	"github.com/holdfast-mqtt/holdfast/internal/base/packet"
	"github.com/holdfast-mqtt/holdfast/internal/base/topic"
	"github.com/holdfast-mqtt/holdfast/internal/front/consumer"
)

// A tail subscribes at QoS 0, which no publisher waits for. When it has had its fill for a
// second, or its viewer is behind, it unsubscribes for a while. So a busy filter costs the
// broker little more than a quiet one, and a slow viewer makes no queue and no drops.
const (
	tailMessages = 100     // the most in a second, and the most that wait for the viewer
	tailBytes    = 1 << 20 // the same; the message that passes it is still shown
	tailRest     = time.Second
	tailIdle     = 10 * time.Second
)

type tail struct {
	consumer *consumer.Consumer
	filter   string
	sights   chan sight              // with room for a gap behind the messages
	waiting  atomic.Int64            // their bytes
	resting  chan context.CancelFunc // ends the rest that follows a gap
}

type sight struct {
	kind string
	*packet.Publish
}

// Tail implements [inspect.Messenger].
func (b *Broker) Tail(ctx context.Context, filter string, visit func(string, *inspect.Message) bool) error {
	if _, _, shared := topic.SplitShared(filter); shared {
		return fmt.Errorf("filter %.80q is %w: a tail would take messages from the group; leave out $share/NAME/", filter, inspect.ErrInvalid)
	}
	c, err := connectForAPI(ctx, b)
	if err != nil {
		return apiError(err)
	}
	t := &tail{consumer: c, filter: filter, sights: make(chan sight, tailMessages+1), resting: make(chan context.CancelFunc, 1)}
	var reading sync.WaitGroup
	defer reading.Wait()
	defer c.Close()
	var ended error
	reading.Go(func() {
		defer close(t.sights)
		ended = t.watch(ctx)
	})
	for {
		s, open := sight{kind: inspect.TailIdle}, true
		select {
		case s, open = <-t.sights:
		case <-time.After(tailIdle):
		}
		if !open {
			return apiError(ended)
		}
		var m *inspect.Message
		if p := s.Publish; p != nil {
			m = &inspect.Message{Topic: p.Topic, Retain: p.Retain, Props: p.Props, Payload: p.Payload}
			t.waiting.Add(-int64(p.Size(packet.V5)))
		}
		if !visit(s.kind, m) {
			return nil
		}
		if s.kind == inspect.TailGap {
			select {
			case <-time.After(tailRest):
				endRest := <-t.resting
				endRest()
			case <-ctx.Done():
			}
		}
	}
}

// watch reads the connection to its end, and never waits for the viewer.
func (t *tail) watch(ctx context.Context) error {
	for first := true; ; first = false {
		if err := t.consumer.Subscribe(ctx, t.filter, packet.RetainedNever|packet.RetainAsPublished); err != nil {
			return err
		}
		if first {
			t.sights <- sight{kind: inspect.TailSubscribed}
		}
		if err := t.takeFill(ctx); err != nil {
			return err
		}
		if err := t.rest(ctx); err != nil {
			return err
		}
	}
}

// takeFill passes messages to the viewer until one comes that would be too many.
func (t *tail) takeFill(ctx context.Context) error {
	var since time.Time
	var messages, bytes int
	for {
		batch, err := t.consumer.Receive(ctx, tailMessages)
		if err != nil {
			return err
		}
		if time.Since(since) >= time.Second {
			since, messages, bytes = time.Now(), 0, 0
		}
		for _, p := range batch {
			if max(messages, len(t.sights)) >= tailMessages || max(int64(bytes), t.waiting.Load()) >= tailBytes {
				return nil
			}
			size := p.Size(packet.V5)
			messages++
			bytes += size
			t.waiting.Add(int64(size))
			t.sights <- sight{kind: inspect.TailMessage, Publish: p}
		}
	}
}

// rest unsubscribes, and discards what was on its way, until the viewer is past the gap.
func (t *tail) rest(ctx context.Context) error {
	resting, endRest := context.WithCancel(ctx)
	defer endRest()
	t.resting <- endRest
	t.sights <- sight{kind: inspect.TailGap}
	if err := t.consumer.Unsubscribe(ctx, t.filter); err != nil {
		return err
	}
	for {
		if _, err := t.consumer.Receive(resting, tailMessages); err != nil {
			return cmp.Or(t.consumer.Err(), ctx.Err()) // nil if only the rest has ended
		}
	}
}
