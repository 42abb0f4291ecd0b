package auth

import (
	"crypto/ecdsa"
	"crypto/ed25519"
	"crypto/elliptic"
	"crypto/rand"
	"crypto/rsa"
	"crypto/x509"
	"encoding/json"
	"io"
	"maps"
	"net/http"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"github.com/go-jose/go-jose/v4"
	"github.com/golang-jwt/jwt/v5"

	"github.com/holdfast-mqtt/holdfast/internal/base/config"
)

const secret = "a secret of thirty-two characters"

// bearer returns a login with a token for alice. A nil claim is left out.
func bearer(t *testing.T, method jwt.SigningMethod, key any, id string, changes jwt.MapClaims) Login {
	t.Helper()
	claims := jwt.MapClaims{"sub": "alice", "exp": time.Now().Add(100 * time.Hour).Unix()}
	maps.Copy(claims, changes)
	maps.DeleteFunc(claims, func(_ string, value any) bool { return value == nil })
	token := jwt.NewWithClaims(method, claims)
	token.Header["kid"] = id
	text, err := token.SignedString(key)
	must(t, err)
	return login("admin", text)
}

func keySet(t *testing.T, keys ...jose.JSONWebKey) string {
	t.Helper()
	text, err := json.Marshal(jose.JSONWebKeySet{Keys: keys})
	must(t, err)
	return string(text)
}

func TestClaims(t *testing.T) {
	strict := func(a *config.Auth) { a.JWT.Secret, a.JWT.Audience, a.JWT.Issuer = secret, "broker", "us" }
	g := open(t, strict)
	with := func(claim string, value any) Login {
		claims := jwt.MapClaims{"aud": []string{"web", "broker"}, "iss": "us"}
		claims[claim] = value
		return bearer(t, jwt.SigningMethodHS256, []byte(secret), "", claims)
	}
	now := time.Now().Unix()
	for _, c := range []struct {
		claim string
		value any
		why   string
	}{
		{"exp", now - 1, "expired"},
		{"exp", 0, "expired"},
		{"exp", nil, "no expiry"},
		{"exp", "tomorrow", "no expiry"},
		{"exp", now * 1000, "no expiry"},
		{"nbf", now + 3600, "not valid yet"},
		{"nbf", 1e300, "not valid yet"},
		{"nbf", "later", "malformed"},
		{"aud", "web", "audience"},
		{"aud", nil, "audience"},
		{"iss", "them", "issuer"},
		{"iss", nil, "issuer"},
		{"sub", nil, "no user"},
		{"sub", 7, "no user"},
	} {
		refused(t, g, with(c.claim, c.value), ErrBadCredentials, c.why)
	}
	refused(t, g, login("alice", "not a token"), ErrBadCredentials, "")
	refused(t, g, login("alice", "eyJhbGciOiJIUzI1NiJ9.."), ErrBadCredentials, "malformed")

	nameless := with("exp", now+3600)
	nameless.User, nameless.HasUser = "", false
	grant := admitted(t, g, nameless)
	if grant.Owner != "alice" || grant.User != "alice" || grant.Until.Unix() != now+3600 {
		t.Errorf("admitted as %+v", grant)
	}
	reload(t, g, strict)
	keeps(t, g, grant, true)
	reload(t, g, func(a *config.Auth) { strict(a); a.JWT.Secret += "2" })
	keeps(t, g, grant, false)
	reload(t, g, func(a *config.Auth) { strict(a); a.JWT.Audience = "" })
	keeps(t, g, grant, false)
	reload(t, g, func(a *config.Auth) { strict(a); a.JWT.UserClaim = "device" })
	if grant := admitted(t, g, with("device", "pump")); grant.Owner != "pump" {
		t.Errorf("admitted as %+v", grant)
	}
}

