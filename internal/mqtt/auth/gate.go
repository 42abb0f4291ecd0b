package auth

import (
	"bytes"
	"cmp"
	"context"
	"fmt"
	"log/slog"
	"net/http"
	"runtime"
	"slices"
	"sync/atomic"

	"github.com/holdfast-mqtt/holdfast/internal/base/config"
)

// Gate admits clients under the rules that are in force.
type Gate struct {
	policy  atomic.Pointer[policy]
	limiter *loginLimiter
	web     *http.Client
	callers *turnstile
	log     *slog.Logger
}

// Open reads the files that cfg.Auth names. The logger may be nil.
func Open(cfg config.Config, log *slog.Logger) (*Gate, error) {
	g := &Gate{
		// A login is answered while its connection can still be told.
		limiter: newLoginLimiter(cfg.Limits.ConnectTimeout/5*4, runtime.GOMAXPROCS(0)),
		web:     newWebClient(),
		callers: newTurnstile(maxCalls),
		log:     cmp.Or(log, slog.New(slog.DiscardHandler)),
	}
	apply, err := g.Prepare(cfg)
	if err != nil {
		g.Close()
		return nil, err
	}
	apply()
	return g, nil
}

// Prepare reads new rules, which take effect when apply is called.
func (g *Gate) Prepare(cfg config.Config) (apply func(), err error) {
	p, err := loadPolicy(cfg.Auth)
	if err != nil {
		return nil, err
	}
	old := cmp.Or(g.policy.Load(), new(policy))
	if url := cfg.Auth.JWT.JWKSURL; url == old.settings.JWT.JWKSURL {
		p.remoteKeys = old.remoteKeys
	} else if url != "" {
		p.remoteKeys = newRemoteKeys(url, g.web, g.log)
	}
	// Who keeps a connection depends on the keys as they are now. A start has none to judge.
	if p.remoteKeys != nil && g.policy.Load() != nil {
		p.remoteKeys.reload(g.limiter.open)
	}
	// A listener that has left the settings is open until a restart.
	p.certified = old.certified || slices.ContainsFunc(cfg.Listeners, func(l config.Listener) bool { return l.Identity() != config.IdentityNone })
	return func() { g.policy.Store(p); p.warn(g.log) }, nil
}

// Close refuses the logins that are waiting, and returns once each has been
// answered. Later ones that need checking are refused.
func (g *Gate) Close() {
	g.limiter.close()
	g.web.CloseIdleConnections()
}

// Admit checks a login, and calls done once: before it returns if that takes no
// hashing or I/O, and otherwise later, from another goroutine.
func (g *Gate) Admit(l Login, done func(*Grant, error)) {
	var p *policy
	if g != nil {
		p = g.policy.Load()
	}
	switch {
	case l.Peer.Internal:
		done(&Grant{internal: true}, nil)
	case p != nil && l.Peer.ForeignPage != "" && !p.restsOnSecret(&l):
		done(nil, refusePage(l.Peer))
	case l.Peer.Name != "":
		done(g.Renew(l.proved(l.Peer.Name, nil)))
	case p == nil, !p.settings.Authenticates(), !l.HasUser && !p.takesAsToken(l.Password):
		if p != nil && p.certified {
			l.User, l.HasUser = "", false
		}
		done(g.Renew(l.unproved()))
	default:
		g.admitLater(p, l, done)
	}
}

func (g *Gate) admitLater(p *policy, l Login, done func(*Grant, error)) {
	l.Password = bytes.Clone(l.Password)
	check := func(ctx context.Context) (*Grant, error) {
		grant, err := g.identify(ctx, p, &l)
		if err != nil {
			return nil, err
		}
		return g.Renew(grant.under(p)) // the rules may have changed meanwhile
	}
	if !g.limiter.start(hostOf(l.Peer.Remote), len(l.ClientID)+len(l.User)+len(l.Password), check, done) {
		done(nil, errBusy)
	}
}

// identify lets one method decide. A login that it refuses gets no second chance.
func (g *Gate) identify(ctx context.Context, p *policy, l *Login) (*Grant, error) {
	switch _, listed := p.passwords.lookup(l.User); {
	case p.takesAsToken(l.Password):
		return g.byToken(ctx, p, l)
	case !listed && p.settings.CallsBack():
		return g.byCallback(ctx, p, l)
	}
	return g.byPassword(ctx, p, l)
}

func (p *policy) takesAsToken(password []byte) bool {
	return p.settings.JWT.Enabled() && isToken(password)
}

// proved returns the identity of a client that has shown itself to be user.
func (l *Login) proved(user string, holds proof) *Grant {
	return &Grant{User: user, HasUser: true, Owner: user, clientID: l.ClientID, revoked: l.Peer.Revoked, proof: holds}
}

// unproved returns the identity of a client that is anonymous, or whose name is
// taken on trust, as Mosquitto does when it has nothing to check a name against.
func (l *Login) unproved() *Grant {
	named := l.HasUser
	return &Grant{User: l.User, HasUser: named, clientID: l.ClientID, revoked: l.Peer.Revoked, proof: func(p *policy) error {
		return p.refuseUnproved(named)
	}}
}

var (
	errAnonymous = fmt.Errorf("%w: anonymous clients are refused; log in, or set auth.allow_anonymous", ErrNotAuthorized)
	errUnproved  = fmt.Errorf("%w: the user's name must now be proved", ErrNotAuthorized)
)

func (p *policy) refuseUnproved(named bool) error {
	switch {
	case !p.settings.AdmitsAnonymous():
		return errAnonymous
	case named && (p.settings.Authenticates() || p.certified):
		return errUnproved
	}
	return nil
}

// AdmitsUnproved reports whether a client can connect anonymously or, if named, under a
// name that it does not prove.
func (g *Gate) AdmitsUnproved(named bool) bool {
	return g == nil || g.policy.Load().refuseUnproved(named) == nil
}

// HandsOver reports whether the operator lets any login have a session with no owner.
func (g *Gate) HandsOver(clientID string) bool {
	return g == nil || g.policy.Load().settings.HandsOver(clientID)
}

// Renew returns a grant's successor under the rules now in force, which is the
// grant itself if they are the same, or says why the client has lost its access.
// It does no hashing and no I/O.
func (g *Gate) Renew(grant *Grant) (*Grant, error) {
	if g == nil || grant == nil || grant.internal {
		return grant, nil
	}
	if grant.revoked != nil {
		if err := grant.revoked(); err != nil {
			return nil, fmt.Errorf("%w: %w", ErrNotAuthorized, err)
		}
	}
	p := g.policy.Load()
	if p == grant.policy {
		return grant, nil
	}
	if grant.proof != nil {
		if err := grant.proof(p); err != nil {
			return nil, err
		}
	}
	return grant.under(p), nil
}

// GrantFor returns a new grant for a client that another node has admitted. The
// caller may fill in Owner and Until. Renew never refuses it: that is for the
// node that saw the login.
func (g *Gate) GrantFor(user string, hasUser bool, clientID string) *Grant {
	grant := &Grant{User: user, HasUser: hasUser, clientID: clientID}
	if g == nil {
		return grant
	}
	return grant.under(g.policy.Load())
}
