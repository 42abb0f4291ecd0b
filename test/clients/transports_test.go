package clients

import (
	"crypto/rand"
	"fmt"
	"net"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"

	"github.com/holdfast-mqtt/holdfast/internal/base/certtest"
	"github.com/holdfast-mqtt/holdfast/test/rig"
)

func secure(protocol string, ca *certtest.CA) string {
	cert := ca.Issue("broker")
	return fmt.Sprintf("protocol: %s, cert_file: %q, key_file: %q", protocol, cert.CertFile, cert.KeyFile)
}

// at returns Mosquitto's clients, pointed at an address.
func at(t *testing.T, address, version string) mosquitto {
	return mosquitto{t, &rig.Broker{Address: address}, version}
}

// roundTrip has one client leave a message, and another fetch it.
func (m mosquitto) roundTrip(args string) {
	m.t.Helper()
	text := rand.Text()
	m.pub(args + " -t trip -q 1 -r -m " + text)
	same(m.t, m.sub(args+" -t trip -q 1 -C 1").Succeed(), text+"\n")
}

func TestMosquittoOverTLS(t *testing.T) {
	ca := certtest.NewCA(t, "site")
	good, revoked := ca.Issue("good"), ca.Issue("revoked")
	mutual := secure("tls", ca) + fmt.Sprintf(", require_client_cert: true, ca_file: %q, crl_file: %q", ca.File, ca.Revoke(revoked))
	s := rig.ServeSite(t, []string{secure("tls", ca), mutual})
	showing := func(cert certtest.Cert) string {
		return fmt.Sprintf("--cafile %s --cert %s --key %s", ca.File, cert.CertFile, cert.KeyFile)
	}
	for _, version := range versions {
		at(t, s.Endpoints[0].Address, version).roundTrip("--cafile " + ca.File)
		at(t, s.Endpoints[1].Address, version).roundTrip(showing(good))
	}
	for cause, args := range map[string]string{
		"CN=expired.*has expired":       showing(ca.Issue("expired", certtest.Expired)),
		"CN=revoked.*is revoked":        showing(revoked),
		"CN=foreign.*unknown authority": showing(certtest.NewCA(t, "other").Issue("foreign")),
		"provide a certificate":         "--cafile " + ca.File,
	} {
		if rig.Run(t, at(t, s.Endpoints[1].Address, "mqttv5").command("mosquitto_pub", args+" -t t -q 1 -n")...).Wait() == 0 {
			t.Errorf("%s: it was let in", cause)
		}
		s.AwaitLog(cause)
	}
}

func TestMQTTJSOverWebSocket(t *testing.T) {
	module, err := filepath.Abs("../../.tools/npm/node_modules/mqtt")
	rig.Must(t, err)
	if _, err := os.Stat(module); err != nil {
		t.Fatal("MQTT.js is not installed; run scripts/install-tool mqttjs")
	}
	ca := certtest.NewCA(t, "site")
	s := rig.ServeSite(t, []string{"protocol: ws", secure("wss", ca)})
	for _, e := range s.Endpoints {
		for _, version := range []string{"3", "4", "5"} {
			node := rig.Run(t, "node", "--no-warnings", "testdata/mqttjs.js", module, e.String()+"/mqtt", version, ca.File)
			same(t, node.Succeed(), "10\n1000\n300000\n")
		}
	}
}

// The proxy's health checks, which have headers of their own, must pass too. Each
// client is made to seem to come from far away, which only the header can tell.
const haproxySettings = `defaults
	mode tcp
	timeout connect 30s
	timeout client 30s
	timeout server 30s
listen mqtt
	bind fd@3
	tcp-request connection set-src %s
	server holdfast %s %s check inter 50ms fall 1000
`

// haproxy returns the address of a proxy in front of a listener.
func haproxy(t *testing.T, source, listener, options string) string {
	if _, err := exec.LookPath("haproxy"); err != nil {
		t.Fatal("haproxy is not on PATH; run scripts/install-tool haproxy, and add .tools/bin")
	}
	l, err := net.Listen("tcp", "127.0.0.1:0")
	rig.Must(t, err)
	defer l.Close()
	socket, err := l.(*net.TCPListener).File()
	rig.Must(t, err)
	defer socket.Close()

	file := filepath.Join(t.TempDir(), "haproxy.cfg")
	rig.Must(t, os.WriteFile(file, fmt.Appendf(nil, haproxySettings, source, listener, options), 0o600))
	var output strings.Builder
	cmd := exec.CommandContext(t.Context(), "haproxy", "-db", "-n", "100", "-f", file)
	cmd.ExtraFiles, cmd.Stderr = []*os.File{socket}, &output
	rig.Must(t, cmd.Start())
	t.Cleanup(func() {
		if _ = cmd.Wait(); t.Failed() { // the context has killed it
			t.Logf("HAProxy said:\n%s", &output)
		}
	})
	return l.Addr().String()
}

func TestMosquittoThroughHAProxy(t *testing.T) {
	ca := certtest.NewCA(t, "site")
	s := rig.ServeSite(t, []string{"proxy_protocol: true", secure("tls", ca) + ", proxy_protocol: true, trusted_proxies: [127.0.0.1]"},
		"auth.allow_anonymous=true")
	for i, c := range []struct {
		listener              int
		options, source, want string
	}{
		{0, "send-proxy", "ipv4(192.0.2.1)", "192.0.2.1:"},
		{0, "send-proxy-v2", "ipv4(192.0.2.2)", "192.0.2.2:"},
		{1, "send-proxy", "ipv6(2001:db8::1)", "[2001:db8::1]:"},
		{1, "send-proxy-v2 proxy-v2-options crc32c", "ipv6(2001:db8::2)", "[2001:db8::2]:"},
	} {
		e, id, args := s.Endpoints[c.listener], fmt.Sprint("far", i), ""
		if e.TLS {
			args = "--cafile " + ca.File
		}
		m := at(t, haproxy(t, c.source, e.Address, c.options), "mqttv5")
		m.roundTrip(args)
		sub := m.sub(args + " -t trip -i " + id)
		rig.Await(t, "the retained message", func() bool { return sub.Output() != "" })
		if shown := s.Command("clients", "show", id); !strings.Contains(shown, c.want) {
			t.Errorf("%s: %s is not in:\n%s", c.options, c.want, shown)
		}
	}
	if strings.Contains(s.Output(), "handshake failed") {
		t.Error("a health check was logged as a failure")
	}
}
