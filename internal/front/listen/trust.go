package listen

import (
	"bytes"
	"crypto/x509"
	"encoding/pem"
	"errors"
	"fmt"
	"slices"
	"sync"
	"time"
)

// trust is the authorities that may sign a client's certificate, and what they
// have revoked. It is safe for concurrent use.
type trust struct {
	pool    *x509.CertPool
	anchors map[string]bool // the certificates in pool
	lists   []revocationList

	// byIssuer has a []revocationList for each authority of a verified chain, by its key.
	byIssuer sync.Map
}

type revocationList struct {
	signedBy func(*x509.Certificate) bool
	serials  map[string]bool
	due      time.Time // when the next is, if it says
}

func (l revocationList) current(now time.Time) bool { return l.due.IsZero() || !now.After(l.due) }

func loadTrust(caFile, crlFile string) (*trust, error) {
	text, err := readFile("ca_file", caFile)
	if err != nil {
		return nil, err
	}
	authorities, err := parseCertificates("ca_file", caFile, text)
	if err != nil {
		return nil, err
	}
	t := &trust{pool: x509.NewCertPool(), anchors: map[string]bool{}}
	if crlFile != "" {
		if text, err = readFile("crl_file", crlFile); err != nil {
			return nil, err
		}
		if t.lists, err = parseLists(text); err != nil {
			return nil, fmt.Errorf("crl_file %q: %w; name a file of revocation lists, in PEM or DER", crlFile, err)
		}
		if !slices.ContainsFunc(authorities, func(ca *x509.Certificate) bool { return len(t.listsOf(ca)) > 0 }) {
			return nil, fmt.Errorf("crl_file %q: no authority in ca_file signed it; name the right list, or add its authority", crlFile)
		}
	}
	for _, ca := range t.standing(authorities) {
		t.pool.AddCert(ca)
		t.anchors[string(ca.Raw)] = true
	}
	return t, nil
}

// standing leaves out the authorities that are revoked, and all below them. A chain may
// end at any that is listed, short of the one whose list would tell.
func (t *trust) standing(authorities []*x509.Certificate) []*x509.Certificate {
	var fallen []*x509.Certificate
	without := func(cas []*x509.Certificate, falls func(ca *x509.Certificate) bool) (rest []*x509.Certificate) {
		for _, ca := range cas {
			if falls(ca) {
				fallen = append(fallen, ca)
			} else {
				rest = append(rest, ca)
			}
		}
		return rest
	}
	rest := without(authorities, func(ca *x509.Certificate) bool {
		return slices.ContainsFunc(authorities, func(issuer *x509.Certificate) bool { return t.revoked(ca, issuer) })
	})
	for len(fallen) > 0 {
		issuer := fallen[0]
		fallen = fallen[1:]
		reissued := slices.ContainsFunc(rest, func(ca *x509.Certificate) bool {
			return bytes.Equal(ca.RawSubjectPublicKeyInfo, issuer.RawSubjectPublicKeyInfo)
		})
		rest = without(rest, func(ca *x509.Certificate) bool { return !reissued && ca.CheckSignatureFrom(issuer) == nil })
	}
	return rest
}

// pemBlocks returns those of a kind. It fails if any is damaged, as in a file that
// is half written, where pem.Decode would skip it.
func pemBlocks(text []byte, kind string) (blocks [][]byte, _ error) {
	for range bytes.Count(text, []byte("-----BEGIN ")) {
		var block *pem.Block
		if block, text = pem.Decode(text); block == nil {
			return nil, errors.New("a PEM block is damaged or cut short")
		}
		if block.Type == kind {
			blocks = append(blocks, block.Bytes)
		}
	}
	return blocks, nil
}

func parseCertificates(key, path string, text []byte) ([]*x509.Certificate, error) {
	blocks, err := pemBlocks(text, "CERTIFICATE")
	if err == nil && len(blocks) == 0 {
		err = errors.New("it holds no certificate")
	}
	certs := make([]*x509.Certificate, len(blocks))
	for i := 0; i < len(blocks) && err == nil; i++ {
		certs[i], err = x509.ParseCertificate(blocks[i])
	}
	if err != nil {
		return nil, fmt.Errorf("%s %q: %w; name a file of PEM certificates", key, path, err)
	}
	return certs, nil
}

