package config

import (
	"cmp"
	"errors"
	"fmt"
	"net"
	"net/netip"
	"path"
	"reflect"
	"strconv"
	"strings"
)

// Listener is an address on which the broker accepts MQTT clients.
type Listener struct {
	Address  string `key:"address"`
	Protocol string `key:"protocol" oneof:"tcp tls ws wss"`

	// These are for tls and wss. The files are PEM.
	CertFile string `key:"cert_file"`
	KeyFile  string `key:"key_file"`
	// MinTLSVersion is 1.2 if it is empty.
	MinTLSVersion string `key:"min_tls_version" oneof:"1.2 1.3"`
	// CAFile holds the authorities that sign clients' certificates. Without it,
	// none is asked for.
	CAFile            string `key:"ca_file"`
	CRLFile           string `key:"crl_file"`
	RequireClientCert bool   `key:"require_client_cert"`
	// CertIdentity may be empty. See [Listener.Identity].
	CertIdentity string `key:"cert_identity" oneof:"common_name first_common_name subject openssl_subject dns email uri none"`

	// AllowedOrigins are the web pages that may open a WebSocket, as patterns for
	// [path.Match], or AnyOrigin. If it is empty, any may that has a password or a token.
	AllowedOrigins []string `key:"allowed_origins"`

	ProxyProtocol bool `key:"proxy_protocol"`
	// TrustedProxies may be empty. See [Listener.Proxies].
	TrustedProxies []string `key:"trusted_proxies"`
}

// AnyOrigin in a listener's allowed_origins allows every page, even one that has no origin.
const AnyOrigin = "*"

// The values of a listener's protocol. An empty one is plain TCP.
const (
	ProtocolTCP = "tcp"
	ProtocolTLS = "tls"
	ProtocolWS  = "ws"
	ProtocolWSS = "wss"
)

// The values of a listener's cert_identity.
const (
	IdentityCommonName = "common_name"
	IdentitySubject    = "subject"
	IdentityDNS        = "dns"
	IdentityEmail      = "email"
	IdentityURI        = "uri"
	IdentityNone       = "none"

	// These give the names that Mosquitto does. They are values of their own, since
	// stored sessions and ACL files have the names that common_name and subject give.
	IdentityFirstCommonName = "first_common_name"
	IdentityOpenSSLSubject  = "openssl_subject"
)

// TLS reports whether the listener encrypts.
func (l Listener) TLS() bool { return l.Protocol == ProtocolTLS || l.Protocol == ProtocolWSS }

// WebSocket reports whether the listener takes MQTT in WebSocket frames.
func (l Listener) WebSocket() bool { return l.Protocol == ProtocolWS || l.Protocol == ProtocolWSS }

// Scheme returns how the URL of the listener begins.
func (l Listener) Scheme() string {
	switch {
	case l.WebSocket():
		return l.Protocol
	case l.TLS():
		return "mqtts"
	}
	return "mqtt"
}

// Identity returns the field of a client's certificate that is its user name. A
// name spares the client a password, so a CAFile alone never gives one.
func (l Listener) Identity() string {
	if l.RequireClientCert {
		return cmp.Or(l.CertIdentity, IdentityCommonName)
	}
	return cmp.Or(l.CertIdentity, IdentityNone)
}

// Proxies returns the networks whose PROXY headers are believed: those of a valid
// TrustedProxies, or else this machine.
func (l Listener) Proxies() []netip.Prefix {
	names := l.TrustedProxies
	if len(names) == 0 {
		names = []string{"127.0.0.0/8", "::1"}
	}
	networks := make([]netip.Prefix, len(names))
	for i, name := range names {
		networks[i] = parseNetwork(name)
	}
	return networks
}

// parseNetwork reads an address or a CIDR block. Anything else is not valid.
func parseNetwork(text string) netip.Prefix {
	if ip, err := netip.ParseAddr(text); err == nil {
		return netip.PrefixFrom(ip.Unmap(), ip.Unmap().BitLen())
	}
	network, _ := netip.ParsePrefix(text)
	return network
}

