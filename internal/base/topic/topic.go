// Package topic knows the syntax of MQTT topic names and filters, and matches
// one against the other. It assumes that its input is already valid UTF-8.
package topic

import (
	"bytes"
	"errors"
	"strings"
)

// The ways in which a name or filter can be invalid.
var (
	ErrEmpty    = errors.New("topic is empty")
	ErrWildcard = errors.New("topic name contains a wildcard")
	ErrPlus     = errors.New("+ must fill a whole level")
	ErrHash     = errors.New("# must be the whole last level")
	ErrShare    = errors.New("shared subscription must be $share/NAME/FILTER, with no wildcard in NAME")
	ErrDepth    = errors.New("topic has more levels than limits.max_topic_depth")
)

// CheckName checks a topic name [MQTT-4.7.0-1] [MQTT-4.7.3-1].
func CheckName(name []byte, maxDepth int) error {
	if len(name) == 0 {
		return ErrEmpty
	}
	if bytes.IndexByte(name, '+') >= 0 || bytes.IndexByte(name, '#') >= 0 {
		return ErrWildcard
	}
	if len(name) >= maxDepth && bytes.Count(name, []byte("/")) >= maxDepth {
		return ErrDepth
	}
	return nil
}

// CheckFilter checks a topic filter, shared or not [MQTT-4.7.1-1] [MQTT-4.7.1-2]
// [MQTT-4.8.2-1] [MQTT-4.8.2-2].
func CheckFilter(filter string, maxDepth int) error {
	if group, rest, shared := SplitShared(filter); shared {
		if group == "" || rest == "" || strings.ContainsAny(group, "+#") {
			return ErrShare
		}
		filter = rest
	}
	if filter == "" {
		return ErrEmpty
	}
	for depth, more := 1, true; more; depth++ {
		var level string
		level, filter, more = strings.Cut(filter, "/")
		switch {
		case level != "+" && strings.Contains(level, "+"):
			return ErrPlus
		case (level != "#" || more) && strings.Contains(level, "#"):
			return ErrHash
		case depth > maxDepth:
			return ErrDepth
		}
	}
	return nil
}

// SplitShared takes "$share/group/rest" apart. Any other filter is all rest.
func SplitShared(filter string) (group, rest string, shared bool) {
	if rest, shared = strings.CutPrefix(filter, "$share/"); shared {
		group, rest, _ = strings.Cut(rest, "/")
	}
	return group, rest, shared
}

// Match reports whether a valid filter, which is not shared, matches a name.
func Match(filter, name string) bool {
	matched, _ := Seek(filter, name)
	return matched
}

// Seek is [Match] for a scan of names in byte order. When name does not match,
// no name before next does either, and next is after name. An empty next means
// that no later name matches.
func Seek(filter, name string) (matched bool, next string) {
	if strings.HasPrefix(name, "$") && (filter[0] == '+' || filter[0] == '#') { // [MQTT-4.7.2-1]
		return false, "%"
	}
	for rest := name; ; {
		parent := name[:len(name)-len(rest)]
		want, filterRest, filterMore := strings.Cut(filter, "/")
		level, nameRest, nameMore := strings.Cut(rest, "/")
		switch {
		case want == "#":
			return true, ""
		case want != "+" && want != level:
			return false, seekLevel(name, parent, want)
		case !nameMore && (!filterMore || filterRest == "#"):
			return true, ""
		case !nameMore:
			return false, name + "\x00"
		case !filterMore:
			return false, past(parent + level + "/")
		}
		filter, rest = filterRest, nameRest
	}
}

// seekLevel returns the first name after name that could continue parent with
// the wanted level. "a/b" and "a/b/…" are not neighbours: "a/b-c" lies between.
func seekLevel(name, parent, want string) string {
	for _, candidate := range [...]string{parent + want, parent + want + "/"} {
		if name < candidate {
			return candidate
		}
	}
	return past(parent)
}

// past returns the first name after all that start with prefix, which ends in
// a slash or is empty.
func past(prefix string) string {
	if prefix == "" {
		return ""
	}
	return prefix[:len(prefix)-1] + string(rune('/'+1))
}

// IsShared reports whether a filter is that of a shared subscription.
func IsShared(filter string) bool {
	_, _, shared := SplitShared(filter)
	return shared
}
