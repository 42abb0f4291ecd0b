//go:build linux

// Package access tests who the real binary lets in, and what it lets them do.
// Mosquitto, which must be on PATH, is the judge of what an ACL file means.
package access

import (
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"syscall"
	"testing"

	"github.com/holdfast-mqtt/holdfast/internal/base/packet"
	"github.com/holdfast-mqtt/holdfast/test/rig"
)

func TestMain(m *testing.M) { rig.Main(m) }

// site is a password file and an ACL file.
type site struct {
	t              *testing.T
	passwords, acl string
}

func newSite(t *testing.T, acl string, users ...string) site {
	t.Helper()
	dir := t.TempDir()
	s := site{t, filepath.Join(dir, "passwords"), filepath.Join(dir, "acl")}
	s.setACL(acl)
	for _, user := range users {
		s.passwd(user, passwordOf(user))
	}
	return s
}

func passwordOf(user string) string { return "sécret of " + user }

func (s site) setACL(text string) {
	s.t.Helper()
	rig.Must(s.t, os.WriteFile(s.acl, []byte(text), 0o600))
}

func (s site) passwd(user, password string, flags ...string) {
	s.t.Helper()
	cmd := exec.Command(rig.Binary(s.t), append([]string{"passwd", s.passwords, user}, flags...)...)
	cmd.Stdin = strings.NewReader(password + "\n")
	if out, err := cmd.CombinedOutput(); err != nil {
		s.t.Fatalf("%v: %v\n%s", cmd, err, out)
	}
}

func (s site) settings(more ...string) []string {
	return append([]string{"auth.password_file=" + s.passwords, "auth.acl_file=" + s.acl}, more...)
}

// at lets the rig's clients reach a broker that the rig did not start.
func at(t *testing.T, address string) *rig.Broker {
	b := rig.New(t)
	b.Address = address
	return b
}

// as gives a CONNECT a user's own password. The empty user is anonymous.
func as(user string, hello *packet.Connect) *packet.Connect {
	if user == "" {
		return hello
	}
	return with(user, passwordOf(user), hello)
}

func with(user, password string, hello *packet.Connect) *packet.Connect {
	hello.Username, hello.Password = []byte(user), []byte(password)
	return hello
}

// refuses also checks that a PUBLISH sent straight behind the CONNECT is not answered.
func refuses(t *testing.T, b *rig.Broker, hello *packet.Connect, want packet.Code) {
	t.Helper()
	c := b.Dial(hello.Version)
	_, err := c.Write(message("intruder", true).Append(hello.Append(nil, hello.Version), hello.Version))
	rig.Must(t, err)
	if got := rig.Expect[*packet.Connack](c).Code; got != want {
		t.Fatalf("%q as %q got %v, want %v", hello.ClientID, hello.Username, got, want)
	}
	c.ExpectEnd()
}

func message(topic string, retain bool) *packet.Publish {
	return &packet.Publish{Topic: []byte(topic), Payload: []byte("x"), QoS: 1, ID: 1, Retain: retain}
}

// publish reports whether the broker took a message from an MQTT 5 client.
func publish(t *testing.T, c *rig.Client, topic string, retain bool) bool {
	t.Helper()
	c.Send(message(topic, retain))
	code := rig.Expect[*packet.Ack](c).Code
	if code.Failed() && code != packet.NotAuthorized {
		t.Fatalf("publishing to %s: %v", topic, code)
	}
	return !code.Failed()
}

func receives(t *testing.T, c *rig.Client, topic string) {
	t.Helper()
	rig.Must(t, c.Receive(1, func(int) *packet.Publish { return message(topic, false) }))
}

// hangUp sends SIGHUP, and waits for one more line of the log to have a text.
func hangUp(t *testing.T, b *rig.Broker, text string) {
	t.Helper()
	before := strings.Count(b.Output(), text)
	b.Signal(syscall.SIGHUP)
	rig.Await(t, "the log to say "+text, func() bool { return strings.Count(b.Output(), text) > before })
}
