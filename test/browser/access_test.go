package browser

import (
	"net/http"
	"net/http/httptest"
	"net/http/httputil"
	"net/url"
	"strings"
	"testing"

	"github.com/chromedp/chromedp/kb"

	"github.com/holdfast-mqtt/holdfast/test/rig"
)

func TestLoggingInAndOut(t *testing.T) {
	t.Parallel()
	n := serve(t)
	link, b := n.loginLink(), newTab(t)
	b.follow(link)
	b.see("h1", "Overview")
	if kept := evaluate[string](b, `location.href + JSON.stringify([sessionStorage, localStorage])`); strings.Contains(kept, "login=") || strings.Contains(kept, adminToken) {
		t.Errorf("the browser keeps the code or the token: %s", kept)
	}

	second := newTab(t)
	second.follow("http://" + n.dashboard.address + "/#/queues")
	second.see("h1", "Queues")
	second.press("button", "Log out")
	b.see("h1", "Log in")

	b = second
	b.expectStatus(401, ".*")
	evaluate[string](b, `location.href = %s`, link)
	b.see("[role=alert]", "That link has been used")
	b.fill("token", "a-guess")
	b.key(kb.Enter)
	b.see("[role=alert]", "not this broker’s token")
	b.fill("token", " "+adminToken+" ")
	b.key(kb.Enter)
	b.see("h1", "Overview")

	b.expectOutage()
	n.kill()
	n.Set("admin.token=another-token")
	n.start()
	b.see("[role=alert]", "Log in again")
}

func TestReadOnlyTokenDisablesEveryChange(t *testing.T) {
	t.Parallel()
	const readToken = "only-for-looking"
	n := serve(t, "admin.read_token="+readToken)
	n.leaveSession("printer-7", "jobs/#")
	n.publish(3, job)
	n.Command("queues", "set-aside", "printer-7", "--position", "2")
	n.retain("state", "on")
	n.Connect(rig.Persistent("printer-7"))
	// This one looks through a proxy, which has the dashboard under a prefix.
	proxy := httptest.NewServer(http.StripPrefix("/mqtt", httputil.NewSingleHostReverseProxy(&url.URL{Scheme: "http", Host: n.Admin})))
	t.Cleanup(proxy.Close)
	b := newTab(t)
	b.follow(proxy.URL + "/mqtt/#/client?id=printer-7")
	b.fill("token", readToken)
	b.key(kb.Enter)

	b.see(".badge", "Read-only")
	b.see(".payload", `"job": 0`)
	for _, label := range []string{"Disconnect", "Delete", "Purge", "Retry all", "Retry this one", "Set aside"} {
		b.see("button:disabled", label)
	}
	b.seeNo("button:enabled", "Purge")
	for card, want := range map[string]int{waitingCard: 2, deadCard: 1} {
		if lines := strings.Count(b.export(card), "\n"); lines != want {
			t.Errorf("the export of %s has %d lines, want %d", card, lines, want)
		}
	}

	b.visit("/topics", "topic", "state")
	b.see(".payload", "on")
	b.seeNo("button:enabled", "Delete")
	for page, ready := range map[string]string{"/topics/publish": "textarea", "/settings": ".part", "/settings/all": ".setting"} {
		b.visit(page)
		b.see(ready)
		b.seeNo("main :is(button, input, select, textarea):enabled:not([name=search])")
	}
}
