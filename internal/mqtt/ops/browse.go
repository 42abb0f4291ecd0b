package ops

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	"github.com/holdfast-mqtt/holdfast/internal/base/inspect"
	"github.com/holdfast-mqtt/holdfast/internal/base/packet"
	"github.com/holdfast-mqtt/holdfast/internal/base/topic"
	"github.com/holdfast-mqtt/holdfast/internal/mqtt/delivery"
	"github.com/holdfast-mqtt/holdfast/internal/mqtt/retained"
	"github.com/holdfast-mqtt/holdfast/internal/mqtt/writer"
	"github.com/holdfast-mqtt/holdfast/internal/storage/shard"
	"github.com/holdfast-mqtt/holdfast/internal/storage/store"
)

// Browse implements part of [inspect.Broker].
func (o *Ops) Browse(ctx context.Context, id string, from int64, visit func(*inspect.Message) bool) error {
	s, err := o.findQueue(id)
	if err != nil {
		return err
	}
	var window []shard.Delivery
	var next delivery.Browser
	switch w := s.Writer(); {
	case s.Session != nil:
		window, next = s.Session.Window(o.router.Memory), s.Queue.Browse
	case s.Queue != nil:
		next = s.Queue.Browse
	case w != nil:
		next = w.Browse // what it has sent, it no longer has
	default:
		return nil
	}
	var first []store.Entry
	for i, d := range window {
		if int64(i) < from {
			o.router.Memory.Release(d.Msg)
		} else {
			first = append(first, d.Entry)
		}
	}
	position := from
	_, err = o.router.Visit(ctx, first, next, max(from-int64(len(window)), 0), func(e *store.Entry, problem error) bool {
		m := o.describeEntry(e, problem)
		m.Position, m.State = position, inspect.Waiting
		if position < int64(len(window)) {
			m.PacketID, m.State = window[position].SentAs().PacketID(), inspect.InFlight
			if window[position].Released {
				m.State = inspect.Released
			}
		}
		position++
		return visit(&m)
	})
	return err
}

// BrowseDead implements part of [inspect.Broker].
func (o *Ops) BrowseDead(ctx context.Context, id string, from int64, visit func(*inspect.Message) bool) error {
	s, err := o.findQueue(id)
	if err != nil || s.Queue == nil {
		return err
	}
	counts, position, skip := s.Queue.DeadByReason(), from, from
	for reason := range shard.Reasons {
		if skip >= counts[reason] {
			skip -= counts[reason]
			continue
		}
		more, err := o.router.Visit(ctx, nil, delivery.DeadBrowser(s.Queue, reason), skip, func(e *store.Entry, problem error) bool {
			m, tried := o.describeEntry(e, problem), e.Tried()
			m.Position, m.State = position, inspect.SetAside
			m.DeadLetter = &inspect.DeadLetter{Reason: reason.String(), Detail: tried.Detail, Time: time.UnixMilli(o.keeper.Wall(tried.SetAside)).UTC()}
			position++
			return visit(&m)
		})
		if !more || err != nil {
			return err
		}
		skip = 0
	}
	return nil
}

func (o *Ops) describeEntry(e *store.Entry, problem error) (m inspect.Message) {
	if problem != nil {
		m = inspect.Message{AgeSeconds: o.keeper.Age(o.keeper.Now(), e.At), Problem: problem.Error()}
	} else {
		var body store.Body
		e.Msg.View(&body)
		m = o.describeBody(&body, e.SubIDs)
	}
	m.QoS, m.Retain, m.Tries = e.QoS, e.Retain, int(e.Tried().Tries)
	return m
}

func (o *Ops) describeBody(body *store.Body, subIDs packet.Props) inspect.Message {
	now := o.keeper.Now()
	return inspect.Message{
		Topic: body.Topic, QoS: body.QoS, Retain: body.Retain, Payload: body.Payload,
		Props: writer.AppendProps(nil, body, subIDs, o.keeper.Moment(now)), AgeSeconds: o.keeper.Age(now, body.At),
	}
}

// scanRetained calls visit with a few at a time of the retained messages that match
// a filter, from a topic on, until it returns false.
func (o *Ops) scanRetained(ctx context.Context, filter, from string, visit func([]*store.Retained) bool) error {
	if err := topic.CheckFilter(filter, o.router.Limits.MaxTopicDepth); err != nil || topic.IsShared(filter) {
		return fmt.Errorf("filter %q is %w: %w", filter, inspect.ErrInvalid, cmp.Or(err, errors.New("retained messages are not shared")))
	}
	var found []*store.Retained
	for cursor := o.router.Retained.Cursor(filter, from); !cursor.Done && ctx.Err() == nil; found = found[:0] {
		o.router.Retained.Read(func(view retained.View) {
			view.Advance(&cursor, func(r *store.Retained) bool {
				found = append(found, r)
				return true
			})
		})
		now := o.keeper.Moment(o.keeper.Now())
		found = slices.DeleteFunc(found, func(r *store.Retained) bool { return r.Expired(now) })
		if !visit(found) {
			break
		}
	}
	return ctx.Err()
}

// Retained implements part of [inspect.Broker].
func (o *Ops) Retained(ctx context.Context, filter, after string, visit func(*inspect.Message) bool) error {
	return o.scanRetained(ctx, filter, after+"\x00", func(found []*store.Retained) bool {
		return o.router.Disk.RetainedBodies().Visit(found, func(i int, body *store.Body, problem error) bool {
			switch {
			case errors.Is(problem, store.ErrGone): // it has been replaced since it was found
				return true
			case problem != nil:
				return visit(&inspect.Message{Topic: []byte(found[i].Topic()), QoS: found[i].QoS(), Retain: true, Problem: problem.Error()})
			}
			return visit(new(o.describeBody(body, nil)))
		})
	})
}

// Branches implements part of [inspect.Broker].
func (o *Ops) Branches(ctx context.Context, prefix, from string, visit func(inspect.Branch, string) bool) error {
	for ctx.Err() == nil {
		b, next, ok := o.router.Retained.Branch(prefix, from, o.keeper.Moment(o.keeper.Now()))
		if !ok || !visit(b, next) {
			break
		}
		from = next
	}
	return ctx.Err()
}
