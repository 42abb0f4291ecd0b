package spill

import (
	"fmt"
	"slices"
	"unsafe"
)

// Stream is a first-in, first-out sequence of bytes, addressed by their offsets
// since it was created. Discard up to End to give back all that it holds.
//
// From base on it is cut into payloads: the older on disk, the newer in memory,
// and all but the last of them full.
type Stream struct {
	buffer *Buffer
	id     uint32

	base, start, end int64 // the bytes before start are discarded
	disk             fifo[blockID]
	memory           fifo[[]byte]
	memoryBytes      int64 // the capacity of the payloads in memory

	cache    *block
	cachedAt int64 // the offset of the payload in cache, or -1
}

// NewStream returns an empty stream.
func (b *Buffer) NewStream() *Stream { return &Stream{buffer: b, id: b.streams.Add(1)} }

// End returns the offset after the last byte written.
func (s *Stream) End() int64 { return s.end }

// Resident returns the memory that the stream holds, which is none if it is empty.
func (s *Stream) Resident() int64 {
	n := s.memoryBytes + s.disk.bytes() + s.memory.bytes()
	if s.cache != nil {
		n += blockSize
	}
	return n
}

// Write appends a copy of p. What cannot go to disk stays in memory, without
// limit, until a later Write, even an empty one, finds room: it is for the caller
// to watch [Buffer.Free] and Resident, and stop writing.
func (s *Stream) Write(p []byte) {
	spare := s.flush()
	for len(p) > 0 {
		if (s.end-s.base)%payloadSize == 0 {
			s.memory.push(spare)
			s.memoryBytes += int64(cap(spare))
		}
		last := &s.memory.all()[s.memory.len()-1]
		n := min(len(p), payloadSize-len(*last))
		if need := len(*last) + n; need > cap(*last) {
			grown := make([]byte, 0, min(2*need, payloadSize))
			s.memoryBytes += int64(cap(grown) - cap(*last))
			*last = append(grown, *last...)
		}
		*last, p, s.end = append(*last, p[:n]...), p[n:], s.end+int64(n)
		spare = s.flush()
	}
}

// flush moves full payloads to disk, and returns the memory of one for reuse.
func (s *Stream) flush() (spare []byte) {
	for s.memory.len() > 0 {
		payload := s.memory.all()[0]
		if len(payload) < payloadSize {
			break
		}
		id, ok := s.buffer.store(payload, s.seed(s.base+int64(s.disk.len())*payloadSize))
		if !ok {
			break
		}
		s.disk.push(id)
		s.dropMemory(1)
		spare = payload[:0]
	}
	return spare
}

// seed spreads the streams apart by multiplying with a large odd number.
func (s *Stream) seed(offset int64) uint32 { return s.id*0x9e3779b1 + uint32(offset) }

// ReadAt fills p from off on. The bytes must be written and not yet discarded.
// An error leaves the stream as it was.
func (s *Stream) ReadAt(p []byte, off int64) error {
	if off < s.start || int64(len(p)) > s.end-off {
		return fmt.Errorf("cannot read %d bytes at offset %d of a stream that holds %d to %d", len(p), off, s.start, s.end)
	}
	for len(p) > 0 {
		payload, err := s.payload(int((off - s.base) / payloadSize))
		if err != nil {
			return err
		}
		n := copy(p, payload[(off-s.base)%payloadSize:])
		p, off = p[n:], off+int64(n)
	}
	return nil
}

func (s *Stream) payload(i int) ([]byte, error) {
	if i >= s.disk.len() {
		return s.memory.all()[i-s.disk.len()], nil
	}
	if s.cache == nil {
		s.cache, s.cachedAt = new(block), -1
	}
	if offset := s.base + int64(i)*payloadSize; s.cachedAt != offset {
		s.cachedAt = -1
		if err := s.buffer.load(s.cache, s.disk.all()[i], s.seed(offset)); err != nil {
			return nil, err
		}
		s.cachedAt = offset
	}
	return s.cache[:payloadSize], nil
}

// Discard frees the bytes before off, or before End if that is less.
func (s *Stream) Discard(off int64) {
	s.start = max(s.start, min(off, s.end))
	n := int((s.start - s.base) / payloadSize)
	s.base += int64(n) * payloadSize
	if s.start == s.end {
		n, s.base = s.disk.len()+s.memory.len(), s.end
	}
	onDisk := min(n, s.disk.len())
	if onDisk > 0 {
		s.buffer.release(s.disk.all()[:onDisk]...)
		s.disk.drop(onDisk)
	}
	s.dropMemory(n - onDisk)
	if s.disk.len() == 0 {
		s.cache = nil
	}
}

func (s *Stream) dropMemory(n int) {
	for _, payload := range s.memory.all()[:n] {
		s.memoryBytes -= int64(cap(payload))
	}
	s.memory.drop(n)
}

// fifo is a queue whose memory follows its length down to nothing.
type fifo[T any] struct {
	items []T
	head  int
}

func (f *fifo[T]) all() []T     { return f.items[f.head:] }
func (f *fifo[T]) len() int     { return len(f.items) - f.head }
func (f *fifo[T]) push(item T)  { f.items = append(f.items, item) }
func (f *fifo[T]) bytes() int64 { return int64(cap(f.items)) * int64(unsafe.Sizeof(f.items[0])) }

func (f *fifo[T]) drop(n int) {
	clear(f.all()[:n])
	if f.head += n; f.len() == 0 {
		*f = fifo[T]{}
	} else if f.head > f.len() {
		*f = fifo[T]{items: slices.Clone(f.all())}
	}
}
