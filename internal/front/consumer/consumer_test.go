package consumer_test

import (
	"context"
	"errors"
	"io"
	"net"
	"slices"
	"strconv"
	"strings"
	"testing"
	"time"

	"github.com/cockroachdb/pebble/v2/vfs"

	. "github.com/holdfast-mqtt/holdfast/internal/app/backup/backuptest" //nolint:revive // the tests read as scripts
	"github.com/holdfast-mqtt/holdfast/internal/base/inspect"
	"github.com/holdfast-mqtt/holdfast/internal/base/packet"
	"github.com/holdfast-mqtt/holdfast/internal/front/consumer"
	"github.com/holdfast-mqtt/holdfast/internal/mqtt/auth"
	"github.com/holdfast-mqtt/holdfast/internal/mqtt/delivery"
	"github.com/holdfast-mqtt/holdfast/internal/storage/shard"
)

var (
	clean = consumer.Options{Owner: "test", ClientID: "clean"}
	// stored is a resident's session, since only those may name the reason for a refusal.
	stored = consumer.Options{Owner: "test", ClientID: delivery.BridgePrefix + "test", Persistent: true}
)

func patient(t *testing.T) context.Context {
	ctx, cancel := context.WithTimeout(t.Context(), time.Minute)
	t.Cleanup(cancel)
	return ctx
}

func connect(t *testing.T, hub consumer.Hub, opts consumer.Options) *consumer.Consumer {
	t.Helper()
	c, err := consumer.Connect(patient(t), hub, opts)
	Must(t, err)
	t.Cleanup(c.Close)
	return c
}

func subscribe(t *testing.T, hub consumer.Hub, opts consumer.Options) *consumer.Consumer {
	t.Helper()
	c := connect(t, hub, opts)
	Must(t, c.Subscribe(patient(t), "t", 2))
	return c
}

func message(qos byte, payload string) *packet.Publish {
	return &packet.Publish{Topic: []byte("t"), QoS: qos, Payload: []byte(payload)}
}

func publish(t *testing.T, hub consumer.Hub, qos byte, payloads ...string) {
	t.Helper()
	c := connect(t, hub, consumer.Options{ClientID: "publisher"})
	for _, payload := range payloads {
		Must(t, c.Publish(patient(t), message(qos, payload)))
	}
	Must(t, c.Leave(patient(t), ""))
}

// expect receives messages with these payloads, and answers none.
func expect(t *testing.T, c *consumer.Consumer, payloads ...string) (got []*packet.Publish) {
	t.Helper()
	for len(got) < len(payloads) {
		batch, err := c.Receive(patient(t), len(payloads)-len(got))
		Must(t, err)
		got = append(got, batch...)
	}
	for i, m := range got {
		if string(m.Payload) != payloads[i] {
			t.Fatalf("message %d is %.20q, want %q", i, m.Payload, payloads[i])
		}
	}
	return got
}

func failure(t *testing.T, err error) *consumer.Error {
	t.Helper()
	e, ok := errors.AsType[*consumer.Error](err)
	if !ok {
		t.Fatalf("got %v, want a consumer's error", err)
	}
	return e
}

func TestEachQoSFlowsThroughASmallWindow(t *testing.T) {
	b := Start(t, vfs.NewMem())
	opts := clean
	opts.Window = 2
	c := subscribe(t, b, opts)
	for qos := range byte(3) {
		payloads := strings.Fields("a b c d e f g")
		publish(t, b, qos, payloads...)
		for _, payload := range payloads {
			m := expect(t, c, payload)[0]
			if m.QoS != qos {
				t.Fatalf("a message of QoS %d came at %d", qos, m.QoS)
			}
			c.Acknowledge(m)
		}
	}
	Must(t, c.Unsubscribe(patient(t), "t"))
	publish(t, b, 1, "unwanted")
	Must(t, c.Subscribe(patient(t), "t", 1))
	publish(t, b, 1, "wanted")
	expect(t, c, "wanted")
}

func TestWhatIsNotAcknowledgedComesAgain(t *testing.T) {
	b := Start(t, vfs.NewMem())
	c := subscribe(t, b, stored)
	publish(t, b, 1, "a", "b", "c", "d")
	batch := expect(t, c, "a", "b", "c", "d")
	c.Acknowledge(batch[:2]...)
	Must(t, c.Leave(patient(t), ""))
	if queue := b.Queue(stored.ClientID); !slices.Equal(queue, []string{"c", "d"}) {
		t.Fatalf("the queue holds %q", queue)
	}
	expect(t, connect(t, b, stored), "c", "d")
}

