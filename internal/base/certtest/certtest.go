// Package certtest makes certificates, keys and revocation lists for tests and
// benchmarks, as PEM files.
package certtest

import (
	"crypto/ecdsa"
	"crypto/elliptic"
	"crypto/rand"
	"crypto/x509"
	"crypto/x509/pkix"
	"encoding/pem"
	"math/big"
	"net"
	"os"
	"time"
)

// T is the part of [testing.TB] that the package needs.
type T interface {
	TempDir() string
	Fatal(args ...any)
}

// Cert is a certificate with its key.
type Cert struct {
	*x509.Certificate
	// CertFile also holds the intermediate authorities above it.
	CertFile, KeyFile string

	key   *ecdsa.PrivateKey
	chain []byte // the text of CertFile, or nil for a root
}

// CA is an authority.
type CA struct {
	Cert
	// File holds its certificate.
	File string

	t   T
	dir string
}

// NewCA returns a root.
func NewCA(t T, name string) *CA { return (&CA{t: t, dir: t.TempDir()}).Intermediate(name) }

// Intermediate returns an authority under this one.
func (ca *CA) Intermediate(name string) *CA {
	cert := ca.Issue(name, func(c *x509.Certificate) {
		c.IsCA, c.KeyUsage = true, x509.KeyUsageCertSign|x509.KeyUsageCRLSign
		c.DNSNames, c.IPAddresses, c.ExtKeyUsage = nil, nil, nil
	})
	return &CA{Cert: cert, File: cert.CertFile, t: ca.t, dir: ca.dir}
}

// Issue returns a certificate with that common name. Unless it is edited, it is
// good for a client, and for a server on localhost.
func (ca *CA) Issue(name string, edits ...func(*x509.Certificate)) Cert {
	template := &x509.Certificate{
		Subject:   pkix.Name{CommonName: name},
		NotBefore: time.Now().Add(-48 * time.Hour), NotAfter: time.Now().Add(48 * time.Hour),
		DNSNames: []string{"localhost"}, IPAddresses: []net.IP{net.IPv4(127, 0, 0, 1), net.IPv6loopback},
		KeyUsage: x509.KeyUsageDigitalSignature, BasicConstraintsValid: true,
		ExtKeyUsage: []x509.ExtKeyUsage{x509.ExtKeyUsageServerAuth, x509.ExtKeyUsageClientAuth},
	}
	for _, edit := range edits {
		edit(template)
	}
	key, err := ecdsa.GenerateKey(elliptic.P256(), rand.Reader)
	ca.must(err)
	parent, signer := ca.Certificate, ca.key
	if parent == nil {
		parent, signer = template, key
	}
	der, err := x509.CreateCertificate(rand.Reader, template, parent, key.Public(), signer)
	ca.must(err)
	secret, err := x509.MarshalPKCS8PrivateKey(key)
	ca.must(err)

	text := append(encode("CERTIFICATE", der), ca.chain...)
	cert := Cert{CertFile: ca.write(text), KeyFile: ca.write(encode("PRIVATE KEY", secret)), key: key}
	if ca.Certificate != nil {
		cert.chain = text
	}
	cert.Certificate, err = x509.ParseCertificate(der)
	ca.must(err)
	return cert
}

// Expired is an edit for Issue.
func Expired(c *x509.Certificate) { c.NotAfter = time.Now().Add(-24 * time.Hour) }

// Revoke returns the path of a new list, of just those certificates.
func (ca *CA) Revoke(certs ...Cert) string {
	return ca.RevokeUntil(time.Now().Add(48*time.Hour), certs...)
}

// RevokeUntil is Revoke for a list whose successor is due at that time.
func (ca *CA) RevokeUntil(due time.Time, certs ...Cert) string {
	list := &x509.RevocationList{Number: big.NewInt(1), ThisUpdate: ca.NotBefore, NextUpdate: due}
	for _, cert := range certs {
		entry := x509.RevocationListEntry{SerialNumber: cert.SerialNumber, RevocationTime: ca.NotBefore}
		list.RevokedCertificateEntries = append(list.RevokedCertificateEntries, entry)
	}
	der, err := x509.CreateRevocationList(rand.Reader, list, ca.Certificate, ca.key)
	ca.must(err)
	return ca.write(encode("X509 CRL", der))
}

// Join returns the path of a new file that has the contents of all those.
func (ca *CA) Join(paths ...string) string {
	var all []byte
	for _, path := range paths {
		text, err := os.ReadFile(path)
		ca.must(err)
		all = append(all, text...)
	}
	return ca.write(all)
}

func encode(kind string, der []byte) []byte {
	return pem.EncodeToMemory(&pem.Block{Type: kind, Bytes: der})
}

func (ca *CA) write(text []byte) string {
	f, err := os.CreateTemp(ca.dir, "*.pem")
	ca.must(err)
	_, err = f.Write(text)
	ca.must(err)
	ca.must(f.Close())
	return f.Name()
}

func (ca *CA) must(err error) {
	if err != nil {
		ca.t.Fatal(err)
	}
}
