package bridge

import (
	"fmt"
	"net"
	"os"
	"reflect"
	"regexp"
	"slices"
	"strings"
	"testing"

	"github.com/holdfast-mqtt/holdfast/internal/base/certtest"
	"github.com/holdfast-mqtt/holdfast/internal/base/config"
	"github.com/holdfast-mqtt/holdfast/internal/base/inspect"
	"github.com/holdfast-mqtt/holdfast/internal/base/packet"
	"github.com/holdfast-mqtt/holdfast/test/rig"
)

func TestReloadKeepsWhatHasNotChanged(t *testing.T) {
	t.Parallel()
	remote := mosquitto(t)
	one := bridgeTo("mqtt://"+remote.Address, `topics: [{filter: a}]`)
	s := serve(t, one)
	s.awaitUp()
	subscriber := listen(remote, "#")
	s.reload(one+fmt.Sprintf(`- {name: x, url: "mqtt://%s", topics: [{filter: b}]}`, remote.Address), "settings reloaded")
	publish(s.Broker, message("b", 1, "added"))
	expect(t, subscriber, "b added")

	s.reload(bridgeTo("mqtt://"+remote.Address, `password_file: /no/such/file, topics: [{filter: c}]`), "settings not reloaded")
	publish(s.Broker, message("a", 1, "as before"))
	expect(t, subscriber, "a as before")
	if all := s.bridges(); len(all) != 2 || all[0].Connections != 1 || all[1].Connections != 1 || strings.Contains(s.Output(), "need a restart") {
		t.Errorf("the bridges: %+v", all)
	}
}

func TestRemovedTopicsAreUnsubscribedOnBothSides(t *testing.T) {
	eachVersion(t, func(t *testing.T, version string) {
		remote, crossed := mosquitto(t), []string{}
		w := wireTo(t, remote, func(c *crossing) bool {
			if p, ok := c.Packet.(*packet.Publish); ok {
				crossed = append(crossed, string(p.Topic))
			}
			return true
		})
		topics := `{filter: kept, direction: both}`
		for i := range 20 { // more than one request holds
			topics += fmt.Sprintf(`, {filter: gone/%d, direction: both}`, i)
		}
		s := serve(t, bridgeTo(w.url, version+"topics: ["+topics+"]"))
		s.awaitUp()

		// The change is made during an outage, and outlasts a crash.
		w.cut()
		s.reload(bridgeTo(w.url, version+`topics: [{filter: kept, direction: both}]`), "settings reloaded")
		s.crash()
		w.join(remote.Address)
		s.awaitUp()
		here, there := listen(s.Broker, "kept"), listen(remote, "kept")
		for _, b := range []*rig.Broker{s.Broker, remote} {
			publish(b, append(series("gone/0", 1, 1), message("gone/9", 1, ""), message("gone/19", 1, ""), message("kept", 1, "x"))...)
			expect(t, here, "kept x")
			expect(t, there, "kept x")
		}
		w.locked(func() {
			if !slices.Equal(crossed, []string{"kept", "kept"}) {
				t.Errorf("these crossed: %q", crossed)
			}
		})
		if shown := s.Command("clients", "show", "$bridge/up"); strings.Contains(shown, "gone") || !strings.Contains(shown, "$SYS/bridge-notes/filter/kept") {
			t.Errorf("the session:\n%s", shown)
		}
	})
}

func TestRemovedBridgeKeepsItsQueue(t *testing.T) {
	t.Parallel()
	remote, w := mosquitto(t), newWire(t)
	settings := bridgeTo(w.url, `topics: [{filter: out}]`)
	s := serve(t, settings)
	publish(s.Broker, message("out", 1, "before"))
	s.reload("", "settings reloaded")
	publish(s.Broker, message("out", 1, "meanwhile"))
	s.crash()
	if b := s.bridges(); len(b) != 1 || b[0].State != inspect.BridgeRemoved || b[0].Queued != 1 {
		t.Fatalf("the bridges: %+v", b)
	}

	subscriber := listen(remote, "out")
	w.join(remote.Address)
	s.reload(settings, "settings reloaded")
	publish(s.Broker, message("out", 1, "after"))
	expect(t, subscriber, "out before", "out after")
	s.awaitDrained()
	s.reload("", "settings reloaded")
	if queues := s.Command("queues", "list"); strings.Contains(queues, "$bridge") || len(s.bridges()) > 0 {
		t.Errorf("an empty queue is left:\n%s", queues)
	}
}

func TestNoRuleForClientsBindsABridge(t *testing.T) {
	t.Parallel()
	remote, w := mosquitto(t), newWire(t)
	s := serve(t, bridgeTo(w.url, `topics: [{filter: "#", direction: both, local_prefix: L/, remote_prefix: R/}]`),
		"auth.allow_anonymous=true", "auth.acl_file="+writeFile(t, "topic write L/out\ntopic read L/in\n"), "auth.deny_subscribe=L/#", "sessions.max_expiry=1s")
	here, there := listen(s.Broker, "L/in"), listen(remote, "R/out")
	publish(s.Broker, message("L/out", 1, "queued"))

	// Its session outlasts one that was left later.
	s.Connect(rig.Persistent("mortal")).Leave()
	s.AwaitMetric("holdfast_sessions_stored", 1)
	w.join(remote.Address)
	expect(t, there, "R/out queued")
	publish(remote, message("R/in", 1, "x"))
	expect(t, here, "L/in x")

	for _, hello := range []*packet.Connect{rig.Clean("$bridge/up"), rig.Persistent("$bridge/up")} {
		c := s.Dial(packet.V5)
		if c.Send(hello); !rig.Expect[*packet.Connack](c).Code.Failed() {
			t.Error("a client was given the bridge's session")
		}
	}
}

