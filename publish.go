package holdfast

import (
	"context"
	"fmt"
	"sync"

	"github.com/holdfast-mqtt/holdfast/internal/base/packet"
	"github.com/holdfast-mqtt/holdfast/internal/front/consumer"
)

// Message is an MQTT message.
type Message struct {
	Topic   string
	Payload []byte
	// QoS is 0, 1 or 2. Only 1 and 2 are stored for persistent sessions, as a rule.
	QoS byte
	// Retain keeps a message for later subscribers. On one that is received, it says
	// that the message was kept so.
	Retain bool
}

// Publish sends a message as a client would, but that no ACL or rate limit applies.
// At QoS 1 and 2 it returns nil once the message is as safe as persistence.mode
// promises, and it waits while a queue is full. The payload is copied.
//
// If ctx ends or the broker is closed first, the message may or may not be delivered.
// Up to 64 calls are under way at once, and share writes and syncs; more wait.
func (b *Broker) Publish(ctx context.Context, m Message) error {
	p := &packet.Publish{Topic: []byte(m.Topic), Payload: m.Payload, QoS: m.QoS, Retain: m.Retain}
	if err := consumer.CheckMessage(p); err != nil {
		return err
	}
	if size := p.Size(packet.V5); size > b.maxPacket {
		return fmt.Errorf("the message makes a packet of %d bytes, and limits.max_packet_size is %d", size, b.maxPacket)
	}
	c, err := b.publishers.take(ctx, b.connect)
	if err != nil {
		return err
	}
	defer b.publishers.give(c)
	return c.Publish(ctx, p)
}

const maxPublishers = 64

// publishers lends each call a connection of its own. A connection's messages are routed in
// order, so on a shared one, a message for a full queue would hold up all the others.
type publishers struct {
	lent chan struct{}

	mu   sync.Mutex
	idle []*consumer.Consumer // a stack, so that calls that do not overlap use one connection
}

func newPublishers() *publishers { return &publishers{lent: make(chan struct{}, maxPublishers)} }

func (p *publishers) take(ctx context.Context, connect func(context.Context) (*consumer.Consumer, error)) (*consumer.Consumer, error) {
	if err := ctx.Err(); err != nil {
		return nil, err
	}
	select {
	case p.lent <- struct{}{}:
	case <-ctx.Done():
		return nil, ctx.Err()
	}
	if c := p.pop(); c != nil {
		return c, nil
	}
	c, err := connect(ctx)
	if err != nil {
		<-p.lent
	}
	return c, err
}

// pop discards the connections that have ended.
func (p *publishers) pop() *consumer.Consumer {
	p.mu.Lock()
	defer p.mu.Unlock()
	for len(p.idle) > 0 {
		c := p.idle[len(p.idle)-1]
		p.idle = p.idle[:len(p.idle)-1]
		if c.Err() == nil {
			return c
		}
	}
	return nil
}

func (p *publishers) give(c *consumer.Consumer) {
	p.mu.Lock()
	p.idle = append(p.idle, c)
	p.mu.Unlock()
	<-p.lent
}
