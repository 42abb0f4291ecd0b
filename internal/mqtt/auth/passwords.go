package auth

import (
	"context"
	"errors"
	"fmt"
	"hash/maphash"
	"math"
	"strings"
	"unicode/utf8"

	"github.com/holdfast-mqtt/holdfast/internal/base/textfile"
)

// passwords is a Mosquitto password file.
type passwords struct {
	hashes []hash
	index  map[string]int // by user
}

func parsePasswords(path, text string) (*passwords, error) {
	p := &passwords{index: map[string]int{}}
	err := textfile.EachLine(path, text, func(_ int, line string) error {
		user, field, ok := cutEntry(line)
		if !ok {
			return errors.New("no colon; write USER:HASH, or start a comment with #")
		}
		if err := CheckUser(user); err != nil {
			return err
		}
		if _, twice := p.index[user]; twice {
			return fmt.Errorf("a second password for %.80q; delete one of them", user)
		}
		h, err := parseHash(field)
		p.index[user], p.hashes = len(p.hashes), append(p.hashes, h)
		return err
	})
	if err != nil {
		return nil, err
	}
	return p, nil
}

func cutEntry(line string) (user, field string, ok bool) {
	user, field, ok = strings.Cut(line, ":")
	return strings.Trim(user, blanks), strings.Trim(field, blanks), ok
}

// CheckUser says why a password file could not hold a name, or returns nil.
func CheckUser(user string) error {
	switch {
	case user == "":
		return errors.New("the user's name is empty; give one")
	case len(user) > math.MaxUint16 || !utf8.ValidString(user):
		return errors.New("MQTT cannot carry the user's name; use at most 65535 bytes of UTF-8")
	case user[0] == '#' || strings.Contains(user, ":"):
		return fmt.Errorf("a password file cannot hold the name %.80q; use one with no colon, and no # at its start", user)
	}
	return checkVisible("name", user)
}

func (p *passwords) lookup(user string) (h hash, ok bool) {
	if p != nil {
		if i, ok := p.index[user]; ok {
			return p.hashes[i], true
		}
	}
	return h, false
}

var decoySeed = maphash.MakeSeed()

// decoy returns a hash to spend time on for an unknown user. It is some other
// user's, and always the same one, so the time says nothing even if costs differ.
func (p *passwords) decoy(user string) (h hash, ok bool) {
	if p == nil || len(p.hashes) == 0 {
		return h, false
	}
	return p.hashes[maphash.String(decoySeed, user)%uint64(len(p.hashes))], true
}

// byPassword checks a login against the password file.
func (g *Gate) byPassword(ctx context.Context, p *policy, l *Login) (*Grant, error) {
	user := l.User
	h, listed := p.passwords.lookup(user)
	if !listed {
		var ok bool
		if h, ok = p.passwords.decoy(user); !ok {
			return nil, ErrBadCredentials
		}
	}
	var matches bool
	if err := g.limiter.compute(ctx, hostOf(l.Peer.Remote), h.lanes, func() { matches = h.matches(l.Password) }); err != nil {
		return nil, err
	}
	if !matches || !listed || !l.HasPassword {
		return nil, ErrBadCredentials
	}
	return l.proved(user, func(next *policy) error {
		if now, _ := next.passwords.lookup(user); now != h {
			return fmt.Errorf("%w: the user's password has been changed or removed", ErrNotAuthorized)
		}
		return nil
	}), nil
}
