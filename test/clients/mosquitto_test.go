// Package clients points MQTT clients that share no code with Holdfast at the
// real binary: mosquitto_pub and mosquitto_sub, which must be on PATH, and
// Paho's two Go clients.
package clients

import (
	"fmt"
	"net"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"

	"github.com/holdfast-mqtt/holdfast/test/rig"
)

func TestMain(m *testing.M) { rig.Main(m) }

// mosquitto runs Mosquitto's clients in one version of the protocol.
type mosquitto struct {
	t       *testing.T
	broker  *rig.Broker
	version string
}

var versions = []string{"mqttv31", "mqttv311", "mqttv5"}

func eachVersion(t *testing.T, test func(*testing.T, mosquitto)) {
	for _, version := range versions {
		t.Run(version, func(t *testing.T) { test(t, mosquitto{t, rig.Serve(t), version}) })
	}
}

// command takes arguments that are separated by spaces.
func (m mosquitto) command(name, args string) []string {
	m.t.Helper()
	if _, err := exec.LookPath(name); err != nil {
		m.t.Fatalf("%s is not on PATH; install mosquitto-clients from Debian, or mosquitto from conda-forge", name)
	}
	host, port, err := net.SplitHostPort(m.broker.Address)
	rig.Must(m.t, err)
	return append([]string{name, "-h", host, "-p", port, "-V", m.version}, strings.Fields(args)...)
}

func (m mosquitto) pub(args string) {
	m.t.Helper()
	same(m.t, rig.Run(m.t, m.command("mosquitto_pub", args)...).Succeed(), "")
}

// pubLines publishes each line of text as a message.
func (m mosquitto) pubLines(args, text string) {
	m.t.Helper()
	file := filepath.Join(m.t.TempDir(), "lines")
	rig.Must(m.t, os.WriteFile(file, []byte(text), 0o600))
	argv := append([]string{"sh", "-c", `exec "$@" -l <"$0"`, file}, m.command("mosquitto_pub", args)...)
	same(m.t, rig.Run(m.t, argv...).Succeed(), "")
}

func (m mosquitto) sub(args string) *rig.Process {
	m.t.Helper()
	return rig.Run(m.t, m.command("mosquitto_sub", args)...)
}

// subscribed is sub, once the broker has that many subscriptions in all.
func (m mosquitto) subscribed(total int, args string) *rig.Process {
	m.t.Helper()
	p := m.sub(args)
	m.broker.AwaitMetric("holdfast_subscriptions", total)
	return p
}

func same[T comparable](t *testing.T, got, want T) {
	t.Helper()
	if got != want {
		t.Fatalf("got %#v, want %#v", got, want)
	}
}

func TestMosquittoEachQoSBetweenVersions(t *testing.T) {
	eachVersion(t, func(t *testing.T, m mosquitto) {
		var subscribers []*rig.Process
		for _, version := range versions {
			for qos := range 3 {
				args := fmt.Sprintf("-t a/+ -q %d -C 3 -F %%t,%%q,%%p", qos)
				subscribers = append(subscribers, mosquitto{t, m.broker, version}.subscribed(len(subscribers)+1, args))
			}
		}
		for qos := range 3 {
			m.pub(fmt.Sprintf("-t a/%d -q %[1]d -m hello", qos))
		}
		for i, s := range subscribers {
			lines := s.Succeed()
			for qos := range 3 {
				if want := fmt.Sprintf("a/%d,%d,hello\n", qos, min(qos, i%3)); !strings.Contains(lines, want) {
					t.Errorf("a %s subscriber at QoS %d got %q, which lacks %q", versions[i/3], i%3, lines, want)
				}
			}
		}
	})
}

func TestMosquittoRetained(t *testing.T) {
	eachVersion(t, func(t *testing.T, m mosquitto) {
		m.pub("-t cleared -q 1 -r -m old")
		m.pub("-t kept -q 1 -r -m old")
		m.pub("-t kept -q 2 -r -m new")
		m.pub("-t cleared -q 1 -r -n")
		m.broker.Crash()
		same(t, m.sub("-t # -q 2 -C 1 -F %t,%q,%r,%p").Succeed(), "kept,2,1,new\n")
		same(t, m.broker.Metric("holdfast_retained_messages"), 1)
	})
}

func TestMosquittoWill(t *testing.T) {
	eachVersion(t, func(t *testing.T, m mosquitto) {
		watcher := m.subscribed(1, "-t wills -q 1 -C 1 -F %q,%p")
		m.pub("-t other -m x --will-topic wills --will-qos 1 --will-payload left-politely")
		m.subscribed(2, "-t other --will-topic wills --will-qos 1 --will-payload died").Kill()
		same(t, watcher.Succeed(), "1,died\n")
	})
}

func TestMosquittoSessionSurvivesKill(t *testing.T) {
	var lines strings.Builder
	for i := range 500 {
		fmt.Fprintln(&lines, "reading", i)
	}
	eachVersion(t, func(t *testing.T, m mosquitto) {
		for qos := 1; qos <= 2; qos++ {
			session := fmt.Sprintf("-c -i meter%d -q %[1]d", qos)
			m.sub(session + fmt.Sprintf(" -t meters/%d/# -E", qos)).Succeed()
			m.pubLines(fmt.Sprintf("-t meters/%d/a -q %[1]d", qos), lines.String())
			m.broker.Crash()
			// It asks for another topic, so these can come only from the stored session.
			same(t, m.sub(session+" -t other -C 500").Succeed(), lines.String())
		}
	})
}

func TestMosquittoProperties(t *testing.T) {
	m := mosquitto{t, rig.Serve(t), "mqttv5"}
	m.sub("-c -i service -x 3600 -q 1 -t ask -D subscribe subscription-identifier 42 -E").Succeed()
	m.pub(`-t ask -q 1 -m {} -D publish content-type application/json -D publish payload-format-indicator 1
		-D publish response-topic answer -D publish correlation-data c7 -D publish message-expiry-interval 3600
		-D publish user-property k first -D publish user-property k second`)
	m.broker.Crash()
	got, expiry, _ := strings.Cut(m.sub("-c -i service -x 3600 -t other -C 1 -F %p,%C,%F,%R,%D,%S,%P;%E").Succeed(), ";")
	same(t, got, "{},application/json,1,answer,c7,42,k:first k:second")
	var left int
	if _, err := fmt.Sscan(expiry, &left); err != nil || left < 3000 || left > 3600 {
		t.Errorf("the message expires in %q seconds, want what is left of 3600", expiry)
	}
}
