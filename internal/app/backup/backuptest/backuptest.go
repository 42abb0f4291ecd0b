// Package backuptest runs real brokers, with clients that are driven packet by
// packet, for the tests of backup and repair. It is for a test's own goroutine.
package backuptest

import (
	"fmt"
	"io"
	"net"
	"testing"
	"time"

	"github.com/cockroachdb/pebble/v2/vfs"

	"github.com/holdfast-mqtt/holdfast/internal/app/broker"
	"github.com/holdfast-mqtt/holdfast/internal/base/config"
	"github.com/holdfast-mqtt/holdfast/internal/base/inspect"
	"github.com/holdfast-mqtt/holdfast/internal/base/packet"
)

// Dir is the data directory of every broker.
const Dir = "/data"

// Must ends the test on an error.
func Must(t testing.TB, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

// Broker is a running broker, which the end of its test closes.
type Broker struct {
	*broker.Broker
	t testing.TB
}

// TryStart starts a broker that syncs every commit and has small segments. Its
// checkpoints follow checkpointBytes of log.
func TryStart(t testing.TB, fs vfs.FS, checkpointBytes int64) (*Broker, error) {
	t.Helper()
	cfg := config.Default()
	cfg.DataDir, cfg.Admin.Address = Dir, ""
	cfg.Persistence.Mode, cfg.Persistence.MinFree = config.ModeSuperDurable, 0
	b, err := StartWith(t, cfg, broker.Options{FS: fs, SegmentSize: 8 << 10, CheckpointBytes: checkpointBytes})
	if err == nil {
		t.Cleanup(func() { Must(t, b.Close()) })
	}
	return b, err
}

// StartWith starts any broker, on a free port. It may fail to close.
func StartWith(t testing.TB, cfg config.Config, opts broker.Options) (*Broker, error) {
	t.Helper()
	l, err := net.Listen("tcp", "127.0.0.1:0")
	Must(t, err)
	opts.Listeners = []net.Listener{l}
	b, err := broker.Start(cfg, opts)
	if err != nil {
		return nil, err
	}
	t.Cleanup(func() { b.Close() })
	return &Broker{b, t}, nil
}

// Start is TryStart for a broker that must start, and checkpoints seldom.
func Start(t testing.TB, fs vfs.FS) *Broker {
	t.Helper()
	b, err := TryStart(t, fs, 1<<30)
	Must(t, err)
	return b
}

// Queue returns the payloads in a queue, all of which must be readable.
func (b *Broker) Queue(id string) (payloads []string) {
	b.t.Helper()
	Must(b.t, b.Browse(b.t.Context(), id, 0, func(m *inspect.Message) bool {
		if m.Problem != "" {
			b.t.Errorf("message %d of %q: %s", m.Position, id, m.Problem)
		}
		payloads = append(payloads, string(m.Payload))
		return true
	}))
	return payloads
}

// Client is an MQTT 3.1.1 connection.
type Client struct {
	net.Conn
	t  testing.TB
	in *packet.Reader
}

// Connect connects a persistent session, whose will may be nil.
func (b *Broker) Connect(id string, will *packet.Will) *Client {
	b.t.Helper()
	return b.ConnectWith(&packet.Connect{Version: packet.V311, ClientID: id, Will: will})
}

// ConnectWith connects any client of MQTT 3.1.1.
func (b *Broker) ConnectWith(connect *packet.Connect) *Client {
	b.t.Helper()
	conn, err := net.Dial("tcp", b.Addrs()[0].String())
	Must(b.t, err)
	b.t.Cleanup(func() { conn.Close() })
	Must(b.t, conn.SetDeadline(time.Now().Add(time.Minute)))
	c := &Client{conn, b.t, packet.NewReader(conn, packet.V311)}
	c.Send(connect)
	Read[*packet.Connack](c)
	return c
}

// Send writes a packet.
func (c *Client) Send(p packet.Packet) {
	c.t.Helper()
	_, err := c.Write(p.Append(nil, packet.V311))
	Must(c.t, err)
}

// Read returns the next packet, which must be a P.
func Read[P packet.Packet](c *Client) P {
	c.t.Helper()
	p, err := c.in.Read()
	Must(c.t, err)
	want, ok := p.(P)
	if !ok {
		c.t.Fatalf("got %#v, want a %T", p, want)
	}
	return want
}

// Subscribe subscribes at QoS 2.
func (c *Client) Subscribe(filter string) *Client {
	c.t.Helper()
	c.Send(&packet.Subscribe{ID: 1, Subscriptions: []packet.Subscription{{Filter: filter, Options: 2}}})
	Read[*packet.Suback](c)
	return c
}

// Leave disconnects, and waits until the broker has closed the connection.
func (c *Client) Leave() {
	c.t.Helper()
	c.Send(&packet.Disconnect{})
	_, _ = io.Copy(io.Discard, c) // a reset is as good as an end
	c.Close()
}

// Publish sends each payload at QoS 1, and waits for its PUBACK.
func (c *Client) Publish(topic string, payloads ...string) {
	c.t.Helper()
	for _, payload := range payloads {
		c.Send(&packet.Publish{QoS: 1, ID: 1, Topic: []byte(topic), Payload: []byte(payload)})
		Read[*packet.Ack](c)
	}
}

// Drain reads and acknowledges n messages of QoS 1, and returns their payloads.
func (c *Client) Drain(n int) (payloads []string) {
	c.t.Helper()
	for range n {
		m := Read[*packet.Publish](c)
		payloads = append(payloads, string(m.Payload))
		c.Send(&packet.Ack{Type: packet.PUBACK, ID: m.ID})
	}
	return payloads
}

// Payload returns the payload of a number, which no other payload contains.
func Payload(n int) string { return fmt.Sprintf("<%0100d>", n) }

// Payloads returns those of the numbers in [from, to).
func Payloads(from, to int) (payloads []string) {
	for n := from; n < to; n++ {
		payloads = append(payloads, Payload(n))
	}
	return payloads
}

// Files returns the contents of the files under dir, by path. A directory is
// there too, with a slash at its end.
func Files(t testing.TB, fs vfs.FS, dir string) map[string]string {
	t.Helper()
	files := map[string]string{}
	var walk func(path string)
	walk = func(path string) {
		info, err := fs.Stat(path)
		Must(t, err)
		if info.IsDir() {
			files[path+"/"] = ""
			names, err := fs.List(path)
			Must(t, err)
			for _, name := range names {
				walk(fs.PathJoin(path, name))
			}
			return
		}
		f, err := fs.Open(path)
		Must(t, err)
		defer f.Close()
		data, err := io.ReadAll(f)
		Must(t, err)
		files[path] = string(data)
	}
	walk(dir)
	return files
}

// WriteFile creates or replaces a file, and its directory.
func WriteFile(t testing.TB, fs vfs.FS, path, data string) {
	t.Helper()
	Must(t, fs.MkdirAll(fs.PathDir(path), 0o700))
	f, err := fs.Create(path, vfs.WriteCategoryUnspecified)
	Must(t, err)
	_, err = f.Write([]byte(data))
	Must(t, err)
	Must(t, f.Close())
}
