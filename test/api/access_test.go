package api

import (
	"maps"
	"net/http"
	"net/url"
	"os"
	"regexp"
	"slices"
	"strings"
	"syscall"
	"testing"

	"github.com/holdfast-mqtt/holdfast/internal/app/admin"
	"github.com/holdfast-mqtt/holdfast/internal/base/certtest"
	"github.com/holdfast-mqtt/holdfast/internal/base/inspect"
	"github.com/holdfast-mqtt/holdfast/test/rig"
)

// everyRequest returns one for each route in the OpenAPI document, which the tests of
// package admin hold against those that are served. Each is aimed at what is named "x".
func everyRequest(b broker) map[string]any {
	type reference struct {
		Ref string `json:"$ref"`
	}
	document := get[struct {
		Paths      map[string]map[string]struct{ Parameters []reference }
		Components struct {
			Parameters map[string]struct {
				Name     string
				Required bool
			}
		}
	}](b, "/openapi.json")
	bodies := map[string]any{
		"POST /publish":   object{"topic": "x", "payload": "new", "retain": true},
		"PATCH /settings": object{"changes": object{"persistence.max_queued_writes": 5}},
	}
	requests := map[string]any{}
	for path, methods := range document.Paths {
		for method, operation := range methods {
			var pairs []string
			for _, ref := range operation.Parameters {
				if p := document.Components.Parameters[strings.TrimPrefix(ref.Ref, "#/components/parameters/")]; p.Required {
					pairs = append(pairs, p.Name, "x")
				}
			}
			route := strings.ToUpper(method) + " " + path
			requests[at(route, pairs...)] = bodies[route]
		}
	}
	if len(requests) < 30 {
		b.t.Fatalf("only %d routes are described", len(requests))
	}
	return requests
}

func TestEveryRouteIsGuarded(t *testing.T) {
	b := serve(t, "admin.read_token=looker")
	b.away("x", "x")
	b.do("POST /publish", object{"topic": "x", "payload": "old", "retain": true})
	b.Connect(rig.Persistent("x"))
	usedCode := call[admin.LoginCode](b, "POST /login/code", nil).Code
	b.as(usedCode).do("POST /login", nil)
	lookersLogin := call[admin.Login](b.as(call[admin.LoginCode](b.as("looker"), "POST /login/code", nil).Code), "POST /login", nil)
	same(t, "the role", lookersLogin.Role, "read-only")

	state := func() string {
		all := b.do("GET /clients", nil) + b.do("GET /retained?filter=%23", nil) + b.do("GET /settings", nil)
		return regexp.MustCompile(`age_seconds":[\d.]+`).ReplaceAllString(all, "")
	}
	before, tooLarge := state(), make([]byte, admin.MaxBodyBytes+1)
	mayLook := func(request string) bool {
		return strings.HasPrefix(request, "GET ") && !strings.HasPrefix(request, "GET /backup") ||
			strings.HasPrefix(request, "POST /login") || strings.Contains(request, "/export/ticket?")
	}
	requests := everyRequest(b)
	for _, request := range slices.Sorted(maps.Keys(requests)) {
		body := requests[request]
		for _, bearer := range []string{"", "wrong", token + "x", usedCode, lookersLogin.Token + "x"} {
			b.as(bearer).refuses(request, body, "^401 unauthorized")
		}
		b.refuses(request, tooLarge, "^413 too_large")
		if !mayLook(request) {
			b.as("looker").refuses(request, body, "^403 read_only")
			b.as(lookersLogin.Token).refuses(request, body, "^403 read_only")
			continue
		}
		response, err := b.as("looker").open(request, body)
		rig.Must(t, err)
		if response.Body.Close(); response.StatusCode == http.StatusUnauthorized || response.StatusCode == http.StatusForbidden {
			t.Errorf("%s refuses the read-only token", request)
		}
	}
	same(t, "the state", state(), before)
	same(t, "the changes in the log", strings.Count(b.Output(), "admin change"), 1)

	for _, path := range []string{"/healthz", "/readyz", "/safe-to-stop", "/metrics", "/", "/app.js"} {
		response, err := web.Get("http://" + b.Admin + path)
		rig.Must(t, err)
		response.Body.Close()
		same(t, path, response.StatusCode, http.StatusOK)
	}
}

