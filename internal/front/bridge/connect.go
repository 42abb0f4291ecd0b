package bridge

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"math"
	"time"

	"github.com/holdfast-mqtt/holdfast/internal/base/config"
	"github.com/holdfast-mqtt/holdfast/internal/base/packet"
	"github.com/holdfast-mqtt/holdfast/internal/front/consumer"
	"github.com/holdfast-mqtt/holdfast/internal/mqtt/writer"
	"github.com/holdfast-mqtt/holdfast/internal/storage/shard"
)

// manner is how a remote is spoken to.
type manner byte

const (
	mqtt5   manner = iota + 1
	private        // MQTT 3.1.1, with the bit that asks for No Local and Retain As Published
	plain          // MQTT 3.1.1, in which what is published comes back
)

// connectPatience bounds each of the two handshakes.
const connectPatience = 20 * time.Second

// terms are what a broker takes.
type terms struct {
	window    int
	maxQoS    byte
	maxPacket int
	retain    bool
}

// remote is a connection that the remote has accepted.
type remote struct {
	*wire
	terms
	manner    manner
	resumed   bool // it had the session
	keeps     bool // it will keep it
	keepAlive time.Duration
}

// connect opens the remote connection, and then the local one.
func (b *bridge) connect(ctx context.Context) (*link, error) {
	r, err := b.connectRemote(ctx)
	if err != nil {
		return nil, err
	}
	if !r.resumed {
		clear(b.granted)
	}
	if b.qos2.stage == lacking {
		r.maxQoS = min(r.maxQoS, 1)
	}
	// QoS 2 needs both sessions to outlive the connection. Without that it can lose messages.
	out := r.terms
	if out.maxQoS = min(out.maxQoS, max(b.out.maxQoS(), 1)); !r.keeps || b.hub.Router.Disk == nil {
		out.maxQoS = min(out.maxQoS, 1)
	}
	window := b.MaxInflight
	if out.maxQoS == 2 {
		if r.manner != mqtt5 {
			out.window = min(out.window, writer.OldQoS2Window)
		}
		window = out.window // only the hub knows how many await PUBCOMP
	}
	here, err := b.connectLocal(ctx, window)
	if err != nil {
		b.dismiss(r)
		return nil, err
	}
	if b.maxPacket != 0 && r.maxPacket > b.maxPacket {
		b.hub.Residents.Retry(b.id, shard.TooLarge)
	}
	b.maxPacket = r.maxPacket
	return newLink(b, here, r, out), nil
}

func (b *bridge) connectLocal(ctx context.Context, window int) (local, error) {
	patient, cancel := handshakeContext(ctx)
	defer cancel()
	conn, err := consumer.Open(patient, b.hub, consumer.Options{Owner: "bridge", ClientID: b.id, Persistent: true, Window: uint16(window)})
	if err == nil {
		return local{Conn: conn}, nil
	}
	if patient.Err() != nil {
		err = fmt.Errorf("it was not accepted within %v", connectPatience)
	}
	return local{}, localError(err)
}

// handshakeContext bounds the wait for a broker to accept a connection. It outlasts ctx by a
// moment, so that a broker which is about to answer can be left in order.
func handshakeContext(ctx context.Context) (context.Context, context.CancelFunc) {
	patient, cancel := context.WithCancel(context.WithoutCancel(ctx))
	patience := time.AfterFunc(connectPatience, cancel)
	unwatch := context.AfterFunc(ctx, func() { patience.Reset(farewell) })
	return patient, func() {
		unwatch()
		patience.Stop()
		cancel()
	}
}

func (b *bridge) connectRemote(ctx context.Context) (*remote, error) {
	switch {
	case b.ProtocolVersion == config.MQTT5:
		r, err := b.connectAs(ctx, mqtt5)
		if refusedVersion(err) {
			err = fmt.Errorf("%w; set protocol_version: 3.1.1", err)
		}
		return r, err
	case !b.TryPrivate:
		return b.connectAs(ctx, plain)
	}
	r, err := b.connectAs(ctx, private)
	switch {
	case refusedVersion(err):
		return b.connectAs(ctx, plain)
	case hungUp(err) && !b.privateWorks:
		r, err = b.connectAfterHangup(ctx)
	}
	b.privateWorks = b.privateWorks || err == nil && r.manner == private
	return r, err
}

