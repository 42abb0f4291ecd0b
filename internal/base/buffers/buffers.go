// Package buffers lends byte slices to those who need one only for a moment, but often. A
// new one would have to be cleared, paged in and collected, which for a large message costs
// more than copying it does. What is not borrowed again, the collector frees.
//
// It is safe for concurrent use.
package buffers

import (
	"math/bits"
	"sync"
	"unsafe"
)

// Capacities from Least to Most that are powers of two are lent.
const (
	Least = 8 << 10
	Most  = 1 << mostBits

	mostBits = 24
)

// pools hold the first bytes of slices, by the logarithm of their capacity.
var pools [mostBits + 1]sync.Pool

// Get returns an empty slice with room for size bytes, and for less than twice that.
func Get(size int) []byte {
	if size <= Least/2 || size > Most {
		return make([]byte, 0, size)
	}
	class := bits.Len(uint(size - 1))
	if first, ok := pools[class].Get().(*byte); ok {
		return unsafe.Slice(first, 1<<class)[:0]
	}
	return make([]byte, 0, 1<<class)
}

// Put gives up a slice, from Get or not. Nothing may use its memory afterwards.
func Put(b []byte) {
	if size := cap(b); Least <= size && size <= Most && size&(size-1) == 0 {
		pools[bits.Len(uint(size-1))].Put(unsafe.SliceData(b))
	}
}

// Append is the built-in append, except that it gives up b if data does not fit.
func Append(b, data []byte) []byte {
	need := len(b) + len(data)
	if need <= cap(b) || need <= Least/2 || need > Most {
		return append(b, data...)
	}
	larger := append(append(Get(need), b...), data...)
	Put(b)
	return larger
}
