package apiclient

import (
	"bytes"
	"crypto/tls"
	"crypto/x509"
	"encoding/pem"
	"fmt"
	"slices"

	"github.com/holdfast-mqtt/holdfast/internal/base/textfile"
)

// Trust has the client speak TLS, and trust the certificates in a PEM file in place of the
// system's. They are authorities, or the broker's own: that one is good under any name, so
// a command beside the broker can call it on loopback. It comes before any request.
func (c *Client) Trust(file string) error {
	text, err := textfile.ReadPEM(file)
	if err != nil {
		return err
	}
	roots := x509.NewCertPool()
	if !roots.AppendCertsFromPEM(text) {
		return fmt.Errorf("%q holds no certificate; name a file in PEM form", file)
	}
	var known [][]byte
	for block, rest := pem.Decode(text); block != nil; block, rest = pem.Decode(rest) {
		known = append(known, block.Bytes)
	}
	c.base.Scheme = "https"
	c.transport.TLSClientConfig = &tls.Config{
		InsecureSkipVerify: true, // VerifyConnection takes its place
		VerifyConnection: func(state tls.ConnectionState) error {
			leaf, intermediates := state.PeerCertificates[0], x509.NewCertPool()
			if slices.ContainsFunc(known, func(raw []byte) bool { return bytes.Equal(raw, leaf.Raw) }) {
				return nil
			}
			for _, cert := range state.PeerCertificates[1:] {
				intermediates.AddCert(cert)
			}
			if _, err := leaf.Verify(x509.VerifyOptions{DNSName: c.base.Hostname(), Roots: roots, Intermediates: intermediates}); err != nil {
				return &tls.CertificateVerificationError{UnverifiedCertificates: state.PeerCertificates, Err: err}
			}
			return nil
		},
	}
	return nil
}
