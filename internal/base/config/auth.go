package config

import (
	"context"
	"math"
	"net/url"
	"slices"
	"time"

	"github.com/holdfast-mqtt/holdfast/internal/base/topic"
)

// Auth says who may do what.
type Auth struct {
	// AllowAnonymous is nil when unset, which admits clients on loopback only,
	// and only unless [Auth.Authenticates].
	AllowAnonymous *bool    `key:"allow_anonymous"`
	PasswordFile   string   `key:"password_file"`
	ACLFile        string   `key:"acl_file"`
	DenySubscribe  []string `key:"deny_subscribe"`
	// HandOver has patterns of client ids, whose sessions go to any login if they have no owner.
	HandOver []string `key:"hand_over"`
	JWT      JWT      `key:"jwt"`
	HTTP     Callback `key:"http"`
	// Hook, unless nil, takes the place of HTTP.
	Hook Hook
}

// A Hook checks logins for a program that embeds the broker.
type Hook func(ctx context.Context, clientID, user string, password []byte, address string) (allowed bool, err error)

// JWT admits clients whose password is a signed token. One of Secret, JWKSFile
// and JWKSURL turns it on.
type JWT struct {
	Secret    string `key:"secret" secret:""`
	JWKSFile  string `key:"jwks_file"`
	JWKSURL   string `key:"jwks_url"`
	Audience  string `key:"audience"`
	Issuer    string `key:"issuer"`
	UserClaim string `key:"user_claim"`
}

// Enabled reports whether tokens are accepted.
func (j JWT) Enabled() bool { return j.Secret != "" || j.JWKSFile != "" || j.JWKSURL != "" }

// Callback has a web service check logins. URL turns it on.
type Callback struct {
	URL     string        `key:"url" secret:""` // some services take their key in the query
	Token   string        `key:"token" secret:""`
	Timeout time.Duration `key:"timeout" min:"1ms" max:"1m"`
}

// minJWTSecret is the size of SHA-256, which RFC 7518 section 3.2 asks of a key.
const minJWTSecret = 32

func defaultAuth() Auth {
	return Auth{JWT: JWT{UserClaim: "sub"}, HTTP: Callback{Timeout: 5 * time.Second}}
}

// Authenticates reports whether any way of checking a login is configured.
func (a Auth) Authenticates() bool {
	return a.PasswordFile != "" || a.JWT.Enabled() || a.CallsBack()
}

// CallsBack reports whether a web service or a hook checks logins.
func (a Auth) CallsBack() bool { return a.HTTP.URL != "" || a.Hook != nil }

// AdmitsAnonymous reports whether a client may connect without proving who it is.
func (a Auth) AdmitsAnonymous() bool {
	if a.AllowAnonymous != nil {
		return *a.AllowAnonymous
	}
	return !a.Authenticates()
}

// HandsOver reports whether HandOver has a client id.
func (a Auth) HandsOver(clientID string) bool {
	return slices.ContainsFunc(a.HandOver, func(pattern string) bool { return match(pattern, clientID) })
}

func (c Config) validateAuth() error {
	a := c.Auth
	for i, filter := range a.DenySubscribe {
		if filter == "" {
			return blame(itemKey("auth.deny_subscribe", i), "empty; write a topic filter, in quotes if it starts with #")
		}
		if err := topic.CheckFilter(filter, math.MaxInt); err != nil {
			return blame(itemKey("auth.deny_subscribe", i), "%s: %w; write a filter like a/+/b or a/#", quote(filter), err)
		}
	}
	for _, file := range [][2]string{{"auth.password_file", a.PasswordFile}, {"auth.acl_file", a.ACLFile}, {"auth.jwt.jwks_file", a.JWT.JWKSFile}} {
		if inHome(file[1]) {
			return blame(file[0], "only a shell expands the ~ in %s; write the full path", quote(file[1]))
		}
	}
	switch {
	case a.HTTP.URL != "" && a.Hook != nil:
		return blame("auth.http.url", "the program checks logins itself; remove this, or its hook")
	case a.HTTP.URL != "" && !isWebURL(a.HTTP.URL):
		return blame("auth.http.url", "not a web address; write one like https://example.com/mqtt/login, with no user or password in it")
	case a.HTTP.Token != "" && a.HTTP.URL == "":
		return blame("auth.http.token", "there is no service to send it to; set auth.http.url")
	case a.HTTP.Token != "" && !ValidToken(a.HTTP.Token):
		return blame("auth.http.token", "cannot be sent in an HTTP header; use up to %d ASCII letters, digits and punctuation marks", maxTokenLength)
	}
	return a.JWT.validate()
}

func (j JWT) validate() error {
	const oneSource = "tokens have one source of keys; keep one of auth.jwt.secret, auth.jwt.jwks_file and auth.jwt.jwks_url"
	const noSource = "no token can be checked; set auth.jwt.secret, auth.jwt.jwks_file or auth.jwt.jwks_url"
	switch {
	case j.JWKSURL != "" && (j.Secret != "" || j.JWKSFile != ""):
		return blame("auth.jwt.jwks_url", oneSource)
	case j.JWKSFile != "" && j.Secret != "":
		return blame("auth.jwt.jwks_file", oneSource)
	case j.Audience != "" && !j.Enabled():
		return blame("auth.jwt.audience", noSource)
	case j.Issuer != "" && !j.Enabled():
		return blame("auth.jwt.issuer", noSource)
	case j.Secret != "" && len(j.Secret) < minJWTSecret:
		return blame("auth.jwt.secret", "short enough to be guessed from one token; use at least %d random characters", minJWTSecret)
	case j.JWKSURL != "" && !isWebURL(j.JWKSURL):
		return blame("auth.jwt.jwks_url", "not a web address; write one like https://example.com/.well-known/jwks.json, with no user or password in it")
	case j.Enabled() && j.UserClaim == "":
		return blame("auth.jwt.user_claim", "empty; name the claim that holds the user's name, like sub")
	}
	return nil
}

func isWebURL(text string) bool {
	u, err := url.Parse(text)
	return err == nil && (u.Scheme == "http" || u.Scheme == "https") && u.Hostname() != "" && u.User == nil
}

// IsCleartext reports whether a web address leads to another machine without TLS.
func IsCleartext(address string) bool {
	u, err := url.Parse(address)
	return err == nil && u.Scheme == "http" && !isLoopback(u.Hostname())
}
