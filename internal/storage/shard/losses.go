package shard

import (
	"cmp"
	"strings"

	"github.com/holdfast-mqtt/holdfast/internal/base/clock"
	"github.com/holdfast-mqtt/holdfast/internal/storage/store"
)

// VisitLost calls visit for each message, in flight, waiting or dead, whose body has been given
// up. It reads every queue, and returns how many entries that was. Any goroutine may call it.
func (s *State) VisitLost(now clock.Time, visit func(queue string, e *store.Entry)) (read int, err error) {
	check := func(q *Queue, entries []store.Entry) error {
		lost, err := s.disk.Lost(entries, now)
		name, _, _ := strings.Cut(q.name, "\x00") // what a seat has borrowed is its group's
		for _, i := range lost {
			visit(name, &entries[i])
		}
		for _, e := range entries {
			s.mem.Release(e.Msg)
		}
		read += len(entries)
		return err
	}
	for shard := range Count {
		for _, q := range s.Queues(shard, nil) {
			if err := s.eachEntry(q, check); err != nil {
				return read, err
			}
		}
	}
	return read, nil
}

// eachEntry hands over copies of all that a queue holds, a few at a time.
func (s *State) eachEntry(q *Queue, take func(*Queue, []store.Entry) error) error {
	var entries []store.Entry
	if session, _ := s.Client(q.name); session != nil && session.id == q.id {
		for _, d := range session.Window(s.mem) {
			if d.Released { // the client has it
				s.mem.Release(d.Msg)
			} else {
				entries = append(entries, d.Entry)
			}
		}
	}
	browsers := []func(*store.Cursor, []store.Entry) ([]store.Entry, error){q.Browse}
	for reason := range Reasons {
		browsers = append(browsers, func(c *store.Cursor, dst []store.Entry) ([]store.Entry, error) { return q.BrowseDead(reason, c, dst) })
	}
	for _, browse := range browsers {
		for cursor := (store.Cursor{}); !cursor.Done; entries = entries[:0] {
			var err error
			entries, err = browse(&cursor, entries)
			if err := cmp.Or(take(q, entries), err); err != nil {
				return err
			}
		}
	}
	return nil
}