// connectAfterHangup follows a private CONNECT that got no word. Some brokers refuse a
// protocol level so; but so does a proxy whose broker is away, and may be back by now.
func (b *bridge) connectAfterHangup(ctx context.Context) (*remote, error) {
	probe, err := b.connectAs(ctx, plain)
	if err != nil {
		return nil, err
	}
	if b.dismiss(probe); !probe.resumed {
		clear(b.granted)
	}
	r, err := b.connectAs(ctx, private)
	if hungUp(err) || refusedVersion(err) {
		r, err = b.connectAs(ctx, plain)
	}
	if err == nil {
		r.resumed = r.resumed && probe.resumed
	}
	return r, err
}

// dismiss ends a connection that no link will use. Merely to close it would cost exactly
// once: a Mosquitto that fails to write a PUBREL again goes back to its PUBLISH.
func (b *bridge) dismiss(r *remote) {
	r.start()
	r.leave(&b.record.in)
}

func hungUp(err error) bool {
	end, ok := errors.AsType[*ending](err)
	return ok && end.silent()
}

func refusedVersion(err error) bool {
	end, ok := errors.AsType[*ending](err)
	return ok && end.code == packet.UnsupportedProtocolVersion
}

func (b *bridge) connectAs(ctx context.Context, how manner) (*remote, error) {
	credentials := b.credentials.Load()
	dialing, cancel := context.WithTimeout(ctx, connectPatience)
	defer cancel()
	conn, err := b.endpoint.Dial(dialing, credentials.tls)
	if err != nil {
		return nil, err
	}
	hello := &packet.Connect{
		Version: packet.V311, Bridge: how == private, ClientID: b.remoteID, Password: credentials.password,
		CleanStart: b.CleanStart, KeepAlive: uint16(b.KeepAlive / time.Second),
	}
	if b.Username != "" {
		hello.Username = []byte(b.Username)
	}
	var expiry uint32
	if !b.CleanStart {
		expiry = cmp.Or(uint32(b.SessionExpiry/time.Second), shard.NeverExpires)
	}
	if how == mqtt5 {
		hello.Version = packet.V5
		hello.Props = hello.Props.AddInt(packet.SessionExpiry, expiry).AddInt(packet.ReceiveMaximum, uint32(b.MaxInflight))
	}
	s := newWire(conn, hello.Version, int(b.hub.Router.Limits.MaxPacketSize))
	ack, err := s.greet(ctx, hello)
	if err != nil {
		return nil, err
	}
	says := ack.Props.Int
	return &remote{
		wire: s, manner: how, resumed: ack.SessionPresent, keeps: says(packet.SessionExpiry, expiry) > 0,
		keepAlive: cmp.Or(time.Duration(says(packet.ServerKeepAlive, 0))*time.Second, b.KeepAlive),
		terms: terms{
			window:    min(b.MaxInflight, int(says(packet.ReceiveMaximum, math.MaxUint16))),
			maxQoS:    byte(says(packet.MaximumQoS, 2)),
			maxPacket: int(min(says(packet.MaximumPacketSize, packet.MaxSize), cmp.Or(uint32(b.MaxPacketSize), packet.MaxSize))),
			retain:    b.Retain && says(packet.RetainAvailable, 1) == 1,
		},
	}, nil
}

// greet sends a CONNECT and reads its CONNACK. If it fails, the connection is closed.
func (s *wire) greet(ctx context.Context, hello *packet.Connect) (*packet.Connack, error) {
	patient, cancel := handshakeContext(ctx)
	defer cancel()
	keepOpen := context.AfterFunc(patient, func() { s.conn.Close() })
	_, _ = s.conn.Write(hello.Append(nil, s.version)) // the read reports a failure, and any alert of TLS
	p, err := s.reader.next()
	ack, ok := p.(*packet.Connack)
	switch {
	case !keepOpen():
		return nil, fmt.Errorf("%s sent no CONNACK within %v", s.name(), connectPatience)
	case err != nil:
		err = s.broken(err)
	case !ok:
		err = fmt.Errorf("%s did not answer with CONNACK", s.name())
	case ack.Code.Failed():
		err = &ending{did: "refused the connection", code: ack.Code, detail: reasonOf(ack.Props)}
	default:
		return ack, nil
	}
	s.conn.Close()
	return nil, err
}
