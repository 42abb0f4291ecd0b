package store

import (
	"encoding/binary"
	"fmt"
)

// The store's own keys in the KV. Numbers in keys take 8 bytes, big-endian.
//
//	'p'                | format | checkpoint position | id base |
//	'q' queue end      a chunk of a queue, named for the position after it
//	'x' queue to       | from |: chunks that end in (from, to] await collection
//	'i' page           a page of the message index
//	'l' segment        | live bytes | those that expire | when the last does |
//	'f' position       | page … | of the bodies that were moved to there
//	'b' id             the body of a retained message
//	'B' id             nothing: it lists that body, for a start that reads none of them
const (
	keyHead    = 'p'
	keyChunk   = 'q'
	keyGarbage = 'x'
	keyPage    = 'i'
	keySegment = 'l'
	keyMoved   = 'f'

	keyRetainedBody = 'b'
	keyRetainedID   = 'B'

	keyEnd = 0xFF // above every key
)

// A store is in the first format until its index has a page that needs the second.
const (
	firstFormat = 1
	format      = 2
)

// Key returns the key of a numbered thing of the given kind.
func Key(kind byte, numbers ...uint64) []byte {
	key := append(make([]byte, 0, 1+8*len(numbers)), kind)
	for _, n := range numbers {
		key = binary.BigEndian.AppendUint64(key, n)
	}
	return key
}

func chunkKey(queue, end uint64) []byte { return Key(keyChunk, queue, end) }

// keyUint returns number i of a key, or zero if it has none.
func keyUint(key []byte, i int) uint64 {
	if len(key) < 9+8*i {
		return 0
	}
	return binary.BigEndian.Uint64(key[1+8*i:])
}

// scan decodes the values of a range of keys, until decode returns false.
func scan(kv Reader, from, to []byte, decode func(key []byte, d *Decoder) bool) error {
	var malformed error
	var d Decoder
	err := kv.Scan(from, to, func(key, value []byte) bool {
		d = NewDecoder(value)
		more := decode(key, &d)
		if d.Err() != nil || d.More() {
			malformed = fmt.Errorf("key %q: %w", key, ErrMalformed)
		}
		return more && malformed == nil
	})
	if err != nil {
		return err
	}
	return malformed
}

// Scan decodes each value of a kind. name is the rest of its key.
func Scan(kv Reader, kind byte, decode func(name []byte, d *Decoder)) error {
	return scan(kv, Key(kind), Key(kind+1), func(key []byte, d *Decoder) bool {
		decode(key[1:], d)
		return true
	})
}

// ScanNumbered is [Scan] for the keys that [Key] makes of one number.
func ScanNumbered(kv Reader, kind byte, decode func(id uint64, d *Decoder)) error {
	return scan(kv, Key(kind), Key(kind+1), func(key []byte, d *Decoder) bool {
		if len(key) != 9 {
			d.Fail()
			return false
		}
		decode(keyUint(key, 0), d)
		return true
	})
}
