package listen

import (
	"crypto/tls"
	"fmt"
	"log/slog"
	"net"
	"net/netip"
	"slices"
	"time"
	"weak"

	"github.com/holdfast-mqtt/holdfast/internal/base/config"
	"github.com/holdfast-mqtt/holdfast/internal/base/textfile"
)

// Rules are a listener's settings, with the files that they name read. They do not
// change. The zero value is plain TCP.
type Rules struct {
	config.Listener
	proxies []netip.Prefix
	tls     *tls.Config // nil without TLS
	trust   *trust      // nil without a ca_file
}

// Load reads the files of a listener whose settings are valid. It uses no network.
func Load(settings config.Listener) (*Rules, error) {
	r := &Rules{Listener: settings, proxies: settings.Proxies()}
	if settings.TLS() {
		if err := r.loadTLS(); err != nil {
			return nil, fmt.Errorf("listener %s: %w", settings.Address, err)
		}
	}
	return r, nil
}

func (r *Rules) loadTLS() error {
	cert, err := readFile("cert_file", r.CertFile)
	if err != nil {
		return err
	}
	key, err := readFile("key_file", r.KeyFile)
	if err != nil {
		return err
	}
	if _, err := parseCertificates("cert_file", r.CertFile, cert); err != nil {
		return err
	}
	pair, err := tls.X509KeyPair(cert, key)
	if err != nil {
		return fmt.Errorf("key_file %q: %w; name the unencrypted PEM key of the first certificate in cert_file", r.KeyFile, err)
	}
	// A new tls.Config has new keys for its tickets, so no session is resumed across a reload.
	r.tls = &tls.Config{Certificates: []tls.Certificate{pair}, MinVersion: tls.VersionTLS12, DynamicRecordSizingDisabled: true}
	if r.MinTLSVersion == "1.3" {
		r.tls.MinVersion = tls.VersionTLS13
	}
	if r.CAFile == "" {
		return nil
	}
	if r.trust, err = loadTrust(r.CAFile, r.CRLFile); err != nil {
		return err
	}
	// A connection keeps its tls.Config for life, but must not keep old revocation
	// lists. Its handshake holds the rules for as long as this can be called.
	self := weak.Make(r)
	r.tls.VerifyConnection = func(state tls.ConnectionState) error { return self.Value().verifyClient(state) }
	r.tls.ClientCAs, r.tls.ClientAuth = r.trust.pool, tls.VerifyClientCertIfGiven
	if r.RequireClientCert {
		r.tls.ClientAuth = tls.RequireAndVerifyClientCert
	}
	return nil
}

func readFile(key, path string) ([]byte, error) {
	text, err := textfile.ReadPEM(path)
	if err != nil {
		return nil, fmt.Errorf("%s: %w", key, err)
	}
	return text, nil
}

// Warn logs what has run out. That is no error, since it would keep the other
// listeners from starting, and the other settings from being reloaded.
func (r *Rules) Warn(log *slog.Logger) {
	if r.tls != nil {
		if end := r.tls.Certificates[0].Leaf.NotAfter; time.Now().After(end) {
			log.Warn("the listener's certificate has expired; renew it and send SIGHUP", "cert_file", r.CertFile, "expired", end)
		}
	}
	if r.trust != nil && r.trust.outOfDate(time.Now()) {
		log.Warn("a revocation list is out of date, so its authority's clients are refused; renew it and send SIGHUP", "crl_file", r.CRLFile)
	}
}

func (r *Rules) trustsProxy(address net.Addr) bool {
	from, _ := netip.ParseAddrPort(address.String()) // a bad one is in no network
	ip := from.Addr().Unmap().WithZone("")
	return slices.ContainsFunc(r.proxies, func(network netip.Prefix) bool { return network.Contains(ip) })
}
