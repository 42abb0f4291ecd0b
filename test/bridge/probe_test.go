package bridge

import (
	"net"
	"testing"
	"time"

	"github.com/holdfast-mqtt/holdfast/internal/base/packet"
	"github.com/holdfast-mqtt/holdfast/test/rig"
)

// call is one connection to a remote of MQTT 3.1.1 that the test plays itself.
type call struct {
	net.Conn
	t     *testing.T
	in    *packet.Reader
	hello *packet.Connect
}

// takeCall accepts a connection, and reads its CONNECT.
func takeCall(t *testing.T, l *net.TCPListener) *call {
	t.Helper()
	rig.Must(t, l.SetDeadline(time.Now().Add(rig.Patience)))
	conn, err := l.Accept()
	rig.Must(t, err)
	t.Cleanup(func() { conn.Close() })
	rig.Must(t, conn.SetDeadline(time.Now().Add(rig.Patience)))
	c := &call{Conn: conn, t: t, in: packet.NewReader(conn, packet.V311)}
	c.hello = hear[*packet.Connect](c)
	return c
}

func (c *call) say(p packet.Packet) {
	c.t.Helper()
	_, err := c.Write(p.Append(nil, packet.V311))
	rig.Must(c.t, err)
}

func hear[P packet.Packet](c *call) P {
	c.t.Helper()
	got, err := c.in.Read()
	p, ok := got.(P)
	if !ok {
		c.t.Fatalf("the remote got %T and error %v, want %T", got, err, p)
	}
	return p
}

// admit accepts the bridge, and grants its subscription.
func (c *call) admit(resumed bool) {
	c.t.Helper()
	c.say(&packet.Connack{SessionPresent: resumed})
	c.say(&packet.Suback{Type: packet.SUBACK, ID: hear[*packet.Subscribe](c).ID, Codes: []packet.Code{2}})
}

// deliver takes a message of QoS 2 as far as the bridge's PUBCOMP.
func (c *call) deliver(id uint16, payload string, dup bool) {
	c.t.Helper()
	c.say(&packet.Publish{Topic: []byte("in"), QoS: 2, ID: id, Dup: dup, Payload: []byte(payload)})
	hear[*packet.Ack](c)
	c.release(id)
}

func (c *call) release(id uint16) {
	c.t.Helper()
	c.say(&packet.Ack{Type: packet.PUBREL, ID: id})
	hear[*packet.Ack](c)
}

// The remote does as Mosquitto: if a client is gone before its PUBREL can be sent again,
// the next connection gets the PUBLISH instead.
func TestProbeCausesNoRepeats(t *testing.T) {
	t.Parallel()
	l, err := net.ListenTCP("tcp", &net.TCPAddr{IP: net.IPv4(127, 0, 0, 1)})
	rig.Must(t, err)
	defer l.Close()
	s := serve(t, bridgeTo("mqtt://"+l.Addr().String(), `protocol_version: 3.1.1, topics: [{filter: in, direction: in, qos: 2}]`))
	s.Connect(rig.Persistent("witness")).Subscribe("in", 1).Leave()
	first := takeCall(t, l)
	first.admit(false)
	first.deliver(1, "one", false) // as if its PUBCOMP were lost
	s.crash()

	takeCall(t, l).Close() // as does a proxy whose broker is away
	probe := takeCall(t, l)
	if probe.hello.Bridge {
		t.Fatal("the bridge did not try a plain CONNECT")
	}
	probe.say(&packet.Connack{SessionPresent: true})
	_, gone := probe.in.Read()
	probe.Close()

	last := takeCall(t, l)
	if last.admit(true); gone != nil {
		last.deliver(1, "one", true)
	} else {
		last.release(1)
	}
	last.deliver(2, "two", false)
	expect(t, s.Connect(rig.Persistent("witness")), "in one", "in two")
}
