package mend

import (
	"cmp"
	"maps"
	"slices"
	"time"

	"github.com/holdfast-mqtt/holdfast/internal/storage/store"
)

const (
	// maxAsked is the most bodies that one round is for.
	maxAsked = 4096

	// maxTries is how often an ask is sent, at longer and longer intervals.
	maxTries = 4
)

// round asks one member after another for some bodies, each through its whole index, until
// none is left to find.
type round struct {
	began  time.Duration
	steady bool // the cluster was, by then
	wanted map[store.Fingerprint][]store.MessageID

	members []Member // yet to finish; the first is being asked
	silent  []string // the names of those that did not

	// Of the first member.
	started bool
	from    uint64 // the place in its index
	hinted  bool   // it began in the middle of that, and must go round
	tries   int
	again   time.Duration
}

func newRound(now time.Duration, view View, first uint64) *round {
	r := &round{began: now, steady: view.Steady, wanted: map[store.Fingerprint][]store.MessageID{}, members: slices.Clone(view.Members)}
	if i := slices.IndexFunc(r.members, func(m Member) bool { return m.ID == first }); i > 0 {
		r.members[0], r.members[i] = r.members[i], r.members[0]
	}
	return r
}

func (r *round) want(d store.Damage) { r.wanted[d.Fingerprint] = append(r.wanted[d.Fingerprint], d.ID) }

func (r *round) fingerprints() []store.Fingerprint {
	return slices.SortedFunc(maps.Keys(r.wanted), func(a, b store.Fingerprint) int {
		return cmp.Or(cmp.Compare(a.At, b.At), cmp.Compare(a.Sum, b.Sum), cmp.Compare(a.Length, b.Length))
	})
}

// ids returns, in order, the bodies that have not been found.
func (r *round) ids() []store.MessageID {
	ids := slices.Concat(slices.Collect(maps.Values(r.wanted))...)
	slices.Sort(ids)
	return ids
}

// next returns the member that is being asked, or zero if the round is over, and whether an
// ask is due. Bodies that were damaged together were logged together on every node, so a
// member begins where hints says that it last found some.
func (r *round) next(now time.Duration, view View, lease time.Duration, hints map[uint64]uint64) (to uint64, due bool) {
	for len(r.wanted) > 0 && len(r.members) > 0 {
		m := r.members[0]
		m.Answers = true
		if !slices.Contains(view.Members, m) || r.tries == maxTries && now >= r.again {
			r.silent = append(r.silent, m.Name)
			r.pass()
			continue
		}
		if !r.started {
			r.started, r.from, r.hinted = true, hints[m.ID], hints[m.ID] != 0
		}
		if r.tries > 0 && now < r.again {
			return m.ID, false
		}
		r.again = now + lease/4<<r.tries
		r.tries++
		return m.ID, true
	}
	return 0, false
}

// answered notes that the last ask has been, and where the member stopped.
func (r *round) answered(by, next uint64) {
	switch {
	case len(r.members) == 0 || r.members[0].ID != by || r.tries == 0:
	case next != 0:
		r.from, r.tries = next, 0
	case r.hinted:
		r.from, r.tries, r.hinted = 0, 0, false
	default:
		r.pass()
	}
}

func (r *round) pass() { r.members, r.started, r.tries = r.members[1:], false, 0 }