func TestPasswordIsUsedAndNeverShown(t *testing.T) {
	t.Parallel()
	remote := mosquitto(t)
	w := wireTo(t, remote, func(c *crossing) bool {
		hello, ok := c.Packet.(*packet.Connect)
		return !ok || string(hello.Username) == "site" && string(hello.Password) == "secret-2" ||
			c.answer(&packet.Connack{Code: packet.BadUsernameOrPassword})
	})
	file := writeFile(t, "secret-1\n")
	settings := bridgeTo(w.url, `username: site, password_file: `+file+`, topics: [{filter: out}]`)
	s := serve(t, settings)
	s.awaitError("bad user name or password")
	rig.Must(t, os.WriteFile(file, []byte("secret-2\r\n"), 0o600))
	s.reload(settings, "settings reloaded")
	s.awaitUp()
	s.reload(bridgeTo(w.url, `username: site, password: secret-2, topics: [{filter: out}]`), "settings reloaded")
	s.awaitUp()

	status := s.Command("status")
	if !regexp.MustCompile(`(?m)^up +up for .*\n(.*\n)*Bridge up, .* ago: .*bad user name or password`).MatchString(status) {
		t.Errorf("the status:\n%s", status)
	}
	printed := rig.Run(t, rig.Binary(t), "config", "check", "--print", s.file).Succeed()
	if all := status + printed + s.Command("status", "--json") + s.Output(); strings.Contains(all, "secret-") || !strings.Contains(printed, "username: site") {
		t.Errorf("shown:\n%s", all)
	}
}

func freePort(t *testing.T) int {
	l, err := net.Listen("tcp", "127.0.0.1:0")
	rig.Must(t, err)
	defer l.Close()
	return l.Addr().(*net.TCPAddr).Port
}

func TestTLS(t *testing.T) {
	t.Parallel()
	ca, stranger, port := certtest.NewCA(t, "ours"), certtest.NewCA(t, "theirs"), freePort(t)
	server, client := ca.Issue("localhost"), ca.Issue("site")
	remote := mosquitto(t, fmt.Sprintf("listener %d 127.0.0.1", port),
		"certfile "+server.CertFile, "keyfile "+server.KeyFile, "cafile "+ca.File, "require_certificate true")
	with := func(keys string) string {
		return bridgeTo(fmt.Sprint("mqtts://127.0.0.1:", port), keys+`, topics: [{filter: "#", direction: both, qos: 2}]`)
	}
	identity := ", cert_file: " + client.CertFile + ", key_file: " + client.KeyFile
	s := serve(t, with("ca_file: "+stranger.File+identity))
	s.awaitError("unknown authority")
	s.reload(with("server_name: other.example, ca_file: "+ca.File+identity), "settings reloaded")
	s.awaitError("not other.example")
	s.reload(with("ca_file: "+ca.File), "settings reloaded")
	s.awaitError("certificate required")
	s.reload(with("ca_file: "+ca.File+identity), "settings reloaded")
	s.awaitUp()
	converse(t, s.Broker, remote, "a/", "a/")
}

// The remote is another Holdfast, since not every build of Mosquitto has WebSocket.
func TestWebSocket(t *testing.T) {
	t.Parallel()
	ca := certtest.NewCA(t, "ours")
	server := ca.Issue("localhost")
	for _, c := range []struct{ scheme, listener, keys string }{
		{"ws", "", ""},
		{"wss", ", cert_file: " + server.CertFile + ", key_file: " + server.KeyFile, "ca_file: " + ca.File + ", "},
	} {
		address := fmt.Sprint("127.0.0.1:", freePort(t))
		remote := serve(t, fmt.Sprintf(`listeners: ["127.0.0.1:0", {address: %q, protocol: %s%s}]`, address, c.scheme, c.listener))
		s := serve(t, bridgeTo(c.scheme+"://"+address+"/mqtt?token=secret", c.keys+`topics: [{filter: "#", direction: both, qos: 2}]`))
		if b := s.awaitUp(); strings.Contains(b.URL, "secret") {
			t.Errorf("the status shows %s", b.URL)
		}
		converse(t, s.Broker, remote.Broker, "a/", "a/")
		remote.Kill()
		if s.awaitError("refused"); strings.Contains(s.Output(), "secret") {
			t.Error("the log shows the query")
		}
	}
}

func TestStateIsPublished(t *testing.T) {
	t.Parallel()
	const topic = "$SYS/broker/connection/up/state"
	remote, w := mosquitto(t), newWire(t)
	s := serve(t, bridgeTo(w.url, `topics: [{filter: out}]`))
	subscriber := listen(s.Broker, topic)
	expect(t, subscriber, topic+" 0")
	w.join(remote.Address)
	expect(t, subscriber, topic+" 1")
	w.cut()
	expect(t, subscriber, topic+" 0")
}

func TestManualsExamplesLoad(t *testing.T) {
	t.Parallel()
	page, err := os.ReadFile("../../docs/bridges.md")
	rig.Must(t, err)
	examples := regexp.MustCompile("(?s)```yaml\n(.*?)```").FindAllStringSubmatch(string(page), -1)
	if len(examples) < 4 {
		t.Fatalf("%d examples", len(examples))
	}
	for _, example := range examples {
		path := writeFile(t, example[1])
		if _, err := config.Load(config.Sources{File: path}); err != nil { // which connects to nothing
			t.Errorf("%v in:\n%s", err, example[1])
		}
	}
	for _, item := range []any{config.Bridge{}, config.BridgeTopic{}} {
		for field := range reflect.TypeOf(item).Fields() {
			if key := field.Tag.Get("key"); !regexp.MustCompile("(?m)^\\|[^|]*`" + key + "`").Match(page) {
				t.Errorf("no row for %s", key)
			}
		}
	}
}
