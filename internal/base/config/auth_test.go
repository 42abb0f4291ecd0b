package config

import (
	"strings"
	"testing"
)

func TestAuthMistakes(t *testing.T) {
	secret := strings.Repeat("hunter2", 5)
	for text, want := range map[string]string{
		"password_file: ~/passwords":                     "auth.password_file: only a shell",
		"jwt: {secret: hunter2}":                         "auth.jwt.secret: short",
		"jwt: {secret: " + secret + ", jwks_file: keys}": "one source of keys",
		"jwt: {jwks_file: keys, jwks_url: 'https://a'}":  "one source of keys",
		"jwt: {audience: mqtt}":                          "auth.jwt.audience: no token can be checked",
		"jwt: {issuer: us}":                              "auth.jwt.issuer: no token can be checked",
		"jwt: {jwks_url: 'file:///keys'}":                "auth.jwt.jwks_url: not a web address",
		"jwt: {jwks_file: keys, user_claim: ''}":         "auth.jwt.user_claim: empty",
		"http: {url: 'https://me:hunter2@a'}":            "auth.http.url: not a web address",
		"http: {token: hunter2}":                         "set auth.http.url",
		"http: {url: 'https://a', token: 'hunter2 é'}":   "HTTP header",
		"http: {url: 'https://a', timeout: 0s}":          "auth.http.timeout",
	} {
		_, err := loadText("holdfast.yaml", "auth:\n  "+text)
		if err == nil || !strings.Contains(err.Error(), want) || strings.Contains(err.Error(), "hunter2") {
			t.Errorf("%s: got %v, want %q", text, err, want)
		}
	}
}
