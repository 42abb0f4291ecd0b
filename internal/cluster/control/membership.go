package control

import (
	"log/slog"
	"slices"
	"strings"
	"sync/atomic"
	"time"

	"github.com/holdfast-mqtt/holdfast/internal/base/clock"
	"github.com/holdfast-mqtt/holdfast/internal/base/guard"
	"github.com/holdfast-mqtt/holdfast/internal/cluster/clusterpb"
	"github.com/holdfast-mqtt/holdfast/internal/cluster/layout"
	"github.com/holdfast-mqtt/holdfast/internal/cluster/view"
)

// trustedPercent is how much of its lease a member counts on, which allows for clocks whose
// rates differ by a tenth.
const trustedPercent = 90

// ticketLasts is how long a stop ticket is kept for a node that has stopped asking.
const ticketLasts = 30 * time.Second

// Membership is a member's side of its lease. It keeps the epoch and the lease in the view.
type Membership struct {
	view   *view.View
	time   *Timekeeper
	random func() uint64
	log    *slog.Logger

	lease atomic.Pointer[lease] // nil unless it serves

	nonce       uint64
	gaveUp      uint64 // the last epoch that it ended
	joinedAt    time.Duration
	lapsed      bool          // its lease has, and it has said so
	ticketUntil time.Duration // it means to stop before then

	live   []uint64        // the epochs that there are
	logged []layout.Member // the members, as last logged
}

// lease is how long an epoch may acknowledge.
type lease struct {
	epoch uint64
	until time.Duration
}

// EpochChange is what a change of the layout has done to the epochs.
type EpochChange struct {
	Begun, Ended []uint64
	Live         []uint64 // which nobody changes
}

// NewMembership returns that of a node which has no epoch.
func NewMembership(v *view.View, t *Timekeeper, random func() uint64, log *slog.Logger) *Membership {
	return &Membership{view: v, time: t, random: random, log: log, nonce: random()}
}

// Leased reports whether an epoch of this node holds a lease. Any goroutine may call it.
func (m *Membership) Leased(epoch uint64) bool {
	l := m.lease.Load()
	return l != nil && l.epoch == epoch && (m.time.clock.Uptime() < l.until || !guard.Lease.On())
}

// Ready reports whether the node serves, and holds its lease. Any goroutine may call it.
func (m *Membership) Ready() bool {
	l := m.lease.Load()
	return l != nil && m.Leased(l.epoch)
}

// Describe fills in its part of a heartbeat.
func (m *Membership) Describe(h *view.Heartbeat) {
	h.Nonce = m.nonce
	h.Epoch = m.view.Self.Epoch
	h.GaveUp = m.gaveUp
	h.Serving = m.view.Self.Serving
	h.WantsTicket = m.view.Now < m.ticketUntil
}

// WantTicket has the node's heartbeats ask for a stop ticket, for a while.
func (m *Membership) WantTicket() { m.ticketUntil = m.view.Now + ticketLasts }

// Compare returns how the layout's epochs have changed since it was last called.
func (m *Membership) Compare() (change EpochChange) {
	for member := range m.view.Layout.All {
		if member.Epoch == 0 {
			continue
		}
		change.Live = append(change.Live, member.Epoch)
		if !slices.Contains(m.live, member.Epoch) {
			change.Begun = append(change.Begun, member.Epoch)
		}
	}
	for _, epoch := range m.live {
		if !slices.Contains(change.Live, epoch) {
			change.Ended = append(change.Ended, epoch)
		}
	}
	m.live = change.Live
	return change
}

// Join takes the epoch that the layout has for this process, if it has one.
func (m *Membership) Join() {
	self, member := &m.view.Self, m.view.Member()
	if self.Epoch == 0 && member != nil && member.Nonce == m.nonce && member.Epoch != 0 {
		self.Epoch = member.Epoch
		m.joinedAt = m.view.Now
	}
}

// Serve lets the node acknowledge, for as long as it has a lease.
func (m *Membership) Serve() {
	self := &m.view.Self
	self.Serving = true
	m.view.Due = view.Due{Heartbeat: true, Review: true}
	m.lease.Store(&lease{epoch: self.Epoch, until: self.LeasedUntil})
	m.log.Info("serving as a member of the cluster", "node", self.Name, "members_up", len(m.live), "members", len(m.view.Layout.Members))
}

