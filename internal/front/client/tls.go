package client

import (
	"crypto/tls"
	"crypto/x509"
	"errors"
	"fmt"

	"github.com/holdfast-mqtt/holdfast/internal/base/textfile"
)

// TLSOptions say whom a client trusts, and what it shows. The files are PEM.
type TLSOptions struct {
	// CAFile replaces the system's authorities.
	CAFile            string
	CertFile, KeyFile string
	// ServerName replaces the host of the URL.
	ServerName string
	ALPN       []string
	// Insecure accepts a certificate for any host, as in Mosquitto. A trusted
	// authority must still have signed it.
	Insecure bool
}

// Config reads the files.
func (o TLSOptions) Config() (*tls.Config, error) {
	config := &tls.Config{ServerName: o.ServerName, NextProtos: o.ALPN}
	if o.CAFile != "" {
		text, err := textfile.ReadPEM(o.CAFile)
		if err != nil {
			return nil, fmt.Errorf("the CA file: %w", err)
		}
		if config.RootCAs = x509.NewCertPool(); !config.RootCAs.AppendCertsFromPEM(text) {
			return nil, fmt.Errorf("%q holds no certificate; name a PEM file that has the authority's", o.CAFile)
		}
	}
	switch {
	case (o.CertFile == "") != (o.KeyFile == ""):
		return nil, errors.New("a client certificate and its key go together; give both files")
	case o.CertFile != "":
		pair, err := textfile.LoadKeyPair(o.CertFile, o.KeyFile)
		if err != nil {
			return nil, fmt.Errorf("cannot use %q with the key %q: %w; name a PEM certificate and its unencrypted key", o.CertFile, o.KeyFile, err)
		}
		// Shown whichever authorities the broker lists, so that its log can say what is wrong.
		config.GetClientCertificate = func(*tls.CertificateRequestInfo) (*tls.Certificate, error) { return &pair, nil }
	}
	if o.Insecure {
		config.InsecureSkipVerify, config.VerifyConnection = true, signedBy(config.RootCAs)
	}
	return config, nil
}

// signedBy checks all of a server's certificate but its names.
func signedBy(roots *x509.CertPool) func(tls.ConnectionState) error {
	return func(state tls.ConnectionState) error {
		opts := x509.VerifyOptions{Roots: roots, Intermediates: x509.NewCertPool()}
		for _, cert := range state.PeerCertificates[1:] {
			opts.Intermediates.AddCert(cert)
		}
		if _, err := state.PeerCertificates[0].Verify(opts); err != nil {
			return &tls.CertificateVerificationError{UnverifiedCertificates: state.PeerCertificates, Err: err}
		}
		return nil
	}
}
