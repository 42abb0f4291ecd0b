package listen

import (
	"crypto/tls"
	"crypto/x509"
	"io"
	"net"
	"net/url"
	"os"
	"path/filepath"
	"runtime"
	"strings"
	"sync"
	"testing"

	"github.com/holdfast-mqtt/holdfast/internal/base/certtest"
	"github.com/holdfast-mqtt/holdfast/internal/base/config"
)

func mutual(ca *certtest.CA, edit func(*config.Listener)) (*Rules, error) {
	cert := ca.Issue("broker")
	l := config.Listener{Protocol: config.ProtocolTLS, CertFile: cert.CertFile, KeyFile: cert.KeyFile, CAFile: ca.File}
	edit(&l)
	return Load(l)
}

func edited(t *testing.T, path string, edit func(string) string) string {
	text, err := os.ReadFile(path)
	if path = filepath.Join(t.TempDir(), "edited"); err != nil || os.WriteFile(path, []byte(edit(string(text))), 0o600) != nil {
		t.Fatal("cannot copy the file", err)
	}
	return path
}

func TestFiles(t *testing.T) {
	ca, other := certtest.NewCA(t, "site"), certtest.NewCA(t, "site")
	cut := func(text string) string { return text[:len(text)-40] }
	windows := func(text string) string { return "\ufeff" + strings.ReplaceAll(text, "\n", "\r\n") }
	for want, edit := range map[string]func(*config.Listener){
		"":                               func(l *config.Listener) { l.CAFile = edited(t, ca.File, windows) },
		"key_file: cannot read absent":   func(l *config.Listener) { l.KeyFile = "absent" },
		"does not match":                 func(l *config.Listener) { l.KeyFile = ca.KeyFile },
		"it holds no certificate":        func(l *config.Listener) { l.CAFile = ca.KeyFile },
		"cut short; name a file of PEM":  func(l *config.Listener) { l.CAFile = edited(t, ca.Join(ca.File, other.File), cut) },
		"cut short; name a file of revo": func(l *config.Listener) { l.CRLFile = edited(t, ca.Join(ca.Revoke(), ca.Revoke()), cut) },
		"not a revocation list":          func(l *config.Listener) { l.CRLFile = ca.Join() },
		"no authority in ca_file signed": func(l *config.Listener) { l.CRLFile = other.Revoke() },
	} {
		if _, err := mutual(ca, edit); (err == nil) != (want == "") || err != nil && !strings.Contains(err.Error(), want) {
			t.Errorf("got %v, want %q", err, want)
		}
	}
}

// The sample is from openssl ca -gencrl, which revoked serial 2a.
func TestListOfVersion1(t *testing.T) {
	trust, err := loadTrust("testdata/ca.pem", "testdata/version1.crl")
	if err != nil {
		t.Fatal(err)
	}
	if serials := trust.lists[0].serials; len(serials) != 1 || !serials["2a"] {
		t.Errorf("got %v", serials)
	}
}

func TestRevokedAuthorityTakesItsListedDescendants(t *testing.T) {
	root := certtest.NewCA(t, "root")
	fallen, sound := root.Intermediate("fallen"), root.Intermediate("sound")
	child := fallen.Intermediate("child")
	grandchild := child.Intermediate("grandchild")
	trust, err := loadTrust(root.Join(grandchild.File, child.File, fallen.File, sound.File, root.File), root.Revoke(fallen.Cert))
	if err != nil {
		t.Fatal(err)
	}
	for ca, want := range map[*certtest.CA]bool{root: true, sound: true, fallen: false, child: false, grandchild: false} {
		_, err := ca.Issue("pump").Verify(x509.VerifyOptions{Roots: trust.pool, KeyUsages: []x509.ExtKeyUsage{x509.ExtKeyUsageClientAuth}})
		if (err == nil) != want {
			t.Errorf("a client of %s: %v", ca.Subject, err)
		}
	}
}

// socketPair is for when both ends write at once, which a net.Pipe cannot take.
func socketPair(t *testing.T) (near, far net.Conn) {
	l, err := net.Listen("tcp", "127.0.0.1:0")
	if err != nil {
		t.Fatal(err)
	}
	defer l.Close()
	if far, err = net.Dial("tcp", l.Addr().String()); err == nil {
		t.Cleanup(func() { far.Close() })
		near, err = l.Accept()
	}
	if err != nil {
		t.Fatal(err)
	}
	return near, far
}

