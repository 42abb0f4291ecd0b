package auth

import (
	"fmt"
	"net/http"
	"net/netip"
	"strings"
)

// A web page can reach whatever its visitor's browser can, loopback included, and the
// browser may show a client certificate for it. So a page that the operator has not
// allowed gets in only by a secret of its own: a password or a token.

// Screen says why no login could admit a peer, so that it can be told before it sends one.
func (g *Gate) Screen(peer Peer) error {
	if g == nil || peer.ForeignPage == "" || g.policy.Load().checksSecretOf(peer) {
		return nil
	}
	return refusePage(peer)
}

func (p *policy) checksSecretOf(peer Peer) bool { return peer.Name == "" && p.settings.Authenticates() }

// restsOnSecret reports whether a login will be decided by its password or token.
func (p *policy) restsOnSecret(l *Login) bool {
	return p.checksSecretOf(l.Peer) && len(l.Password) > 0 && (l.HasUser || p.takesAsToken(l.Password))
}

func refusePage(peer Peer) error {
	return fmt.Errorf("%w: a web page from %q would connect with no password or token; if the page is yours, add it to the listener's allowed_origins",
		ErrNotAuthorized, peer.ForeignPage)
}

// FromBrowser reports whether a request has what browsers add to each of theirs. A page
// has no say in the headers that open a WebSocket.
func FromBrowser(header http.Header) bool {
	return strings.HasPrefix(header.Get("User-Agent"), "Mozilla/") || len(header.Values("Accept-Language")) > 0
}

// Rebindable reports whether a host is a name that its owner could point at this machine,
// to make a page of theirs look like one of ours. No DNS server is asked for an address,
// or for localhost (RFC 6761, section 6.3).
func Rebindable(host string) bool {
	_, err := netip.ParseAddr(host)
	return err != nil && !strings.EqualFold(strings.TrimSuffix(host, "."), "localhost")
}
