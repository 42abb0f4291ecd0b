// Package bridge tests the real binary's bridges against a real Mosquitto, over a link
// that the tests can read and break.
package bridge

import (
	"bytes"
	"encoding/json"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/holdfast-mqtt/holdfast/internal/app/bench/launch"
	"github.com/holdfast-mqtt/holdfast/internal/base/inspect"
	"github.com/holdfast-mqtt/holdfast/internal/base/packet"
	"github.com/holdfast-mqtt/holdfast/test/rig"
)

func TestMain(m *testing.M) {
	rig.RunAtOnce(6)
	rig.Main(m)
}

// mosquitto starts one. Only the Address of what it returns is of use.
func mosquitto(t *testing.T, lines ...string) *rig.Broker {
	t.Helper()
	b, _ := reloadableMosquitto(t, lines...)
	return b
}

// reloadableMosquitto also returns a function that has it read its files again.
func reloadableMosquitto(t *testing.T, lines ...string) (_ *rig.Broker, reload func()) {
	t.Helper()
	if os.Geteuid() == 0 {
		lines = append(lines, "user root") // or it could not read the test's files
	}
	process, err := launch.Start(t.Context(), launch.Mosquitto(lines...))
	rig.Must(t, err)
	t.Cleanup(func() { rig.Must(t, process.Stop()) })
	b := rig.New(t)
	b.Address = process.Address
	return b, func() { rig.Must(t, syscall.Kill(process.PID, syscall.SIGHUP)) }
}

func writeFile(t *testing.T, text string) string {
	t.Helper()
	path := filepath.Join(t.TempDir(), "file")
	rig.Must(t, os.WriteFile(path, []byte(text), 0o600))
	return path
}

// site is a Holdfast with a settings file.
type site struct {
	*rig.Broker
	t        *testing.T
	file     string
	settings []string
}

// bridgeTo returns the settings of a bridge named up, which is quick to try again.
func bridgeTo(url, keys string) string {
	return fmt.Sprintf("bridges:\n- {name: up, url: %q, min_backoff: 5ms, max_backoff: 50ms, %s}\n", url, keys)
}

func newSite(t *testing.T, file string, settings ...string) *site {
	return &site{Broker: rig.New(t), t: t, file: writeFile(t, file), settings: settings}
}

func serve(t *testing.T, file string, settings ...string) *site {
	t.Helper()
	s := newSite(t, file, settings...)
	s.start()
	return s
}

func (s *site) start() {
	s.t.Helper()
	argv := []string{rig.Binary(s.t), "serve", "--config", s.file, "--data-dir", s.DataDir, "--admin-listen", "127.0.0.1:0"}
	if file, _ := os.ReadFile(s.file); !bytes.HasPrefix(file, []byte("listeners:")) {
		argv = append(argv, "--listen", "127.0.0.1:0")
	}
	for _, setting := range s.settings {
		argv = append(argv, "--set", setting)
	}
	s.Process = rig.Run(s.t, argv...)
	s.AwaitListening()
	token, err := os.ReadFile(filepath.Join(s.DataDir, "admin.token"))
	rig.Must(s.t, err)
	s.Settings = []string{"admin.token=" + strings.TrimSpace(string(token))} // for Get
}

func (s *site) crash() {
	s.t.Helper()
	s.Kill()
	s.start()
}

// reload returns once the broker has logged a verdict with these words.
func (s *site) reload(file, verdict string) {
	s.t.Helper()
	rig.Must(s.t, os.WriteFile(s.file, []byte(file), 0o600))
	before := strings.Count(s.Output(), verdict)
	s.Signal(syscall.SIGHUP)
	rig.Await(s.t, verdict, func() bool { return strings.Count(s.Output(), verdict) > before })
}

func (s *site) bridges() []inspect.Bridge {
	s.t.Helper()
	var overview inspect.Overview
	_, body := s.Get("/api/v1/status")
	rig.Must(s.t, json.Unmarshal([]byte(body), &overview))
	return overview.Bridges
}

// await returns the status of the first bridge, once that meets a condition.
func (s *site) await(what string, condition func(inspect.Bridge) bool) (b inspect.Bridge) {
	s.t.Helper()
	defer func() {
		if !condition(b) {
			s.t.Logf("the bridge: %+v", b)
		}
	}()
	rig.Await(s.t, what, func() bool {
		all := s.bridges()
		if len(all) > 0 {
			b = all[0]
		}
		return len(all) > 0 && condition(b)
	})
	return b
}

