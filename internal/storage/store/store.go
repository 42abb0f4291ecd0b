// Package store holds what the broker keeps: message bodies, and the queues that
// order them.
//
// [Disk] keeps both in fixed memory, on two interfaces, [Log] and [KV], of which
// each back end is a sub-package. A body stays where its record put it in the
// log, once however many queues hold it. [Memory] keeps what need not last, and
// spills it to the disk buffer. Either makes a [Queue].
//
// # Bodies stay in the log
//
// A body's id is its position in the log, and it has a checksum of its own. Apply writes nothing
// else. After 32 MiB of log (less in a small store), 256 Ki queued entries (down to 16 Ki under a
// small memory limit) or 5 s, commits pause while the changes are gathered. Then, with commits
// running again, the log is synced, and they go to the KV in one atomic update. A message that is
// consumed between two checkpoints never reaches the KV. A restart reads the sessions and the ends
// of their queues, and replays the log since the checkpoint.
//
// A queue's entries are stored in chunks of up to 256, which are written once. Consuming and purging
// only move the queue's head, and later checkpoints delete the chunks behind it, so ending a queue of
// any depth is instant.
//
// The index maps an id to a position, a length and a count of references, in pages of 32 KiB of
// ids. Bodies that were logged together are mostly released together, so they share one read and one
// write of the KV. Only checkpoints and compaction change it, on one goroutine, so it needs no locks.
//
// Compaction copies what lives in a segment that is more than half dead to the end of the log,
// syncs, updates the index, and deletes the segment. When room is short a quarter is enough, and
// after a shard has moved away, an eighth. Readers and backups hold deletion off.
//
// The bodies of retained messages are in the KV instead. See [RetainedBodies].
package store

import "errors"

// Position is an offset into a [Log]. It grows with every append, across
// restarts too. A log that was never written ends at zero. A batch occupies the
// positions just before its end, one for each byte.
type Position uint64

// Segment is the unit in which a [Log] gives space back. It holds the batches
// from Base up to the Base that the next segment was created with.
type Segment struct {
	Base Position
	Size int64 // the room that it takes
}

var (
	// ErrNoSpace is wrapped by the error of a [Log.Append] that found the disk
	// full. The log is as if the call had not been made, and takes another.
	ErrNoSpace = errors.New("no space left")

	// ErrMissing is wrapped by the error of a [Log.ReadAt] whose bytes are not in
	// any segment.
	ErrMissing = errors.New("not in the log")

	// ErrBadBlock is wrapped by the error of a read that met damage in one part of a [KV],
	// if the KV works on.
	ErrBadBlock = errors.New("a block is damaged")
)

// Log is an append-only sequence of batches. After a crash it holds a prefix
// of what was appended, made of whole batches, less the segments removed.
//
// Append has one caller at a time; the other methods may run beside it and each
// other. Once an Append or Sync has failed, but for [ErrNoSpace], both keep
// failing.
type Log interface {
	// Replay calls apply for each batch after from, in order, and returns the
	// end of the log. It must be called once, before anything else. from is zero
	// or a synced position that Append or Replay returned. The batch is borrowed.
	Replay(from Position, apply func(batch []byte, end Position) error) (end Position, err error)

	// Append copies batch, which is not empty, and returns the position after
	// it. The batch now survives the death of the process.
	Append(batch []byte) (end Position, err error)

	// Sync makes every batch appended before the call survive a power cut.
	Sync() error

	// ReadAt fills p from pos on. The bytes lie in one segment, and begin and end
	// within batches; what lies between batches is unspecified. They are not
	// checked. It works after the log has failed, too.
	ReadAt(p []byte, pos Position) error

	// Where names a position as an operator would look for it.
	Where(pos Position) string

	// Segments returns the segments in order. The last is being appended to.
	Segments() []Segment

	// Remove deletes a segment. The one after it must begin before a position that
	// is synced, and from which the log will be replayed at the earliest. A crash
	// may bring the segment back.
	Remove(base Position) error

	// Close syncs the log and releases it.
	Close() error
}

// Reader reads an ordered map.
type Reader interface {
	// Scan calls visit for each key from from up to, and not including, to, in
	// byte order, until it returns false. The key and value are borrowed. A scan
	// sees the map as it was at one moment.
	Scan(from, to []byte, visit func(key, value []byte) bool) error
}

// KV is an ordered map that changes in atomic, durable steps. Update has one
// caller at a time; the other methods may run beside it, and do not wait for it.
type KV interface {
	Reader

	// Update applies the changes that fill makes, all or none. When it returns
	// nil they survive a power cut.
	Update(fill func(Writer)) error

	// Snapshot returns the map as it is now, until release is called.
	Snapshot() (r Reader, release func(), err error)

	// Size returns the room that the map takes.
	Size() int64

	// Tidy gives back the room of deleted keys, if that is much of its size. It
	// may take long, and has the same caller as Update.
	Tidy() error

	Close() error
}

// Prober is a [KV] that stops for good when a scan meets damage. Probe is a Scan for values
// that the caller can do without: it fails with [ErrBadBlock] instead.
type Prober interface {
	Probe(from, to []byte, visit func(key, value []byte) bool) error
}

// Reserver is a [Writer] that gathers an update in one piece of memory. Told the size before
// the first change, it need not double that again and again, at up to thrice the peak.
type Reserver interface {
	Reserve(changes, bytes int)
}

// Writer collects the changes of one [KV.Update], copying its arguments. The
// last change to a key wins.
type Writer interface {
	Set(key, value []byte)
	Delete(key []byte)
}
