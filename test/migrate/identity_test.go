//go:build unix

package migrate

import (
	"context"
	"crypto/tls"
	"crypto/x509"
	"crypto/x509/pkix"
	"encoding/asn1"
	"fmt"
	"regexp"
	"strconv"
	"strings"
	"testing"

	"github.com/holdfast-mqtt/holdfast/internal/base/certtest"
	"github.com/holdfast-mqtt/holdfast/internal/base/packet"
	"github.com/holdfast-mqtt/holdfast/internal/front/client"
	"github.com/holdfast-mqtt/holdfast/test/rig"
)

type attributes = pkix.RelativeDistinguishedNameSET

func attribute(id string, tag int, value string) pkix.AttributeTypeAndValue {
	var numbers asn1.ObjectIdentifier
	for part := range strings.SplitSeq(id, ".") {
		n, _ := strconv.Atoi(part)
		numbers = append(numbers, n)
	}
	return pkix.AttributeTypeAndValue{Type: numbers, Value: asn1.RawValue{Tag: tag, Bytes: []byte(value)}}
}

func text(id, value string) attributes { return attributes{attribute(id, asn1.TagUTF8String, value)} }

const commonName, organization, unit = "2.5.4.3", "2.5.4.10", "2.5.4.11"

// everyAttribute has each number under an identifier, whether OpenSSL has a name for it or not.
func everyAttribute(under string, from, to int) pkix.RDNSequence {
	subject := pkix.RDNSequence{text(commonName, fmt.Sprint(under, ".", from))}
	for n := from; n <= to; n++ {
		subject = append(subject, text(fmt.Sprint(under, ".", n), "x"))
	}
	return subject
}

func subjects() []pkix.RDNSequence {
	return []pkix.RDNSequence{
		{text(organization, "Acme"), text(commonName, "pump"), text("2.5.4.5", "42")},
		{text(commonName, "meter"), {attribute("1.2.840.113549.1.9.1", asn1.TagIA5String, "meter@example.com")}},
		{text("0.9.2342.19200300.100.1.25", "com"), text("0.9.2342.19200300.100.1.25", "example"), text(commonName, "valve")},
		{text(commonName, "Müller 水 🌊")},
		{text(commonName, "first"), text(commonName, "second")},
		{text(commonName, "escapes"), text(organization, `A, B+"C"\<d>;e=f/g`), text(unit, "#1 "), text(unit, " 2#"), text(unit, "#"), text(unit, " "), text(unit, "\t\x7f")},
		{{attribute(commonName, asn1.TagUTF8String, "joint"), attribute(unit, asn1.TagUTF8String, "a"), attribute(organization, asn1.TagUTF8String, "b")}},
		{text(commonName, "old strings"), {attribute(organization, asn1.TagT61String, "M\xfcller")}, {attribute(unit, asn1.TagBMPString, "\x00M\x6c\x34")}},
		{{attribute(commonName, asn1.TagT61String, "K\xf6ln")}},
		{{attribute(commonName, asn1.TagBMPString, "\x00a\x00b")}},
		{text(organization, "no common name")},
		{text(commonName, "private"), text("1.3.6.1.4.1.99999.1", "x")},
		everyAttribute("2.5.4", 4, 30), everyAttribute("2.5.4", 31, 60), everyAttribute("2.5.4", 61, 85), everyAttribute("2.5.4", 86, 106),
		everyAttribute("0.9.2342.19200300.100.1", 1, 30), everyAttribute("0.9.2342.19200300.100.1", 31, 60),
		everyAttribute("1.2.840.113549.1.9", 1, 9), everyAttribute("1.3.6.1.5.5.7.9", 1, 6),
		everyAttribute("1.3.6.1.4.1.311.60.2.1", 1, 4), everyAttribute("1.2.643.100", 1, 5), everyAttribute("1.2.643.3.131.1", 1, 1),
	}
}

// rights says what becomes of a client that tries to write to the topics open and secret.
func rights(t *testing.T, url string, config *tls.Config, id string) string {
	ctx, cancel := context.WithTimeout(t.Context(), rig.Patience)
	defer cancel()
	conn, err := client.Dial(ctx, url, config)
	rig.Must(t, err)
	defer conn.Close()
	c := rig.Over(t, conn)
	_, _ = conn.Write(rig.Clean(id).Append(nil, packet.V5)) // the read fails too
	answer, _ := c.Next()
	if ack, ok := answer.(*packet.Connack); !ok || ack.Code.Failed() {
		return "refused"
	}
	var allowed []string
	for _, topic := range []string{"open", "secret"} {
		c.Send(&packet.Publish{Topic: []byte(topic), QoS: 1, ID: 1})
		if !rig.Expect[*packet.Ack](c).Code.Failed() {
			allowed = append(allowed, topic)
		}
	}
	return fmt.Sprint(allowed)
}

// Mosquitto's log says what it calls each client. An ACL file then denies a topic to
// each of those names, and grants them another, which no other name has.
func TestCertificatesNameTheSameUsers(t *testing.T) {
	ca := certtest.NewCA(t, "site")
	server := ca.Issue("localhost")
	var clients []*tls.Config
	for _, subject := range subjects() {
		der, err := asn1.Marshal(subject)
		rig.Must(t, err)
		cert := ca.Issue("", func(c *x509.Certificate) { c.RawSubject = der })
		config, err := client.TLSOptions{CAFile: ca.File, CertFile: cert.CertFile, KeyFile: cert.KeyFile}.Config()
		rig.Must(t, err)
		clients = append(clients, config)
	}
	for _, option := range []string{"use_subject_as_username", "use_identity_as_username"} {
		t.Run(option, func(t *testing.T) {
			dir, port := t.TempDir(), freePorts(t, 1)[0]
			survey := func() (all []string) {
				for i, config := range clients {
					all = append(all, rights(t, "mqtts://127.0.0.1:"+port, config, fmt.Sprint("c", i)))
				}
				return all
			}
			conf := write(t, dir, "mosquitto.conf", stayUser(t)+fmt.Sprintf(
				"set_tcp_nodelay true\nacl_file %s\nlistener %s 127.0.0.1\ncertfile %s\nkeyfile %s\ncafile %s\nrequire_certificate true\n%s true\n",
				write(t, dir, "acl", "pattern write secret\n"), port, server.CertFile, server.KeyFile, ca.File, option))

			mosquitto := startMosquitto(t, conf)
			survey()
			stop(mosquitto)
			acl := "pattern write secret\n"
			for _, match := range regexp.MustCompile(`, u'(.*)'\)\.\n`).FindAllStringSubmatch(mosquitto.Output(), -1) {
				acl += "user " + match[1] + "\ntopic write open\ntopic deny secret\n"
			}
			write(t, dir, "acl", acl)

			mosquitto = startMosquitto(t, conf)
			want := survey()
			stop(mosquitto)

			imported := rig.Run(t, "sh", "-c", `"$0" config import-mosquitto "$1" 2>/dev/null`, rig.Binary(t), conf).Succeed()
			startHoldfast(t, 1, "--config", write(t, dir, "holdfast.yaml", imported), "--data-dir", t.TempDir())
			for i, got := range survey() {
				if got != want[i] || got != "[open]" && got != "refused" || i == 0 && got == "refused" {
					t.Errorf("subject %d: %s, and in Mosquitto %s", i, got, want[i])
				}
			}
			if t.Failed() {
				t.Logf("the ACL file was:\n%s", acl)
			}
		})
	}
}
