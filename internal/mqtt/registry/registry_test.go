package registry_test

import (
	"log/slog"
	"slices"
	"testing"

	"github.com/holdfast-mqtt/holdfast/internal/base/clock"
	"github.com/holdfast-mqtt/holdfast/internal/base/config"
	"github.com/holdfast-mqtt/holdfast/internal/base/packet"
	"github.com/holdfast-mqtt/holdfast/internal/mqtt/delivery"
	"github.com/holdfast-mqtt/holdfast/internal/mqtt/hub"
	"github.com/holdfast-mqtt/holdfast/internal/mqtt/registry"
	"github.com/holdfast-mqtt/holdfast/internal/mqtt/standalone"
	"github.com/holdfast-mqtt/holdfast/internal/mqtt/turn"
	"github.com/holdfast-mqtt/holdfast/internal/storage/commit"
	"github.com/holdfast-mqtt/holdfast/internal/storage/shard"
	"github.com/holdfast-mqtt/holdfast/internal/storage/store"
)

// line is those who want the client id "c", and what each is told. Wills and expiry are tested
// in package conformance.
type line struct {
	*testing.T
	hub  *hub.Hub
	now  clock.Time
	told []string
}

func newLine(t *testing.T) *line {
	l, cfg, memory := &line{T: t, now: 1 << 40}, config.Default(), &store.Memory{Limit: 1 << 20}
	log, state := slog.New(slog.DiscardHandler), shard.New(memory, nil)
	l.hub = hub.New(hub.Options{Queues: cfg.Queues, Limits: cfg.Limits, State: state, Memory: memory, Clock: l, Logger: log})
	standalone.Start(l.hub, commit.NewPipeline(commit.Memory{}, commit.NewAppliers(state, nil), true, log), clock.Start{Reading: l.Read()})
	return l
}

func (l *line) Now() clock.Time     { return l.now }
func (l *line) Read() clock.Reading { return clock.Reading{Now: l.now, Wall: int64(l.now)} }

type claimant struct {
	line       *line
	name       string
	left, gone bool
}

func (c *claimant) tell(what string) { c.line.told = append(c.line.told, c.name+" "+what) }

func (c *claimant) Granted(*turn.Turn, registry.Grant)    { c.tell("has it") }
func (c *claimant) Refused(_ *turn.Turn, _ *packet.Error) { c.tell("is refused") }
func (c *claimant) Evict(_ *turn.Turn, _ *packet.Error)   { c.tell("must go") }
func (c *claimant) Dismissed()                            { c.tell("is forgotten") }
func (c *claimant) Left() bool                            { return c.left }
func (c *claimant) Gone() bool                            { return c.gone }

func (l *line) join(name, user string) *claimant {
	c, peer := &claimant{line: l, name: name}, &delivery.Peer{User: shard.User{Name: user, Named: true, Proved: true}}
	l.hub.Do(func(t *turn.Turn) {
		l.hub.Registry.Claim(t, &registry.Request{ClientID: "c", Peer: peer, CleanStart: true}, c)
	})
	return c
}

func (l *line) release() { l.hub.Do(func(*turn.Turn) { l.hub.Registry.Release("c") }) }

// expect lets some ticks pass, and checks what has been told since the last call.
func (l *line) expect(want ...string) {
	l.Helper()
	for range 4 {
		l.now = l.now.Add(clock.Tick)
		l.hub.Do(l.hub.Tick)
	}
	if !slices.Equal(l.told, want) {
		l.Fatalf("got %q, want %q", l.told, want)
	}
	l.told = nil
}

func TestTheNextGetsTheIDOnlyOnceItIsGivenBack(t *testing.T) {
	l := newLine(t)
	l.join("first", "u")
	l.join("second", "u")
	l.expect("first has it", "first must go")
	l.release()
	l.expect("first is forgotten", "second has it")
}

func TestAStrangerEvictsNobody(t *testing.T) {
	l := newLine(t)
	l.join("owner", "u")
	l.join("stranger", "v")
	l.expect("owner has it", "stranger is refused")
}

func TestOneThatHasLeftEvictsNobody(t *testing.T) {
	l := newLine(t)
	l.join("holder", "u")
	l.join("late", "u").left = true
	l.expect("holder has it", "late is refused")
}

func TestOneThatHasGoneIsGrantedNothing(t *testing.T) {
	l := newLine(t)
	l.join("holder", "u")
	next := l.join("next", "u")
	l.expect("holder has it", "holder must go")
	next.gone = true
	l.release()
	l.expect("holder is forgotten", "next is refused")
}

func TestAnAbandonedShardEvictsNobody(t *testing.T) {
	l := newLine(t)
	l.join("holder", "u")
	l.hub.Registry.Abandon(shard.Of("c"))
	l.expect("holder has it", "holder is forgotten")
}
