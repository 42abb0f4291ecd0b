package bridge

import (
	"cmp"
	"context"
	"crypto/sha256"
	"encoding/hex"
	"fmt"
	"log/slog"
	"os"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"time"

	"github.com/holdfast-mqtt/holdfast/internal/base/backoff"
	"github.com/holdfast-mqtt/holdfast/internal/base/config"
	"github.com/holdfast-mqtt/holdfast/internal/base/inspect"
	"github.com/holdfast-mqtt/holdfast/internal/front/client"
	"github.com/holdfast-mqtt/holdfast/internal/mqtt/delivery"
	"github.com/holdfast-mqtt/holdfast/internal/mqtt/hub"
	"github.com/holdfast-mqtt/holdfast/internal/storage/shard"
)

// bridge connects one bridge, again and again, until it is stopped.
type bridge struct {
	config.Bridge
	hub         *hub.Hub
	log         *slog.Logger
	id          string // of its local session
	endpoint    client.Endpoint
	credentials atomic.Pointer[credentials]
	out, in     rules
	record      *record

	cancel  context.CancelFunc
	running sync.WaitGroup

	// The rest is what its goroutine remembers between connections.

	remoteID     string
	unwanted     []string          // the filters that the remote may have, and should not
	granted      map[string]manner // the filters that it is known to have, and how they were asked for
	setbacks     map[string]int    // by filter, the requests in a row that it has not answered
	privateWorks bool              // it has accepted try_private
	lacksPubcomp bool              // it has left a PUBREL unanswered
	maxPacket    int               // the largest that it last took
	qos2         qos2Support
	deferrals    streak
	failures     streak
	echoes       echoes
}

// newBridge returns one that carries on the record of its predecessor, which may be nil.
func newBridge(opts Options, plan Plan, predecessor *bridge) *bridge {
	b := &bridge{
		Bridge: plan.Bridge, hub: opts.Hub, log: opts.Logger.With("bridge", plan.Name), id: delivery.BridgePrefix + plan.Name,
		endpoint: plan.endpoint, record: new(record), granted: map[string]manner{}, setbacks: map[string]int{},
	}
	b.out, b.in = splitRules(plan.Topics)
	b.credentials.Store(plan.credentials)
	if predecessor != nil {
		b.record = predecessor.record
	} else {
		b.enter(inspect.BridgeDown)
	}
	return b
}

// start returns once the local session has had its chance to subscribe.
func (b *bridge) start(ctx context.Context) {
	ctx, b.cancel = context.WithCancel(ctx)
	prepared := make(chan struct{})
	b.running.Go(func() {
		_ = b.prepareSession(ctx) // run tries again, and reports it
		close(prepared)
		b.run(ctx)
	})
	select {
	case <-prepared:
	case <-time.After(storePatience):
	}
}

func (b *bridge) run(ctx context.Context) {
	waits, logged := 0, ""
	for b.awaitTurn(ctx) {
		began, before := time.Now(), b.record.settled()
		hurry, err := b.connectAndCarry(ctx)
		wasUp := b.enter(inspect.BridgeDown) == inspect.BridgeUp
		if ctx.Err() != nil {
			return
		}
		if hurry || wasUp && (b.record.settled() > before || time.Since(began) > b.MaxBackoff) {
			waits = 0
		}
		if !b.hub.Residents.Serves(b.id) {
			continue
		}
		b.record.fail(err)
		level, delay := slog.LevelWarn, b.retryWait(waits)
		waits++
		if !wasUp && err.Error() == logged {
			level = slog.LevelDebug // an outage is one line, however long
		}
		logged = err.Error()
		b.log.Log(ctx, level, "bridge down", "error", err, "retry_in", delay.Round(time.Millisecond))
		sleep(ctx, delay)
	}
}

// awaitTurn waits until this node serves the bridge's session.
func (b *bridge) awaitTurn(ctx context.Context) bool {
	for !b.hub.Residents.Serves(b.id) {
		b.enter(inspect.BridgeStandby)
		clear(b.granted) // another node may begin a session and not get to subscribe
		if !sleep(ctx, servedEvery) {
			return false
		}
	}
	b.enter(inspect.BridgeDown)
	return ctx.Err() == nil
}

