package spill

import (
	"encoding/binary"
	"errors"
	"fmt"
	"hash/crc32"
	"math"
	"math/bits"
	"sync"
	"time"

	"github.com/cockroachdb/pebble/v2/vfs"
)

// A file is an array of blocks, and block n is in file n / fileBlocks.
//
//	0         8188   8192
//	| payload | crc |
//
// The crc is a little-endian CRC-32C. Its seed comes from the block's stream and
// its offset there, so that the bytes of an earlier use of the block fail too.
const (
	blockSize   = 8 << 10
	payloadSize = blockSize - 4
	fileBlocks  = 512
	maxBlocks   = math.MaxUint32
)

type (
	blockID uint32
	block   [blockSize]byte
)

func (id blockID) file() int64   { return int64(id / fileBlocks) }
func (id blockID) offset() int64 { return int64(id%fileBlocks) * blockSize }

var (
	castagnoli = crc32.MakeTable(crc32.Castagnoli)
	scratch    = sync.Pool{New: func() any { return new(block) }}

	errChecksum = errors.New("the block fails its checksum")
)

// store writes a payload to a free block, if it can.
func (b *Buffer) store(payload []byte, seed uint32) (blockID, bool) {
	if b.Free() == 0 {
		return 0, false
	}
	id, ok := b.allocate()
	if !ok {
		return 0, false
	}
	buf := scratch.Get().(*block)
	defer scratch.Put(buf)
	copy(buf[:], payload)
	binary.LittleEndian.PutUint32(buf[payloadSize:], crc32.Update(seed, castagnoli, payload))
	err := b.handles.Use(id.file(), func(f vfs.File) error {
		_, err := f.WriteAt(buf[:], id.offset())
		return err
	})
	if err != nil {
		b.resume.Store(int64(time.Since(b.opened) + errorPause))
		b.release(id)
	}
	return id, err == nil
}

func (b *Buffer) load(buf *block, id blockID, seed uint32) error {
	err := b.handles.Use(id.file(), func(f vfs.File) error {
		if n, err := f.ReadAt(buf[:], id.offset()); n < blockSize {
			return err
		}
		return nil
	})
	if err == nil && binary.LittleEndian.Uint32(buf[payloadSize:]) != crc32.Update(seed, castagnoli, buf[:payloadSize]) {
		err = errChecksum
	}
	if err != nil {
		return fmt.Errorf("cannot read disk buffer file %q at offset %d: %w: check the disk", b.path(id.file()), id.offset(), err)
	}
	return nil
}

// blockSet has a bit for each block of a file.
type blockSet [fileBlocks / 64]uint64

// allocate takes the lowest free block, so that the later files empty.
func (b *Buffer) allocate() (blockID, bool) {
	b.lock()
	defer b.unlock()
	if b.closed || b.used.Load() == b.blocks {
		return 0, false
	}
	// Fewer than b.blocks are in use, so the lowest free one is below that.
	for ; ; b.lowest++ {
		if b.lowest == len(b.files) {
			b.files = append(b.files, blockSet{})
		}
		set := &b.files[b.lowest]
		for i, word := range set {
			if bit := bits.TrailingZeros64(^word); bit < 64 {
				set[i] |= 1 << bit
				b.used.Add(1)
				return blockID(b.lowest*fileBlocks + i*64 + bit), true
			}
		}
	}
}

// release frees blocks, and removes each file that is left with none in use.
func (b *Buffer) release(ids ...blockID) {
	b.lock()
	defer b.unlock()
	for _, id := range ids {
		set := &b.files[id.file()]
		set[id%fileBlocks/64] &^= 1 << (id % 64)
		b.lowest = min(b.lowest, int(id.file()))
		if *set == (blockSet{}) && !b.closed {
			b.handles.Forget(id.file())
			_ = b.fs.Remove(b.path(id.file())) // a file that stays is used again
		}
	}
	b.used.Add(-int64(len(ids)))
}
