package retained

import (
	"strings"

	"github.com/holdfast-mqtt/holdfast/internal/base/clock"
	"github.com/holdfast-mqtt/holdfast/internal/base/inspect"
)

// Branch returns the next level under a prefix, which is empty or ends with a slash, and
// where to go on from. It is false if there is none. Its cost does not grow with what is
// below the level, and the index is locked only for that long.
//
// Levels come in the order of their first topics. Those of one need not be together:
// "a", "a-b" and "a/c" are in order.
func (r *Index) Branch(prefix, from string, now clock.Moment) (b inspect.Branch, next string, ok bool) {
	for next = max(from, prefix); ; {
		if b, next, ok = r.branch(prefix, next, now); !ok || b.Retained || b.Below > 0 {
			return b, next, ok
		}
	}
}

// branch returns an empty one for what has expired, or has been returned before.
func (r *Index) branch(prefix, from string, now clock.Moment) (b inspect.Branch, next string, ok bool) {
	r.mu.RLock()
	defer r.mu.RUnlock()
	var first item
	r.tree.AscendGreaterOrEqual(at(from), func(it item) bool { first = it; return false })
	if first.Retained == nil || !strings.HasPrefix(first.Topic(), prefix) {
		return b, "", false
	}
	name, _, deeper := strings.Cut(first.Topic()[len(prefix):], "/")
	b = inspect.Branch{Name: name, Topic: prefix + name}
	end := b.Topic + "0" // the character after the slash
	switch {
	case !deeper:
		b.Retained, next = !first.Expired(now), b.Topic+"\x00"
	case r.tree.Has(at(b.Topic)):
		return b, end, true
	default:
		next = end
	}
	r.tree.AscendRange(at(b.Topic+"/"), at(end), func(item) bool {
		if b.BelowCapped = b.Below == inspect.MaxBelow; !b.BelowCapped {
			b.Below++
		}
		return !b.BelowCapped
	})
	return b, next, true
}