func (s *site) awaitUp() inspect.Bridge {
	s.t.Helper()
	return s.await("the bridge to be up", func(b inspect.Bridge) bool { return b.State == inspect.BridgeUp })
}

func (s *site) awaitDrained() inspect.Bridge {
	s.t.Helper()
	return s.await("an empty queue", func(b inspect.Bridge) bool { return b.State == inspect.BridgeUp && b.Queued == 0 })
}

// awaitDead waits until all that is left in the queue is so many dead letters.
func (s *site) awaitDead(n int64) inspect.Bridge {
	s.t.Helper()
	return s.await(fmt.Sprint(n, " dead letters"), func(b inspect.Bridge) bool { return b.DeadLetters == n && b.Queued == 0 })
}

func (s *site) awaitError(words string) inspect.Bridge {
	s.t.Helper()
	return s.await("an error with "+words, func(b inspect.Bridge) bool { return strings.Contains(b.LastError, words) })
}

func message(topic string, qos byte, payload string) *packet.Publish {
	return &packet.Publish{Topic: []byte(topic), QoS: qos, Payload: []byte(payload)}
}

// publish sends messages of any QoS, each once the one before has been taken.
func publish(b *rig.Broker, messages ...*packet.Publish) {
	c := b.Connect(rig.Clean(""))
	for _, p := range messages {
		if p.QoS > 0 {
			p.ID = 1
		}
		if c.Send(p); p.QoS > 0 {
			rig.Expect[*packet.Ack](c)
		}
		if p.QoS == 2 {
			c.Send(&packet.Ack{Type: packet.PUBREL, ID: 1})
			rig.Expect[*packet.Ack](c)
		}
	}
	c.Leave()
}

// series returns n messages whose payloads count up from "#0;".
func series(topic string, qos byte, n int) []*packet.Publish {
	messages := make([]*packet.Publish, n)
	for i := range messages {
		messages[i] = rig.Numbered(topic, qos, 0)(i)
	}
	return messages
}

func listen(b *rig.Broker, filter string) *rig.Client {
	return b.Connect(rig.Clean("")).Subscribe(filter, 1)
}

// next takes and acknowledges a message.
func next(t *testing.T, c *rig.Client) *packet.Publish {
	t.Helper()
	p := rig.Expect[*packet.Publish](c)
	if p.QoS > 0 {
		c.Send(&packet.Ack{Type: packet.PUBACK, ID: p.ID})
	}
	return p
}

// expect takes exactly these messages next, each written as "topic payload".
func expect(t *testing.T, c *rig.Client, want ...string) {
	t.Helper()
	var got []string
	for range want {
		p := next(t, c)
		if got = append(got, fmt.Sprintf("%s %.40s", p.Topic, p.Payload)); !slices.Equal(got, want[:len(got)]) {
			t.Fatalf("got %q, want %q", got, want)
		}
	}
}

// expectSeries takes a series up to its last message. None may come before the first copy
// of its predecessor. It returns how many came again.
func expectSeries(c *rig.Client, n int) (repeats int, err error) {
	for due := 0; due < n; {
		got, err := c.Next()
		p, ok := got.(*packet.Publish)
		if !ok {
			return 0, fmt.Errorf("awaiting message %d: got %T: %w", due, got, err)
		}
		label, _, _ := bytes.Cut(p.Payload, []byte(";"))
		switch i, err := strconv.Atoi(strings.TrimPrefix(string(label), "#")); {
		case err != nil || i > due:
			return 0, fmt.Errorf("got %.40q, while message %d is due", p.Payload, due)
		case i == due:
			due++
		default:
			repeats++
		}
		if p.QoS > 0 {
			_ = c.SetWriteDeadline(time.Now().Add(rig.Patience)) // the write reports a closed socket
			if _, err := c.Write((&packet.Ack{Type: packet.PUBACK, ID: p.ID}).Append(nil, packet.V5)); err != nil {
				return 0, err
			}
		}
	}
	return repeats, nil
}

func mustSeries(t *testing.T, c *rig.Client, n int) (repeats int) {
	t.Helper()
	repeats, err := expectSeries(c, n)
	rig.Must(t, err)
	return repeats
}

func eachVersion(t *testing.T, test func(t *testing.T, version string)) {
	t.Parallel()
	for _, version := range []string{"5", "3.1.1"} {
		t.Run(version, func(t *testing.T) {
			t.Parallel()
			test(t, "protocol_version: "+version+", ")
		})
	}
}
