package browser

import (
	"net/http"
	"net/http/httptest"
	"regexp"
	"strings"
	"testing"

	"github.com/chromedp/chromedp"

	"github.com/holdfast-mqtt/holdfast/test/rig"
)

// rebound gives a loopback address a name, which the browser resolves to it.
func rebound(address string) string { return strings.Replace(address, "127.0.0.1", reboundName, 1) }

func TestOtherSitesReachNeitherListenersNorMetrics(t *testing.T) {
	t.Parallel()
	site := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) {
		_, _ = w.Write([]byte("<!doctype html><title>a site</title>")) // a failure fails the visit
	}))
	defer site.Close()
	s := rig.ServeSite(t, []string{"protocol: ws", "protocol: ws, allowed_origins: ['" + site.URL + "']"})
	open, listing := s.Endpoints[0].Address, s.Endpoints[1].Address

	b := newTab(t)
	b.expected = append(b.expected, regexp.MustCompile(`403|426|favicon`))
	for _, c := range []struct {
		page, listener string
		opens          bool
	}{
		{page: site.URL, listener: open},
		{page: site.URL, listener: listing, opens: true},
		// A listener's answer to a plain GET stands in for a page of its own origin.
		{page: "http://" + open, listener: open, opens: true},
		{page: "http://" + rebound(open), listener: rebound(open)},
	} {
		run(b, chromedp.Navigate(c.page))
		opened := evaluate[bool](b, `new Promise(done => {
			const socket = new WebSocket(%s, "mqtt");
			socket.onopen = () => done(true);
			socket.onerror = () => done(false);
		})`, "ws://"+c.listener)
		if opened != c.opens {
			t.Errorf("a page of %s opens %s: %v", c.page, c.listener, opened)
		}
	}
	s.AwaitLog(reboundName + ".*allowed_origins")

	for host, want := range map[string]int{s.Admin: http.StatusOK, rebound(s.Admin): http.StatusForbidden} {
		run(b, chromedp.Navigate("http://"+host+"/healthz"))
		if got := evaluate[int](b, `fetch("/metrics").then(answer => answer.status)`); got != want {
			t.Errorf("a page of %s is answered with %d", host, got)
		}
	}
}