func TestARefusedMessageIsSetAside(t *testing.T) {
	for _, qos := range []byte{1, 2} {
		b := Start(t, vfs.NewMem())
		c := subscribe(t, b, stored)
		publish(t, b, qos, "bad")
		c.Refuse(expect(t, c, "bad")[0], shard.TooLarge, "a far side's\x00words \xff"+strings.Repeat("!", 1<<16))
		Must(t, c.Leave(patient(t), ""))
		var dead []inspect.DeadLetter
		Must(t, b.BrowseDead(t.Context(), stored.ClientID, 0, func(m *inspect.Message) bool {
			dead = append(dead, *m.DeadLetter)
			return true
		}))
		if len(dead) != 1 || dead[0].Reason != shard.TooLarge.String() || !strings.HasPrefix(dead[0].Detail, "a far side's words ?!") {
			t.Fatalf("at QoS %d the dead letters are %+v", qos, dead)
		}
		if queue := b.Queue(stored.ClientID); len(queue) > 0 {
			t.Errorf("the queue still holds %q", queue)
		}
	}
}

func TestARefusalLeavesTheConnectionUsable(t *testing.T) {
	c := connect(t, Start(t, vfs.NewMem()), clean)
	for code, m := range map[packet.Code]*packet.Publish{
		packet.NotAuthorized:    {Topic: []byte("$SYS/a"), QoS: 2},
		packet.TopicNameInvalid: {Topic: []byte("\xff")},
		packet.MalformedPacket:  {Topic: []byte("t"), QoS: 3},
	} {
		if e := failure(t, c.Publish(patient(t), m)); e.Code != code || e.Refused != "the message" {
			t.Errorf("got %v, want %v", e, code)
		}
	}
	if e := failure(t, c.Subscribe(patient(t), strings.Repeat("a", 1<<16), 0)); e.Code != packet.TopicFilterInvalid {
		t.Errorf("a long filter got %v", e)
	}
	Must(t, c.Publish(patient(t), message(2, "fine")))
}

func TestTheEndOfAConnectionSaysWhy(t *testing.T) {
	b := Start(t, vfs.NewMem())
	first := connect(t, b, clean)
	second := connect(t, b, clean)
	if _, err := first.Receive(patient(t), 1); failure(t, err).Code != packet.SessionTakenOver || errors.Is(err, net.ErrClosed) {
		t.Errorf("a takeover gave %v", err)
	}
	second.Close()
	if _, err := second.Receive(patient(t), 1); !errors.Is(failure(t, err), net.ErrClosed) {
		t.Errorf("Close gave %v", err)
	}

	lifetime, end := context.WithCancel(t.Context())
	bound := connect(t, b, consumer.Options{ClientID: "bound", Lifetime: lifetime})
	end()
	if err := bound.Publish(patient(t), message(1, "")); !errors.Is(failure(t, err), net.ErrClosed) {
		t.Errorf("the end of its lifetime gave %v", err)
	}

	last := connect(t, b, clean)
	Must(t, b.Close())
	if _, err := last.Receive(patient(t), 1); failure(t, err).Code != packet.ServerShuttingDown {
		t.Errorf("a stop gave %v", err)
	}
	if _, err := consumer.Connect(patient(t), b, clean); errors.Is(failure(t, err), net.ErrClosed) {
		t.Errorf("connecting after a stop gave %v, as if its owner had closed it", err)
	}
}

func TestReceiveOutlastsItsContext(t *testing.T) {
	b := Start(t, vfs.NewMem())
	c := subscribe(t, b, clean)
	ended, end := context.WithCancel(t.Context())
	end()
	if _, err := c.Receive(ended, 1); !errors.Is(err, context.Canceled) {
		t.Fatalf("got %v", err)
	}
	publish(t, b, 1, "a")
	expect(t, c, "a")
}

// step returns the next event of a connection on which they come one at a time.
func step(t *testing.T, c *consumer.Conn, kind consumer.Kind) consumer.Event {
	t.Helper()
	c.Flush()
	select {
	case events := <-c.Events():
		if len(events) != 1 || events[0].Kind != kind {
			t.Fatalf("got %+v and %v, want one event of kind %d", events, c.Err(), kind)
		}
		return events[0]
	case <-patient(t).Done():
		t.Fatalf("no event of kind %d", kind)
		return consumer.Event{}
	}
}

func reopen(t *testing.T, b *Broker, last *consumer.Conn) *consumer.Conn {
	t.Helper()
	if last != nil {
		_, err := last.Leave(patient(t), "")
		Must(t, err)
	}
	c, err := consumer.Open(patient(t), b, stored)
	Must(t, err)
	t.Cleanup(c.Close)
	return c
}