// connectAndCarry reports whether the next try should come without backing off.
func (b *bridge) connectAndCarry(ctx context.Context) (hurry bool, _ error) {
	if err := b.prepareSession(ctx); err != nil {
		return false, fmt.Errorf("cannot store its session: %w", err)
	}
	l, err := b.connect(ctx)
	if err != nil {
		return false, err
	}
	defer l.close()
	err = l.carry(ctx)
	return l.hurry, err
}

// prepareSession gives the local session its subscriptions and its notes. A filter is
// noted before the remote is asked for it, so none can be there unknown. If the settings
// have changed since the session last ran, what they may have mended is retried.
func (b *bridge) prepareSession(ctx context.Context) error {
	want := b.out.subscriptions(2)
	wanted := b.in.subscriptions(2)
	for filter := range wanted {
		want[filterNote+filter] = noteOptions
	}
	b.remoteID, b.unwanted = b.ClientID, nil
	have := b.hub.Residents.Get(b.id).Subscriptions
	for note := range have {
		if id, ok := strings.CutPrefix(note, clientIDNote); ok {
			b.remoteID = cmp.Or(b.remoteID, id)
		}
		if filter, ok := strings.CutPrefix(note, filterNote); ok {
			if _, ok := wanted[filter]; !ok {
				want[note], b.unwanted = noteOptions, append(b.unwanted, filter)
			}
		}
	}
	if b.ClientID == "" {
		b.remoteID = cmp.Or(b.remoteID, defaultClientID(b.Name))
		want[clientIDNote+b.remoteID] = noteOptions
	}
	settings := settingsNote + digest(b.Bridge)
	want[settings] = noteOptions
	if err := b.hub.Residents.Resubscribe(ctx, b.id, want); err != nil {
		return err
	}
	b.hub.Residents.Covers(b.id, b.covers)
	if _, same := have[settings]; !same { // what an operator has set aside stays so
		b.hub.Residents.Retry(b.id, shard.Refused, shard.TooLarge, shard.Poison)
	}
	return nil
}

// digest tells settings apart. An operator can read it, so no secret goes into it.
func digest(settings config.Bridge) string {
	settings.Password = ""
	settings.URL, _, _ = strings.Cut(settings.URL, "?")
	sum := sha256.Sum256(fmt.Appendf(nil, "%#v", settings))
	return hex.EncodeToString(sum[:8])
}

// forget drops the notes of filters that the remote has given up.
func (b *bridge) forget(ctx context.Context, filters []string) {
	b.unwanted = slices.DeleteFunc(b.unwanted, func(filter string) bool { return slices.Contains(filters, filter) })
	want := b.hub.Residents.Get(b.id).Subscriptions
	for _, filter := range filters {
		delete(want, filterNote+filter)
	}
	ctx, cancel := context.WithTimeout(ctx, storePatience)
	defer cancel()
	_ = b.hub.Residents.Resubscribe(ctx, b.id, want) // else the next connection unsubscribes again
}

// defaultClientID is the one that Mosquitto would use.
func defaultClientID(name string) string {
	host, _ := os.Hostname()
	return cmp.Or(strings.NewReplacer("+", "-", "#", "-").Replace(host), "holdfast") + "." + name
}

// enter changes the bridge's state, and returns the one that it had.
func (b *bridge) enter(state string) (left string) {
	if left = b.record.enter(state); left != state {
		b.hub.Sys.Set(stateTopic(b.Name), map[string]string{inspect.BridgeUp: "1", inspect.BridgeDown: "0"}[state])
	}
	return left
}

func stateTopic(name string) string { return "$SYS/broker/connection/" + name + "/state" }

// trouble reports something that the connection survives.
func (b *bridge) trouble(message string, err error) {
	b.record.fail(fmt.Errorf("%s: %w", message, err))
	b.log.Warn(message, "error", err)
}

func (b *bridge) status() inspect.Bridge {
	queued, bytes := b.hub.Residents.Backlog(b.id) // first, so that whatever has left it has been counted
	s := b.record.describe()
	s.Name = b.Name
	s.URL, _, _ = strings.Cut(b.URL, "?")
	if b.hub.Residents.Serves(b.id) {
		s.Queued, s.QueuedBytes, s.DeadLetters = queued, bytes, b.hub.Residents.DeadLetters(b.id)
	} else {
		s.State = inspect.BridgeStandby
	}
	return s
}

// retryWait is random, so that sites which lost one broker together do not return together.
func (b *bridge) retryWait(earlier int) time.Duration {
	return backoff.Doubling{First: b.MinBackoff, Longest: b.MaxBackoff}.Jittered(earlier)
}