func TestKeysChooseTheAlgorithm(t *testing.T) {
	rsaKey, err := rsa.GenerateKey(rand.Reader, minRSABits)
	must(t, err)
	weak, err := rsa.GenerateKey(rand.Reader, 1024)
	must(t, err)
	ecKey, err := ecdsa.GenerateKey(elliptic.P256(), rand.Reader)
	must(t, err)
	edPublic, edKey, _ := ed25519.GenerateKey(nil)
	otherPublic, other, _ := ed25519.GenerateKey(nil)
	der, err := x509.MarshalPKIXPublicKey(rsaKey.Public())
	must(t, err)
	g := open(t, func(a *config.Auth) {
		a.JWT.JWKSFile = file(t, strings.Replace(keySet(t,
			jose.JSONWebKey{KeyID: "rsa", Key: rsaKey.Public(), Algorithm: "RS256"},
			jose.JSONWebKey{KeyID: "ec", Key: ecKey.Public()},
			jose.JSONWebKey{KeyID: "ed", Key: edPublic},
			jose.JSONWebKey{KeyID: "weak", Key: weak.Public()},
			jose.JSONWebKey{KeyID: "enc", Key: otherPublic, Use: "enc"},
			jose.JSONWebKey{KeyID: "oct", Key: []byte(secret)},
		), "[", `[{"kty":"future"},`, 1))
	})
	admitted(t, g, bearer(t, jwt.SigningMethodRS256, rsaKey, "rsa", nil))
	admitted(t, g, bearer(t, jwt.SigningMethodES256, ecKey, "ec", nil))
	admitted(t, g, bearer(t, jwt.SigningMethodEdDSA, edKey, "", nil))
	for _, l := range []Login{
		bearer(t, jwt.SigningMethodNone, jwt.UnsafeAllowNoneSignatureType, "rsa", nil),
		bearer(t, jwt.SigningMethodHS256, der, "rsa", nil),
		bearer(t, jwt.SigningMethodHS256, []byte{}, "", nil),
		bearer(t, jwt.SigningMethodHS256, []byte(secret), "oct", nil),
		bearer(t, jwt.SigningMethodPS256, rsaKey, "rsa", nil),
		bearer(t, jwt.SigningMethodRS256, weak, "weak", nil),
		bearer(t, jwt.SigningMethodEdDSA, other, "enc", nil),
		bearer(t, jwt.SigningMethodEdDSA, other, "ed", nil),
	} {
		refused(t, g, l, ErrBadCredentials, "not signed")
	}
	for _, text := range []string{"", "{}", `{"keys": []}`} {
		if Check(config.Auth{JWT: config.JWT{JWKSFile: file(t, text)}}) == nil {
			t.Errorf("%q passes for a key set", text)
		}
	}
}

// issuer serves a key set without a socket, which fake time could not wait for.
type issuer struct {
	keys    string
	fetches int
}

func (i *issuer) RoundTrip(r *http.Request) (*http.Response, error) {
	if i.fetches++; i.keys == "" {
		<-r.Context().Done()
		return nil, r.Context().Err()
	}
	return &http.Response{StatusCode: http.StatusOK, Body: io.NopCloser(strings.NewReader(i.keys))}, nil
}

func TestFetchedKeys(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		remote := func(a *config.Auth) { a.JWT.JWKSURL = "https://issuer.invalid/keys" }
		g, server := open(t, remote), new(issuer)
		g.web.Transport = server
		newKey := func() (string, func() Login) {
			public, private, _ := ed25519.GenerateKey(nil)
			return keySet(t, jose.JSONWebKey{Key: public}), func() Login { return bearer(t, jwt.SigningMethodEdDSA, private, "", nil) }
		}
		firstSet, first := newKey()
		secondSet, second := newKey()
		refused(t, g, first(), ErrUnavailable, "could not be fetched")

		server.keys = firstSet
		time.Sleep(fetchPause)
		grant := admitted(t, g, first())
		for range 20 {
			refused(t, g, second(), ErrBadCredentials, "not signed")
		}
		if server.fetches != 2 {
			t.Errorf("%d fetches, want 2", server.fetches)
		}
		reload(t, g, remote)
		keeps(t, g, grant, true)

		server.keys = secondSet
		time.Sleep(fetchPause)
		admitted(t, g, second())
		reload(t, g, remote)
		keeps(t, g, grant, false)

		server.keys = firstSet
		time.Sleep(keysFresh + time.Second)
		refused(t, g, second(), ErrBadCredentials, "not signed")

		server.keys = ""
		time.Sleep(keysUsable / 2)
		admitted(t, g, first())
		time.Sleep(keysUsable / 2)
		refused(t, g, first(), ErrUnavailable, "could not be fetched")
	})
}

func TestReloadFetchesTheKeys(t *testing.T) {
	at := func(url string) func(*config.Auth) { return func(a *config.Auth) { a.JWT.JWKSURL = url } }
	public, private, _ := ed25519.GenerateKey(nil)
	other, _, _ := ed25519.GenerateKey(nil)
	g, server := open(t, at("https://issuer.invalid/keys")), &issuer{keys: keySet(t, jose.JSONWebKey{Key: public})}
	g.web.Transport = server
	grant := admitted(t, g, bearer(t, jwt.SigningMethodEdDSA, private, "", nil))

	moved := at("https://issuer.invalid/moved")
	reload(t, g, moved)
	keeps(t, g, grant, true)

	server.keys = keySet(t, jose.JSONWebKey{Key: other})
	reload(t, g, moved)
	keeps(t, g, grant, false)
	refused(t, g, bearer(t, jwt.SigningMethodEdDSA, private, "", nil), ErrBadCredentials, "not signed")
}

func TestPasswordWithTwoDotsIsNoToken(t *testing.T) {
	for _, password := range []string{"eye.of.newt", "ewe.and.lamb"} {
		g := open(t, func(a *config.Auth) { a.JWT.Secret, a.PasswordFile = secret, file(t, entry(t, "alice", password)) })
		admitted(t, g, login("alice", password))
	}
}
