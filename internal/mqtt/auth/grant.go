package auth

import (
	"slices"
	"time"

	"github.com/holdfast-mqtt/holdfast/internal/base/topic"
)

// Grant is who a client is, and what one set of rules lets it do.
type Grant struct {
	// User is the name that the rules know the client by, if HasUser.
	User    string
	HasUser bool

	internal bool

	// Owner is User if the client proved that name, and otherwise empty. A broker
	// that checks no logins takes names on trust, and they own nothing.
	Owner string
	// Until is when the connection must end, or zero.
	Until time.Time

	clientID string
	revoked  func() error // of the certificate, or nil
	proof    proof        // nil if a certificate or another node vouches for the client
	policy   *policy
	rights   *rights // nil without an ACL
}

// A proof says why the login behind a grant would fail under other rules, or
// returns nil. It does no hashing and no I/O.
type proof func(*policy) error

// Unrestricted reports whether the client may publish and receive on every topic.
func (g *Grant) Unrestricted() bool { return g == nil || g.rights == nil }

// CanPublish reports whether the client may publish to a topic, or leave a will there.
func (g *Grant) CanPublish(name []byte) bool { return g.Unrestricted() || g.rights.allow(name, write) }

// CanReceive reports whether the client may be sent a message on a topic.
func (g *Grant) CanReceive(name []byte) bool { return g.Unrestricted() || g.rights.allow(name, read) }

// CanSubscribe reports whether a filter is outside auth.deny_subscribe. As in
// Mosquitto, an ACL file refuses no subscription, only the messages.
func (g *Grant) CanSubscribe(filter string) bool {
	if g == nil || g.policy == nil {
		return true
	}
	_, unshared, _ := topic.SplitShared(filter)
	denied := g.policy.settings.DenySubscribe
	return !slices.Contains(denied, filter) && !slices.Contains(denied, unshared)
}

// under returns the same identity under the rules of p.
func (g Grant) under(p *policy) *Grant {
	g.policy, g.rights = p, nil
	if p.acl != nil {
		g.rights = p.acl.rightsOf(names{g.User, g.clientID, g.HasUser})
	}
	return &g
}