// OnGrant takes a lease, and the time with it.
func (m *Membership) OnGrant(g *clusterpb.LeaseGrant) {
	v, sent := m.view, time.Duration(g.SentNanos)
	until := sent + v.Lease*trustedPercent/100
	if g.Epoch == 0 || g.Epoch != v.Self.Epoch || sent > v.Now || until <= max(v.Self.LeasedUntil, v.Now) {
		return
	}
	inTime := m.time.follow(clock.Time(g.Time), g.Era, v.Now-sent)
	if !inTime || v.Self.Epoch == 0 { // setting the clock may have ended it
		return
	}
	v.Self.LeasedUntil = until
	v.Due.Review = true
	if v.Self.Serving {
		m.lease.Store(&lease{epoch: g.Epoch, until: until})
	}
}

// Tick logs the loss and the return of the lease. It returns why the epoch must end, if it must.
func (m *Membership) Tick() (leave string) {
	v := m.view
	lapsed := v.Self.Serving && v.Now >= v.Self.LeasedUntil
	switch {
	case lapsed && !m.lapsed:
		m.log.Warn("the lease has run out, so nothing is acknowledged", "reason", m.WhyNoLease())
	case !lapsed && m.lapsed:
		m.log.Info("the lease is renewed")
	}
	m.lapsed = lapsed
	if v.Self.Epoch != 0 && v.Now > max(v.Self.LeasedUntil, m.joinedAt)+v.Lease && guard.Lease.On() {
		return m.WhyNoLease()
	}
	return ""
}

// WhyNoLease returns the likeliest reason.
func (m *Membership) WhyNoLease() string {
	v := m.view
	var silent []string
	for member := range v.Layout.All {
		if member.Name != v.Self.Name && !v.Hears(member) {
			silent = append(silent, member.Name)
		}
	}
	switch {
	case 2*len(silent) >= len(v.Layout.Members):
		return "it is cut off from the majority: it does not hear " + strings.Join(silent, ", ")
	case v.Control().Leader == 0:
		return "the control group has no leader: a majority of the members must be running with their data"
	}
	return "the control leader does not answer it"
}

// Revoke stops all acknowledgements at once. It comes before anything else of an epoch is undone.
func (m *Membership) Revoke() { m.lease.Store(nil) }

// End ends the node's epoch. It may then join again.
func (m *Membership) End() {
	self := &m.view.Self
	m.gaveUp = self.Epoch
	m.nonce = m.random()
	m.lapsed = false
	self.Epoch = 0
	self.Serving = false
	self.LeasedUntil = 0
	m.view.Due.Heartbeat = true
}

// Reset forgets the epochs of a cluster that the node has left behind.
func (m *Membership) Reset() {
	m.live = nil
	m.gaveUp = 0
	m.nonce = m.random()
}

// LogChanges logs what has become of the members since it was last called, if the node serves.
// It reports whether one has come back.
func (m *Membership) LogChanges() (returned bool) {
	before, now := layout.State{Members: m.logged}, &m.view.Layout
	m.logged = slices.Clone(now.Members)
	for member := range now.All {
		was := before.Named(member.Name)
		returned = returned || was != nil && member.Joins > max(was.Joins, 1)
		if m.view.Self.Serving {
			m.logChange(was, member)
		}
	}
	for member := range before.All {
		if m.view.Self.Serving && now.Named(member.Name) == nil {
			m.log.Info("member removed", "node", member.Name, "address", member.Address)
		}
	}
	return returned
}

func (m *Membership) logChange(was, is *layout.Member) {
	switch {
	case was == nil:
		m.log.Info("member added", "node", is.Name, "address", is.Address)
	case was.Epoch == 0 && is.Epoch != 0:
		m.log.Info("member joined", "node", is.Name, "address", is.Address)
	case was.Epoch != 0 && is.Epoch == 0:
		m.log.Warn("member left", "node", is.Name, "address", is.Address)
	case is.Absent && !was.Absent:
		m.log.Warn("member down for longer than cluster.rebuild_after; its replicas move to any others that can hold them", "node", is.Name)
	case is.Desired != was.Desired:
		m.log.Info("member reassigned", "node", is.Name, "duty", is.Desired.String())
	}
}
