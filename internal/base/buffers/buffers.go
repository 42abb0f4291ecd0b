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

// Capacities above Least and up to Most are lent, in eight steps to each doubling.
const (
	Least = 1 << leastBits
	Most  = 1 << mostBits

	leastBits, mostBits = 12, 20
	stepBits            = 3
)

// pools hold the first bytes of slices, by class.
var pools [(mostBits - leastBits) << stepBits]sync.Pool

// classOf returns the class that a size falls in and its capacity, unless such sizes are not lent.
func classOf(size int) (class, capacity int, lent bool) {
	if size <= Least || size > Most {
		return 0, 0, false
	}
	power := bits.Len(uint(size-1)) - 1 // 1<<power < size <= 2<<power
	step := (size - 1 - 1<<power) >> (power - stepBits)
	return (power-leastBits)<<stepBits + step, 1<<power + (step+1)<<(power-stepBits), true
}

// Get returns an empty slice with room for size bytes, and for at most an eighth more.
func Get(size int) []byte {
	class, capacity, lent := classOf(size)
	if !lent {
		return make([]byte, 0, size)
	}
	if first, ok := pools[class].Get().(*byte); ok {
		return unsafe.Slice(first, capacity)[:0]
	}
	return make([]byte, 0, capacity)
}

// Put gives up a slice, from Get or not. Nothing may use its memory afterwards.
func Put(b []byte) {
	if class, capacity, lent := classOf(cap(b)); lent && capacity == cap(b) {
		pools[class].Put(unsafe.SliceData(b))
	}
}

// Move copies b into a slice from Get, and gives b up.
func Move(b []byte, size int) []byte {
	moved := append(Get(size), b...)
	Put(b)
	return moved
}
