package store

import (
	"cmp"
	"encoding/binary"
	"slices"

	"github.com/holdfast-mqtt/holdfast/internal/base/clock"
)

// Fingerprint names a body by what it is, where a [MessageID] names it by where it was
// logged. It is the same on every node that has the body. Two bodies share one only if they
// were published in the same millisecond, and have the same length and checksum.
type Fingerprint struct {
	At          clock.Time
	Length, Sum uint32 // of its blob
}

// known is false for a body that was indexed before the node kept fingerprints.
func (f Fingerprint) known() bool { return f.At != 0 || f.Sum != 0 }

// FingerprintOf returns the fingerprint that a blob claims, and whether the blob is whole.
func FingerprintOf(blob []byte) (_ Fingerprint, whole bool) {
	if len(blob) < checksumLen {
		return Fingerprint{}, false
	}
	d := NewDecoder(blob)
	d.Uint() // the QoS
	var body Body
	return fingerprint(clock.Time(d.Uint()), blob), body.openBlob(blob)
}

func fingerprint(at clock.Time, blob []byte) Fingerprint {
	return Fingerprint{At: at, Length: uint32(len(blob)), Sum: binary.LittleEndian.Uint32(blob[len(blob)-checksumLen:])}
}

// Append encodes a fingerprint that follows another.
//
//	| at, less the one before | length | sum:4 |
func (f Fingerprint) Append(dst []byte, prev Fingerprint) []byte {
	dst = AppendUint(binary.AppendVarint(dst, int64(f.At-prev.At)), uint64(f.Length))
	return binary.LittleEndian.AppendUint32(dst, f.Sum)
}

// DecodeFingerprint reads what [Fingerprint.Append] wrote.
func DecodeFingerprint(d *Decoder, prev Fingerprint) Fingerprint {
	f := Fingerprint{At: prev.At + clock.Time(d.int()), Length: uint32(d.Uint())}
	if sum := d.Peek(); len(sum) >= checksumLen {
		f.Sum = binary.LittleEndian.Uint32(sum)
	}
	d.skip(checksumLen)
	return f
}

// KeepFingerprints has the index hold the fingerprint of each body from now on, which takes
// format 2. A [Scrub] adds those of older bodies. Only a node with peers has a use for them.
func (d *Disk) KeepFingerprints() { d.fingerprints.Store(true) }

// located is the fingerprint of a body that is yet to be indexed.
type located struct {
	id MessageID
	Fingerprint
}

// locatedBodies is in the order that they were applied, until it is sorted.
type locatedBodies []located

func (l locatedBodies) sort() {
	slices.SortFunc(l, func(a, b located) int { return cmp.Compare(a.id, b.id) })
}

// take returns the fingerprint of a body if it has one, and drops the bodies before it.
func (l *locatedBodies) take(id MessageID) Fingerprint {
	for len(*l) > 0 && (*l)[0].id < id {
		*l = (*l)[1:]
	}
	if len(*l) > 0 && (*l)[0].id == id {
		return (*l)[0].Fingerprint
	}
	return Fingerprint{}
}
