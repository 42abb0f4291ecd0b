package auth

import (
	"bytes"
	"context"
	"crypto/sha256"
	"encoding/base64"
	"encoding/json"
	"errors"
	"fmt"
	"slices"
	"strings"
	"time"
	"unicode"

	"github.com/golang-jwt/jwt/v5"

	"github.com/holdfast-mqtt/holdfast/internal/base/config"
)

// clockSkew is how far the issuer's clock may be ahead. Expiry gets no such grace.
const clockSkew = time.Minute

// maxNumericDate is in the year 5138. Dates beyond it are in milliseconds by
// mistake, and would never come.
const maxNumericDate = 1e11

var errUnknownKey = badToken("is not signed with a key and an algorithm that the broker accepts")

func badToken(why string) error { return fmt.Errorf("%w: the token %s", ErrBadCredentials, why) }

// isToken reports whether a password has the form of a JWT, whose header is a JSON object.
func isToken(password []byte) bool {
	if bytes.Count(password, []byte(".")) != 2 {
		return false
	}
	encoded, _, _ := bytes.Cut(password, []byte("."))
	header, err := base64.RawURLEncoding.AppendDecode(nil, bytes.TrimRight(encoded, "="))
	return err == nil && bytes.HasPrefix(header, []byte("{")) && json.Valid(header)
}

// A token is what is kept of a JWT whose signature is good.
type token struct {
	signer       [sha256.Size]byte
	user, issuer string
	userClaim    string
	audience     []string
	expires      time.Time
}

// byToken admits the user that a token names, whatever name came with it.
func (g *Gate) byToken(ctx context.Context, p *policy, l *Login) (*Grant, error) {
	t, err := g.verify(ctx, p, l, false)
	if errors.Is(err, errUnknownKey) && p.remoteKeys != nil { // the issuer may have a new one
		t, err = g.verify(ctx, p, l, true)
	}
	if err != nil {
		return nil, err
	}
	if err := t.meantFor(p.settings.JWT); err != nil {
		return nil, err
	}
	grant := l.proved(t.user, t.holdsUnder)
	grant.Until = t.expires
	return grant, nil
}

func (g *Gate) verify(ctx context.Context, p *policy, l *Login, refetch bool) (t *token, err error) {
	keys := p.keys
	if p.remoteKeys != nil {
		if keys, err = p.remoteKeys.get(ctx, refetch); err != nil {
			return nil, err
		}
	}
	work := func() { t, err = parseToken(string(l.Password), keys, p.settings.JWT.UserClaim) }
	if busy := g.limiter.compute(ctx, hostOf(l.Peer.Remote), 1, work); busy != nil {
		return nil, busy
	}
	return t, err
}

func parseToken(text string, keys []key, userClaim string) (*token, error) {
	parser, claims := jwt.NewParser(), jwt.MapClaims{}
	parsed, parts, err := parser.ParseUnverified(text, claims)
	if err != nil {
		return nil, badToken("is malformed")
	}
	if _, ok := parsed.Header["crit"]; ok { // RFC 7515 section 4.1.11
		return nil, badToken("needs an extension")
	}
	signature, err := parser.DecodeSegment(parts[2])
	if err != nil || len(signature) == 0 {
		return nil, badToken("is not signed")
	}
	id, _ := parsed.Header["kid"].(string)
	signed := parts[0] + "." + parts[1]
	signer := slices.IndexFunc(keys, func(k key) bool {
		return (id == "" || k.id == "" || id == k.id) && slices.Contains(k.algorithms, parsed.Method.Alg()) &&
			parsed.Method.Verify(signed, signature, k.material) == nil
	})
	if signer < 0 {
		return nil, errUnknownKey
	}
	t := &token{signer: keys[signer].fingerprint, userClaim: userClaim}
	return t, t.readClaims(claims)
}

func (t *token) readClaims(claims jwt.MapClaims) error {
	var issuerErr, audienceErr error
	t.issuer, issuerErr = claims.GetIssuer()
	t.audience, audienceErr = claims.GetAudience()
	t.user, _ = claims[t.userClaim].(string)
	expiry, expires := claims["exp"].(float64)
	start, starts := claims["nbf"].(float64)
	switch now := float64(time.Now().UnixMilli()) / 1000; {
	case issuerErr != nil, audienceErr != nil, !starts && claims["nbf"] != nil:
		return badToken("is malformed")
	case !expires, expiry > maxNumericDate:
		return badToken("has no expiry in seconds")
	case expiry <= now:
		return badToken("has expired")
	case start > now+clockSkew.Seconds():
		return badToken("is not valid yet")
	case t.user == "", strings.ContainsFunc(t.user, unicode.IsControl):
		return badToken("names no user")
	}
	t.expires = time.UnixMilli(int64(expiry * 1000))
	return nil
}

func (t *token) meantFor(settings config.JWT) error {
	switch {
	case settings.Issuer != "" && t.issuer != settings.Issuer:
		return badToken("is not from auth.jwt.issuer")
	// A token that names any audience is for no other: RFC 7519 section 4.1.3.
	case (settings.Audience != "" || len(t.audience) > 0) && !slices.Contains(t.audience, settings.Audience):
		return badToken("is not for auth.jwt.audience")
	}
	return nil
}

func (t *token) holdsUnder(p *policy) error {
	keys := p.keys
	if p.remoteKeys != nil {
		if last := p.remoteKeys.last.Load(); last != nil {
			keys = last.keys
		}
	}
	if !slices.ContainsFunc(keys, func(k key) bool { return k.fingerprint == t.signer }) ||
		t.userClaim != p.settings.JWT.UserClaim || t.meantFor(p.settings.JWT) != nil {
		return fmt.Errorf("%w: the token is no longer accepted", ErrNotAuthorized)
	}
	return nil
}
