package session

import (
	"context"

	"github.com/holdfast-mqtt/holdfast/internal/clock"
	"github.com/holdfast-mqtt/holdfast/internal/config"
	"github.com/holdfast-mqtt/holdfast/internal/store"
)

// Forfeit counts what stricter settings would delete of what is stored now.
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

// Count looks at the stored queues that a hub serves, until ctx ends. It takes from and to
// as the settings before and after a change, and leaves out what is the same in both.
func (f *Forfeit) Count(ctx context.Context, h *Hub, from, to config.Config) error {
	now := h.Clock.Now()
	for s := range h.subscribers {
		if s.queue == nil {
			continue
		}
		if from.Sessions.MaxExpiry != to.Sessions.MaxExpiry && outlasts(s, to.Sessions, now) {
			f.Sessions++
			f.Orphaned += s.queue.Depth().Messages
			continue
		}
		if policy := to.Queues.PolicyFor(s.name); policy != from.Queues.PolicyFor(s.name) {
			if err := f.countQueue(ctx, h.Memory, s, policy, now); err != nil {
				return err
			}
		}
	}
	return nil
}

func outlasts(s *subscriber, settings config.Sessions, now clock.Time) bool {
	if s.session == nil || settings.MaxExpiry == 0 || isResident(s.name) {
		return false
	}
	attached, _, detachedAt := s.session.Status()
	return !attached && detachedAt.Add(settings.MaxExpiry) <= now
}

// countQueue walks from the front, where both kinds of loss begin, and reads no body.
func (f *Forfeit) countQueue(ctx context.Context, mem *store.Memory, s *subscriber, policy config.Policy, now clock.Time) error {
	left := s.queue.Depth()
	old := func(at clock.Time) bool { return policy.MaxAge > 0 && at.Add(policy.MaxAge) < now }
	over := func() bool {
		tooMany := policy.MaxMessages > 0 && left.Messages > int64(policy.MaxMessages)
		tooBig := policy.MaxBytes > 0 && left.Bytes > int64(policy.MaxBytes)
		return policy.WhenFull == config.DropOldest && (tooMany || tooBig)
	}
	if front, ok := s.queue.Front(); !ok || !old(front.At) && !over() {
		return nil
	}
	var cursor store.Cursor
	var entries []store.Entry
	for doomed := true; doomed && !cursor.Done; {
		var err error
		entries, err = s.queue.Browse(&cursor, entries[:0])
		for _, e := range entries {
			mem.Release(e.Msg)
			switch {
			case !doomed:
			case old(e.At):
				f.Expired++
			case over():
				f.Evicted++
			default:
				doomed = false
			}
			left = left.Plus(store.Depth{Messages: -1, Bytes: -int64(e.Len)})
		}
		if err != nil {
			return err
		}
		if ctx.Err() != nil {
			f.Partial = true
			return nil
		}
	}
	return nil
}
