package broker

import (
	"cmp"
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"time"

	"github.com/holdfast-mqtt/holdfast/internal/base/inspect"
	"github.com/holdfast-mqtt/holdfast/internal/base/packet"
	"github.com/holdfast-mqtt/holdfast/internal/front/consumer"
	"github.com/holdfast-mqtt/holdfast/internal/mqtt/session"
)

// publishPatience is how long a message may wait for room, or for storage.
const publishPatience = 10 * time.Second

// Publish implements [inspect.Messenger].
func (b *Broker) Publish(ctx context.Context, p *packet.Publish) error {
	ctx, cancel := context.WithTimeout(ctx, publishPatience)
	defer cancel()
	err := publishOnce(ctx, b, p)
	switch {
	case err == nil:
		return nil
	case ctx.Err() != nil:
		return inspect.Errorf(inspect.ErrUnavailable,
			"no acknowledgement in %v, so the message may or may not have been published; a queue may be full, or storage behind", publishPatience)
	}
	return apiError(err)
}

func publishOnce(ctx context.Context, hub consumer.Hub, p *packet.Publish) error {
	c, err := connectForAPI(ctx, hub)
	if err != nil {
		return err
	}
	defer c.Close()
	if err := c.Publish(ctx, p); err != nil || p.QoS > 0 {
		return err
	}
	return c.Leave(ctx, "")
}

// connectForAPI connects a clean session for one request, which an operator is not shown.
func connectForAPI(ctx context.Context, hub consumer.Hub) (*consumer.Consumer, error) {
	return consumer.Connect(ctx, hub, consumer.Options{Owner: "api", ClientID: session.APIPrefix + rand.Text(), SkipEarly: true})
}

// apiError gives a consumer's error the kind that decides its HTTP status.
func apiError(err error) error {
	failure, ok := errors.AsType[*consumer.Error](err)
	if !ok || !failure.Code.Failed() {
		return fmt.Errorf("the broker is %w: it ended the connection; try again", inspect.ErrUnavailable)
	}
	why := cmp.Or(failure.Reason, failure.Code.String())
	switch failure.Code {
	case packet.PacketTooLarge:
		return inspect.Errorf(inspect.ErrTooLarge, "%s; send less, or raise limits.max_packet_size", why)
	case packet.NotAuthorized, packet.QuotaExceeded:
		return inspect.Errorf(inspect.ErrRefused, "the broker refused it: %s", why)
	case packet.MalformedPacket, packet.ProtocolError, packet.TopicNameInvalid, packet.TopicFilterInvalid, packet.PayloadFormatInvalid:
		return inspect.Errorf(inspect.ErrInvalid, "%s", why)
	}
	return fmt.Errorf("the broker is %w: %s", inspect.ErrUnavailable, why)
}
