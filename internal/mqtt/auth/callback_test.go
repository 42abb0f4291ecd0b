package auth

import (
	"bytes"
	"context"
	"encoding/json"
	"io"
	"log/slog"
	"maps"
	"net/http"
	"net/http/httptest"
	"strings"
	"testing"
	"time"

	"github.com/holdfast-mqtt/holdfast/internal/base/config"
)

func TestCallback(t *testing.T) {
	const allow = `{"result": "allow"}`
	service := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		var asked map[string]string
		_ = json.NewDecoder(r.Body).Decode(&asked)
		answer := allow
		switch asked["username"] {
		case "alice":
			want := map[string]string{"username": "alice", "password": `hunter2"`, "client_id": "id", "address": "192.0.2.1:5"}
			if !maps.Equal(asked, want) || r.Header.Get("Authorization") != "Bearer key" {
				t.Errorf("asked %v with %v", asked, r.Header)
			}
		case "denied":
			answer = `{"result": "deny"}`
		case "forbidden":
			w.WriteHeader(http.StatusForbidden)
		case "broken":
			w.WriteHeader(http.StatusInternalServerError)
		case "moved":
			http.Redirect(w, r, "/elsewhere", http.StatusFound)
		case "page":
			answer = "<h1>It works!</h1>"
		case "silent":
			answer = ""
		case "endless":
			answer += strings.Repeat(" ", maxAnswer)
		}
		_, _ = io.WriteString(w, answer)
	}))
	defer service.Close()
	both := func(a *config.Auth) {
		a.PasswordFile = file(t, entry(t, "listed", "right"))
		a.HTTP = config.Callback{URL: service.URL + "/?code=hunter2", Token: "key", Timeout: time.Minute}
	}
	var log bytes.Buffer
	g := open(t, both)
	g.log = slog.New(slog.NewTextHandler(&log, nil))

	alice := login("alice", `hunter2"`)
	alice.Peer.Remote = "192.0.2.1:5"
	grant := admitted(t, g, alice)
	admitted(t, g, login("listed", "right"))
	refused(t, g, login("", "hunter2"), ErrNotAuthorized, "anonymous")
	refused(t, g, login("binary", "\xff"), ErrBadCredentials, "")
	for _, user := range []string{"denied", "forbidden", "listed"} {
		refused(t, g, login(user, "hunter2"), ErrBadCredentials, "")
	}
	for _, user := range []string{"broken", "moved", "page", "silent", "endless"} {
		refused(t, g, login(user, "hunter2"), ErrUnavailable, "")
	}
	service.Close()
	refused(t, g, login("bob", "hunter2"), ErrUnavailable, "")
	if text := log.String(); strings.Count(text, "callback failed") != 6 || strings.Contains(text, "hunter2") {
		t.Errorf("the log has:\n%s", text)
	}

	reload(t, g, both)
	keeps(t, g, grant, true)
	reload(t, g, func(a *config.Auth) { both(a); a.HTTP.URL = "" })
	keeps(t, g, grant, false)
}

func TestHook(t *testing.T) {
	g := open(t, func(a *config.Auth) {
		a.PasswordFile = file(t, entry(t, "listed", "right"))
		a.Hook = func(_ context.Context, _, user string, password []byte, _ string) (bool, error) {
			if user == "broken" {
				return true, io.ErrUnexpectedEOF
			}
			return string(password) == "\xff", nil
		}
	})
	admitted(t, g, login("alice", "\xff"))
	admitted(t, g, login("listed", "right"))
	refused(t, g, login("listed", "\xff"), ErrBadCredentials, "")
	refused(t, g, login("alice", "wrong"), ErrBadCredentials, "")
	refused(t, g, login("broken", "\xff"), ErrUnavailable, "")
	refused(t, g, login("", "\xff"), ErrNotAuthorized, "anonymous")
}
