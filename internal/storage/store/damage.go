package store

import (
	"errors"
	"fmt"
	"maps"
	"slices"
	"sync"
	"syscall"
	"time"

	"github.com/holdfast-mqtt/holdfast/internal/base/clock"
)

// The errors for a body that is damaged.
var (
	// ErrMending says that another node may have it whole.
	ErrMending = errors.New("the message is damaged on this node, which is fetching it from another")
	// ErrLost says that none has. It is an [ErrDamaged] that concerns nothing else in the store.
	ErrLost = fmt.Errorf("%w: a message is missing or fails its checksum", ErrDamaged)
)

// MaxSuspects is how many bodies that failed to be read are remembered. A scrub finds the rest.
const MaxSuspects = 1 << 16

// suspects are the bodies that a read has failed on, until they are examined.
type suspects struct {
	mu  sync.Mutex
	ids map[MessageID]struct{}
}

func (s *suspects) add(id MessageID) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.ids == nil {
		s.ids = map[MessageID]struct{}{}
	}
	if len(s.ids) < MaxSuspects {
		s.ids[id] = struct{}{}
	}
}

// TakeSuspects returns, in order, the bodies that any read has failed on since the last call.
func (d *Disk) TakeSuspects() []MessageID {
	s := &d.suspects
	s.mu.Lock()
	defer s.mu.Unlock()
	ids := slices.Sorted(maps.Keys(s.ids))
	s.ids = nil
	return ids
}

// AwaitMending says that the node has peers, so that a damaged body is not lost until
// [Disk.GiveUp] says so. It comes before any read.
func (d *Disk) AwaitMending() { d.hasPeers = true }

// Doubt takes the error of a read that had a right to succeed. If that shows damage to the KV,
// a node that has peers stops, to be refilled. The error is then [ErrMending], so that the
// reader waits, and gives up nothing that the peers still have.
func (d *Disk) Doubt(err error) error {
	if !d.hasPeers || errors.Is(err, ErrLost) || !errors.Is(err, ErrDamaged) && !errors.Is(err, ErrMalformed) {
		return err
	}
	d.Fail(err)
	return ErrMending
}

// setBack is more than a crash can set broker time back by.
const setBack = 10 * time.Minute

// Lacks takes the [ErrGone] of an entry that is known to be queued still, and returns what that
// amounts to. Unless the body may have expired, a node with peers has lost part of its index.
func (d *Disk) Lacks(e *Entry) error {
	reclaimed := clock.Time(d.reclaimed.Load())
	if !d.hasPeers || e.ID == 0 || e.Expires != 0 && (reclaimed == 0 || e.Expires <= reclaimed.Add(setBack)) {
		return ErrGone
	}
	return d.Doubt(fmt.Errorf("%w: the index lacks the queued message %d", ErrDamaged, e.ID))
}

// Indexed reports whether a checkpoint has passed a body.
func (d *Disk) Indexed(id MessageID) bool { return id < d.indexed() }

// isDamage tells a read that failed because of what is stored, from one that may work again.
func isDamage(err error) bool { return errors.Is(err, ErrMissing) || errors.Is(err, syscall.EIO) }

func (d *Disk) suspect(s *slot) {
	if !s.lost {
		d.suspects.add(s.id)
	}
}

// damaged notes that a body cannot be read, and returns the error for that.
func (d *Disk) damaged(s *slot) error {
	where := d.log.Where(d.position(s))
	d.suspect(s)
	switch {
	case !d.hasPeers:
		return fmt.Errorf("%w, at %s: %s", ErrLost, where, remedy)
	case s.lost:
		return fmt.Errorf("%w, at %s, and no other node has it", ErrLost, where)
	}
	return fmt.Errorf("%w (%s)", ErrMending, where)
}

// readSlots calls visit for the body of each slot, in order. The blob is borrowed. It is
// whatever could be read, and is nil if nothing could.
func (d *Disk) readSlots(slots []*slot, visit func(s *slot, blob []byte, whole bool) error) (failed error) {
	extents := make([]extent, len(slots))
	for i, s := range slots {
		extents[i] = extent{d.position(s), s.Length, i}
	}
	d.readBlobs(extents, func(x extent, blob []byte, err error) {
		s := slots[x.tag]
		switch {
		case failed != nil:
		case err == nil:
			failed = visit(s, blob, s.holds(blob, new(Body)))
		case isDamage(err):
			failed = visit(s, nil, false)
		default:
			failed = err
		}
	})
	return failed
}

// holds checks and decodes a blob. One that is whole may still be another body's, if the
// disk put a write in the wrong place.
func (s *slot) holds(blob []byte, body *Body) bool {
	return body.openBlob(blob) && (!s.known() || fingerprint(body.At, blob) == s.Fingerprint)
}

// slotsOf reads the pages of some bodies, and returns the slots of those that are still in
// the index, which point into the pages.
func (d *Disk) slotsOf(ids []MessageID) (pages map[uint64]page, slots []*slot, err error) {
	pages = map[uint64]page{}
	for _, id := range ids {
		n := pageOf(id)
		p, read := pages[n]
		if !read {
			if p, err = d.index.read(n, nil); err != nil {
				return nil, nil, err
			}
			pages[n] = p
		}
		if at, ok := p.find(id); ok {
			slots = append(slots, &p[at])
		}
	}
	return pages, slots, nil
}

// Lost returns the indexes of the entries whose bodies have been given up. One that has expired is
// no loss: compaction may drop it at any time, and on the other nodes may have done so.
func (d *Disk) Lost(entries []Entry, now clock.Time) (lost []int, err error) {
	ids := make([]MessageID, len(entries))
	for i := range entries {
		ids[i] = entries[i].ID
	}
	pages, _, err := d.slotsOf(ids)
	for i, id := range ids {
		p := pages[pageOf(id)]
		if at, ok := p.find(id); ok && p[at].lost && !expired(p[at].expires, now) {
			lost = append(lost, i)
		}
	}
	return lost, err
}
