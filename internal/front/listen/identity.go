package listen

import (
	"crypto/tls"
	"crypto/x509"
	"crypto/x509/pkix"
	"encoding/asn1"
	"errors"
	"fmt"
	"math"
	"strings"
	"time"
	"unicode"
	"unicode/utf8"
	"weak"

	"github.com/holdfast-mqtt/holdfast/internal/base/config"
)

// verifyClient follows the checks of crypto/tls, on a resumed session too.
func (r *Rules) verifyClient(state tls.ConnectionState) error {
	if len(state.PeerCertificates) == 0 {
		return nil
	}
	err := r.trust.checkLists(state.VerifiedChains, time.Now())
	if err == nil {
		_, err = identity(state.PeerCertificates[0], r.Identity())
	}
	if err != nil {
		return &tls.CertificateVerificationError{UnverifiedCertificates: state.PeerCertificates, Err: err}
	}
	return nil
}

// identify returns the name of a client that passed its handshake under those
// rules, and a function that holds it against whichever are in force later. That
// ignores the passing of time: only a change of rules ends a connection.
func (p *Port) identify(passed *Rules, state tls.ConnectionState) (name string, revoked func() error) {
	certs, chains, at := state.PeerCertificates, state.VerifiedChains, time.Now()
	if len(certs) > 0 {
		name, _ = identity(certs[0], passed.Identity()) // verifyClient saw no error
	}
	old := weak.Make(passed) // as in loadTLS
	return name, func() error {
		switch r := p.Rules(); {
		case r == old.Value():
		case len(certs) == 0 && r.RequireClientCert:
			return errors.New("the listener now requires a client certificate")
		case r.trust == nil && len(certs) > 0:
			return errors.New("the listener no longer trusts any certificate authority")
		case len(certs) > 0:
			if now, err := identity(certs[0], r.Identity()); err != nil || now != name {
				return errors.New("the listener's cert_identity has changed")
			}
			return r.trust.recheck(certs, chains, at)
		}
		return nil
	}
}

// identity returns a field of a certificate as a user name. Of several alternative
// names of one kind, it is the first.
func identity(cert *x509.Certificate, field string) (name string, _ error) {
	switch {
	case field == config.IdentityNone:
		return "", nil
	case field == config.IdentityCommonName:
		name = cert.Subject.CommonName
	case field == config.IdentitySubject:
		var subject pkix.RDNSequence // cert.Subject has lost the order
		if _, err := asn1.Unmarshal(cert.RawSubject, &subject); err == nil {
			name = subject.String()
		}
	case field == config.IdentityFirstCommonName:
		name = firstCommonName(cert.RawSubject)
	case field == config.IdentityOpenSSLSubject:
		name = opensslSubject(cert.RawSubject)
	case field == config.IdentityDNS && len(cert.DNSNames) > 0:
		name = cert.DNSNames[0]
	case field == config.IdentityEmail && len(cert.EmailAddresses) > 0:
		name = cert.EmailAddresses[0]
	case field == config.IdentityURI && len(cert.URIs) > 0:
		name = cert.URIs[0].String()
	}
	if name == "" || len(name) > math.MaxUint16 || !utf8.ValidString(name) || strings.ContainsFunc(name, unicode.IsControl) {
		return "", fmt.Errorf("the certificate has no %s that can be a user name; issue one that has, or change cert_identity", field)
	}
	return name, nil
}
