package config

import (
	"strings"
	"testing"
)

func TestListenerSettings(t *testing.T) {
	const secure = "protocol: tls, cert_file: c, key_file: k"
	for keys, want := range map[string]string{
		secure + ", min_tls_version: 1.3, ca_file: a, crl_file: r, cert_identity: URI":                                                      "",
		"protocol: ws, allowed_origins: ['https://*.example.com']":                                                                          "",
		"protocol: ws, allowed_origins: ['*']":                                                                                              "",
		secure + ", ca_file: a, require_client_cert: true, proxy_protocol: true, trusted_proxies: [10.0.0.7, 10.1.0.0/16, '2001:db8::/32']": "",

		"protocol: wss":                                        "cert_file: missing",
		"protocol: tls, cert_file: c":                          "key_file: missing",
		"protocol: tls, cert_file: ~/c, key_file: k":           "only a shell expands",
		"cert_file: c":                                         "no effect without protocol: tls or wss",
		"protocol: ws, require_client_cert: true":              "no effect without protocol: tls or wss",
		secure + ", require_client_cert: true":                 "set ca_file",
		secure + ", crl_file: r":                               "no effect without ca_file",
		secure + ", min_tls_version: 1.1":                      "use 1.2 or 1.3",
		"allowed_origins: ['https://a']":                       "no effect without protocol: ws or wss",
		"protocol: ws, allowed_origins: ['https://a/']":        "allowed_origins[0]: \"https://a/\" is not an origin",
		"trusted_proxies: [10.0.0.7]":                          "no effect without proxy_protocol",
		"proxy_protocol: true, trusted_proxies: [example.com]": "not an IP address or network",
	} {
		_, err := loadText("f", "listeners:\n- {address: 'localhost:1', "+keys+"}")
		if (err == nil) != (want == "") || err != nil && (!strings.HasPrefix(err.Error(), "f:2: ") || !strings.Contains(err.Error(), want)) {
			t.Errorf("%s: got %v, want %q", keys, err, want)
		}
	}
}

func TestOnlyARequiredCertificateAuthenticates(t *testing.T) {
	for _, required := range []bool{false, true} {
		c := Default()
		c.Listeners = []Listener{{Address: ":8883", Protocol: ProtocolTLS, CertFile: "c", KeyFile: "k", CAFile: "a", RequireClientCert: required}}
		if err := c.Validate(); (err == nil) != required {
			t.Errorf("require_client_cert %v: %v", required, err)
		}
	}
}

func TestALoopbackListenerBehindAProxyIsPublic(t *testing.T) {
	const proxied = "listeners: [{address: '127.0.0.1:1883', proxy_protocol: true}]\n"
	if _, err := loadText("f", proxied); err == nil || !strings.Contains(err.Error(), "auth.allow_anonymous") {
		t.Errorf("with no word of who may connect: %v", err)
	}
	for _, guard := range []string{"auth.allow_anonymous: true", "auth.allow_anonymous: false", "auth.password_file: p"} {
		if _, err := loadText("f", proxied+guard); err != nil {
			t.Errorf("%s: %v", guard, err)
		}
	}
}