func TestDashboardLinkLogsInOnce(t *testing.T) {
	b := serve(t)
	link, err := url.Parse(strings.TrimSpace(b.Command("dashboard", "--print")))
	rig.Must(t, err)
	code := strings.TrimPrefix(link.Fragment, "login=")
	b.as(code).refuses("GET /status", nil, "^401")
	login := call[admin.Login](b.as(code), "POST /login", nil)
	b.as(code).refuses("POST /login", nil, "^401")
	b.as(login.Token).refuses("POST /login", nil, "^401.*renew")
	b.as(login.Token).refuses("POST /login/code", nil, "^401.*renew")
	b.awaitLog(`msg="admin login" role=admin`)
	for _, secret := range []string{token, code, login.Token} {
		if strings.Contains(b.Output(), secret) {
			t.Errorf("the log holds %s", secret)
		}
	}

	b.Crash()
	same(t, "the role after a restart", get[admin.Identity](b.as(login.Token), "/login").Role, "admin")
	b.Set("admin.token=another")
	b.Crash()
	b.as(login.Token).refuses("GET /login", nil, "^401")
}

func TestTicketExportsOneQueueOnce(t *testing.T) {
	b := serve(t)
	b.away("a", "t")
	b.away("b", "t")
	b.publish(3, rig.Numbered("t", 1, 0))
	ticket := func() string { return call[admin.Ticket](b, "POST /queue/export/ticket?client_id=a", nil).URL }
	link := ticket()
	same(t, "lines", strings.Count(b.as("").do("GET "+link, nil), "\n"), 3)
	b.as("").refuses("GET "+link, nil, "^401")
	b.as("").refuses("GET "+strings.Replace(ticket(), "client_id=a", "client_id=b", 1), nil, "^401")
	b.as("").refuses("DELETE "+strings.Replace(ticket(), "/export", "/messages", 1), nil, "^401")
	_, secret, _ := strings.Cut(ticket(), "ticket=")
	b.as(secret).refuses("POST /login", nil, "^401")
}

func TestCommandsOverTLS(t *testing.T) {
	ca := certtest.NewCA(t, "ours")
	first, second := ca.Issue("first"), ca.Issue("second")
	b := broker{rig.New(t, "admin.token="+token, "admin.cert_file="+first.CertFile, "admin.key_file="+first.KeyFile), t, token}
	b.Spawn()
	b.awaitLog("msg=ready")
	b.Admin = regexp.MustCompile(`protocol=https address=(\S+)`).FindStringSubmatch(b.Output())[1]
	fails := func(want string, args ...string) {
		t.Helper()
		if p := b.StartCommand(args...); p.Wait() != 1 || !strings.Contains(p.Output(), want) {
			t.Errorf("%v: %s", args, p.Output())
		}
	}

	b.Command("status", "--admin-cert", ca.File)
	b.Command("ready", "--admin-cert", first.CertFile)
	if link := b.Command("dashboard", "--print", "--admin-cert", ca.File); !strings.HasPrefix(link, "https://") {
		t.Errorf("the link is %s", link)
	}
	fails("give --admin-cert", "status")
	fails("cannot trust", "status", "--admin-cert", certtest.NewCA(t, "theirs").File)
	fails("cannot trust", "status", "--admin-cert", second.CertFile)

	rig.Must(t, os.Rename(ca.Join(second.CertFile), first.CertFile))
	rig.Must(t, os.Rename(second.KeyFile, first.KeyFile))
	b.Signal(syscall.SIGHUP)
	b.awaitLog("settings reloaded")
	b.Command("status", "--admin-cert", second.CertFile)
}

func TestAuditIgnoresTheLogLevel(t *testing.T) {
	b := serve(t)
	call[inspect.Settings](b, "PATCH /settings", object{"changes": object{"log.level": "error"}})
	b.do("POST /publish", object{"topic": "a\nb", "payload": "private"})
	b.awaitLog(`action="change settings" settings="log.level=error"`)
	b.awaitLog(`action=publish topic="a\nb"`)
	if b.Stop(); strings.Contains(b.Output(), "private") || strings.Contains(b.Output(), "msg=stopped") {
		t.Errorf("the log holds the payload, or is still at info:\n%s", b.Output())
	}
}
