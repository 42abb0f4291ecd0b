package bench

import (
	"fmt"
	"slices"
	"strings"
)

// Faults counts the deliveries that went wrong, over a whole run.
type Faults struct {
	// Lost messages never arrived intact, although a later one did or the broker
	// acknowledged them. At QoS 0, being sent is enough.
	Lost       uint64 `json:"lost"`
	Duplicated uint64 `json:"duplicated"`
	// Reordered messages first arrived after a later one from their publisher.
	Reordered uint64 `json:"reordered"`
	// Corrupted messages had the wrong payload, topic, QoS or subscriber.
	Corrupted uint64 `json:"corrupted"`
}

func (f *Faults) add(g Faults) {
	f.Lost += g.Lost
	f.Duplicated += g.Duplicated
	f.Reordered += g.Reordered
	f.Corrupted += g.Corrupted
}

// forbidden returns an error that lists the faults which qos rules out. QoS 0
// may lose and QoS 1 may repeat; none may reorder [MQTT-4.6.0-5].
func (f Faults) forbidden(qos int) error {
	var list []string
	note := func(forbidden bool, n uint64, what string) {
		if forbidden && n > 0 {
			list = append(list, what+" "+plural(n, "message"))
		}
	}
	note(qos != 0, f.Lost, "lost")
	note(qos != 1, f.Duplicated, "duplicated")
	note(true, f.Reordered, "reordered")
	note(true, f.Corrupted, "corrupted")
	if list == nil {
		return nil
	}
	return fmt.Errorf("the broker %s, which QoS %d forbids", strings.Join(list, " and "), qos)
}

// maxGaps bounds what a sequence remembers. Past it the oldest gap is forgotten:
// its messages stay lost, and count as duplicates if they do arrive.
const maxGaps = 1024

// sequence follows the messages of one publisher as one subscriber sees them.
type sequence struct {
	next   uint64 // one past the highest number seen
	gaps   []gap  // the numbers below next that were not seen, in order
	faults Faults
}

type gap struct{ from, to uint64 } // to is excluded

// observe notes an arrival, and reports whether it is the first of that message.
func (s *sequence) observe(n uint64) bool {
	if n == s.next {
		s.next++
		return true
	}
	return s.observeOutOfTurn(n)
}

func (s *sequence) observeOutOfTurn(n uint64) bool {
	if n > s.next {
		s.faults.Lost += n - s.next
		s.gaps = append(s.gaps, gap{s.next, n})
		s.next = n + 1
	} else {
		i := slices.IndexFunc(s.gaps, func(g gap) bool { return g.from <= n && n < g.to })
		if i < 0 {
			s.faults.Duplicated++
			return false
		}
		s.faults.Lost--
		s.faults.Reordered++
		rest := []gap{{s.gaps[i].from, n}, {n + 1, s.gaps[i].to}}
		rest = slices.DeleteFunc(rest, func(g gap) bool { return g.from == g.to })
		s.gaps = slices.Replace(s.gaps, i, i+1, rest...)
	}
	if len(s.gaps) > maxGaps {
		s.gaps = s.gaps[1:]
	}
	return true
}

// total returns the faults, given that the first due messages should have come.
func (s *sequence) total(due uint64) Faults {
	f := s.faults
	if due > s.next {
		f.Lost += due - s.next
	}
	return f
}
