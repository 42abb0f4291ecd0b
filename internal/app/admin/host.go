package admin

import (
	"log/slog"
	"net"
	"net/http"
	"net/url"
	"os"
	"slices"
	"strings"

	"github.com/holdfast-mqtt/holdfast/internal/base/throttle"
	"github.com/holdfast-mqtt/holdfast/internal/mqtt/auth"
)

// A hostGuard stands before what needs no token. A site can make its own name resolve to
// this machine, and its pages can then read the endpoint as their own. The Host header is
// what gives that away.
type hostGuard struct {
	own     []string // the names of this machine
	allowed []string // admin.allowed_hosts
	log     *slog.Logger
}

func newHostGuard(address string, allowed []string, log *slog.Logger) *hostGuard {
	g := &hostGuard{own: []string{hostName(address)}, allowed: allowed, log: throttle.Logger(log)}
	if name, err := os.Hostname(); err == nil {
		g.own = append(g.own, name)
	}
	return g
}

func hostName(hostPort string) string {
	return strings.TrimSuffix((&url.URL{Host: hostPort}).Hostname(), ".")
}

// data guards a route that says something of the broker. Beyond loopback, scrapers and
// probes use names that cannot be known here, so unless the operator has listed them only
// browsers are held to the known ones.
func (g *hostGuard) data(next http.Handler) http.Handler {
	return g.guard(next, func(r *http.Request) bool { return g.knowsEveryName(r) || auth.FromBrowser(r.Header) })
}

// files guards the dashboard's, which hold no data, and are for browsers.
func (g *hostGuard) files(next http.Handler) http.Handler { return g.guard(next, g.knowsEveryName) }

func (g *hostGuard) knowsEveryName(r *http.Request) bool {
	local, ok := r.Context().Value(http.LocalAddrContextKey).(*net.TCPAddr)
	return len(g.allowed) > 0 || ok && local.IP.IsLoopback()
}

func (g *hostGuard) guard(next http.Handler, applies func(*http.Request) bool) http.Handler {
	const remedy = "use the broker's address, or add the name to admin.allowed_hosts"
	return http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		if !g.isForeign(r) || !applies(r) {
			next.ServeHTTP(w, r)
			return
		}
		g.log.Warn("an HTTP request for an unknown host was refused; "+remedy, "host", r.Host[:min(len(r.Host), 300)], "remote", r.RemoteAddr)
		http.Error(w, "unknown Host; "+remedy, http.StatusForbidden)
	})
}

func (g *hostGuard) isForeign(r *http.Request) bool {
	name := hostName(r.Host)
	if r.TLS != nil || name == "" || !auth.Rebindable(name) { // under TLS, a browser has checked the name
		return false
	}
	same := func(known string) bool { return strings.EqualFold(known, name) }
	return !slices.ContainsFunc(g.own, same) && !slices.ContainsFunc(g.allowed, same)
}
