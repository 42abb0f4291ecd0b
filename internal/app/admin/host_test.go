package admin

import (
	"context"
	"crypto/tls"
	"log/slog"
	"net"
	"net/http"
	"net/http/httptest"
	"strings"
	"testing"
)

func TestAForeignHostOnLoopbackGetsNothingWithoutAToken(t *testing.T) {
	e := serve(t, newFakeBroker(), Options{})
	get := func(host, path, authorization string) int {
		request, err := http.NewRequest(http.MethodGet, "http://"+e.address+path, nil)
		if err != nil {
			t.Fatal(err)
		}
		request.Host = host
		request.Header.Set("Authorization", authorization)
		response, err := (&http.Transport{DisableKeepAlives: true}).RoundTrip(request)
		if err != nil {
			t.Fatal(err)
		}
		response.Body.Close()
		return response.StatusCode
	}
	for _, path := range []string{"/metrics", "/healthz", "/readyz", "/safe-to-stop", "/"} {
		for host, refused := range map[string]bool{
			"other.example:18830": true, "localhost.other.example": true, "127.0.0.1.other.example": true,
			e.address: false, "[::1]:18830": false, "10.0.0.7": false, "LOCALHOST:18830": false,
		} {
			if got := get(host, path, ""); (got == http.StatusForbidden) != refused {
				t.Errorf("%s of %s answers %d", path, host, got)
			}
		}
	}
	for authorization, want := range map[string]int{"": http.StatusUnauthorized, e.authorization: http.StatusOK} {
		if got := get("other.example", Prefix+"/status", authorization); got != want {
			t.Errorf("the API answers %q with %d", authorization, got)
		}
	}
	if !strings.Contains(e.logged(), "admin.allowed_hosts") {
		t.Errorf("the log has no remedy: %s", e.logged())
	}
}

func TestWhoMayUseAName(t *testing.T) {
	const scraper, browser = "Prometheus/3.5.0", "Mozilla/5.0"
	const loopback, pod = "127.0.0.1", "10.0.0.7"
	for name, c := range map[string]struct {
		local, host, agent string
		allowed            []string
		tls, data, files   bool
	}{
		"a scraper, by the name of a service": {local: pod, host: "n1:18830", agent: scraper, data: true, files: true},
		"a page, through a published port":    {local: pod, host: "other.example:18830", agent: browser, files: true},
		"a name that is listed":               {local: loopback, host: "MQTT.example", agent: browser, allowed: []string{"mqtt.example"}, data: true, files: true},
		"a name that is not":                  {local: pod, host: "other.example", agent: scraper, allowed: []string{"n1"}},
		"a probe, beside a list":              {local: pod, host: pod + ":18830", allowed: []string{"n1"}, data: true, files: true},
		"the name in admin.address":           {local: loopback, host: "broker.example:18830", agent: browser, data: true, files: true},
		"any name under TLS":                  {local: loopback, host: "mqtt.example", agent: browser, tls: true, data: true, files: true},
	} {
		guard := newHostGuard("broker.example:18830", c.allowed, slog.New(slog.DiscardHandler))
		ctx := context.WithValue(t.Context(), http.LocalAddrContextKey, &net.TCPAddr{IP: net.ParseIP(c.local)})
		request := httptest.NewRequestWithContext(ctx, http.MethodGet, "http://"+c.host, nil)
		request.Header.Set("User-Agent", c.agent)
		if c.tls {
			request.TLS = new(tls.ConnectionState)
		}
		var data, files bool
		guard.data(http.HandlerFunc(func(http.ResponseWriter, *http.Request) { data = true })).ServeHTTP(httptest.NewRecorder(), request)
		guard.files(http.HandlerFunc(func(http.ResponseWriter, *http.Request) { files = true })).ServeHTTP(httptest.NewRecorder(), request)
		if data != c.data || files != c.files {
			t.Errorf("%s: it gets the metrics: %v, and the dashboard: %v", name, data, files)
		}
	}
}
