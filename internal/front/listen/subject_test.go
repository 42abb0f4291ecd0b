package listen

import (
	"crypto/x509"
	"strings"
	"testing"

	"github.com/holdfast-mqtt/holdfast/internal/base/certtest"
)

// FuzzSubject checks that any subject gives printable ASCII. What it gives is compared
// with Mosquitto in test/migrate.
func FuzzSubject(f *testing.F) {
	f.Add(certtest.NewCA(f, "site").Issue("Müller", func(c *x509.Certificate) { c.Subject.Organization = []string{"A, B", "#1"} }).RawSubject)
	f.Fuzz(func(t *testing.T, der []byte) {
		firstCommonName(der)
		if name := opensslSubject(der); strings.ContainsFunc(name, func(r rune) bool { return r < ' ' || r > '~' }) {
			t.Errorf("got %q", name)
		}
	})
}
