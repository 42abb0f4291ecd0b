package holdfast

import (
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"net"

	"github.com/holdfast-mqtt/holdfast/internal/front/consumer"
	"github.com/holdfast-mqtt/holdfast/internal/mqtt/session"
)

var (
	errClosed     = fmt.Errorf("the broker is closed: %w", net.ErrClosed)
	errRestarting = errors.New("the broker is restarting, as its storage failed; try again")
)

// connect opens a clean session of the program's own, which ends with the broker.
func (b *Broker) connect(ctx context.Context) (*consumer.Consumer, error) {
	node, err := b.nodes.current(ctx)
	switch {
	case err != nil:
		return nil, err
	case b.open.Err() != nil:
		return nil, errClosed
	case !node.Running():
		return nil, errRestarting
	}
	return consumer.Connect(ctx, node, consumer.Options{Owner: "program", ClientID: session.ProgramPrefix + rand.Text(), Lifetime: b.open})
}
