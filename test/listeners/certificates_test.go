package listeners

import (
	"crypto/tls"
	"crypto/x509"
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"github.com/holdfast-mqtt/holdfast/internal/base/certtest"
	"github.com/holdfast-mqtt/holdfast/internal/base/packet"
	"github.com/holdfast-mqtt/holdfast/test/rig"
)

func TestBadCertificatesAreRefusedWithTheirCause(t *testing.T) {
	for _, version := range []uint16{tls.VersionTLS12, tls.VersionTLS13} {
		t.Run(tls.VersionName(version), func(t *testing.T) {
			p := newPKI(t)
			branch, fallen, silent, stale := p.Intermediate("branch"), p.Intermediate("fallen"), p.Intermediate("silent"), p.Intermediate("stale")
			revoked := p.Issue("revoked")
			lists := p.Join(p.Revoke(revoked, fallen.Cert), branch.Revoke(), fallen.Revoke(), stale.RevokeUntil(time.Now().Add(-time.Hour)))
			s := rig.ServeSite(t, []string{p.mutual(p.File, lists)})
			try := func(cert certtest.Cert) error {
				config := p.showing(cert)
				config.MaxVersion = version
				_, err := s.Try(0, config, rig.Clean(""))
				return err
			}
			rig.Must(t, try(p.Issue("good")))
			rig.Must(t, try(branch.Issue("good")))
			forServers := func(c *x509.Certificate) { c.ExtKeyUsage = c.ExtKeyUsage[:1] }
			for cause, cert := range map[string]certtest.Cert{
				"CN=expired.*has expired":                 p.Issue("expired", certtest.Expired),
				"CN=revoked.*is revoked":                  revoked,
				"CN=foreign.*unknown authority":           certtest.NewCA(t, "site").Issue("foreign"),
				"CN=child.*CN=fallen.*is revoked":         fallen.Issue("child"),
				"no revocation list from.*CN=silent":      silent.Issue("child"),
				"list from.*CN=stale.*is out of date":     stale.Issue("child"),
				"CN=server.*incompatible key usage":       p.Issue("server", forServers),
				"no common_name that can be a user name":  p.Issue(""),
				"handshake failed.*provide a certificate": {},
			} {
				if err := try(cert); err == nil || !strings.Contains(err.Error(), "remote error: tls") {
					t.Errorf("%s: got %v, want an alert", cause, err)
				}
				s.AwaitLog(cause)
			}
		})
	}
}

func TestMinimumVersion(t *testing.T) {
	p := newPKI(t)
	s := rig.ServeSite(t, []string{p.listener("tls"), p.listener("tls") + ", min_tls_version: 1.3"})
	for n, least := range []uint16{tls.VersionTLS12, tls.VersionTLS13} {
		for _, version := range []uint16{least - 1, least} {
			config := p.trusting()
			config.MinVersion, config.MaxVersion = version, version
			if _, err := s.Try(n, config, rig.Clean("")); (err == nil) != (version == least) {
				t.Errorf("listener %d, %s: %v", n, tls.VersionName(version), err)
			}
		}
	}
}

func TestCertificateIsTheUser(t *testing.T) {
	p, dir := newPKI(t), t.TempDir()
	acl, passwords := filepath.Join(dir, "acl"), filepath.Join(dir, "passwords")
	rig.Must(t, os.WriteFile(acl, []byte("pattern readwrite %u/#\n"), 0o600))
	rig.Must(t, os.WriteFile(passwords, nil, 0o600))
	optional := p.listener("tls") + fmt.Sprintf(", ca_file: %q", p.File)
	s := rig.ServeSite(t, []string{
		p.mutual(p.File, ""), optional + ", cert_identity: common_name", optional, p.mutual(p.File, "") + ", cert_identity: none",
	}, "auth.acl_file="+acl, "auth.password_file="+passwords)

	alice, hello := p.showing(p.Issue("alice")), rig.Clean("")
	hello.Username = []byte("bob")
	for n := range 2 {
		c := s.Join(n, alice, hello)
		rig.Must(t, c.Publish(1, rig.Numbered("alice/x", 1, 10)))
		if c.Publish(1, rig.Numbered("bob/x", 1, 10)) == nil {
			t.Error("the name in CONNECT was believed")
		}
	}
	for n, config := range map[int]*tls.Config{1: p.trusting(), 2: alice, 3: alice} {
		if _, err := s.Try(n, config, hello); err == nil {
			t.Errorf("listener %d asked for no password", n)
		}
	}
}

func TestReloadEndsOnlyThoseWhoLostAccess(t *testing.T) {
	p, partner := newPKI(t), certtest.NewCA(t, "partner")
	both := p.Join(p.File, partner.File)
	s := rig.ServeSite(t, []string{p.mutual(both, p.Join(p.Revoke(), partner.Revoke()))})
	stolen := p.Issue("stolen")
	thief := p.showing(stolen)
	thief.ClientSessionCache = tls.NewLRUClientSessionCache(1) // a ticket must not let it back in
	stays, revoked := s.Join(0, p.showing(p.Issue("stays")), rig.Clean("stays")), s.Join(0, thief, rig.Clean("revoked"))
	guest := s.Join(0, p.showing(partner.Issue("guest")), rig.Clean("guest"))

	s.Reload(p.mutual(both, p.Join(p.Revoke(stolen), partner.Revoke())))
	revoked.ExpectDisconnect(packet.NotAuthorized)
	s.AwaitLog("CN=stolen.*is revoked")
	if _, err := s.Try(0, thief, rig.Clean("revoked")); err == nil {
		t.Error("a revoked certificate came back")
	}
	echo(t, guest, "a")

	s.Reload(p.mutual(p.File, ""))
	guest.ExpectDisconnect(packet.NotAuthorized)
	s.AwaitLog("no longer trusted")
	echo(t, stays, "b")
}

func TestReloadReplacesTheCertificateOrKeepsIt(t *testing.T) {
	old, renewed := newPKI(t), newPKI(t)
	s := rig.ServeSite(t, []string{old.listener("wss")})
	before := s.Join(0, old.trusting(), rig.Clean("before"))

	rig.Must(t, os.Rename(renewed.server.CertFile, old.server.CertFile))
	if line := s.Reload(old.listener("wss")); !strings.Contains(line, "not reloaded") || !strings.Contains(line, "does not match") {
		t.Errorf("with half of a new pair: %s", line)
	}
	s.Join(0, old.trusting(), rig.Clean(""))

	rig.Must(t, os.Rename(renewed.server.KeyFile, old.server.KeyFile))
	s.Reload(old.listener("wss") + ", min_tls_version: 1.3")
	s.Join(0, renewed.trusting(), rig.Clean(""))
	echo(t, before, "t")
	if strings.Contains(s.Output(), "need a restart") {
		t.Error("a restart was asked for")
	}

	s.Reload(old.listener("tls"))
	s.AwaitLog("need a restart.*listeners")
	s.Join(0, renewed.trusting(), rig.Clean(""))
}
