package listen

import (
	"bufio"
	"errors"
	"io"
	"net/netip"
	"strings"
	"testing"
	"testing/iotest"
)

const (
	ends4 = "\xc0\x00\x02\x01" + "\xc0\x00\x02\x02" + "\xc3\x50\x07\x5b"
	host6 = "\x20\x01\x0d\xb8\x00\x00\x00\x00\x00\x00\x00\x00\x00\x00\x00"
)

var proxyHeaders = []struct {
	header, source string
	err            error
}{
	{"PROXY TCP4 192.0.2.1 192.0.2.2 50000 1883\r\n", "192.0.2.1:50000", nil},
	{"PROXY TCP6 2001:db8::1 2001:db8::2 0 65535\r\n", "[2001:db8::1]:0", nil},
	{"PROXY TCP6 ::ffff:192.0.2.1 ::1 1 2\r\n", "192.0.2.1:1", nil},
	{"PROXY UNKNOWN\r\n", "", nil},
	{"PROXY UNKNOWN " + strings.Repeat("f", 91) + "\r\n", "", nil},
	{"PROXY UNKNOWN " + strings.Repeat("f", 92) + "\r\n", "", errBadProxyHeader},
	{"PROXY TCP4 192.0.2.1 192.0.2.2 1 2\n", "", errBadProxyHeader},
	{"PROXY TCP4 192.0.2.1  192.0.2.2 1 2\r\n", "", errBadProxyHeader},
	{"PROXY TCP4 192.0.2.01 192.0.2.2 1 2\r\n", "", errBadProxyHeader},
	{"PROXY TCP4 192.0.2.1 ::1 1 2\r\n", "", errBadProxyHeader},
	{"PROXY TCP4 192.0.2.1 192.0.2.2 65536 2\r\n", "", errBadProxyHeader},
	{"PROXY TCP6 fe80::1%text ::1 1 2\r\n", "", errBadProxyHeader},
	{proxyV2 + "\x21\x11\x00\x0c" + ends4, "192.0.2.1:50000", nil},
	{proxyV2 + "\x21\x11\x00\x10" + ends4 + "\x04\x00\x01x", "192.0.2.1:50000", nil},
	{proxyV2 + "\x21\x21\x00\x24" + host6 + "\x01" + host6 + "\x02" + "\x00\x07\x00\x08", "[2001:db8::1]:7", nil},
	{proxyV2 + "\x20\x00\x00\x00", "", nil},
	{proxyV2 + "\x20\x11\x00\x0c" + ends4, "", nil},
	{proxyV2 + "\x21\x31\x00\xd8" + strings.Repeat("u", 216), "", nil},
	{proxyV2 + "\x21\x21\x00\x0c" + ends4, "", errBadProxyHeader},
	{proxyV2 + "\x22\x11\x00\x0c" + ends4, "", errBadProxyHeader},
	{proxyV2 + "\x31\x11\x00\x0c" + ends4, "", errBadProxyHeader},
	{proxyV2 + "\x21\x41\x00\x0c" + ends4, "", errBadProxyHeader},
	{proxyV2 + "\x21\x11\xff\xff", "", errLongProxy},
	{"\x10", "", errNoProxyHeader},
	{"\r\n\r\n", "", errNoProxyHeader},
}

func parseProxy(r io.Reader) (source netip.AddrPort, rest string, err error) {
	buffered := bufio.NewReaderSize(r, 256)
	source, err = readProxyHeader(buffered)
	left, _ := io.ReadAll(buffered)
	return source, string(left), err
}

func TestProxyHeader(t *testing.T) {
	for _, c := range proxyHeaders {
		want, _ := netip.ParseAddrPort(c.source)
		source, rest, err := parseProxy(strings.NewReader(c.header + "MQTT"))
		if source != want || !errors.Is(err, c.err) || err == nil && rest != "MQTT" {
			t.Errorf("%q: got %v, %v and then %q", c.header, source, err, rest)
		}
	}
}

// FuzzProxyHeader checks that a header is bounded, that it reads the same however it
// arrives and whatever follows it, and that no part of one passes for the whole.
func FuzzProxyHeader(f *testing.F) {
	for _, c := range proxyHeaders {
		f.Add(c.header + "MQTT")
	}
	f.Fuzz(func(t *testing.T, input string) {
		source, rest, err := parseProxy(strings.NewReader(input))
		header := input[:len(input)-len(rest)]
		if len(header) > len(proxyV2)+4+maxProxyLength || source.Addr().Zone() != "" || err != nil && source.IsValid() {
			t.Fatalf("%d bytes gave %v, %v", len(header), source, err)
		}
		again, rest, errAgain := parseProxy(iotest.OneByteReader(strings.NewReader(header)))
		if again != source || rest != "" || !errors.Is(errAgain, err) {
			t.Fatalf("%v, %v at once, but %v, %v by bytes", source, err, again, errAgain)
		}
		if err == nil {
			if _, _, err := parseProxy(strings.NewReader(header[:len(header)-1])); err == nil {
				t.Fatal("it passes without its last byte")
			}
		}
	})
}
