package listen

import (
	"bufio"
	"encoding/binary"
	"errors"
	"io"
	"net/netip"
	"strconv"
	"strings"
)

// The PROXY protocol is HAProxy's, in doc/proxy-protocol.txt. Version 1 is a line:
//
//	PROXY TCP4 192.0.2.1 192.0.2.2 50000 1883 CR LF
//
// Version 2 is binary:
//
//	signature (12) | version, command (1) | family, transport (1) | length (2) |
//	source, destination (4 or 16 each) | their ports (2 each) | extensions
const (
	proxyV1        = "PROXY "
	proxyV2        = "\r\n\r\n\x00\r\nQUIT\n"
	maxProxyLine   = 107
	maxProxyLength = 4096

	proxyLocal, proxyRelayed = 0x20, 0x21
	proxyTCP4, proxyTCP6     = 0x11, 0x21
)

var (
	errNoProxyHeader  = errors.New("no PROXY header; have the proxy send one, or turn proxy_protocol off")
	errBadProxyHeader = errors.New("malformed PROXY header; check the proxy's settings")
	errLongProxy      = errors.New("PROXY header of over 4 KiB; have the proxy send fewer extensions")
)

// readProxyHeader consumes a header, and no more. It returns the client's address,
// which is not valid if the proxy speaks for itself, as in a health check.
func readProxyHeader(r *bufio.Reader) (netip.AddrPort, error) {
	first, err := r.Peek(1)
	if err != nil {
		return netip.AddrPort{}, err
	}
	signature, read := proxyV1, readProxyLine
	if first[0] == proxyV2[0] {
		signature, read = proxyV2, readProxyBlock
	}
	for _, want := range []byte(signature) {
		if got, err := r.ReadByte(); err != nil {
			return netip.AddrPort{}, err
		} else if got != want {
			return netip.AddrPort{}, errNoProxyHeader
		}
	}
	source, err := read(r)
	return netip.AddrPortFrom(source.Addr().Unmap(), source.Port()), err
}

func readProxyLine(r *bufio.Reader) (none netip.AddrPort, _ error) {
	var line []byte
	for len(line) == 0 || line[len(line)-1] != '\n' {
		if len(proxyV1)+len(line) == maxProxyLine {
			return none, errBadProxyHeader
		}
		b, err := r.ReadByte()
		if err != nil {
			return none, err
		}
		line = append(line, b)
	}
	text, ended := strings.CutSuffix(string(line), "\r\n")
	fields := strings.Split(text, " ")
	if ended && fields[0] == "UNKNOWN" {
		return none, nil
	}
	if !ended || len(fields) != 5 {
		return none, errBadProxyHeader
	}
	source := parseProxyAddress(fields[0], fields[1], fields[3])
	if !source.IsValid() || !parseProxyAddress(fields[0], fields[2], fields[4]).IsValid() {
		return none, errBadProxyHeader
	}
	return source, nil
}

func parseProxyAddress(family, host, port string) netip.AddrPort {
	ip, _ := netip.ParseAddr(host) // a bad one is of neither family
	n, err := strconv.ParseUint(port, 10, 16)
	if fits := family == "TCP4" && ip.Is4() || family == "TCP6" && ip.Is6(); !fits || ip.Zone() != "" || err != nil {
		return netip.AddrPort{}
	}
	return netip.AddrPortFrom(ip, uint16(n))
}

func readProxyBlock(r *bufio.Reader) (none netip.AddrPort, _ error) {
	var head [4]byte
	if _, err := io.ReadFull(r, head[:]); err != nil {
		return none, err
	}
	command, family, length := head[0], head[1], int(binary.BigEndian.Uint16(head[2:]))
	size := 0 // of an address, if it is one that we use
	switch {
	case length > maxProxyLength:
		return none, errLongProxy
	case command == proxyLocal:
	case command != proxyRelayed, family>>4 > 3, family&0xf > 2:
		return none, errBadProxyHeader
	case family == proxyTCP4:
		size = 4
	case family == proxyTCP6:
		size = 16
	}
	if size > 0 && length < 2*size+4 {
		return none, errBadProxyHeader
	}
	block := make([]byte, length)
	if _, err := io.ReadFull(r, block); err != nil || size == 0 {
		return none, err
	}
	ip, _ := netip.AddrFromSlice(block[:size])
	return netip.AddrPortFrom(ip, binary.BigEndian.Uint16(block[2*size:])), nil
}