// check takes the key of the listener itself.
func (l Listener) check(key string) error {
	for _, s := range settings(key+".", &l) {
		if s.value.IsZero() || s.value.Kind() == reflect.Slice && s.value.Len() == 0 {
			continue
		}
		if err := s.checkTags(); err != nil {
			return keyError{s.key, err}
		}
		if need := l.lacks(s.tag.Get("key")); need != "" {
			return blame(s.key, "has no effect without %s; set that, or remove this", need)
		}
		if strings.HasSuffix(s.key, "_file") && inHome(s.text()) {
			return blame(s.key, "only a shell expands the ~ in %s; write the full path", quote(s.text()))
		}
	}
	switch {
	case l.TLS() && l.CertFile == "":
		return blame(key+".cert_file", "missing; %s needs the broker's certificate, in a PEM file", l.Protocol)
	case l.TLS() && l.KeyFile == "":
		return blame(key+".key_file", "missing; name the PEM file that has the key of cert_file")
	case l.RequireClientCert && l.CAFile == "":
		return blame(key+".require_client_cert", "no authority is trusted; set ca_file to the one that signs clients' certificates")
	}
	for i, name := range l.TrustedProxies {
		if !parseNetwork(name).IsValid() {
			return blame(itemKey(key+".trusted_proxies", i), "%s is not an IP address or network; write one like 10.0.0.7 or 10.0.0.0/8", quote(name))
		}
	}
	for i, origin := range l.AllowedOrigins {
		if origin == AnyOrigin {
			continue
		}
		scheme, host, _ := strings.Cut(origin, "://")
		if _, err := path.Match(origin, ""); err != nil || scheme == "" || host == "" || strings.Contains(host, "/") {
			return blame(itemKey(key+".allowed_origins", i), "%s is not an origin; write one like https://app.example.com or https://*.example.com, with no path", quote(origin))
		}
	}
	return nil
}

// lacks returns the setting that a key of the listener depends on, if that is absent.
func (l Listener) lacks(key string) string {
	switch key {
	case "cert_file", "key_file", "min_tls_version", "ca_file", "require_client_cert":
		if !l.TLS() {
			return "protocol: tls or wss"
		}
	case "crl_file", "cert_identity":
		if l.CAFile == "" {
			return "ca_file"
		}
	case "allowed_origins":
		if !l.WebSocket() {
			return "protocol: ws or wss"
		}
	case "trusted_proxies":
		if !l.ProxyProtocol {
			return "proxy_protocol: true"
		}
	}
	return ""
}

func (c Config) checkAddresses() error {
	if len(c.Listeners) == 0 {
		return blame("listeners", "empty; give at least one address, like 127.0.0.1:1883")
	}
	owners := map[string]string{}
	claim := func(key, address string) (host string, err error) {
		host, port, err := splitAddress(address)
		if err != nil {
			return "", keyError{key, err}
		}
		if owner, taken := owners[address]; taken && port != 0 {
			return "", blame(key, "%s is also %s; give each its own port", quote(address), owner)
		}
		owners[address] = key
		return host, nil
	}
	for i, l := range c.Listeners {
		key := itemKey("listeners", i)
		if err := l.check(key); err != nil {
			return err
		}
		host, err := claim(key+".address", l.Address)
		if err != nil {
			return err
		}
		unguarded := !l.RequireClientCert && c.Auth.AllowAnonymous == nil && !c.Auth.Authenticates()
		if unguarded && l.ProxyProtocol {
			return blame(key+".proxy_protocol", "a proxy brings clients from other machines, and they are not authenticated; "+
				"set auth.password_file, or auth.allow_anonymous: true to admit anyone")
		}
		if unguarded && !isLoopback(host) {
			return blame(key+".address", "%s is open to other machines and clients are not authenticated; "+
				"set auth.allow_anonymous: true to admit anyone, or listen on 127.0.0.1", quote(l.Address))
		}
	}
	if c.Admin.Address == "" {
		return nil
	}
	_, err := claim("admin.address", c.Admin.Address)
	return err
}

func splitAddress(address string) (host string, port uint64, err error) {
	if address == "" {
		return "", 0, errors.New("missing; write host:port, like 127.0.0.1:1883")
	}
	host, digits, err := net.SplitHostPort(address)
	if err != nil || strings.ContainsAny(address, "/ \t\r\n") {
		return "", 0, fmt.Errorf("%s is not an address; write host:port, like 127.0.0.1:1883 or [::1]:1883", quote(address))
	}
	if port, err = strconv.ParseUint(digits, 10, 16); err != nil {
		return "", 0, fmt.Errorf("%s has a bad port; use 1 to 65535, or 0 for any free one", quote(address))
	}
	return host, port, nil
}

// isLoopback trusts no name but localhost: what another resolves to may change
// between this check and the bind.
func isLoopback(host string) bool {
	if ip, err := netip.ParseAddr(host); err == nil {
		return ip.IsLoopback()
	}
	return strings.EqualFold(host, "localhost")
}
