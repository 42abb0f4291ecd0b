package shard

import (
	"github.com/holdfast-mqtt/holdfast/internal/base/clock"
	"github.com/holdfast-mqtt/holdfast/internal/storage/store"
)

// Share is what one node, or all of them, will copy for a cluster's backup. Like those of
// a Chunk, the names of its fields are sent between nodes.
type Share struct {
	Shards []int
	Bytes  int64         // roughly
	Time   clock.Reading // of the copy
	// Downtime is what the cluster's time left out by then.
	Downtime clock.Downtime
}

// Chunk is the next part of one shard's image.
type Chunk struct {
	Shard  int
	Last   bool
	Bodies int // how many it holds
	Bytes  []byte
}

// Copier takes one node's part of a cluster's backup.
type Copier interface {
	// Held says that some shards have stopped, and will be copied as they are now. It
	// must not block.
	Held(Share)
	// Confirmed says that no other node led them meanwhile.
	Confirmed()
	// Copy is handed each chunk.
	Copy(Chunk) error
}

// Backup is an [Export] that is whole without the entries that follow it. It lacks only
// the messages that are lost, or that expire, are purged or end with their session, before it reads them.
type Backup struct {
	export *Export
	shard  int
}

// Backup starts one, which the caller must close. bodies is nil without a disk, and
// otherwise stays open until then. version is that of the cluster.
func (s *State) Backup(shard int, bodies *store.Image, version uint64) Backup {
	x := s.Export(shard).At(version)
	x.backup, x.bodies = true, bodies
	return Backup{x, shard}
}

// Next is [Export.Next], but the chunk is the caller's to keep.
func (b Backup) Next() (c Chunk, err error) {
	if b.export.stalled == nil {
		b.export.copied, b.export.chunk = 0, make([]byte, 0, cap(b.export.chunk))
	}
	c.Bytes, c.Last, err = b.export.Next()
	c.Shard, c.Bodies = b.shard, b.export.copied
	return c, err
}

// Close is [Export.Close].
func (b Backup) Close() { b.export.Close() }
