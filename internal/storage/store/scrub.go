package store

import (
	"bytes"
	"errors"
	"maps"
	"slices"
)

// Scrub is one pass over all that a [Disk] stores: every key, and every body in the index.
// It has the same one caller at a time as [Disk.Write].
type Scrub struct {
	// Read is the bytes that it has checked, of about Total.
	Read, Total int64
	Done        bool

	disk *Disk
	next []byte // the key to go on from

	// badBlock is damage among the bodies of retained messages. It ends the pass once all else is read.
	badBlock error
}

// Scrub begins a pass.
func (d *Disk) Scrub() *Scrub { return &Scrub{disk: d, Total: d.liveBytes() + d.kv.Size()} }

// Findings is what one step of a scrub has found.
type Findings struct {
	Damage []Damage
	// Fingerprinted says that it has met bodies that could not have been mended until now.
	Fingerprinted bool
}

// Step checks about some bytes more.
func (s *Scrub) Step(size int64) (found Findings, err error) {
	pages, err := s.readKeys(s.Read + size)
	if err != nil {
		return found, err
	}
	d := s.disk
	var slots []*slot
	for _, n := range slices.Sorted(maps.Keys(pages)) {
		slots = append(slots, pages[n].slots()...)
	}
	amended := map[uint64]page{}
	err = d.readSlots(slots, func(body *slot, blob []byte, whole bool) error {
		unnamed := !body.known() && d.fingerprints.Load()
		if !whole {
			found.Damage = append(found.Damage, body.damage(blob))
		} else if unnamed || body.lost {
			body.Fingerprint, _ = FingerprintOf(blob)
			body.lost, found.Fingerprinted = false, found.Fingerprinted || unnamed
			amended[pageOf(body.id)] = pages[pageOf(body.id)]
		}
		return nil
	})
	if err != nil || len(amended) == 0 {
		return found, err
	}
	u := d.newUpdate()
	u.setPages(amended)
	return found, u.commit(nil)
}

// readKeys goes on until a total has been read, counting the bodies of the pages that it returns.
func (s *Scrub) readKeys(until int64) (map[uint64]page, error) {
	if bytes.Equal(s.next, Key(keyEnd)) {
		return nil, s.badBlock
	}
	pages := map[uint64]page{}
	for _, part := range []struct {
		kv  Reader
		end byte
	}{
		{kv: s.disk.kv, end: keyRetainedBody},
		{kv: s.disk.retained.reader(), end: keyRetainedBody + 1},
		{kv: s.disk.kv, end: keyEnd},
	} {
		end := Key(part.end)
		if bytes.Compare(s.next, end) >= 0 {
			continue
		}
		paused, err := s.readPart(part.kv, end, until, pages)
		if errors.Is(err, ErrBadBlock) {
			s.badBlock = err
		} else if paused || err != nil {
			return pages, err
		}
		s.next = end
	}
	s.Done = s.badBlock == nil
	return pages, nil
}

// readPart is readKeys for those before end. It reports whether it reached the total first.
func (s *Scrub) readPart(kv Reader, end []byte, until int64, pages map[uint64]page) (paused bool, err error) {
	err = scan(kv, s.next, end, func(key []byte, in *Decoder) bool {
		s.Read += int64(len(key) + in.Len())
		switch key[0] {
		case keyPage:
			p := decodePage(in, nil)
			pages[keyUint(key, 0)] = p
			for i := range p {
				s.Read += int64(p[i].Length)
			}
		case keyChunk:
			decodeChunk(in, keyUint(key, 1), func(uint64, *Entry) {})
		default:
			in.Rest()
		}
		if s.Read >= until {
			s.next, paused = append(slices.Clone(key), 0), true
		}
		return !paused
	})
	s.Total = max(s.Total, s.Read)
	return paused, err
}

// Rechecker is a [Log] whose files can be deleted under it.
type Rechecker interface {
	// Recheck makes reads fail where a file has gone, and reports whether one has that a
	// replay from a position would need. The next batch then begins a new file.
	Recheck(from Position) (lacking bool)
}

// Recheck reports whether a restart would fail for lack of a file. A batch and a checkpoint
// mend that.
func (d *Disk) Recheck() (lacking bool) {
	log, ok := d.log.(Rechecker)
	return ok && log.Recheck(d.Saved())
}

// LacksSegment reports whether the index has bodies in a segment that is not in the log.
func (d *Disk) LacksSegment() bool { return len(d.newUpdate().bases) > len(d.log.Segments()) }
