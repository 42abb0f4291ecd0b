package broker

import (
	"context"
	"fmt"
	"strings"
	"time"

	"github.com/holdfast-mqtt/holdfast/internal/app/move"
	"github.com/holdfast-mqtt/holdfast/internal/base/config"
	"github.com/holdfast-mqtt/holdfast/internal/mqtt/hub"
	"github.com/holdfast-mqtt/holdfast/internal/mqtt/ops"
)

// countPatience bounds the counting for a preview, which is asked for as the operator types.
const countPatience = 2 * time.Second

// consent tells an operator what a change of settings would cost, before it is made.
type consent struct {
	persistent bool // the broker was started with persistence
	backend    backend
	storage    *storage
	hub        *hub.Hub
}

// stranding says what a step from some settings to others would delete or leave behind,
// as far as that can be told without asking another Redis.
func (c *consent) stranding(from, to config.Config) (string, error) {
	forfeit, err := c.forfeit(from, to)
	if err != nil {
		return "", err
	}
	sentences := c.memoryLost(from, to) + " " + c.storeLeft(from, to) + " " + forfeit
	return strings.Join(strings.Fields(sentences), " "), nil
}

// holdings counts what the broker has now.
func (c *consent) holdings() (text string, some bool) {
	s := c.hub.Ops.Stats()
	return fmt.Sprintf("now: sessions %d, queued messages %d, retained messages %d", s.Sessions, s.Queued, s.Retained), s.Sessions+s.Queued+int64(s.Retained) > 0
}

func (c *consent) memoryLost(from, to config.Config) string {
	holdings, some := c.holdings()
	if c.persistent || from.Persistence.Enabled || !to.Persistence.Enabled || !some {
		return ""
	}
	return "Persistence is off until the broker restarts, so that restart deletes all that is in memory (" + holdings + "). " +
		"To lose no message, stop the publishers and let the queues drain first."
}

// relocation returns where the store is, if a step would have the broker look for it elsewhere.
func (c *consent) relocation(from, to config.Config) (was move.Whereabouts, next move.Place, ok bool) {
	was, next = c.storage.keeper.Whereabouts(), move.PlaceOf(to.Persistence)
	return was, next, was.Place != move.Nowhere && next != was.Place && next != move.PlaceOf(from.Persistence)
}

// storeLeft counts a store that is empty now too, as it may not be at the restart.
func (c *consent) storeLeft(from, to config.Config) string {
	switch was, next, ok := c.relocation(from, to); {
	case !ok, next == move.Nowhere && !c.persistent:
	case next == move.Nowhere:
		return c.outOfReach(was.Place) + " Persistence would be off, and the broker would start empty. Nothing is deleted, and turning it on finds the store again."
	case !was.Movable:
		return c.outOfReach(was.Place) + " To take it along, turn persistence on with that Redis first."
	}
	return ""
}

func (c *consent) outOfReach(place move.Place) string {
	counts := ""
	if holdings, _ := c.holdings(); c.persistent {
		counts = " (" + holdings + ")"
	}
	return fmt.Sprintf("After a restart, all that is in %s would be out of reach%s.", place, counts)
}

// moving says what the next start would move.
func (c *consent) moving(from, to config.Config) string {
	was, next, ok := c.relocation(from, to)
	if !ok || next == move.Nowhere || !was.Movable {
		return ""
	}
	return fmt.Sprintf("At the restart, the broker moves all that is then in %s to %s. Clients can go on until then.", was.Place, next)
}

// forfeit says what stricter limits would delete of what is stored.
func (c *consent) forfeit(from, to config.Config) (string, error) {
	same := from.Sessions.MaxExpiry == to.Sessions.MaxExpiry && from.Queues.Policy == to.Queues.Policy
	if same || !c.backend.outlivesRestart(to) {
		return "", nil
	}
	if err := c.storage.redisAway(); err != nil {
		return "", err
	}
	ctx, cancel := context.WithTimeout(context.Background(), countPatience)
	defer cancel()
	var f ops.Forfeit
	if err := f.Count(ctx, c.hub.Ops, from, to); err != nil {
		return "", err
	}
	var losses []string
	if f.Expired > 0 {
		losses = append(losses, fmt.Sprintf("queued messages that are older than queues.max_age (%d)", f.Expired))
	}
	if f.Evicted > 0 {
		losses = append(losses, fmt.Sprintf("the oldest messages of queues that are over their limit, to make room for the next (%d)", f.Evicted))
	}
	if f.Sessions > 0 {
		losses = append(losses, fmt.Sprintf("sessions that have been offline for longer than sessions.max_expiry (%d), with their queued messages (%d)", f.Sessions, f.Orphaned))
	}
	if len(losses) == 0 {
		return "", nil
	}
	sentence := "After a restart, the broker would delete " + strings.Join(losses, "; and ") + "."
	if f.Partial {
		sentence += " There are more than could be counted at once."
	}
	if c.backend.nodeName() != "" {
		sentence += " These counts are of the queues that this node serves."
	}
	return sentence, nil
}
