package admin

import (
	"crypto/hmac"
	"crypto/rand"
	"crypto/sha256"
	"crypto/subtle"
	"encoding/base64"
	"maps"
	"net/http"
	"net/url"
	"strconv"
	"strings"
	"sync"
	"time"
)

// Nothing that a browser adds to a request by itself, such as a cookie, admits it. So a
// page of another site has nothing to ride on, even if its name resolves to this address.

// A role is what a caller may do. Each includes those before it.
type role int

const (
	nobody role = iota
	reader
	operator
)

var roleNames = [...]string{reader: "read-only", operator: "admin"}

const (
	// loginLasts is the life of the token that a login gives.
	loginLasts = 12 * time.Hour
	// passLasts is the life of a login code or a ticket.
	passLasts = time.Minute
	// maxPasses bounds those of one role that are neither used nor out of date.
	maxPasses = 256
)

// tokenOf returns the configured token of a role. An empty one admits nobody.
func (a *api) tokenOf(r role) string {
	if r == operator {
		return a.broker.Token()
	}
	return a.readToken
}

// same compares digests, so that its time tells nothing of a secret, not even its length.
func same(given, secret string) bool {
	got, want := sha256.Sum256([]byte(given)), sha256.Sum256([]byte(secret))
	return subtle.ConstantTimeCompare(got[:], want[:]) == 1
}

// sign makes the token of a login. It is stored nowhere, so it outlives a restart, and it
// is void once the configured token that signed it has been replaced.
//
//	login1.EXPIRY.MAC    in Unix seconds; HMAC-SHA256 of what comes before
func sign(token string, expiry int64) string {
	text := "login1." + strconv.FormatInt(expiry, 10) + "."
	mac := hmac.New(sha256.New, []byte(token))
	mac.Write([]byte(text))
	return text + base64.RawURLEncoding.EncodeToString(mac.Sum(nil))
}

func isSigned(given, token string, now time.Time) bool {
	text, _, _ := strings.Cut(strings.TrimPrefix(given, "login1."), ".")
	expiry, err := strconv.ParseInt(text, 10, 64)
	return err == nil && now.Unix() < expiry && same(given, sign(token, expiry))
}

// identify settles the caller's role.
func (c *call) identify() {
	scheme, given, _ := strings.Cut(c.r.Header.Get("Authorization"), " ")
	if given = strings.TrimSpace(given); !strings.EqualFold(scheme, "Bearer") {
		given = ""
	}
	now := c.now()
	c.role = nobody
	for _, r := range []role{operator, reader} {
		if token := c.tokenOf(r); token != "" && (same(given, token) || isSigned(given, token, now)) {
			c.role, c.loggedIn = r, !same(given, token)
			return
		}
	}
	query, path := c.r.URL.Query(), strings.TrimPrefix(c.r.URL.Path, Prefix)
	switch c.r.Method + " " + path {
	case "POST /login":
		c.role = c.passes.use(given, forLogin, now)
	case "GET " + queueExport, "GET " + deadLetterExport:
		c.role = c.passes.use(query.Get(ticket.name), forExport(path, query.Get(clientID.name)), now)
	}
}

func (c *call) unauthorized(message string) error {
	c.w.Header().Set("WWW-Authenticate", `Bearer realm="holdfast"`)
	return refuse(http.StatusUnauthorized, "unauthorized", "%s", message)
}

// forLogin and forExport are what a pass can be good for.
const forLogin = "login"

func forExport(path, id string) string { return path + " " + id }

// A pass stands in for a token where that would be seen: in a URL. It works once.
type pass struct {
	role    role
	purpose string
	expires time.Time
}

type passes struct {
	mu       sync.Mutex
	byDigest map[[sha256.Size]byte]pass
}

func (p *passes) issue(r role, purpose string, now time.Time) (string, error) {
	p.mu.Lock()
	defer p.mu.Unlock()
	maps.DeleteFunc(p.byDigest, func(_ [sha256.Size]byte, old pass) bool { return !now.Before(old.expires) })
	held := 0
	for _, old := range p.byDigest {
		if old.role == r {
			held++
		}
	}
	if held == maxPasses {
		return "", refuse(http.StatusTooManyRequests, "busy", "%d login codes and tickets are unused; try again in a minute", maxPasses)
	}
	if p.byDigest == nil {
		p.byDigest = map[[sha256.Size]byte]pass{}
	}
	secret := rand.Text()
	p.byDigest[sha256.Sum256([]byte(secret))] = pass{r, purpose, now.Add(passLasts)}
	return secret, nil
}

func (p *passes) use(secret, purpose string, now time.Time) role {
	p.mu.Lock()
	defer p.mu.Unlock()
	digest := sha256.Sum256([]byte(secret))
	found := p.byDigest[digest]
	if delete(p.byDigest, digest); found.purpose != purpose || !now.Before(found.expires) {
		return nobody
	}
	return found.role
}

const noRenewal = "a login cannot renew itself; send the broker's token"

func (c *call) issueLoginCode() error {
	if c.loggedIn {
		return c.unauthorized(noRenewal)
	}
	code, err := c.passes.issue(c.role, forLogin, c.now())
	if err != nil {
		return err
	}
	return c.reply(LoginCode{code, int(passLasts.Seconds())})
}

func (c *call) logIn() error {
	if c.loggedIn {
		return c.unauthorized(noRenewal)
	}
	c.audit(nil, "admin login", "role", roleNames[c.role], "remote", c.r.RemoteAddr)
	token := sign(c.tokenOf(c.role), c.now().Add(loginLasts).Unix())
	return c.reply(Login{Identity{roleNames[c.role]}, token, int(loginLasts.Seconds())})
}

func (c *call) whoAmI() error { return c.reply(Identity{roleNames[c.role]}) }

// issueTicket lets a browser save an export as it comes: a link cannot carry a header.
func issueTicket(path string) func(*call) error {
	return func(c *call) error {
		secret, err := c.passes.issue(c.role, forExport(path, c.text(clientID)), c.now())
		if err != nil {
			return err
		}
		query := url.Values{clientID.name: {c.text(clientID)}, ticket.name: {secret}}
		return c.reply(Ticket{URL: Prefix + path + "?" + query.Encode(), ExpiresInSeconds: int(passLasts.Seconds())})
	}
}
