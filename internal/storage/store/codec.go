package store

import (
	"encoding/binary"
	"errors"
)

// Everything stored is built from two kinds of field: a number, as an unsigned
// LEB128 varint, and bytes, as their length and then themselves.

// AppendUint appends numbers.
func AppendUint(dst []byte, values ...uint64) []byte {
	for _, v := range values {
		dst = binary.AppendUvarint(dst, v)
	}
	return dst
}

// AppendBytes appends a string of bytes.
func AppendBytes[T ~string | ~[]byte](dst []byte, b T) []byte {
	return append(binary.AppendUvarint(dst, uint64(len(b))), b...)
}

// Bit returns the number that stands for a flag.
func Bit(set bool) uint64 {
	if set {
		return 1
	}
	return 0
}

// PackQoS returns the number that stands for a QoS and a retain flag.
func PackQoS(qos byte, retain bool) uint64 { return uint64(qos)<<1 | Bit(retain) }

// ErrMalformed reports stored bytes that passed their checksum but do not decode.
var ErrMalformed = errors.New("stored value is malformed")

// Decoder reads fields. After its first error it yields zero values, so that a
// caller checks once, at the end.
type Decoder struct {
	b      []byte
	at     int // moving this is cheaper than cutting b
	failed bool
}

// NewDecoder returns a Decoder that borrows b.
func NewDecoder(b []byte) Decoder { return Decoder{b: b} }

// More reports whether bytes remain.
func (d *Decoder) More() bool { return d.at < len(d.b) }

// Len returns the number of bytes that remain.
func (d *Decoder) Len() int { return len(d.b) - d.at }

func (d *Decoder) skip(n int) {
	if n > d.Len() {
		d.Fail()
		return
	}
	d.at += n
}

// Peek returns all that remains, without reading it.
func (d *Decoder) Peek() []byte { return d.b[d.at:] }

// Rest reads all that remains, which it borrows from the input.
func (d *Decoder) Rest() []byte {
	rest := d.Peek()
	d.b, d.at = nil, 0
	return rest
}

// Err returns [ErrMalformed] if a field could not be read.
func (d *Decoder) Err() error {
	if d.failed {
		return ErrMalformed
	}
	return nil
}

// Fail marks the input as malformed.
func (d *Decoder) Fail() { *d = Decoder{failed: true} }

// Uint reads a number.
func (d *Decoder) Uint() uint64 {
	b, at := d.b, d.at
	if at < len(b) && b[at] < 0x80 { // as most are
		d.at++
		return uint64(b[at])
	}
	v, n := binary.Uvarint(b[at:])
	if n <= 0 {
		d.Fail()
		return 0
	}
	d.at += n
	return v
}

// SkipUints passes some numbers.
func (d *Decoder) SkipUints(n int) {
	b, at := d.b, d.at
	for ; n > 0 && at < len(b); at++ {
		n -= int(^b[at] >> 7)
	}
	d.at = at
	if n > 0 {
		d.Fail()
	}
}

// SkipBytes passes some strings of bytes.
func (d *Decoder) SkipBytes(n int) {
	for range n {
		if b, at := d.b, d.at; at < len(b) && b[at] < 0x80 { // as most are
			d.skip(1 + int(b[at]))
		} else {
			d.skip(d.Count())
		}
	}
}

// Take reads a number below 128 if that is the next, and reports whether it was.
func (d *Decoder) Take(number byte) bool {
	next := d.More() && d.b[d.at] == number
	if next {
		d.at++
	}
	return next
}

// int reads a number that may be negative, as binary.AppendVarint wrote it.
func (d *Decoder) int() int64 {
	v := d.Uint()
	return int64(v>>1) ^ -int64(v&1)
}

// Bool reads a flag.
func (d *Decoder) Bool() bool { return d.Uint() != 0 }

// QoS reads what [PackQoS] made.
func (d *Decoder) QoS() (qos byte, retain bool) { return d.UnpackQoS(d.Uint()) }

// UnpackQoS is QoS for a number that has been read.
func (d *Decoder) UnpackQoS(v uint64) (qos byte, retain bool) {
	if v>>1 > 2 {
		d.Fail()
	}
	return byte(v >> 1), v&1 != 0
}

// Count reads the length of a list whose items take a byte or more each.
func (d *Decoder) Count() int {
	n := d.Uint()
	if n > uint64(d.Len()) {
		d.Fail()
		return 0
	}
	return int(n)
}

// Bytes reads a string of bytes, which borrows from the input.
func (d *Decoder) Bytes() []byte {
	n := d.Count()
	from := d.at
	d.at += n
	return d.b[from:d.at:d.at]
}

// Text reads a string of bytes and copies it.
func (d *Decoder) Text() string { return string(d.Bytes()) }