// parseLists uses the deprecated parser because its successor refuses version 1,
// which openssl ca writes unless it is told to number its lists.
//
//nolint:staticcheck // as above
func parseLists(text []byte) ([]revocationList, error) {
	blocks, err := pemBlocks(text, "X509 CRL")
	if err != nil {
		return nil, err
	}
	if len(blocks) == 0 {
		blocks = [][]byte{text}
	}
	var lists []revocationList
	for _, der := range blocks {
		crl, err := x509.ParseDERCRL(der)
		if err != nil {
			return nil, errors.New("not a revocation list")
		}
		list := revocationList{
			signedBy: func(ca *x509.Certificate) bool { return ca.CheckCRLSignature(crl) == nil },
			serials:  map[string]bool{}, due: crl.TBSCertList.NextUpdate,
		}
		for _, entry := range crl.TBSCertList.RevokedCertificates {
			list.serials[entry.SerialNumber.Text(16)] = true
		}
		crl.TBSCertList.RevokedCertificates = nil // the signature is over the raw bytes
		lists = append(lists, list)
	}
	return lists, nil
}

// listsOf returns those that an authority has signed.
func (t *trust) listsOf(ca *x509.Certificate) []revocationList {
	key := string(ca.RawSubjectPublicKeyInfo)
	if known, ok := t.byIssuer.Load(key); ok {
		return known.([]revocationList)
	}
	lists := slices.DeleteFunc(slices.Clone(t.lists), func(l revocationList) bool { return !l.signedBy(ca) })
	t.byIssuer.Store(key, lists)
	return lists
}

func (t *trust) revoked(cert, issuer *x509.Certificate) bool {
	return bytes.Equal(cert.RawIssuer, issuer.RawSubject) &&
		slices.ContainsFunc(t.listsOf(issuer), func(l revocationList) bool { return l.serials[cert.SerialNumber.Text(16)] })
}

func (t *trust) outOfDate(now time.Time) bool {
	return slices.ContainsFunc(t.lists, func(l revocationList) bool { return !l.current(now) })
}

// checkLists refuses a client if anything in its chains is revoked, or if its own
// issuer has no list that is current at that time.
func (t *trust) checkLists(chains [][]*x509.Certificate, now time.Time) error {
	if t.lists == nil {
		return nil
	}
	for _, chain := range chains {
		for i, issuer := range chain[1:] {
			if cert := chain[i]; t.revoked(cert, issuer) {
				return fmt.Errorf("the certificate of %q, serial %x, is revoked", cert.Subject, cert.SerialNumber)
			}
		}
	}
	issuer := chains[0][min(1, len(chains[0])-1)] // a client's own certificate may be in ca_file
	switch lists := t.listsOf(issuer); {
	case len(lists) == 0:
		return fmt.Errorf("crl_file has no revocation list from %q; add one, even if it is empty", issuer.Subject)
	case !slices.ContainsFunc(lists, func(l revocationList) bool { return l.current(now) }):
		return fmt.Errorf("the revocation list from %q is out of date; renew crl_file and send SIGHUP", issuer.Subject)
	}
	return nil
}

// recheck judges certificates that were verified at an earlier time, under other
// trust. Unless their authority has been replaced, it checks no signature of theirs.
func (t *trust) recheck(certs []*x509.Certificate, chains [][]*x509.Certificate, at time.Time) error {
	if slices.ContainsFunc(chains, func(chain []*x509.Certificate) bool { return !t.anchors[string(chain[len(chain)-1].Raw)] }) {
		opts := x509.VerifyOptions{Roots: t.pool, Intermediates: x509.NewCertPool(), KeyUsages: []x509.ExtKeyUsage{x509.ExtKeyUsageClientAuth}}
		for _, cert := range certs[1:] {
			opts.Intermediates.AddCert(cert)
		}
		var err error
		if chains, err = certs[0].Verify(opts); err != nil {
			return fmt.Errorf("the certificate is no longer trusted: %w", err)
		}
	}
	return t.checkLists(chains, at)
}
