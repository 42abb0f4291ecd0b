package mend

import "github.com/holdfast-mqtt/holdfast/internal/storage/store"

// inFormer marks the places that are in the former index, which is searched after the present one.
const inFormer = 1 << 63

// KeepFormer has the bodies that a store has now be lent, whatever becomes of them, until the
// node is no longer copying or is short of room. No room is given back meanwhile.
func (p *Peers) KeepFormer(disk *store.Disk) {
	p.mu.Lock()
	defer p.mu.Unlock()
	p.view.Copying = true
	if p.former == nil {
		p.former, _ = disk.Image() // a store that cannot be read has nothing to lend
	}
}

// formerIndex returns what KeepFormer has kept, or nil if it is kept no longer.
func (p *Peers) formerIndex(hasRoom bool) *store.Image {
	p.mu.Lock()
	defer p.mu.Unlock()
	if p.former != nil && (!p.view.Copying || !hasRoom) {
		p.former.Close()
		p.former = nil
	}
	return p.former
}

// lend answers the members that have asked for bodies.
func (m *Mender) lend() error {
	free, reserve := m.opts.Local.Room()
	former := m.opts.Peers.formerIndex(free > reserve)
	for _, r := range m.opts.Peers.takeAsks() {
		asked, a := r.message, answer{serial: r.message.serial}
		if asked.from == 0 { // what the index lacks would pass for what the node lacks
			if err := m.opts.Local.Checkpoint(); err != nil {
				return err
			}
		}
		err := m.opts.Local.Tend(func() (err error) {
			a.blobs, a.next, err = m.find(asked, former)
			return passing(err)
		})
		if err != nil {
			return err
		}
		m.opts.Peers.send(r.from, a.encode())
	}
	return nil
}

func (m *Mender) find(a *ask, former *store.Image) (blobs [][]byte, next uint64, err error) {
	switch {
	case a.from&inFormer == 0:
		blobs, next, err = m.opts.Disk.Search(a.from, a.wanted)
		if next == 0 && former != nil {
			next = inFormer
		}
	case former != nil:
		blobs, next, err = former.Search(a.from&^inFormer, a.wanted)
		if next != 0 {
			next |= inFormer
		}
	}
	return blobs, next, err
}
