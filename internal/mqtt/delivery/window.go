package delivery

import (
	"github.com/holdfast-mqtt/holdfast/internal/mqtt/quota"
	"github.com/holdfast-mqtt/holdfast/internal/storage/shard"
)

// WindowGrant is how much of its window a stored session has been given. The places in a
// window take memory, and stay taken if the client leaves without answering, so a node
// cannot promise a wide one to each of very many. While few have one, every session does.
// After that a session starts narrow, and is widened for as long as it has a backlog.
type WindowGrant struct {
	promised int64 // of the window quota; zero while it is narrow
}

// Open returns the window with which a session starts, whose client takes up to full.
func (g *WindowGrant) Open(r *Router, full int) int {
	if full <= shard.NarrowWindow || !windowsAreScarce(r) && g.widen(r, full) {
		return full
	}
	return shard.NarrowWindow
}

// resume counts a window that another node or feeder has opened.
func (g *WindowGrant) resume(r *Router, window int) {
	if g.promised == 0 && window > shard.NarrowWindow {
		g.promised = int64(window) * shard.DeliveryBytes
		r.Quotas[quota.Windows].Add(g.promised)
	}
}

// adjust returns the window that a session of some depth should change to, or zero.
func (g *WindowGrant) adjust(r *Router, full int, depth int64) int {
	switch {
	case g.promised == 0 && depth >= shard.NarrowWindow && full > shard.NarrowWindow && g.widen(r, full):
		return full
	case g.promised != 0 && depth == 0 && windowsAreScarce(r):
		g.Release(r)
		return shard.NarrowWindow
	}
	return 0
}

func (g *WindowGrant) widen(r *Router, full int) bool {
	size := int64(full) * shard.DeliveryBytes
	if !r.Quotas[quota.Windows].TakeAny(size) {
		return false
	}
	g.promised = size
	return true
}

// Release gives back what the window was promised.
func (g *WindowGrant) Release(r *Router) {
	r.Quotas[quota.Windows].Add(-g.promised)
	g.promised = 0
}

func windowsAreScarce(r *Router) bool {
	q := &r.Quotas[quota.Windows]
	return q.Counted() > q.Limit()/4
}
