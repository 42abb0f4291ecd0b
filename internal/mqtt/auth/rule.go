package auth

import (
	"bytes"
	"slices"
	"strings"
)

// names are what %u and %c stand for.
type names struct {
	user, clientID string
	hasUser        bool
}

// A rule is a filter, cut at its wildcards and placeholders. Those are matched as
// they come, so a client needs no copy of the patterns with its names filled in.
type rule struct {
	prefix string // the text before the first step
	steps  []step
	says   access
}

// A step is a wildcard or a placeholder, and the text after it.
type step struct {
	kind stepKind
	text string
}

type stepKind uint8

const (
	oneLevel    stepKind = iota // +
	everything                  // # alone
	descendants                 // /#, which matches its parent too
	userName                    // %u
	clientID                    // %c
)

var stepMarks = [...]string{oneLevel: "+", everything: "#", descendants: "/#", userName: "%u", clientID: "%c"}

// compile takes a valid filter. Only a pattern has placeholders.
func compile(filter string, says access, pattern bool) rule {
	marks := stepMarks[:userName]
	if pattern {
		marks = stepMarks[:]
	}
	r := rule{says: says}
	text, start := &r.prefix, 0
	for at := 0; at < len(filter); {
		kind := slices.IndexFunc(marks, func(mark string) bool { return strings.HasPrefix(filter[at:], mark) })
		if kind < 0 {
			at++
			continue
		}
		*text = filter[start:at]
		r.steps = append(r.steps, step{kind: stepKind(kind)})
		at += len(marks[kind])
		text, start = &r.steps[len(r.steps)-1].text, at
	}
	*text = filter[start:]
	return r
}

func (r *rule) matches(name []byte, n *names) bool {
	rest, ok := skip(name, r.prefix)
	if !ok || r.prefix == "" && len(name) > 0 && name[0] == '$' { // only a written $ matches one
		return false
	}
	for _, s := range r.steps {
		switch s.kind {
		case everything:
			return true
		case descendants:
			return len(rest) == 0 || rest[0] == '/'
		case oneLevel:
			if end := bytes.IndexByte(rest, '/'); end >= 0 {
				rest = rest[end:]
			} else {
				rest = nil
			}
		case userName:
			rest, ok = skip(rest, n.user)
			ok = ok && n.hasUser
		case clientID:
			rest, ok = skip(rest, n.clientID)
		}
		if ok {
			rest, ok = skip(rest, s.text)
		}
		if !ok {
			return false
		}
	}
	return len(rest) == 0
}

func skip(name []byte, prefix string) (rest []byte, ok bool) {
	if len(name) < len(prefix) || string(name[:len(prefix)]) != prefix {
		return nil, false
	}
	return name[len(prefix):], true
}

// A ruleSet is rules whose order does not matter. Most users have a few, which are
// scanned. Any more are found by their prefix, so that a long list costs little.
type ruleSet struct {
	scanned  []rule
	byPrefix map[string][]rule
	lengths  []int // of those prefixes, ascending
}

const maxScanned = 8

func (s *ruleSet) add(r rule) {
	if len(s.scanned) < maxScanned {
		s.scanned = append(s.scanned, r)
		return
	}
	if s.byPrefix == nil {
		s.byPrefix = map[string][]rule{}
	}
	s.byPrefix[r.prefix] = append(s.byPrefix[r.prefix], r)
	if at, found := slices.BinarySearch(s.lengths, len(r.prefix)); !found {
		s.lengths = slices.Insert(s.lengths, at, len(r.prefix))
	}
}

// match returns all that the rules say of a topic.
func (s *ruleSet) match(name []byte, n *names) access {
	if s == nil {
		return 0
	}
	said := matchAll(s.scanned, name, n)
	for _, length := range s.lengths {
		if length > len(name) {
			break
		}
		said |= matchAll(s.byPrefix[string(name[:length])], name, n)
	}
	return said
}

func matchAll(rules []rule, name []byte, n *names) (said access) {
	for i := range rules {
		r := &rules[i]
		if r.prefix != "" && len(name) > 0 && r.prefix[0] != name[0] {
			continue // most end here, without a call
		}
		if r.matches(name, n) {
			said |= r.says
		}
	}
	return said
}
