//go:build linux

package access

import (
	"crypto/ed25519"
	"encoding/json"
	"io"
	"net/http"
	"net/http/httptest"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"github.com/go-jose/go-jose/v4"
	"github.com/golang-jwt/jwt/v5"

	"github.com/holdfast-mqtt/holdfast/internal/base/packet"
	"github.com/holdfast-mqtt/holdfast/test/rig"
)

func keepsSecret(t *testing.T, b *rig.Broker, secrets ...string) {
	t.Helper()
	b.Stop() // so that the log is whole
	for _, secret := range secrets {
		if strings.Contains(b.Output(), secret) {
			t.Errorf("the log has %q", secret)
		}
	}
}

func TestPasswords(t *testing.T) {
	t.Parallel()
	s := newSite(t, "pattern #", "alice")
	s.passwd("bob", passwordOf("bob"), "--hash", "argon2id")
	rig.EachDriver(t, func(t *testing.T, driver string) {
		b := rig.Serve(t, s.settings(driver, "log.level=debug")...)
		watcher := b.Connect(as("bob", rig.Clean("watcher"))).Subscribe("#", 1)
		for _, version := range []packet.Version{packet.V31, packet.V311, packet.V5} {
			hello := func() *packet.Connect {
				return &packet.Connect{Version: version, ClientID: "watcher", CleanStart: true, Will: &packet.Will{Topic: []byte("will")}}
			}
			refuses(t, b, hello(), packet.NotAuthorized)
			refuses(t, b, with("alice", "hunter2", hello()), packet.BadUsernameOrPassword)
			refuses(t, b, with("bob", passwordOf("alice"), hello()), packet.BadUsernameOrPassword)
			refuses(t, b, with("eve", passwordOf("alice"), hello()), packet.BadUsernameOrPassword)
			refuses(t, b, as("alice", hello()), packet.NotAuthorized) // the id is bob's
		}
		publish(t, b.Connect(as("alice", rig.Clean("alice"))), "first", false)
		receives(t, watcher, "first")
		keepsSecret(t, b, "hunter2", "cret of")
	})
}

func TestSessionKeepsItsOwner(t *testing.T) {
	t.Parallel()
	b := rig.Serve(t, newSite(t, "pattern #", "alice", "eve").settings("auth.allow_anonymous=true")...)
	b.Connect(as("alice", rig.Persistent("meter"))).Subscribe("a", 1).Leave()
	publish(t, b.Connect(rig.Clean("pub")), "a", false)
	b.Crash()
	for _, user := range []string{"eve", ""} {
		refuses(t, b, as(user, rig.Persistent("meter")), packet.NotAuthorized)
		refuses(t, b, as(user, rig.Clean("meter")), packet.NotAuthorized)
	}
	receives(t, b.Connect(as("alice", rig.Persistent("meter"))), "a")
}

func TestBadFilesStopTheStart(t *testing.T) {
	t.Parallel()
	dir := t.TempDir()
	malformed := filepath.Join(dir, "malformed")
	rig.Must(t, os.WriteFile(malformed, []byte("# a comment\nalice:hunter2\n"), 0o600))
	// Nobody can read a directory, whereas root can read a file of any mode.
	for path, why := range map[string]string{filepath.Join(dir, "missing"): "no such file", dir: "is a directory", malformed: malformed + ":"} {
		for _, key := range []string{"auth.password_file", "auth.acl_file", "auth.jwt.jwks_file"} {
			b := rig.New(t, key+"="+path, "auth.allow_anonymous=true")
			b.Spawn()
			check := rig.Run(t, rig.Binary(t), "config", "check", os.DevNull, "--set", key+"="+path)
			for _, p := range []*rig.Process{b.Process, check} {
				if status, out := p.Wait(), p.Output(); status == 0 || !strings.Contains(out, key) || !strings.Contains(out, why) ||
					strings.Contains(out, "hunter2") || strings.Contains(out, "address=") {
					t.Errorf("%s=%s: exit status %d\n%s", key, path, status, out)
				}
			}
		}
	}
}

