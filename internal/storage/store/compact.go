package store

import (
	"cmp"
	"errors"
	"fmt"
	"maps"
	"slices"
	"time"

	"github.com/holdfast-mqtt/holdfast/internal/base/clock"
)

// Reclaim configures one [Disk.Reclaim].
type Reclaim struct {
	Now clock.Time
	// Slack is how many dead bytes may stay in segments that are still in use.
	Slack int64
	// Tight says that room is short, and worth more copying.
	Tight bool
	// Keep, unless zero, is a position from which the log is still wanted.
	Keep Position
	// Append adds a batch to the log, in turn with those of records.
	Append func(batch []byte) (end Position, err error)
}

// ErrPostponed is wrapped by the error of a compaction that changed nothing, and
// may work later. After any other error the Disk is unusable.
var ErrPostponed = errors.New("compaction postponed")

// Reclaim removes the segments that nothing needs, and empties one that is mostly
// dead by copying what lives in it to the end of the log. It reports whether it
// has more to do.
func (d *Disk) Reclaim(r Reclaim) (more bool, err error) {
	d.reclaimed.Store(int64(r.Now))
	if d.pins.Load() > 0 {
		return false, nil
	}
	segments := d.log.Segments()
	victim, victimLive, dead := -1, int64(0), int64(0)
	surveys, vacant, eager := maxSurveys, d.vacant(r.Now), false
	// Replay starts in the last segment that begins before the checkpoint.
	wanted := min(d.Saved(), cmp.Or(r.Keep, d.Saved()))
	for i := 0; i+1 < len(segments) && segments[i+1].Base < wanted; i++ {
		s := segments[i]
		use := d.usage[s.Base]
		if r.Now < d.outlook[s.Base].troubleUntil {
			continue
		}
		if use.live == 0 {
			if err := d.remove(s.Base); err != nil {
				return false, d.shun(s.Base, r.Now, err)
			}
			continue
		}
		live := use.live
		if r.Now > use.latest {
			live -= use.expiring
		} else if o := d.outlook[s.Base]; o.mostlyExpired != 0 && r.Now > o.mostlyExpired {
			live = min(live, o.liveThen)
		} else if o.mostlyExpired == 0 && use.expiring > 0 && surveys > 0 {
			surveys--
			if err := d.survey(s, d.extentOf(segments, i)); err != nil {
				return false, err
			}
			more = true
		}
		// Records and framing take a share of even a segment whose bodies all live.
		vacated := s.Base < vacant && live < s.Size*7/8
		if eager = eager || vacated; vacated || live < s.Size/2 || r.Tight && live < s.Size*3/4 {
			if dead += s.Size - live; victim < 0 || live < victimLive {
				victim, victimLive = i, live
			}
		}
	}
	if !eager && vacant != 0 && wanted >= vacant {
		if err := d.endVacancy(); err != nil {
			return false, err
		}
	}
	if victim < 0 || dead <= r.Slack && victimLive > 0 && !eager {
		return more, d.sweepMoved(segments)
	}
	s := segments[victim]
	if err = d.evacuate(s.Base, d.extentOf(segments, victim), r); err == nil {
		err = d.remove(s.Base)
	}
	return err == nil, d.shun(s.Base, r.Now, err)
}

// extentOf returns a position before which lies all that is charged to segment i, which is
// not the last. Its file may have been cut short, so that can be past its size.
func (d *Disk) extentOf(segments []Segment, i int) Position {
	end := segments[i+1].Base
	for base := range d.usage {
		if base > segments[i].Base {
			end = min(end, base)
		}
	}
	return end
}

// outlook is what Reclaim remembers of a segment until it is removed.
type outlook struct {
	// After mostlyExpired, no more than liveThen of it lives, which is under a quarter. A
	// segment's usage knows only when the last of its bodies expires.
	mostlyExpired clock.Time
	liveThen      int64

	troubleUntil clock.Time
}

const (
	maxSurveys = 4 // in one Reclaim
	shunFor    = time.Minute
)

// shun passes over a segment for a while if err is its own fault, so that it
// cannot keep the others from their turn. It returns err.
func (d *Disk) shun(base Position, now clock.Time, err error) error {
	if errors.Is(err, ErrPostponed) && !errors.Is(err, ErrNoSpace) {
		o := d.outlook[base]
		o.troubleUntil = now.Add(shunFor)
		d.outlook[base] = o
	}
	return err
}

