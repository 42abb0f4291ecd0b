package listen

import (
	"net/http"
	"net/url"
	"path"
	"slices"
	"strings"

	"github.com/holdfast-mqtt/holdfast/internal/base/config"
	"github.com/holdfast-mqtt/holdfast/internal/mqtt/auth"
)

// maxOrigin bounds what is kept and logged of one.
const maxOrigin = 100

// foreignPage returns the origin of the page that opens a WebSocket, or "" if it is no
// page, or one that is allowed. With no patterns, that is a page of the listener's own origin.
func foreignPage(request *http.Request, allowed []string) string {
	origin := request.Header.Get("Origin")
	if origin == "" || originListed(origin, allowed) { // a browser always names one
		return ""
	}
	from, err := url.Parse(origin)
	if err == nil && (isProgram(request, from) || len(allowed) == 0 && isOwnPage(request, from)) {
		return ""
	}
	return strings.Clone(origin[:min(len(origin), maxOrigin)])
}

func originListed(origin string, patterns []string) bool {
	return slices.ContainsFunc(patterns, func(pattern string) bool {
		matched, _ := path.Match(strings.ToLower(pattern), strings.ToLower(origin))
		return matched || pattern == config.AnyOrigin || strings.EqualFold(pattern, origin) // an IPv6 address has brackets
	})
}

// isProgram reports whether the origin is only a formality of a client that is no
// browser. Paho names the host that it dials, and Arduino's library says file://. One
// that names some other site is taken at its word.
func isProgram(request *http.Request, from *url.URL) bool {
	if auth.FromBrowser(request.Header) {
		return false
	}
	// A proxy may drop the port, or put its own host in the place of the client's.
	dialled := func(host string) bool {
		return host != "" && strings.EqualFold(from.Hostname(), (&url.URL{Host: host}).Hostname())
	}
	return from.Scheme == "file" || dialled(request.Host) || dialled(request.Header.Get("X-Forwarded-Host"))
}

// isOwnPage reports whether a page came from the address that it dials, as it does when
// one proxy serves both. A name proves that only under TLS: without a certificate, any
// site can have its own name resolve to this machine.
func isOwnPage(request *http.Request, from *url.URL) bool {
	if from.Host == "" || !strings.EqualFold(from.Host, request.Host) {
		return false
	}
	return from.Scheme == "https" || !auth.Rebindable(from.Hostname())
}