func TestAPublishOfQoS2SpansConnections(t *testing.T) {
	b := Start(t, vfs.NewMem())
	reader := subscribe(t, b, clean)
	var c *consumer.Conn
	for _, dup := range []bool{false, true} {
		c = reopen(t, b, c)
		c.Publish(&packet.Publish{Topic: []byte("t"), QoS: 2, ID: 77, Dup: dup, Payload: []byte("once")})
		if e := step(t, c, consumer.Answered); e.ID != 77 || e.QoS != 2 || e.Refusal != nil {
			t.Fatalf("the answer is %+v", e)
		}
	}
	c.Release(77)
	step(t, c, consumer.Completed)
	c.Publish(&packet.Publish{Topic: []byte("t"), QoS: 2, ID: 77, Payload: []byte("next")})
	step(t, c, consumer.Answered)
	expect(t, reader, "once", "next")
}

func TestADeliveryOfQoS2SpansConnections(t *testing.T) {
	b := Start(t, vfs.NewMem())
	Must(t, subscribe(t, b, stored).Leave(patient(t), ""))
	publish(t, b, 2, "once")
	c := reopen(t, b, nil)
	id := step(t, c, consumer.Delivered).ID
	c = reopen(t, b, c)
	if e := step(t, c, consumer.Delivered); e.ID != id || !e.Message.Dup {
		t.Fatalf("delivery %d came again as %+v", id, e.Message)
	}
	c.Acknowledge(id, 2)
	step(t, c, consumer.Released)
	c = reopen(t, b, c) // the owner has not completed it, so nobody has
	if e := step(t, c, consumer.Released); e.ID != id {
		t.Fatalf("released %d, want %d", e.ID, id)
	}
	c.Complete(id)
	c = reopen(t, b, c)
	publish(t, b, 1, "next")
	step(t, c, consumer.Delivered)
}

// scripted is a broker that accepts a connection, reads one more packet, and leaves the rest
// to the test. It shows orders of packets that a real one has only by chance.
type scripted func(conn net.Conn)

func (script scripted) Dial(auth.Peer) io.ReadWriteCloser {
	near, far := net.Pipe()
	go func() {
		defer far.Close()
		in := packet.NewReader(far, packet.V5)
		_, _ = in.Read()
		send(far, new(packet.Connack))
		_, _ = in.Read()
		script(far)
	}()
	return near
}

func send(conn net.Conn, packets ...packet.Packet) {
	var all []byte
	for _, p := range packets {
		all = p.Append(all, packet.V5)
	}
	_, _ = conn.Write(all) // the consumer may have gone
}

func TestMessagesThatOvertakeAnAnswer(t *testing.T) {
	hub := scripted(func(conn net.Conn) {
		early := message(1, "early at 1")
		early.ID = 1
		send(conn, message(0, "early at 0"), early, &packet.Suback{Type: packet.SUBACK, ID: 1, Codes: []packet.Code{0}}, message(0, "late"))
	})
	expect(t, subscribe(t, hub, clean), "early at 0", "early at 1", "late")
	expect(t, subscribe(t, hub, consumer.Options{SkipEarly: true}), "early at 1", "late")
}

func TestAFloodAheadOfAnAnswerIsBounded(t *testing.T) {
	hub := scripted(func(conn net.Conn) {
		large := message(0, strings.Repeat("x", 1<<20))
		for range 100 {
			send(conn, large)
		}
	})
	if e := failure(t, connect(t, hub, clean).Subscribe(patient(t), "t", 0)); e.Code != packet.QuotaExceeded {
		t.Errorf("got %v", e)
	}
}

func TestGivingUpOnAnAnswerEndsTheConnection(t *testing.T) {
	ctx, giveUp := context.WithCancel(t.Context())
	c := connect(t, scripted(func(conn net.Conn) {
		giveUp()
		_, _ = io.Copy(io.Discard, conn)
	}), clean)
	if err := c.Publish(ctx, message(1, "")); !errors.Is(err, context.Canceled) || c.Err() == nil {
		t.Errorf("Publish returned %v, and the connection's error is %v", err, c.Err())
	}
}

func TestLeaveCountsTheQoS0ThatItLoses(t *testing.T) {
	c, err := consumer.Open(patient(t), scripted(func(conn net.Conn) { send(conn, message(0, "a"), message(0, "b")) }), clean)
	Must(t, err)
	if lost, err := c.Leave(patient(t), ""); lost != 2 || err != nil {
		t.Errorf("lost %d, with %v", lost, err)
	}
}

func TestSendsDoNotWaitForTheBroker(t *testing.T) {
	readOn := make(chan struct{})
	c, err := consumer.Open(patient(t), scripted(func(conn net.Conn) {
		<-readOn
		_, _ = io.Copy(io.Discard, conn)
	}), clean)
	Must(t, err)
	defer c.Close()
	for n := 0; c.HasRoom(); n++ {
		if n == 1<<20 {
			t.Fatal("there is room for ever")
		}
		c.Publish(message(0, strconv.Itoa(n)))
		c.Flush()
	}
	close(readOn)
	for ctx := patient(t); !c.HasRoom(); {
		select {
		case <-c.RoomMade():
		case <-ctx.Done():
			t.Fatal("no room was made")
		}
	}
}
