package store

import (
	"cmp"
	"fmt"

	"github.com/holdfast-mqtt/holdfast/internal/base/clock"
)

// StoredBody is a body as the index knows it.
type StoredBody struct {
	ID      MessageID
	Refs    int64
	Expires clock.Time // when it may be dropped whatever holds it; zero for never
	Blob    []byte
}

// Sink takes the contents of a store, apart from where anything is kept: its
// pairs, and then its bodies in order of id. It borrows its arguments.
type Sink interface {
	Pair(key, value []byte) error
	Body(StoredBody) error
}

// placement reports whether a key says where bodies are, and so is meaningless
// beside another log.
func placement(key []byte) bool {
	return len(key) == 0 || key[0] == keyHead || key[0] == keyPage || key[0] == keySegment || key[0] == keyMoved
}

// Image is a [Disk] as of one checkpoint. The Disk works on, but gives no room
// back until the image is closed.
type Image struct {
	// NextID is above the id of every body.
	NextID MessageID
	// Size is about the number of bytes that Export yields.
	Size int64

	disk           *Disk
	kv             Reader
	release, unpin func()
}

// Image returns the last checkpoint written.
func (d *Disk) Image() (*Image, error) {
	// In this order: a segment that went before the pin is in no later snapshot.
	m := &Image{disk: d, unpin: d.Pin(), Size: d.kv.Size()}
	var err error
	if m.kv, m.release, err = d.kv.Snapshot(); err != nil {
		m.unpin()
		return nil, err
	}
	err = cmp.Or(
		Scan(m.kv, keyHead, func(_ []byte, in *Decoder) {
			in.Uint()
			m.NextID = MessageID(in.Uint() + in.Uint())
		}),
		ScanNumbered(m.kv, keySegment, func(_ uint64, in *Decoder) {
			m.Size += int64(in.Uint())
			in.skip(in.Len())
		}))
	if err != nil {
		m.Close()
		return nil, err
	}
	return m, nil
}

// Close lets the Disk give back room again.
func (m *Image) Close() {
	m.release()
	m.unpin()
}

// Export sends the image to a sink. It fails at a body that is damaged.
func (m *Image) Export(to Sink) error {
	if err := exportPairs(m.kv, nil, Key(keyEnd), to, placement); err != nil {
		return err
	}
	return m.disk.eachBody(m.kv, func(s *slot, blob []byte) error {
		if blob == nil {
			m.disk.suspect(s)
			return fmt.Errorf("%w: the message at %s is missing or fails its checksum: stop the broker and run holdfast data repair",
				ErrDamaged, m.disk.log.Where(m.disk.position(s)))
		}
		return to.Body(StoredBody{s.id, s.refs, s.expires, blob})
	})
}

func exportPairs(kv Reader, from, end []byte, to Sink, skip func(key []byte) bool) (failed error) {
	err := kv.Scan(from, end, func(key, value []byte) bool {
		if !skip(key) {
			failed = to.Pair(key, value)
		}
		return failed == nil
	})
	return cmp.Or(failed, err)
}

// eachBody visits the bodies in the index of kv, in order of id. The blob is
// borrowed, and nil if it is missing or damaged.
func (d *Disk) eachBody(kv Reader, visit func(s *slot, blob []byte) error) (failed error) {
	var p page
	err := scan(kv, Key(keyPage), Key(keyPage+1), func(_ []byte, in *Decoder) bool {
		if p = decodePage(in, p[:0]); in.Err() != nil {
			return false
		}
		failed = d.readSlots(p.slots(), func(s *slot, blob []byte, whole bool) error {
			if !whole {
				blob = nil
			}
			return visit(s, blob)
		})
		return failed == nil
	})
	return cmp.Or(failed, err)
}
