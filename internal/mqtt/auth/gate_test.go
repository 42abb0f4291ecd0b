package auth

import (
	"errors"
	"log/slog"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/holdfast-mqtt/holdfast/internal/base/config"
)

func must(t testing.TB, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func file(t testing.TB, text string) string {
	t.Helper()
	path := filepath.Join(t.TempDir(), "file")
	must(t, os.WriteFile(path, []byte(text), 0o600))
	return path
}

func sample(t testing.TB, name string) string {
	t.Helper()
	text, err := os.ReadFile(filepath.Join("testdata", name))
	must(t, err)
	return string(text)
}

func entry(t testing.TB, user, password string) string {
	t.Helper()
	h, err := HashPBKDF2([]byte(password), 1)
	must(t, err)
	return user + ":" + h + "\n"
}

func settings(change func(*config.Auth)) config.Auth {
	a := config.Default().Auth
	change(&a)
	return a
}

func open(t testing.TB, change func(*config.Auth)) *Gate {
	t.Helper()
	cfg := config.Default()
	cfg.Auth = settings(change)
	cfg.Limits.ConnectTimeout *= 6
	must(t, cfg.Validate())
	g, err := Open(cfg, nil)
	must(t, err)
	t.Cleanup(g.Close)
	return g
}

func reload(t *testing.T, g *Gate, change func(*config.Auth)) {
	t.Helper()
	apply, err := g.Prepare(config.Config{Auth: settings(change)})
	must(t, err)
	apply()
}

func login(user, password string) Login {
	return Login{ClientID: "id", User: user, HasUser: user != "", Password: []byte(password), HasPassword: password != ""}
}

func admit(g *Gate, l Login) (grant *Grant, err error) {
	answered := make(chan struct{})
	g.Admit(l, func(gr *Grant, e error) { grant, err = gr, e; close(answered) })
	clear(l.Password) // it was only borrowed
	<-answered
	return grant, err
}

func admitted(t testing.TB, g *Gate, l Login) *Grant {
	t.Helper()
	grant, err := admit(g, l)
	must(t, err)
	return grant
}

func refused(t *testing.T, g *Gate, l Login, kind error, why string) {
	t.Helper()
	if grant, err := admit(g, l); grant != nil || !errors.Is(err, kind) || !strings.Contains(err.Error(), why) {
		t.Errorf("%q got %+v and %v, want %v with %q", l.User, grant, err, kind, why)
	}
}

func keeps(t *testing.T, g *Gate, grant *Grant, want bool) {
	t.Helper()
	if next, err := g.Renew(grant); (next != nil) != want || errors.Is(err, ErrNotAuthorized) == want {
		t.Errorf("renewing %q gave %v; want it kept: %v", grant.User, err, want)
	}
}

func TestAnonymous(t *testing.T) {
	passwords := file(t, entry(t, "alice", "secret"))
	for name, c := range map[string]struct {
		allow            *bool
		passwords        string
		nameless, anyone bool
	}{
		"nothing set":        {nil, "", true, true},
		"forbidden":          {new(false), "", false, false},
		"passwords":          {nil, passwords, false, false},
		"no users":           {nil, file(t, ""), false, false},
		"passwords, allowed": {new(true), passwords, true, false},
	} {
		g := open(t, func(a *config.Auth) { a.AllowAnonymous, a.PasswordFile = c.allow, c.passwords })
		for _, try := range []struct {
			Login
			want bool
		}{{login("", ""), c.nameless}, {login("", "secret"), c.nameless}, {login("alice", ""), c.anyone}, {login("eve", "secret"), c.anyone}, {Login{HasUser: true}, c.anyone}} {
			if grant, err := admit(g, try.Login); (err == nil) != try.want || err == nil && grant.Owner != "" {
				t.Errorf("%s: %q got %+v and %v", name, try.User, grant, err)
			}
		}
	}
}

func TestCertificateNamesTheUser(t *testing.T) {
	g := open(t, func(a *config.Auth) { a.PasswordFile = file(t, "") })
	var revoked error
	l := login("admin", "wrong")
	l.Peer = Peer{Name: "device", Revoked: func() error { return revoked }}
	grant := admitted(t, g, l)
	if grant.User != "device" || grant.Owner != "device" {
		t.Errorf("admitted as %+v", grant)
	}
	keeps(t, g, grant, true)
	revoked = errors.New("revoked")
	keeps(t, g, grant, false)
}

func TestNobodyPosesAsACertificate(t *testing.T) {
	cfg := config.Default()
	cfg.Listeners = append(cfg.Listeners, config.Listener{RequireClientCert: true})
	cfg.Auth.ACLFile = file(t, "user device\ntopic #")
	g, err := Open(cfg, nil)
	must(t, err)
	defer g.Close()
	if grant := admitted(t, g, login("device", "")); grant.HasUser || grant.CanPublish([]byte("a")) {
		t.Errorf("admitted as %+v", grant)
	}
}

func TestRenew(t *testing.T) {
	g := open(t, func(*config.Auth) {})
	trusted, nameless := admitted(t, g, login("alice", "")), admitted(t, g, login("", ""))
	internal, remote := admitted(t, g, Login{Peer: Peer{Internal: true}}), g.GrantFor("carol", true, "id")

	alice := entry(t, "alice", "a")
	reload(t, g, func(a *config.Auth) {
		a.AllowAnonymous, a.PasswordFile = new(true), file(t, alice+entry(t, "bob", "b")+entry(t, "carol", "c"))
	})
	keeps(t, g, trusted, false)
	keeps(t, g, nameless, true)
	stays, changes, goes := admitted(t, g, login("alice", "a")), admitted(t, g, login("bob", "b")), admitted(t, g, login("carol", "c"))

	reload(t, g, func(a *config.Auth) {
		a.PasswordFile, a.ACLFile = file(t, entry(t, "bob", "new")+alice), file(t, "pattern %u")
	})
	for _, grant := range []*Grant{nameless, changes, goes} {
		keeps(t, g, grant, false)
	}
	for _, grant := range []*Grant{stays, remote, internal} {
		next, err := g.Renew(grant)
		must(t, err)
		if next.Owner != grant.Owner || !next.CanPublish([]byte(grant.User)) || next.CanPublish([]byte("other")) != (grant == internal) {
			t.Errorf("%q was renewed as %+v", grant.User, next)
		}
		if again, _ := g.Renew(next); again != next {
			t.Errorf("%q was renewed though nothing changed", grant.User)
		}
	}
}

func TestFilesThatCannotBeRead(t *testing.T) {
	for _, path := range []string{filepath.Join(t.TempDir(), "missing"), t.TempDir()} {
		for _, a := range []config.Auth{{PasswordFile: path}, {ACLFile: path}, {JWT: config.JWT{JWKSFile: path}}} {
			if err := Check(a); err == nil || !strings.Contains(err.Error(), "cannot read "+path) {
				t.Errorf("%+v: %v", a, err)
			}
		}
	}
}

func TestDenySubscribe(t *testing.T) {
	grant := admitted(t, open(t, func(a *config.Auth) { a.DenySubscribe = []string{"#"} }), login("", ""))
	for filter, want := range map[string]bool{"#": false, "$share/g/#": false, "a/#": true} {
		if grant.CanSubscribe(filter) != want {
			t.Errorf("%s: want %v", filter, want)
		}
	}
}

func TestPlainHTTPToAnotherMachineIsWarnedOf(t *testing.T) {
	for url, want := range map[string]int{
		"http://users.invalid/?key=hidden": 2, "https://users.invalid/": 0, "http://localhost:1/": 0, "http://[::1]:1/": 0,
	} {
		var log strings.Builder
		p := policy{settings: settings(func(a *config.Auth) { a.HTTP.URL, a.JWT.JWKSURL = url, url })}
		if p.warn(slog.New(slog.NewTextHandler(&log, nil))); strings.Count(log.String(), "use https") != want || strings.Contains(log.String(), "hidden") {
			t.Errorf("%s: %s", url, &log)
		}
	}
}
