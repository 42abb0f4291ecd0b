package session

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	"github.com/holdfast-mqtt/holdfast/internal/clock"
	"github.com/holdfast-mqtt/holdfast/internal/inspect"
	"github.com/holdfast-mqtt/holdfast/internal/meta"
	"github.com/holdfast-mqtt/holdfast/internal/packet"
	"github.com/holdfast-mqtt/holdfast/internal/shard"
	"github.com/holdfast-mqtt/holdfast/internal/store"
	"github.com/holdfast-mqtt/holdfast/internal/topic"
)

// Browse implements part of [inspect.Broker].
func (h *Hub) Browse(ctx context.Context, id string, from int64, visit func(*inspect.Message) bool) error {
	s, err := h.findQueue(id)
	if err != nil {
		return err
	}
	var window []shard.Delivery
	var next browser
	switch c := s.conn.Load(); {
	case s.session != nil:
		window = s.session.Window(h.Memory)
		fallthrough
	case s.queue != nil:
		next = s.queue.Browse
	case c != nil:
		next = c.out.browse // what it has sent, it no longer has
	default:
		return nil
	}
	var first []store.Entry
	for i, d := range window {
		if int64(i) < from {
			h.Memory.Release(d.Msg)
		} else {
			first = append(first, d.Entry)
		}
	}
	position := from
	_, err = h.visitQueue(ctx, first, next, max(from-int64(len(window)), 0), func(m *inspect.Message, _ *store.Entry) bool {
		if m.Position, m.State = position, inspect.Waiting; position < int64(len(window)) {
			d := &window[position]
			if m.PacketID, m.State = d.Serial.PacketID(), inspect.InFlight; d.Released {
				m.State = inspect.Released
			}
		}
		position++
		return visit(m)
	})
	return err
}

// BrowseDead implements part of [inspect.Broker].
func (h *Hub) BrowseDead(ctx context.Context, id string, from int64, visit func(*inspect.Message) bool) error {
	s, err := h.findQueue(id)
	if err != nil || s.queue == nil {
		return err
	}
	counts, position, skip := s.queue.DeadByReason(), from, from
	for reason := range shard.Reasons {
		if skip >= counts[reason] {
			skip -= counts[reason]
			continue
		}
		more, err := h.visitQueue(ctx, nil, deadBrowser(s.queue, reason), skip, func(m *inspect.Message, e *store.Entry) bool {
			tried := e.Tried()
			m.Position, m.State = position, inspect.SetAside
			m.DeadLetter = &inspect.DeadLetter{Reason: reason.String(), Detail: tried.Detail, Time: time.UnixMilli(h.wall(tried.SetAside)).UTC()}
			position++
			return visit(m)
		})
		if !more || err != nil {
			return err
		}
		skip = 0
	}
	return nil
}

// browser is [store.Queue.Browse], under the lock that it needs.
type browser func(*store.Cursor, []store.Entry) ([]store.Entry, error)

func deadBrowser(q *shard.Queue, reason shard.Reason) browser {
	return func(c *store.Cursor, dst []store.Entry) ([]store.Entry, error) { return q.BrowseDead(reason, c, dst) }
}

// visitQueue shows some entries, whose references it takes, and then those of a queue but for
// its first few, until visit returns false.
func (h *Hub) visitQueue(ctx context.Context, first []store.Entry, next browser, skip int64, visit func(*inspect.Message, *store.Entry) bool) (more bool, err error) {
	// The cursor is placed now, before anything is read that takes time.
	cursor := store.Cursor{Skip: skip}
	entries, err := next(&cursor, first)
	for {
		more = h.visitEntries(entries, visit)
		if !more || cursor.Done || err != nil || ctx.Err() != nil {
			return more, errors.Join(err, ctx.Err())
		}
		entries, err = next(&cursor, entries[:0])
	}
}

// visitEntries shows entries until visit returns false, and releases them all.
func (h *Hub) visitEntries(entries []store.Entry, visit func(*inspect.Message, *store.Entry) bool) (more bool) {
	for more = true; len(entries) > 0; {
		n := 1
		for size := entries[0].Len; n < len(entries) && size < fetchBytes; n++ {
			size += entries[n].Len
		}
		problems := map[int]string{}
		if more && h.Disk != nil && entries[0].ID != 0 {
			h.Disk.Fetch(entries[:n], func(i int, err error) { problems[i] = err.Error() })
		}
		now := h.Clock.Now()
		for i, e := range entries[:n] {
			if more {
				m := inspect.Message{AgeSeconds: h.keeper.age(now, e.At), Problem: problems[i]}
				if e.Msg != nil {
					m = h.describeMessage(e.Msg, e.SubIDs, now)
				} else if m.Problem == "" {
					m.Problem = store.ErrDamaged.Error()
				}
				m.QoS, m.Retain, m.Tries = e.QoS, e.Retain, int(e.Tried().Tries)
				more = visit(&m, &entries[i])
			}
			h.Memory.Release(e.Msg)
		}
		entries = entries[n:]
	}
	return more
}

func (h *Hub) describeMessage(msg *store.Message, subIDs packet.Props, now clock.Time) inspect.Message {
	var body store.Body
	msg.View(&body)
	return inspect.Message{
		Topic: body.Topic, QoS: body.QoS, Retain: body.Retain, Payload: body.Payload,
		Props: appendProps(nil, &body, subIDs, h.keeper.moment(now)), AgeSeconds: h.keeper.age(now, body.At),
	}
}

// scanRetained calls visit with a few at a time of the retained messages that match
// a filter, from a topic on, until it returns false.
func (h *Hub) scanRetained(ctx context.Context, filter, from string, visit func([]*shard.Retained) bool) error {
	if err := topic.CheckFilter(filter, h.Limits.MaxTopicDepth); err != nil || isShared(filter) {
		return fmt.Errorf("filter %q is %w: %w", filter, inspect.ErrInvalid, cmp.Or(err, errors.New("retained messages are not shared")))
	}
	var found []*shard.Retained
	for cursor := h.retained.Cursor(filter, from); !cursor.Done && ctx.Err() == nil; found = found[:0] {
		h.retained.Read(func(view meta.View) {
			view.Advance(&cursor, func(r *shard.Retained) bool {
				found = append(found, r)
				return true
			})
		})
		now := h.Clock.Now()
		if found = slices.DeleteFunc(found, func(r *shard.Retained) bool { return r.Msg.Expired(h.keeper.moment(now)) }); !visit(found) {
			break
		}
	}
	return ctx.Err()
}

// Retained implements part of [inspect.Broker].
func (h *Hub) Retained(ctx context.Context, filter, after string, visit func(*inspect.Message) bool) error {
	return h.scanRetained(ctx, filter, after+"\x00", func(found []*shard.Retained) bool {
		return !slices.ContainsFunc(found, func(r *shard.Retained) bool {
			return !visit(new(h.describeMessage(r.Msg, nil, h.Clock.Now())))
		})
	})
}

// Branches implements part of [inspect.Broker].
func (h *Hub) Branches(ctx context.Context, prefix, from string, visit func(inspect.Branch, string) bool) error {
	for ctx.Err() == nil {
		b, next, ok := h.retained.Branch(prefix, from, h.keeper.moment(h.Clock.Now()))
		if from = next; !ok || !visit(b, next) {
			break
		}
	}
	return ctx.Err()
}
