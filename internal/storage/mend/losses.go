package mend

import (
	"cmp"
	"fmt"
	"maps"
	"slices"
	"time"

	"github.com/holdfast-mqtt/holdfast/internal/base/inspect"
	"github.com/holdfast-mqtt/holdfast/internal/storage/store"
)

const (
	// Naming reads every queue, so a rest follows it: this long, and more for each entry.
	namingRest   = time.Second
	restPerEntry = 50 * time.Microsecond

	// maxLogged is how many lost messages get a line each, at one time.
	maxLogged = 100
)

// losses finds out which messages the bodies that were given up belong to. A body may be no
// loss at all: the index holds one for a while after its last message has been consumed.
type losses struct {
	opts      *Options
	suspected bool                     // the index has such bodies, which the last naming may not have seen
	fresh     map[store.MessageID]bool // given up since then
	due       time.Duration

	total  int64
	queues []inspect.QueueLoss
}

func (l *losses) add(ids []store.MessageID) {
	for _, id := range ids {
		if l.fresh == nil {
			l.fresh = map[store.MessageID]bool{}
		}
		if len(l.fresh) < store.MaxSuspects {
			l.fresh[id] = true
		}
	}
}

// unnamed reports whether there may be losses that have yet to be counted.
func (l *losses) unnamed() bool { return len(l.fresh) > 0 }

// step names the lost messages, and does so again for as long as any is left.
func (l *losses) step(now time.Duration) {
	if now < l.due || !l.suspected && !l.unnamed() && l.total == 0 {
		return
	}
	reading := l.opts.Clock.Read()
	byQueue := map[string]inspect.QueueLoss{}
	var total, logged int64
	read, err := l.opts.State.VisitLost(reading.Now, func(queue string, e *store.Entry) {
		published := time.UnixMilli(reading.Wall - int64(reading.Now-e.At)).UTC()
		byQueue[queue] = counted(byQueue[queue], queue, published)
		total++
		if l.fresh[e.ID] && logged < maxLogged {
			logged++
			l.opts.Logger.Error("a queued message is lost: no whole copy of it is left", "queue", queue, "published", published, "bytes", e.Len)
		}
	})
	l.due = now + namingRest + time.Duration(read)*restPerEntry
	if err != nil {
		return // the scrub reports what cannot be read
	}
	if logged == maxLogged {
		l.opts.Logger.Error("more messages may be lost than are listed; holdfast queues peek shows each in its place", "lost", total)
	}
	queues := slices.SortedFunc(maps.Values(byQueue), func(a, b inspect.QueueLoss) int {
		return cmp.Or(cmp.Compare(b.Messages, a.Messages), cmp.Compare(a.Queue, b.Queue))
	})
	l.total, l.queues = total, slices.Clone(queues[:min(len(queues), inspect.MaxLosses)])
	l.suspected, l.fresh = false, nil
}

func counted(loss inspect.QueueLoss, queue string, published time.Time) inspect.QueueLoss {
	if loss.Messages == 0 || published.Before(loss.First) {
		loss.First = published
	}
	if published.After(loss.Last) {
		loss.Last = published
	}
	loss.Queue = queue
	loss.Messages++
	return loss
}

func (l *losses) fault() inspect.Fault {
	where := fmt.Sprintf("%.100q", l.queues[0].Queue)
	if len(l.queues) > 1 {
		where += " and others"
	}
	return inspect.Fault{
		Kind: inspect.FaultLost, Cause: "no whole copy is left of " + messages(l.total) + " for " + where,
		Remedy: "each becomes a dead letter when its turn comes; purge those with holdfast queues purge --dead, or restore a backup",
	}
}
