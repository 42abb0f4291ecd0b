package delivery

import (
	"cmp"
	"context"
	"errors"

	"github.com/holdfast-mqtt/holdfast/internal/storage/shard"
	"github.com/holdfast-mqtt/holdfast/internal/storage/store"
)

// Browser is [store.Queue.Browse], under the lock that it needs.
type Browser func(*store.Cursor, []store.Entry) ([]store.Entry, error)

// DeadBrowser returns the browser of a queue's dead letters that have one reason.
func DeadBrowser(q *shard.Queue, reason shard.Reason) Browser {
	return func(c *store.Cursor, dst []store.Entry) ([]store.Entry, error) { return q.BrowseDead(reason, c, dst) }
}

// Visitor borrows an entry, which has its message unless there is a problem, and reports
// whether it wants more.
type Visitor func(e *store.Entry, problem error) bool

// Visit shows some entries, whose references it takes, and then those of a queue but for
// its first few. It may wait for the disk.
func (r *Router) Visit(ctx context.Context, first []store.Entry, next Browser, skip int64, visit Visitor) (more bool, err error) {
	// The cursor is placed now, before anything is read that takes time.
	cursor := store.Cursor{Skip: skip}
	entries, err := next(&cursor, first)
	for {
		more = r.visitEntries(entries, visit)
		if !more || cursor.Done || err != nil || ctx.Err() != nil {
			return more, errors.Join(err, ctx.Err())
		}
		entries, err = next(&cursor, entries[:0])
	}
}

// visitEntries shows entries until visit returns false, and releases them all.
func (r *Router) visitEntries(entries []store.Entry, visit Visitor) (more bool) {
	for more = true; len(entries) > 0; {
		n := 1
		for size := entries[0].Len; n < len(entries) && size < fetchBytes; n++ {
			size += entries[n].Len
		}
		problems := map[int]error{}
		if more && r.Disk != nil && entries[0].ID != 0 {
			r.Disk.Fetch(entries[:n], func(i int, err error) { problems[i] = err })
		}
		for i := range n {
			e := &entries[i]
			var problem error
			if e.Msg == nil {
				problem = cmp.Or(problems[i], store.ErrDamaged)
			}
			more = more && visit(e, problem)
			r.Memory.Release(e.Msg)
		}
		entries = entries[n:]
	}
	return more
}
