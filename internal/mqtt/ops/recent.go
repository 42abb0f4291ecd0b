package ops

import (
	"slices"
	"sync"
	"time"

	"github.com/holdfast-mqtt/holdfast/internal/base/clock"
)

// A pass over the subscribers takes under a microsecond for each. By keeping who was on a
// page for a hundred times as long, a page that is polled takes under 1% of a core.
const (
	keepPerSubscriber = 100 * time.Microsecond
	keepAtLeast       = time.Second // a smaller broker is never out of date
	keepAtMost        = time.Minute

	maxRecentPages = 32 // past it, the oldest goes
	maxRecentNames = 1024
)

type recentPage struct {
	query       any
	names       []string
	total       int
	from, until clock.Time
}

// recentPages is safe for concurrent use.
type recentPages struct {
	mu    sync.Mutex // a leaf
	pages []recentPage
}

func (r *recentPages) get(query any, now clock.Time) (names []string, total int, ok bool) {
	r.mu.Lock()
	defer r.mu.Unlock()
	for _, p := range r.pages {
		if p.query == query && p.from <= now && now < p.until { // a cluster may set time back
			return p.names, p.total, true
		}
	}
	return nil, 0, false
}

// put notes a page that took a pass over so many subscribers.
func (r *recentPages) put(query any, names []string, total, passed int, now clock.Time) {
	r.mu.Lock()
	defer r.mu.Unlock()
	r.pages = slices.DeleteFunc(r.pages, func(p recentPage) bool { return p.query == query })
	if keep := min(time.Duration(passed)*keepPerSubscriber, keepAtMost); keep >= keepAtLeast && len(names) <= maxRecentNames {
		r.pages = append(r.pages, recentPage{query, names, total, now, now.Add(keep)})
		r.pages = r.pages[max(len(r.pages)-maxRecentPages, 0):]
	}
}

func (r *recentPages) forget() {
	r.mu.Lock()
	defer r.mu.Unlock()
	r.pages = nil
}
