package inspect

import "cmp"

// The states of a client that a list can be narrowed to.
const (
	StateConnected = "connected"
	StateOffline   = "offline"
)

// ClientQuery chooses a page of clients, in order of id.
type ClientQuery struct {
	Search Search
	State  string // empty for any
	After  string
	Limit  int
}

// The orders of a list of queues.
const (
	Deepest  = "deepest"
	Oldest   = "oldest"
	MostDead = "dead_letters"
)

// QueueQuery chooses a page of queues.
type QueueQuery struct {
	Search        Search
	Order         string // empty is [Deepest]
	Offset, Limit int
}

// Compare puts queues in the query's order, and those that tie in order of id.
func (q QueueQuery) Compare(a, b Queue) int {
	if q.Order == Oldest && a.OldestAgeSeconds != b.OldestAgeSeconds {
		return cmp.Compare(b.OldestAgeSeconds, a.OldestAgeSeconds)
	}
	if q.Order == MostDead && a.DeadLetters != b.DeadLetters {
		return cmp.Compare(b.DeadLetters, a.DeadLetters)
	}
	if a.Messages != b.Messages {
		return cmp.Compare(b.Messages, a.Messages)
	}
	return cmp.Compare(a.ClientID, b.ClientID)
}

// MaxSearch is the longest [Search], in bytes, which bounds what one costs.
const MaxSearch = 256

// Search is a part of an id, in which the case of ASCII letters does not matter.
type Search string

// Finds reports whether an id has that part.
func (s Search) Finds(id string) bool {
	for ; len(id) >= len(s); id = id[1:] {
		n := 0
		for n < len(s) && lower(id[n]) == lower(s[n]) {
			n++
		}
		if n == len(s) {
			return true
		}
	}
	return false
}

func lower(b byte) byte {
	if 'A' <= b && b <= 'Z' {
		return b + ('a' - 'A')
	}
	return b
}
