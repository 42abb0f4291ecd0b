package store

import (
	"bytes"
	"fmt"
	"maps"
	"slices"
)

// The methods in this file change the index, or need it to stand still. They have the same
// one caller at a time as [Disk.Write].

// Damage is a body that cannot be read.
type Damage struct {
	ID MessageID
	// Fingerprint is what the index has. If that is none it is Guessed from the damaged bytes.
	Fingerprint Fingerprint
	Guessed     bool
	Lost        bool // it has been given up
}

// Where names the place of a body, as an operator would look for it.
func (d *Disk) Where(id MessageID) string {
	s := &slot{id: id}
	if _, slots, _ := d.slotsOf([]MessageID{id}); len(slots) > 0 { // otherwise it has not been moved
		s = slots[0]
	}
	return d.log.Where(d.position(s))
}

// Examine reads some indexed bodies again, and returns those that are still stored, and damaged.
func (d *Disk) Examine(ids []MessageID) (damage []Damage, err error) {
	_, slots, err := d.slotsOf(ids)
	if err != nil {
		return nil, err
	}
	err = d.readSlots(slots, func(s *slot, blob []byte, whole bool) error {
		if !whole {
			damage = append(damage, s.damage(blob))
		}
		return nil
	})
	return damage, err
}

func (s *slot) damage(blob []byte) Damage {
	damage := Damage{ID: s.id, Fingerprint: s.Fingerprint, Guessed: !s.known(), Lost: s.lost}
	if damage.Guessed && blob != nil {
		damage.Fingerprint, _ = FingerprintOf(blob)
	}
	return damage
}

// Mend stores whole blobs in place of damaged ones, as if compaction had moved them. It
// returns how many of those bodies were still stored. Its errors are those of [Disk.Reclaim].
func (d *Disk) Mend(blobs map[MessageID][]byte, appendBatch func([]byte) (Position, error)) (mended int, err error) {
	pages, slots, err := d.slotsOf(slices.Sorted(maps.Keys(blobs)))
	if err != nil {
		return 0, err
	}
	m := newMover(appendBatch)
	for _, s := range slots {
		if blob := blobs[s.id]; len(blob) == int(s.Length) && s.holds(blob, new(Body)) {
			m.add(s, blob)
		}
	}
	if err := m.finish(); err != nil {
		return 0, fmt.Errorf("%w: %w", ErrPostponed, err)
	}
	if err := d.log.Sync(); err != nil {
		return 0, err
	}
	u := d.newUpdate()
	for _, s := range slots {
		if to := m.moved[s.id]; to != 0 {
			u.charge(s, -1)
			s.moved, s.lost = to, false
			u.charge(s, +1)
		}
	}
	u.setPages(pages)
	return len(m.moved), u.commit(m.lists)
}

// GiveUp notes that no node has some damaged bodies. They are still read, in case the disk
// recovers, and can still be mended.
func (d *Disk) GiveUp(ids []MessageID) error {
	pages, slots, err := d.slotsOf(ids)
	if err != nil {
		return err
	}
	for _, s := range slots {
		s.lost = true
	}
	u := d.newUpdate()
	u.setPages(pages)
	return u.commit(nil)
}

// One Search reads about this much of the index, and returns about this much.
const (
	searchBytes = 1 << 20
	foundBytes  = 1 << 20
)

// Search looks through the index, from a place on, for whole bodies with some fingerprints.
// It returns the blobs of a few, and the place to go on from, which is zero at the end.
// The beginning is zero too.
func (d *Disk) Search(from uint64, wanted []Fingerprint) (blobs [][]byte, next uint64, err error) {
	return d.search(d.kv, from, wanted)
}

// Search is [Disk.Search], among the bodies that the store had then.
func (m *Image) Search(from uint64, wanted []Fingerprint) (blobs [][]byte, next uint64, err error) {
	return m.disk.search(m.kv, from, wanted)
}

func (d *Disk) search(kv Reader, from uint64, wanted []Fingerprint) (blobs [][]byte, next uint64, err error) {
	prints, lengths := map[Fingerprint]bool{}, map[uint32]bool{}
	for _, f := range wanted {
		prints[f], lengths[f.Length] = true, true
	}
	var candidates []*slot
	var p page
	scanned, size := 0, 0
	err = scan(kv, Key(keyPage, from), Key(keyPage+1), func(key []byte, in *Decoder) bool {
		scanned += in.Len()
		p = decodePage(in, p[:0])
		for _, s := range p {
			if prints[s.Fingerprint] || !s.known() && lengths[s.Length] {
				candidates, size = append(candidates, &s), size+int(s.Length)
			}
		}
		if scanned >= searchBytes || size >= foundBytes {
			next = keyUint(key, 0) + 1
		}
		return next == 0
	})
	if err != nil {
		return nil, 0, err
	}
	err = d.readSlots(candidates, func(s *slot, blob []byte, whole bool) error {
		if !whole {
			d.suspect(s) // so that it is mended here too
		} else if f, _ := FingerprintOf(blob); prints[f] {
			blobs, prints[f] = append(blobs, bytes.Clone(blob)), false
		}
		return nil
	})
	return blobs, next, err
}
