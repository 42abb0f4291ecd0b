package ops

import (
	"context"

	"github.com/holdfast-mqtt/holdfast/internal/base/clock"
	"github.com/holdfast-mqtt/holdfast/internal/base/config"
	"github.com/holdfast-mqtt/holdfast/internal/mqtt/delivery"
	"github.com/holdfast-mqtt/holdfast/internal/mqtt/registry"
	"github.com/holdfast-mqtt/holdfast/internal/storage/shard"
	"github.com/holdfast-mqtt/holdfast/internal/storage/store"
)

// Forfeit counts what stricter settings would delete of what is stored now, dead letters included.
type Forfeit struct {
	// Sessions have been offline for longer than sessions.max_expiry, and Orphaned is their messages.
	Sessions, Orphaned int64
	// Expired messages have waited for longer than max_age.
	Expired int64
	// Evicted messages are the oldest of queues that are over a limit, under drop-oldest.
	Evicted int64
	// Partial says that the count was cut short.
	Partial bool
}

// Count looks at the stored queues that a node serves, until ctx ends. It takes from and to
// as the settings before and after a change, and leaves out what is the same in both.
func (f *Forfeit) Count(ctx context.Context, o *Ops, from, to config.Config) error {
	now := o.keeper.Now()
	for s := range o.subscribers {
		if s.Queue == nil {
			continue
		}
		if from.Sessions.MaxExpiry != to.Sessions.MaxExpiry && outlasts(s, to.Sessions, now) {
			f.Sessions++
			f.Orphaned += delivery.Held(s.Queue)
			continue
		}
		if policy := *to.Queues.PolicyFor(s.Name); policy != *from.Queues.PolicyFor(s.Name) {
			t := queueCount{Forfeit: f, policy: policy, now: now, mem: o.router.Memory}
			if err := t.countQueue(ctx, s.Queue); err != nil {
				return err
			}
		}
	}
	return nil
}

func outlasts(s *delivery.Subscriber, settings config.Sessions, now clock.Time) bool {
	if s.Session == nil || settings.MaxExpiry == 0 || registry.IsUncapped(s.Name) {
		return false
	}
	attached, _, detachedAt := s.Session.Status()
	return !attached && detachedAt.Add(settings.MaxExpiry) <= now
}

// queueCount is the count of one queue.
type queueCount struct {
	*Forfeit
	policy config.Policy
	now    clock.Time
	mem    *store.Memory
	left   store.Depth // what the queue would still hold
}

func (t *queueCount) old(at clock.Time) bool {
	return t.policy.MaxAge > 0 && at.Add(t.policy.MaxAge) < t.now
}

func (t *queueCount) over() bool {
	tooMany := t.policy.MaxMessages > 0 && t.left.Messages > int64(t.policy.MaxMessages)
	tooBig := t.policy.MaxBytes > 0 && t.left.Bytes > int64(t.policy.MaxBytes)
	return t.policy.WhenFull == config.DropOldest && (tooMany || tooBig)
}

// countQueue takes the dead letters first, as eviction does.
func (t *queueCount) countQueue(ctx context.Context, q *shard.Queue) error {
	t.left = q.Depth().Plus(q.DeadLetters())
	dead := q.DeadByReason()
	for reason := range shard.Reasons {
		if dead[reason] == 0 {
			continue
		}
		browse := func(c *store.Cursor, dst []store.Entry) ([]store.Entry, error) { return q.BrowseDead(reason, c, dst) }
		if err := t.walk(ctx, browse); err != nil {
			return err
		}
	}
	if front, ok := q.Front(); !ok || !t.old(front.At) && !t.over() {
		return nil
	}
	return t.walk(ctx, q.Browse)
}

// walk goes from the front, where both kinds of loss begin, and reads no body.
func (t *queueCount) walk(ctx context.Context, browse func(*store.Cursor, []store.Entry) ([]store.Entry, error)) error {
	var cursor store.Cursor
	var entries []store.Entry
	for doomed := true; doomed && !cursor.Done; {
		var err error
		entries, err = browse(&cursor, entries[:0])
		for _, e := range entries {
			t.mem.Release(e.Msg)
			doomed = doomed && t.take(e)
		}
		if err != nil {
			return err
		}
		select {
		case <-ctx.Done():
			t.Partial = true
			return nil
		default:
		}
	}
	return nil
}

// take counts an entry if it would be deleted.
func (t *queueCount) take(e store.Entry) bool {
	switch {
	case t.old(e.At):
		t.Expired++
	case t.over():
		t.Evicted++
	default:
		return false
	}
	t.left = t.left.Plus(store.Depth{Messages: -1, Bytes: -int64(e.Len)})
	return true
}