func TestResumedSessionIsJudgedAgain(t *testing.T) {
	ca := certtest.NewCA(t, "site")
	cert := ca.Issue("pump")
	pair, err := tls.LoadX509KeyPair(cert.CertFile, cert.KeyFile)
	if err != nil {
		t.Fatal(err)
	}
	for _, version := range []uint16{tls.VersionTLS12, tls.VersionTLS13} {
		rules, err := mutual(ca, func(l *config.Listener) { l.RequireClientCert, l.CRLFile = true, ca.Revoke() })
		if err != nil {
			t.Fatal(err)
		}
		client := &tls.Config{
			ServerName: "localhost", InsecureSkipVerify: true, MaxVersion: version, Certificates: []tls.Certificate{pair},
			ClientSessionCache: tls.NewLRUClientSessionCache(1),
		}
		shake := func() (tls.ConnectionState, error) {
			near, far := socketPair(t)
			var reading sync.WaitGroup
			reading.Go(func() { _, _ = io.Copy(io.Discard, tls.Client(far, client)) })
			defer reading.Wait()
			defer near.Close()
			server := tls.Server(near, rules.tls)
			err := server.Handshake()
			return server.ConnectionState(), err
		}
		for _, resumed := range []bool{false, true} {
			state, err := shake()
			if name, _ := portUnder(rules).identify(rules, state); err != nil || state.DidResume != resumed || name != "pump" {
				t.Fatalf("%s: got %q and %v, resumed %v", tls.VersionName(version), name, err, state.DidResume)
			}
		}
		rules.trust.listsOf(ca.Certificate)[0].serials[cert.SerialNumber.Text(16)] = true
		if _, err := shake(); err == nil || !strings.Contains(err.Error(), "is revoked") {
			t.Errorf("%s: a ticket got %v", tls.VersionName(version), err)
		}
		runtime.KeepAlive(rules) // as a handshake does
	}
}

func TestIdentity(t *testing.T) {
	ca := certtest.NewCA(t, "site")
	cert := ca.Issue("pump", func(c *x509.Certificate) {
		c.Subject.Organization, c.EmailAddresses = []string{"A, B"}, []string{"pump@example.com"}
		c.URIs = []*url.URL{{Scheme: "spiffe", Host: "example.com", Path: "/pump"}}
	})
	for field, want := range map[string]string{
		"common_name": "pump", "subject": `CN=pump,O=A\, B`, "dns": "localhost",
		"email": "pump@example.com", "uri": "spiffe://example.com/pump", "none": "",
	} {
		if got, err := identity(cert.Certificate, field); got != want || err != nil {
			t.Errorf("%s: got %q, %v", field, got, err)
		}
	}
	for _, field := range []string{"common_name", "email"} {
		if got, err := identity(ca.Issue("admin\x00pump").Certificate, field); err == nil {
			t.Errorf("%s: got %q", field, got)
		}
	}
}

func TestNewRulesJudgeOldConnections(t *testing.T) {
	root := certtest.NewCA(t, "root")
	branch := root.Intermediate("branch")
	cert := branch.Issue("pump")
	chain := []*x509.Certificate{cert.Certificate, branch.Certificate}
	first, err := mutual(root, func(l *config.Listener) { l.CAFile = branch.File })
	if err != nil {
		t.Fatal(err)
	}
	port := portUnder(first)
	_, certified := port.identify(first, tls.ConnectionState{PeerCertificates: chain, VerifiedChains: [][]*x509.Certificate{chain}})
	_, bare := port.identify(first, tls.ConnectionState{})

	for _, c := range []struct {
		name                      string
		edit                      func(*config.Listener)
		keepsCertified, keepsBare bool
	}{
		{"the root in place of the branch", func(*config.Listener) {}, true, true},
		{"a certificate is required", func(l *config.Listener) { l.RequireClientCert, l.CertIdentity = true, "none" }, true, false},
		{"another identity", func(l *config.Listener) { l.CertIdentity = "dns" }, false, true},
		{"no authority", func(l *config.Listener) { l.CAFile = "" }, false, true},
		{"a branch that is listed but revoked", func(l *config.Listener) {
			l.CAFile, l.CRLFile = root.Join(root.File, branch.File), root.Join(root.Revoke(branch.Cert), branch.Revoke())
		}, false, true},
	} {
		rules, err := mutual(root, c.edit)
		if err != nil {
			t.Fatal(err)
		}
		if port.SetRules(rules); (certified() == nil) != c.keepsCertified || (bare() == nil) != c.keepsBare {
			t.Errorf("%s: got %v, and without a certificate %v", c.name, certified(), bare())
		}
	}
}

// portUnder returns a port that has rules, and no socket.
func portUnder(rules *Rules) *Port {
	port := new(Port)
	port.SetRules(rules)
	return port
}
