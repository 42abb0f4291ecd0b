package quota

import (
	"strings"
	"testing"

	"github.com/holdfast-mqtt/holdfast/internal/base/config"
)

const limit = 1 << 20

func newSet(kept *int64) *Set {
	var keepers Kept
	for kind := range keepers {
		keepers[kind] = func() int64 { return *kept }
	}
	return NewSet(&config.Limits{MaxRouteBytes: limit}, keepers)
}

func TestTheSameRoomIsNotPromisedTwice(t *testing.T) {
	var kept int64
	var first, second Promises
	set := newSet(&kept)
	if err := first.Take(set, Routes, 0, limit/2); err != nil {
		t.Fatal(err)
	}
	if err := second.Take(set, Routes, 0, limit/2); err == nil || !strings.Contains(err.Reason, "limits.max_route_bytes") {
		t.Errorf("a second promise gets %v", err)
	}

	kept = limit / 4 // the records came to less than was promised
	first.Release(set)
	if err := second.Take(set, Routes, 0, limit/2); err != nil || set[Routes].Used() != limit/4*3 {
		t.Errorf("afterwards it gets %v, with %d used", err, set[Routes].Used())
	}
}

func TestTheLastOfAQuotaIsForModestClients(t *testing.T) {
	kept := int64(limit - limit/reserve)
	routes := &newSet(&kept)[Routes]
	if routes.Take(modest, 1) {
		t.Error("a greedy client is given some")
	}
	if !routes.Take(0, modest) {
		t.Error("a modest client is refused")
	}
	if kept = limit - modest; routes.Take(0, 1) {
		t.Error("a modest client is given more than there is")
	}
}

func TestBuffersGetWhatIdleConnectionsLeave(t *testing.T) {
	m := NewConnections(limit)
	var charge Charge
	if charge.Set(m, limit/2); m.Excess() != 0 || !m.Tight() {
		t.Errorf("with no idle connection, half is %d too much; tight: %v", m.Excess(), m.Tight())
	}
	if !m.Idle.TakeAny(limit/4*3) || m.Idle.TakeAny(1) {
		t.Error("idle connections do not have just three quarters")
	}
	if m.Excess() != limit/4 {
		t.Errorf("beside those, half is %d too much", m.Excess())
	}
	if charge.Set(m, 0); m.Used() != limit/4*3 {
		t.Errorf("%d bytes stay counted", m.Used())
	}
}
