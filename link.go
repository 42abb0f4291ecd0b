package holdfast

import (
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"math"
	"net"
	"strings"
	"unicode/utf8"

	"github.com/holdfast-mqtt/holdfast/internal/auth"
	"github.com/holdfast-mqtt/holdfast/internal/packet"
	"github.com/holdfast-mqtt/holdfast/internal/session"
)

var errClosed = fmt.Errorf("the broker or the subscription is closed: %w", net.ErrClosed)

var errRestarting = errors.New("the broker is restarting, as its storage failed; try again")

// window is the most deliveries in flight on a link. Each has room for its answer, so
// taking one never waits for a broker that is itself waiting to be read.
const window = 256

// A link is a clean MQTT 5 session of the program's own. Going through the protocol
// gives the program the guarantees of any client. A link has one user at a time, and
// anyone may close it.
type link struct {
	conn     net.Conn
	incoming chan packet.Packet
	outgoing chan []byte
	alive    context.Context // its cause says why the link ended
	end      context.CancelCauseFunc
}

func (b *Broker) connect(ctx context.Context) (*link, error) {
	node, err := b.nodes.current(ctx)
	if err != nil {
		return nil, err
	}
	conn, err := node.Dial(auth.Peer{Remote: "program", Internal: true})
	if err != nil && b.open.Err() == nil {
		return nil, errRestarting
	}
	if err != nil {
		return nil, errClosed
	}
	l := &link{conn: conn, incoming: make(chan packet.Packet), outgoing: make(chan []byte, window)}
	l.alive, l.end = context.WithCancelCause(context.Background())
	unwatch := context.AfterFunc(b.open, l.close)
	context.AfterFunc(l.alive, func() { unwatch(); conn.Close() })
	go l.read(b.open)
	go l.write()

	answer, err := l.ask(ctx, &packet.Connect{
		Version: packet.V5, ClientID: session.ProgramPrefix + rand.Text(), CleanStart: true,
		Props: packet.Props(nil).AddInt(packet.ReceiveMaximum, window),
	})
	if ack, ok := answer.(*packet.Connack); ok {
		err = refusal("the connection", ack.Code, ack.Props)
	}
	if err != nil {
		l.close()
		return nil, err
	}
	return l, nil
}

func (l *link) close() { l.end(errClosed) }

// read holds one packet at a time. What is behind it waits in the broker's queue.
func (l *link) read(open context.Context) {
	for in := packet.NewReader(l.conn, packet.V5); ; {
		p, err := in.Read()
		if open.Err() != nil { // the broker's goodbye can overtake the news of Close
			l.close()
			return
		}
		if err != nil {
			l.end(fmt.Errorf("the broker ended the connection: %w", err))
			return
		}
		if goodbye, ok := p.(*packet.Disconnect); ok {
			l.end(fmt.Errorf("the broker ended the connection: %s", reason(goodbye.Code, goodbye.Props)))
			return
		}
		select {
		case l.incoming <- p:
		case <-l.alive.Done():
			return
		}
	}
}

func (l *link) write() {
	for {
		select {
		case p := <-l.outgoing:
			_, _ = l.conn.Write(p) // fails only if the link has ended, and read learns why
		case <-l.alive.Done():
			return
		}
	}
}

func (l *link) send(p packet.Packet) {
	select {
	case l.outgoing <- p.Append(nil, packet.V5):
	case <-l.alive.Done():
	}
}

func (l *link) receive(ctx context.Context) (packet.Packet, error) {
	select {
	case p := <-l.incoming:
		return p, nil
	case <-l.alive.Done():
		return nil, context.Cause(l.alive)
	case <-ctx.Done():
		return nil, ctx.Err()
	}
}

// ask sends packets and returns the next to arrive. If ctx ends first, so does the link,
// as the answer would be taken for that of the next question.
func (l *link) ask(ctx context.Context, packets ...packet.Packet) (packet.Packet, error) {
	for _, p := range packets {
		l.send(p)
	}
	answer, err := l.receive(ctx)
	if err != nil {
		l.end(err)
	}
	return answer, err
}

// refusal returns nil unless the code is one of failure.
func refusal(what string, code packet.Code, props packet.Props) error {
	if !code.Failed() {
		return nil
	}
	return fmt.Errorf("the broker refused %s: %s", what, reason(code, props))
}

func reason(code packet.Code, props packet.Props) string {
	if text, ok := props.Find(packet.ReasonString); ok {
		return fmt.Sprintf("%v: %s", code, text.Bytes)
	}
	return code.String()
}

// checkText refuses what MQTT cannot carry as a topic or a filter (1.5.4).
func checkText(what, text string) error {
	if len(text) > math.MaxUint16 || !utf8.ValidString(text) || strings.ContainsRune(text, 0) {
		return fmt.Errorf("%s must be UTF-8 without NUL, of at most %d bytes", what, math.MaxUint16)
	}
	return nil
}
