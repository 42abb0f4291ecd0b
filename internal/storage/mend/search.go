package mend

import (
	"cmp"
	"fmt"
	"maps"
	"slices"
	"strings"
	"time"

	"github.com/holdfast-mqtt/holdfast/internal/base/guard"
	"github.com/holdfast-mqtt/holdfast/internal/base/inspect"
	"github.com/holdfast-mqtt/holdfast/internal/storage/store"
)

// longWait is how many leases pass before a body is given up while some replica is behind,
// since that may yet come to hold it.
const longWait = 10

// searcher has the members look for the bodies that are damaged here.
type searcher struct {
	opts  *Options
	wants map[store.MessageID]*want
	round *round

	serial uint64            // of the last ask
	lender uint64            // the member that last had a body, which is asked first
	hints  map[uint64]uint64 // by member, where in its index that was

	damaged int64    // the wants that are not lost
	mended  int64    // since the start
	logged  int64    // of those
	silent  []string // the members that did not answer in the last round
}

// want is a damaged body.
type want struct {
	store.Damage
	due time.Duration // for another round
	// missed is when the first round ended in which all members answered, and none had it.
	missed time.Duration
}

// unknown leaves out the bodies that are wanted already.
func (s *searcher) unknown(ids []store.MessageID) []store.MessageID {
	return slices.DeleteFunc(ids, func(id store.MessageID) bool { return s.wants[id] != nil })
}

// add reports whether a body is newly wanted. One that is lost is asked for once more, in
// case a member has come back with it.
func (s *searcher) add(d store.Damage) bool {
	if s.wants[d.ID] != nil || len(s.wants) >= 2*store.MaxSuspects || d.Lost && s.opts.Peers == nil {
		return false
	}
	s.wants[d.ID] = &want{Damage: d}
	if !d.Lost {
		s.damaged++
	}
	return true
}

func (s *searcher) drop(id store.MessageID) {
	if w := s.wants[id]; w != nil && !w.Lost {
		s.damaged--
	}
	delete(s.wants, id)
}

// step moves the search on, and returns the bodies that it has given up.
func (s *searcher) step(now time.Duration) (lost []store.MessageID, err error) {
	if s.opts.Peers == nil {
		return s.giveUp(slices.Sorted(maps.Keys(s.wants)))
	}
	for _, a := range s.opts.Peers.takeAnswers() {
		if err := s.take(a.from, a.message); err != nil {
			return nil, err
		}
	}
	view := s.opts.Peers.seen()
	if s.round != nil && !s.ask(now, view) {
		if lost, err = s.conclude(now, view); err != nil {
			return nil, err
		}
	}
	if s.round == nil && len(s.wants) > 0 && len(view.Members) > 0 {
		err = s.begin(now, view)
	}
	if s.damaged == 0 && s.mended > s.logged {
		s.opts.Logger.Warn("damaged messages have been mended from other copies", "messages", s.mended-s.logged)
		s.logged = s.mended
	}
	return lost, err
}

// begin starts a round for the wants that have waited longest. It reads them once more, as
// some may have been consumed.
func (s *searcher) begin(now time.Duration, view View) error {
	var ids []store.MessageID
	for id, w := range s.wants {
		if w.due <= now {
			ids = append(ids, id)
		}
	}
	slices.SortFunc(ids, func(a, b store.MessageID) int {
		return cmp.Or(cmp.Compare(s.wants[a].due, s.wants[b].due), cmp.Compare(a, b))
	})
	ids = ids[:min(len(ids), maxAsked)]
	slices.Sort(ids)
	var damage []store.Damage
	err := s.opts.Local.Tend(func() (err error) {
		damage, err = s.opts.Disk.Examine(ids)
		return passing(err)
	})
	if err != nil {
		return err
	}
	r := newRound(now, view, s.lender)
	for _, id := range ids {
		if len(damage) > 0 && damage[0].ID == id {
			r.want(damage[0])
			damage = damage[1:]
		} else {
			s.drop(id)
		}
	}
	if len(r.wanted) > 0 {
		s.round = r
		s.ask(now, view)
	}
	return nil
}

