package session

import "github.com/holdfast-mqtt/holdfast/internal/shard"

// windowGrant is how much of its window a stored session has been given. The places in a
// window take memory, and stay taken if the client leaves without answering, so a node
// cannot promise a wide one to each of very many. While few have one, every session does.
// After that a session starts narrow, and is widened for as long as it has a backlog.
type windowGrant struct {
	promised int64 // of the window quota; zero while it is narrow
}

// open returns the window with which a session starts, whose client takes up to full.
func (g *windowGrant) open(h *Hub, full int) int {
	if full <= shard.NarrowWindow || !h.hasGates() {
		return full
	}
	if h.windowsAreScarce() || !g.widen(h, full) {
		return shard.NarrowWindow
	}
	return full
}

// adjust returns the window that a session of some depth should change to, or zero.
func (g *windowGrant) adjust(h *Hub, full int, depth int64) int {
	switch {
	case g.promised == 0 && depth >= shard.NarrowWindow && full > shard.NarrowWindow && h.hasGates() && g.widen(h, full):
		return full
	case g.promised != 0 && depth == 0 && h.windowsAreScarce():
		g.release(h)
		return shard.NarrowWindow
	}
	return 0
}

func (g *windowGrant) widen(h *Hub, full int) bool {
	bytes := int64(full) * shard.DeliveryBytes
	if q := &h.quotas[windowQuota]; !q.takeUpTo(q.limit, bytes) {
		return false
	}
	g.promised = bytes
	return true
}

func (g *windowGrant) release(h *Hub) {
	h.quotas[windowQuota].counted.Add(-g.promised)
	g.promised = 0
}

func (h *Hub) windowsAreScarce() bool {
	q := &h.quotas[windowQuota]
	return q.counted.Load() > q.limit/4
}

// hasGates reports whether [shard.Limit] and [shard.Bar] may be recorded.
func (h *Hub) hasGates() bool { return h.member == nil || h.member.version.Load() >= shard.GateVersion }

func (c *Conn) adjustWindow() {
	if c.stored == nil {
		return
	}
	if window := c.window.adjust(c.hub, c.out.window, c.stored.Depth().Messages); window != 0 {
		record(c, shard.Limit{Session: c.stored.ID(), Window: window})
	}
}
