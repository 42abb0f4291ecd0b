package inspect

import (
	"cmp"
	"maps"
	"slices"
	"time"
)

// Scrub is how far a node is with checking what it stores, and what that and any other read
// has found. A pass reads everything once, and the next follows.
type Scrub struct {
	BytesRead  int64 `json:"bytes_read"`  // in this pass
	BytesTotal int64 `json:"bytes_total"` // roughly
	// Passes counts those finished since the start, and LastPass is when the last was.
	Passes   int64      `json:"passes"`
	LastPass *time.Time `json:"last_pass,omitempty"`

	Damaged int64 `json:"damaged"` // bodies that it is fetching from other nodes
	Mended  int64 `json:"mended"`  // and has fetched, since the start
	// Lost counts the queued messages of which no whole copy is left. Losses has the queues
	// with most, up to [MaxLosses].
	Lost   int64       `json:"lost"`
	Losses []QueueLoss `json:"losses"`
}

// MaxLosses is how many queues a [Scrub] names.
const MaxLosses = 100

// QueueLoss is the lost messages of one queue. Browsing it shows each in its place.
type QueueLoss struct {
	Queue    string    `json:"queue"`
	Messages int64     `json:"messages"`
	First    time.Time `json:"first"` // when they were published
	Last     time.Time `json:"last"`
}

// Losses returns the queues that have lost messages on any node, those with most first. Each
// replica of a queue may name it, so the one that has found most counts.
func (o *Overview) Losses() []QueueLoss {
	scrubs := []*Scrub{o.Scrub}
	for _, n := range o.Nodes {
		scrubs = append(scrubs, n.Scrub)
	}
	byQueue := map[string]QueueLoss{}
	for _, s := range scrubs {
		if s == nil {
			continue
		}
		for _, loss := range s.Losses {
			if loss.Messages > byQueue[loss.Queue].Messages {
				byQueue[loss.Queue] = loss
			}
		}
	}
	return slices.SortedFunc(maps.Values(byQueue), func(a, b QueueLoss) int {
		return cmp.Or(cmp.Compare(b.Messages, a.Messages), cmp.Compare(a.Queue, b.Queue))
	})
}