func TestTokens(t *testing.T) {
	t.Parallel()
	const secret = "a secret of thirty-two characters"
	public, private, err := ed25519.GenerateKey(nil)
	rig.Must(t, err)
	issuer := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) {
		_ = json.NewEncoder(w).Encode(jose.JSONWebKeySet{Keys: []jose.JSONWebKey{{Key: public}}})
	}))
	t.Cleanup(issuer.Close)
	sign := func(method jwt.SigningMethod, key any, audience string, life time.Duration) *packet.Connect {
		text, err := jwt.NewWithClaims(method, jwt.MapClaims{"sub": "pump", "aud": audience, "exp": time.Now().Add(life).Unix()}).SignedString(key)
		if err != nil {
			panic(err)
		}
		return with("admin", text, rig.Clean("c"))
	}
	for name, c := range map[string]struct {
		setting string
		method  jwt.SigningMethod
		key     any
	}{
		"secret": {"auth.jwt.secret=" + secret, jwt.SigningMethodHS256, []byte(secret)},
		"jwks":   {"auth.jwt.jwks_url=" + issuer.URL, jwt.SigningMethodEdDSA, private},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			b := rig.Serve(t, c.setting, "auth.jwt.audience=broker", "auth.acl_file="+newSite(t, "pattern %u").acl, "log.level=debug")
			refuses(t, b, rig.Clean("c"), packet.NotAuthorized)
			for _, hello := range []*packet.Connect{
				sign(jwt.SigningMethodNone, jwt.UnsafeAllowNoneSignatureType, "broker", time.Hour),
				sign(jwt.SigningMethodHS256, []byte(public), "broker", time.Hour),
				sign(c.method, c.key, "broker", -time.Second),
				sign(c.method, c.key, "another", time.Hour),
				as("pump", rig.Clean("c")),
			} {
				refuses(t, b, hello, packet.BadUsernameOrPassword)
			}
			client := b.Connect(sign(c.method, c.key, "broker", time.Hour))
			if !publish(t, client, "pump", false) || publish(t, client, "admin", false) {
				t.Error("the user is not the one in the token")
			}
			client.Leave()

			rig.Await(t, "a short-lived token to arrive in time", func() bool {
				client = b.Dial(packet.V5)
				client.Send(sign(c.method, c.key, "broker", 2*time.Second))
				return rig.Expect[*packet.Connack](client).Code == packet.Success
			})
			client.ExpectDisconnect(packet.NotAuthorized)
			keepsSecret(t, b, secret, "eyJ")
		})
	}
}

func TestCallback(t *testing.T) {
	t.Parallel()
	hanging := make(chan struct{}, 2)
	service := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		question, _ := io.ReadAll(r.Body)
		switch {
		case strings.Contains(string(question), "hangs"):
			hanging <- struct{}{}
			<-r.Context().Done()
		case strings.Contains(string(question), passwordOf("alice")):
			_, _ = io.WriteString(w, `{"result": "allow"}`)
		default:
			w.WriteHeader(http.StatusUnauthorized)
		}
	}))
	t.Cleanup(service.Close)

	b := rig.Serve(t, "auth.http.url="+service.URL, "auth.http.timeout=1m", "limits.connect_timeout=2m")
	b.Dial(packet.V5).Send(as("hangs", rig.Clean("hangs")))
	<-hanging
	b.Connect(as("alice", rig.Clean("alice")))
	refuses(t, b, with("alice", "hunter2", rig.Clean("alice")), packet.BadUsernameOrPassword)
	b.Stop() // without waiting for the service
	if strings.Contains(b.Output(), "callback failed") {
		t.Error("the stop was blamed on the service")
	}

	b = rig.Serve(t, "auth.http.url="+service.URL, "auth.http.timeout=100ms")
	refuses(t, b, as("hangs", rig.Clean("hangs")), packet.ServerUnavailable)
	rig.Await(t, "the log to say why", func() bool { return strings.Contains(b.Output(), "auth.http.timeout") })
	keepsSecret(t, b, "cret of")
}

// Some brokers take a token as the user name, and their clients do the same here.
func TestTokenSentAsANameStaysOutOfTheLog(t *testing.T) {
	t.Parallel()
	const secret = "a secret of thirty-two characters"
	token, err := jwt.NewWithClaims(jwt.SigningMethodHS256, jwt.MapClaims{"sub": "pump", "exp": time.Now().Add(time.Hour).Unix()}).SignedString([]byte(secret))
	rig.Must(t, err)
	b := rig.Serve(t, "auth.jwt.secret="+secret)
	refuses(t, b, with(token, "none", rig.Clean("c")), packet.BadUsernameOrPassword)
	keepsSecret(t, b, token[strings.LastIndex(token, "."):][:8])
}
