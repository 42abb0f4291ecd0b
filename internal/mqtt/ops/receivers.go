package ops

import (
	"cmp"
	"fmt"
	"maps"
	"slices"
	"strings"
	"sync"

	"github.com/holdfast-mqtt/holdfast/internal/base/inspect"
	"github.com/holdfast-mqtt/holdfast/internal/base/topic"
	"github.com/holdfast-mqtt/holdfast/internal/mqtt/delivery"
	"github.com/holdfast-mqtt/holdfast/internal/mqtt/router"
	"github.com/holdfast-mqtt/holdfast/internal/mqtt/session"
)

// spareMatches keeps a topic with many subscribers from making megabytes of garbage each
// time that it is polled.
var spareMatches = sync.Pool{New: func() any { return new(router.Matches[*delivery.Subscriber]) }}

// Receivers implements part of [inspect.Broker].
func (o *Ops) Receivers(name string, limit int) (page []inspect.Receiver, total int, err error) {
	if err := topic.CheckName([]byte(name), o.router.Limits.MaxTopicDepth); err != nil {
		return nil, 0, fmt.Errorf("topic %.80q is %w: %w; write one like sensors/hall", name, inspect.ErrInvalid, err)
	}
	type route = router.Route[*delivery.Subscriber]
	matches := spareMatches.Get().(*router.Matches[*delivery.Subscriber])
	defer spareMatches.Put(matches)
	o.router.Routes.Match([]byte(name), 0, matches)
	first := leaders[route]{n: limit, compare: func(a, b route) int { return cmp.Compare(a.Subscriber.Name, b.Subscriber.Name) }}
	for _, r := range matches.Routes {
		r.Subscriber = o.Backend.Served(r.Subscriber)
		if r.Subscriber != nil && !o.isHidden(r.Subscriber) {
			first.offer(r)
			total++
		}
	}
	page = []inspect.Receiver{}
	for _, r := range first.sorted() {
		s, qos := r.Subscriber, r.Options.QoS()
		if s.IsGroup() { // whose own route takes any
			qos = 0
			for _, m := range s.Members() {
				qos = max(qos, m.Options.QoS())
			}
		}
		page = append(page, inspect.Receiver{
			ClientID: s.Name, Shared: s.IsGroup(), Filters: o.filtersFor(s, name), QoS: qos,
			Connected: s.Online(), Persistent: s.Stored, Allowed: s.MayRead([]byte(name)), Queued: shownDepth(s).Messages,
		})
	}
	return page, total, nil
}

func (o *Ops) isHidden(s *delivery.Subscriber) bool {
	if s.Stored || !strings.HasPrefix(s.Name, session.APIPrefix) {
		return false
	}
	c := o.server.Backend.Holder(s.Name)
	if c == nil {
		return false
	}
	_, hidden := c.Clean()
	return hidden
}

// filtersFor returns the subscriber's own filters that match a topic.
func (o *Ops) filtersFor(s *delivery.Subscriber, name string) []string {
	if s.IsGroup() {
		return []string{s.Name}
	}
	filters := slices.Sorted(maps.Keys(o.knownOf(s, true).Subscriptions))
	return slices.DeleteFunc(filters, func(filter string) bool { return topic.IsShared(filter) || !topic.Match(filter, name) })
}
