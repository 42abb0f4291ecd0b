package auth

import (
	"slices"
	"strings"

	"github.com/holdfast-mqtt/holdfast/internal/base/topic"
)

// CanReceiveAll reports whether the client may be sent every topic that a subscription
// matches. It errs towards no: one rule must permit them all.
func (g *Grant) CanReceiveAll(filter string) bool {
	if g.Unrestricted() {
		return true
	}
	if _, unshared, shared := topic.SplitShared(filter); shared {
		filter = unshared
	}
	if !strings.ContainsAny(filter, "+#") {
		return g.CanReceive([]byte(filter))
	}
	said := g.rights.own.matchFilter(filter, &g.rights.names)
	if said == 0 {
		said = g.rights.patterns.matchFilter(filter, &g.rights.names)
	}
	return said == read
}

// matchFilter returns deny if a rule denies any topic of a filter, with read if one permits all.
func (s *ruleSet) matchFilter(filter string, n *names) (said access) {
	if s == nil {
		return 0
	}
	all := slices.Clone(s.scanned)
	for _, rules := range s.byPrefix {
		all = append(all, rules...)
	}
	for _, r := range all {
		ruled, applies := r.filterFor(n)
		if !applies || strings.HasPrefix(r.prefix, "$") != strings.HasPrefix(filter, "$") {
			continue
		}
		some, every := compareFilters(ruled, filter)
		if some {
			said |= r.says & deny
		}
		if every {
			said |= r.says & read
		}
	}
	return said
}

// filterFor returns a rule's filter, with a client's names in it.
func (r *rule) filterFor(n *names) (_ string, applies bool) {
	var filter strings.Builder
	filter.WriteString(r.prefix)
	for _, s := range r.steps {
		switch s.kind {
		case userName:
			if !n.hasUser {
				return "", false
			}
			filter.WriteString(n.user)
		case clientID:
			filter.WriteString(n.clientID)
		default:
			filter.WriteString(stepMarks[s.kind])
		}
		filter.WriteString(s.text)
	}
	return filter.String(), true
}

// compareFilters reports whether outer matches some of inner's topics, and every one.
func compareFilters(outer, inner string) (some, every bool) {
	a, b := strings.Split(outer, "/"), strings.Split(inner, "/")
	every = true
	for i := range max(len(a), len(b)) {
		switch {
		case i < len(a) && a[i] == "#":
			return true, every
		case i < len(b) && b[i] == "#":
			return true, false
		case i >= len(a), i >= len(b):
			return false, false
		case a[i] == "+", a[i] == b[i]:
		case b[i] == "+":
			every = false
		default:
			return false, false
		}
	}
	return true, every
}
