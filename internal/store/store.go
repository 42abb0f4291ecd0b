// Package store holds what the broker keeps: message bodies, the queues that
// order them, and the two interfaces, [Log] and [KV], behind which they reach
// stable storage. Each back end is a sub-package.
package store

// Position is an offset into a [Log]. It grows with every append, across
// restarts too. A log that was never written ends at zero.
type Position uint64

// Log is an append-only sequence of batches. After a crash it holds a prefix
// of what was appended, made of whole batches.
//
// Append has one caller at a time; Sync and Trim may run beside it. Once an
// Append or Sync has failed, both keep failing.
type Log interface {
	// Replay calls apply for each batch after from, in order, and returns the
	// end of the log. It must be called once, before anything else. from is zero
	// or a synced position that Append or Replay returned. The batch is borrowed.
	Replay(from Position, apply func(batch []byte) error) (end Position, err error)

	// Append copies batch, which is not empty, and returns the position after
	// it. The batch now survives the death of the process.
	Append(batch []byte) (end Position, err error)

	// Sync makes every batch appended before the call survive a power cut.
	Sync() error

	// Trim lets the log discard batches that end at or before pos.
	Trim(pos Position) error

	// Close syncs the log and releases it.
	Close() error
}

// KV is an ordered map that changes in atomic, durable steps. It has one caller
// at a time.
type KV interface {
	// Scan calls visit for each key that has the prefix, in byte order. The key
	// and value are borrowed.
	Scan(prefix []byte, visit func(key, value []byte) error) error

	// Update applies the changes that fill makes, all or none. When it returns
	// nil they survive a power cut.
	Update(fill func(Writer)) error

	Close() error
}

// Writer collects the changes of one [KV.Update], copying its arguments. The
// last change to a key wins.
type Writer interface {
	Set(key, value []byte)
	Delete(key []byte)
}
