// Package listeners tries the real binary's TLS, WebSocket and PROXY listeners.
package listeners

import (
	"crypto/tls"
	"fmt"
	"net"
	"testing"

	"github.com/holdfast-mqtt/holdfast/internal/base/certtest"
	"github.com/holdfast-mqtt/holdfast/internal/front/client"
	"github.com/holdfast-mqtt/holdfast/test/rig"
)

func TestMain(m *testing.M) { rig.Main(m) }

// pki is an authority, and the certificate that it gave the broker.
type pki struct {
	*certtest.CA
	t      *testing.T
	server certtest.Cert
}

func newPKI(t *testing.T) pki {
	ca := certtest.NewCA(t, "site")
	return pki{ca, t, ca.Issue("broker")}
}

// listener returns the settings of one, with the broker's certificate if it needs it.
func (p pki) listener(protocol string) string {
	if protocol == "tcp" || protocol == "ws" {
		return "protocol: " + protocol
	}
	return fmt.Sprintf("protocol: %s, cert_file: %q, key_file: %q", protocol, p.server.CertFile, p.server.KeyFile)
}

func (p pki) mutual(caFile, crlFile string) string {
	return p.listener("tls") + fmt.Sprintf(", require_client_cert: true, ca_file: %q, crl_file: %q", caFile, crlFile)
}

var protocols = []string{"tcp", "tls", "ws", "wss"}

func (p pki) everyListener() (all []string) {
	for _, protocol := range protocols {
		all = append(all, p.listener(protocol))
	}
	return all
}

// showing returns the settings of a client that has that certificate.
func (p pki) showing(cert certtest.Cert) *tls.Config {
	config, err := client.TLSOptions{CAFile: p.File, CertFile: cert.CertFile, KeyFile: cert.KeyFile, ServerName: "localhost"}.Config()
	rig.Must(p.t, err)
	return config
}

func (p pki) trusting() *tls.Config { return p.showing(certtest.Cert{}) }

func dial(t *testing.T, address string) net.Conn {
	t.Helper()
	conn, err := net.DialTimeout("tcp", address, rig.Patience)
	rig.Must(t, err)
	t.Cleanup(func() { conn.Close() })
	return conn
}

// echo checks that a client is being served.
func echo(t *testing.T, c *rig.Client, topic string) {
	t.Helper()
	message := rig.Numbered(topic, 0, 10)
	c.Subscribe(topic, 0).Send(message(0))
	rig.Must(t, c.Receive(1, message))
}
