package repair

import (
	"bytes"
	"maps"
	"slices"

	"github.com/holdfast-mqtt/holdfast/internal/storage/store"
)

// overlay is a KV whose updates stay in memory, over one that is only read. It
// lets recovery run as it does in a broker while the disk stays as it is.
type overlay struct {
	store.KV
	changes map[string][]byte // nil for a key that is deleted
	keys    []string          // of changes, sorted
}

func (o *overlay) Set(key, value []byte) { o.changes[string(key)] = append([]byte{}, value...) }
func (o *overlay) Delete(key []byte)     { o.changes[string(key)] = nil }

func (o *overlay) Update(fill func(store.Writer)) error {
	fill(o)
	o.keys = slices.Sorted(maps.Keys(o.changes))
	return nil
}

func (o *overlay) Scan(from, to []byte, visit func(key, value []byte) bool) error {
	i, _ := slices.BinarySearch(o.keys, string(from))
	more := true
	changedBefore := func(limit []byte) {
		for ; more && i < len(o.keys) && o.keys[i] < string(limit); i++ {
			if value := o.changes[o.keys[i]]; value != nil {
				more = visit([]byte(o.keys[i]), value)
			}
		}
	}
	err := o.KV.Scan(from, to, func(key, value []byte) bool {
		if changedBefore(key); more && (i == len(o.keys) || !bytes.Equal([]byte(o.keys[i]), key)) {
			more = visit(key, value)
		}
		return more
	})
	if err == nil {
		changedBefore(to)
	}
	return err
}

// unsynced is a log that is only read, and so has nothing to sync.
type unsynced struct{ store.Log }

func (unsynced) Sync() error { return nil }