// survey finds when a segment, whose bodies lie before a position, will be mostly expired.
func (d *Disk) survey(segment Segment, to Position) error {
	from := segment.Base
	pages, _, err := d.pagesOf(from, to)
	var expiring []slot
	for _, p := range pages {
		for _, s := range p {
			if pos := d.position(&s); from <= pos && pos < to && s.expires != 0 {
				expiring = append(expiring, s)
			}
		}
	}
	slices.SortFunc(expiring, func(a, b slot) int { return cmp.Compare(a.expires, b.expires) })
	o := d.outlook[from]
	o.mostlyExpired, o.liveThen = clock.Never, d.usage[from].live
	for _, s := range expiring {
		if o.liveThen -= int64(s.Length); o.liveThen < segment.Size/4 {
			o.mostlyExpired = s.expires
			break
		}
	}
	d.outlook[from] = o
	return err
}

func (d *Disk) remove(base Position) error {
	d.removal.Lock()
	defer d.removal.Unlock()
	if d.pins.Load() > 0 {
		return nil
	}
	if err := d.log.Remove(base); err != nil {
		return fmt.Errorf("%w: %w", ErrPostponed, err)
	}
	delete(d.outlook, base)
	return nil
}

// sweepMoved deletes the lists of moved bodies whose segments no longer hold any.
func (d *Disk) sweepMoved(segments []Segment) error {
	u := &update{Disk: d, segments: segments}
	var stale []change
	err := d.kv.Scan(Key(keyMoved), Key(keyMoved+1), func(key, _ []byte) bool {
		if s, ok := u.segmentAt(Position(keyUint(key, 0))); !ok || d.usage[s.Base].live == 0 {
			stale = append(stale, change{key: slices.Clone(key)})
		}
		return true
	})
	if err != nil || len(stale) == 0 {
		return err
	}
	return u.commit(stale)
}

// evacuate moves the bodies out of the positions [from, to), but for those that
// have expired, which it drops from the index.
func (d *Disk) evacuate(from, to Position, r Reclaim) error {
	pages, changes, err := d.pagesOf(from, to)
	if err != nil {
		return err
	}
	var slots, living []*slot
	for _, p := range pages {
		for _, s := range p.slots() {
			if pos := d.position(s); from <= pos && pos < to {
				slots = append(slots, s)
				if !expired(s.expires, r.Now) {
					living = append(living, s)
				}
			}
		}
	}
	slices.SortFunc(living, func(a, b *slot) int { return cmp.Compare(d.position(a), d.position(b)) })
	m := newMover(r.Append)
	err = d.readSlots(living, func(s *slot, blob []byte, whole bool) error {
		// Damaged bytes move like the rest, so they hold nothing up. Those that cannot be read
		// at all may yet be, and keep their segment until they are mended or released.
		if !whole {
			d.suspect(s)
		}
		if blob == nil {
			return fmt.Errorf("the message at %s cannot be read", d.log.Where(d.position(s)))
		}
		m.add(s, blob)
		return m.err
	})
	if err == nil {
		err = m.finish()
	}
	if err != nil {
		return fmt.Errorf("%w: %w", ErrPostponed, err)
	}
	if err := d.log.Sync(); err != nil {
		return err
	}

	u := d.newUpdate()
	for _, s := range slots {
		u.charge(s, -1)
		if s.moved = m.moved[s.id]; s.moved != 0 {
			u.charge(s, +1)
		} else {
			s.refs = 0
		}
	}
	if left := d.usage[from].live; left != 0 {
		return fmt.Errorf("%w: the index lacks %d live bytes of %s: %s", ErrDamaged, left, d.log.Where(from), remedy)
	}
	u.setPages(pages)
	return u.commit(append(changes, m.lists...))
}

// pagesOf reads the pages that may have bodies in the positions [from, to), and
// returns with them the changes that delete the lists of those moved there.
func (d *Disk) pagesOf(from, to Position) (map[uint64]page, []change, error) {
	pages := map[uint64]page{}
	var changes []change
	err := scan(d.kv, Key(keyMoved, uint64(from)), Key(keyMoved, uint64(to)), func(key []byte, in *Decoder) bool {
		for in.More() {
			pages[in.Uint()] = nil
		}
		changes = append(changes, change{key: slices.Clone(key)})
		return true
	})
	first, last := pageOf(MessageID(uint64(from)+d.idBase)), pageOf(MessageID(uint64(to)+d.idBase))
	for n := range pages {
		if err == nil && (n < first || n > last) {
			pages[n], err = d.index.read(n, nil)
		}
	}
	err = cmp.Or(err, scan(d.kv, Key(keyPage, first), Key(keyPage, last+1), func(key []byte, in *Decoder) bool {
		pages[keyUint(key, 0)] = decodePage(in, nil)
		return true
	}))
	maps.DeleteFunc(pages, func(_ uint64, p page) bool { return len(p) == 0 })
	return pages, changes, err
}
