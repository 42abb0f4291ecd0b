// Package deque is a double-ended queue on a ring that grows and shrinks with
// its contents. It has one caller at a time.
package deque

import "math/bits"

// Keep is the capacity below which a ring does not shrink, so that a queue in
// steady use allocates nothing.
const Keep = 1024

// Deque is a sequence with cheap access to both ends. The zero Deque is empty.
type Deque[T any] struct {
	ring []T // its length is a power of two
	// Each session and connection has several, so these share a word. head may wrap.
	head, n int32
}

// Len returns the number of elements.
func (d *Deque[T]) Len() int { return int(d.n) }

// Cap returns the number of elements that it has memory for.
func (d *Deque[T]) Cap() int { return len(d.ring) }

// At returns the element i places from the front. The pointer is valid until
// the next change.
func (d *Deque[T]) At(i int) *T { return &d.ring[(int(d.head)+i)&(len(d.ring)-1)] }

// PushBack adds an element at the back.
func (d *Deque[T]) PushBack(v T) {
	if d.Len() == len(d.ring) {
		d.resize(max(2*d.Len(), 1))
	}
	*d.At(d.Len()) = v
	d.n++
}

// PushFront adds an element at the front.
func (d *Deque[T]) PushFront(v T) {
	if d.Len() == len(d.ring) {
		d.resize(max(2*d.Len(), 1))
	}
	d.head--
	d.n++
	*d.At(0) = v
}

// PopFront removes and returns the first element, which must exist.
func (d *Deque[T]) PopFront() T {
	var zero T
	first := d.At(0)
	v := *first
	*first = zero
	d.head++
	d.n--
	if len(d.ring) > Keep && d.Len() < len(d.ring)/4 {
		d.resize(len(d.ring) / 2)
	}
	return v
}

// Discard removes the first n elements. Unless that leaves none, it keeps a ring that was
// well used, for a queue that is about to fill it again.
func (d *Deque[T]) Discard(n int) {
	wellUsed := d.Len() > len(d.ring)/4
	if n == d.Len() {
		*d = Deque[T]{}
		return
	}
	var zero T
	for i := range n {
		*d.At(i) = zero
	}
	d.head += int32(n)
	d.n -= int32(n)
	if !wellUsed {
		d.resize(1 << bits.Len(uint(d.n)))
	}
}

// Remove removes and returns element i, in time proportional to i.
func (d *Deque[T]) Remove(i int) T {
	for ; i > 0; i-- {
		a, b := d.At(i), d.At(i-1)
		*a, *b = *b, *a
	}
	return d.PopFront()
}

func (d *Deque[T]) resize(size int) {
	ring := make([]T, size)
	for i := range d.Len() {
		ring[i] = *d.At(i)
	}
	d.ring, d.head = ring, 0
}