// ask sends whatever is due, and reports whether the round goes on.
func (s *searcher) ask(now time.Duration, view View) bool {
	r := s.round
	to, due := r.next(now, view, s.opts.Peers.Lease, s.hints)
	if due {
		if r.tries == 1 { // broker time keeps it apart from those of the process before
			s.serial = max(s.serial+1, uint64(s.opts.Clock.Read().Now)<<8)
		}
		a := ask{serial: s.serial, from: r.from, wanted: r.fingerprints()}
		s.opts.Peers.send(to, a.encode())
	}
	return to != 0
}

// take stores the bodies in an answer, even one that has come late.
func (s *searcher) take(from uint64, a *answer) error {
	r := s.round
	if r == nil {
		return nil
	}
	found := map[store.MessageID][]byte{}
	var prints []store.Fingerprint
	for _, blob := range a.blobs {
		if f, whole := store.FingerprintOf(blob); whole {
			prints = append(prints, f)
			for _, id := range r.wanted[f] {
				found[id] = blob
			}
		}
	}
	if len(found) > 0 {
		err := s.opts.Local.Tend(func() error {
			mended, err := s.opts.Disk.Mend(found, s.opts.Local.AppendMoved)
			s.mended += int64(mended)
			return err
		})
		if err != nil {
			return err
		}
		s.lender, s.hints[from] = from, r.from
	}
	for id := range found {
		s.drop(id)
	}
	for _, f := range prints {
		delete(r.wanted, f)
	}
	if a.serial == s.serial {
		r.answered(from, a.next)
	}
	return nil
}

// conclude ends a round, and gives up what every member has now twice been without.
func (s *searcher) conclude(now time.Duration, view View) (lost []store.MessageID, err error) {
	r, lease := s.round, s.opts.Peers.Lease
	s.round, s.silent = nil, r.silent
	maps.DeleteFunc(s.hints, func(id, _ uint64) bool { return id != s.lender })
	everyone := len(r.silent) == 0 || !guard.AskAll.On()
	for _, id := range r.ids() {
		w, wait := s.wants[id], lease
		if !r.steady || !view.Steady || w.Guessed {
			wait *= longWait
		}
		w.due = now + lease/2
		switch {
		case w.Lost:
			s.drop(id)
		case !everyone:
		case w.missed == 0:
			w.missed = now
		case w.Guessed && view.Dispensable:
			// The guess may be wrong, and there is no other way to name it.
			return nil, fmt.Errorf("%w: the message at %s cannot be read, and has no fingerprint to ask for it by", store.ErrDamaged, s.opts.Disk.Where(id))
		case r.began-w.missed >= wait:
			lost = append(lost, id)
		}
	}
	return s.giveUp(lost)
}

func (s *searcher) giveUp(ids []store.MessageID) ([]store.MessageID, error) {
	if len(ids) == 0 {
		return nil, nil
	}
	if err := s.opts.Local.Tend(func() error { return s.opts.Disk.GiveUp(ids) }); err != nil {
		return nil, err
	}
	for _, id := range ids {
		s.drop(id)
	}
	return ids, nil
}

func (s *searcher) fault() inspect.Fault {
	f := inspect.Fault{
		Kind: inspect.FaultDamaged, Cause: messages(s.damaged) + " in its store cannot be read",
		Remedy: "it is fetching them from the other nodes; check its disk",
	}
	if len(s.silent) > 0 {
		f.Remedy = "it waits for " + strings.Join(s.silent, ", ") + ", which may have the last copy: start, upgrade or remove that"
	}
	return f
}

func messages(n int64) string {
	if n == 1 {
		return "1 message"
	}
	return fmt.Sprint(n, " messages")
}
