package holdfast

import (
	"context"

	"github.com/holdfast-mqtt/holdfast/internal/front/consumer"
)

// Subscription is a clean session with one filter. Its messages wait in a queue of the
// broker's, under the queues.* settings, and end with it. So by default one that is not
// read slows the publishers, and is ended after queues.stall_timeout.
type Subscription struct {
	consumer *consumer.Consumer
}

// Subscribe returns once every later message that matches the filter will be received.
// The retained ones are received too. No ACL applies, and the filter may be shared,
// like "$share/workers/jobs/#". The context bounds only this call.
func (b *Broker) Subscribe(ctx context.Context, filter string) (*Subscription, error) {
	c, err := b.connect(ctx)
	if err != nil {
		return nil, err
	}
	const upToQoS2 = 2
	if err := c.Subscribe(ctx, filter, upToQoS2); err != nil {
		c.Close()
		return nil, err
	}
	return &Subscription{consumer: c}, nil
}

// Next waits for a message, acknowledges it, and hands it over. Calls must not overlap.
// After an error of ctx, Next may be called again. Any other error is for good: the
// subscription or the broker was closed, or the broker ended it, and the error says why.
func (s *Subscription) Next(ctx context.Context) (Message, error) {
	batch, err := s.consumer.Receive(ctx, 1)
	if err != nil {
		return Message{}, err
	}
	p := batch[0]
	s.consumer.Acknowledge(p)
	return Message{Topic: string(p.Topic), Payload: p.Payload, QoS: p.QoS, Retain: p.Retain}, nil
}

// Close ends the subscription, and fails a waiting Next with [net.ErrClosed].
func (s *Subscription) Close() { s.consumer.Close() }
