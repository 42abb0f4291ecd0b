package auth

import (
	"errors"
	"fmt"
	"hash/maphash"
	"math"
	"strings"
	"sync/atomic"

	"github.com/holdfast-mqtt/holdfast/internal/base/textfile"
	"github.com/holdfast-mqtt/holdfast/internal/base/topic"
)

// access is what a rule says of the topics that it matches.
type access uint8

const (
	read access = 1 << iota
	write
	deny
)

var accessWords = map[string]access{"read": read, "write": write, "readwrite": read | write, "deny": deny}

// An acl is a Mosquitto ACL file.
type acl struct {
	anonymous ruleSet
	users     map[string]*ruleSet
	patterns  ruleSet
}

func parseACL(path, text string) (*acl, error) {
	a := &acl{users: map[string]*ruleSet{}}
	section := &a.anonymous
	err := textfile.EachLine(path, text, func(_ int, line string) error {
		switch keyword, rest := cutWord(line); keyword {
		case "topic":
			return parseRule(section, rest, false)
		case "pattern":
			return parseRule(&a.patterns, rest, true)
		case "user":
			if a.users[rest] == nil {
				a.users[rest] = new(ruleSet)
			}
			section = a.users[rest]
			return checkSection(rest)
		}
		// Not quoted: this may be the password file, named by mistake.
		return errors.New("not a rule; start the line with user, topic, pattern or #")
	})
	if err != nil {
		return nil, err
	}
	return a, nil
}

func cutWord(text string) (word, rest string) {
	if i := strings.IndexAny(text, blanks); i >= 0 {
		return text[:i], strings.TrimLeft(text[i:], blanks)
	}
	return text, ""
}

func checkSection(user string) error {
	switch {
	case user == "":
		return errors.New("no name; write user NAME")
	case strings.Contains(user, " #"), strings.Contains(user, "\t#"):
		return fmt.Errorf("%.80q may be a name, or a name and a comment; give a comment its own line", user)
	}
	return checkVisible("name", user)
}

// parseRule adds "[ACCESS] FILTER" to a set.
func parseRule(set *ruleSet, text string, pattern bool) error {
	word, filter := cutWord(text)
	says, known := accessWords[word]
	switch {
	case text == "":
		return errors.New("no topic filter; write one, like read a/#")
	case known && filter == "":
		return fmt.Errorf("%q may be an access or a topic; write both, like %s a/#", word, word)
	case filter == "":
		says, filter = read|write, word
	case !known:
		return fmt.Errorf("unknown access %.80q; write read, write, readwrite or deny before the filter, and give a comment its own line", word)
	}
	// Here $share is a level like any other.
	if err := topic.CheckFilter("/"+filter, math.MaxInt); err != nil {
		return fmt.Errorf("%.80q: %w; write a filter like a/+/b or a/#, and give a comment its own line", filter, err)
	}
	set.add(compile(filter, says, pattern))
	return checkVisible("filter", filter)
}

// rights is the part of an ACL that concerns one client.
type rights struct {
	own, patterns *ruleSet // either may be nil
	names         names
	// recent is the last few decisions, as most clients keep to a few topics. Each is 61 bits
	// of a topic's hash under a secret seed, then the access that was wanted, then the answer.
	recent [4]atomic.Uint64
}

func (a *acl) rightsOf(n names) *rights {
	r := &rights{own: &a.anonymous, patterns: &a.patterns, names: n}
	if n.hasUser {
		r.own = a.users[n.user]
	}
	if strings.ContainsAny(n.user, "+#") || strings.ContainsAny(n.clientID, "+#") {
		r.patterns = nil
	}
	return r
}

var topicSeed = maphash.MakeSeed()

// allow takes read or write.
func (r *rights) allow(name []byte, want access) bool {
	hash := maphash.Bytes(topicSeed, name)
	question, slot := hash<<3|uint64(want)<<1, &r.recent[(hash>>61+uint64(want))%uint64(len(r.recent))]
	if known := slot.Load(); known&^1 == question {
		return known&1 != 0
	}
	allowed := r.decide(name, want)
	if allowed {
		question |= 1
	}
	slot.Store(question)
	return allowed
}

// decide takes the rules in Mosquitto's order: the user's denials, the user's
// permissions, and then the same for patterns.
func (r *rights) decide(name []byte, want access) bool {
	said := r.own.match(name, &r.names)
	if said&(want|deny) == 0 {
		said = r.patterns.match(name, &r.names)
	}
	return said&(want|deny) == want
}
