// Package tally counts what a node does, and remembers who lost which messages.
//
// The message path adds to a [Batch] of its own, which needs no lock, and that is entered in
// the node's [Tally] once for each turn.
package tally

import (
	"sync/atomic"

	"github.com/holdfast-mqtt/holdfast/internal/base/clock"
	"github.com/holdfast-mqtt/holdfast/internal/storage/shard"
)

// Counter names one of a node's counts.
type Counter int

// The counters. Those from DroppedBehind on count messages that will not be delivered.
const (
	ConnectionsOpened Counter = iota
	BytesReceived
	BytesSent
	MessagesReceived
	MessagesSent
	PacketsReceived
	RepliesSent // packets other than PUBLISH
	PublisherWaits
	StallDisconnects

	DroppedBehind
	DroppedOffline
	DroppedExpired
	DroppedTooLarge
	DroppedSessionEnded
	DroppedRefused
	DroppedUnrouted
	DroppedWill
	DroppedNewest
	DroppedOldest
	DroppedRejected
	DroppedPurged
	DroppedDamaged
	DroppedReadDenied
	DroppedWriteDenied
	DroppedBySubscriber

	firstSetAside // and then one for each [shard.Reason]

	numCounters = firstSetAside + Counter(len(shard.PerReason{}))
	firstDrop   = DroppedBehind
)

var dropReasons = map[Counter]string{
	DroppedBehind:       "slow_subscriber",
	DroppedOffline:      "offline",
	DroppedExpired:      "expired",
	DroppedTooLarge:     "too_large",
	DroppedSessionEnded: "session_ended",
	DroppedRefused:      "refused",
	DroppedUnrouted:     "publisher_left",
	DroppedWill:         "will_queue_full",
	DroppedNewest:       "drop_newest",
	DroppedOldest:       "drop_oldest",
	DroppedRejected:     "rejected",
	DroppedPurged:       "purged",
	DroppedDamaged:      "damaged",
	DroppedReadDenied:   "read_denied",
	DroppedWriteDenied:  "write_denied",
	DroppedBySubscriber: "subscriber_refused",
}

// SetAside returns the counter of the messages that became dead letters for a reason.
func SetAside(reason shard.Reason) Counter { return firstSetAside + Counter(reason) }

// Tally is a node's counts. It is safe for concurrent use.
type Tally struct {
	Ledger Ledger
	counts [numCounters]atomic.Uint64
	log    dropLog
}

// Get returns a count.
func (y *Tally) Get(c Counter) uint64 { return y.counts[c].Load() }

// Add adds to one.
func (y *Tally) Add(c Counter, n int) { y.counts[c].Add(uint64(n)) }

// Dropped returns the counts of dropped messages, by reason.
func (y *Tally) Dropped() map[string]uint64 {
	counts := map[string]uint64{}
	for c, reason := range dropReasons {
		counts[reason] = y.Get(c)
	}
	return counts
}

// DeadLetters returns the counts of messages that have been set aside, by reason.
func (y *Tally) DeadLetters() map[string]uint64 {
	counts := map[string]uint64{}
	for reason := range shard.Reasons {
		counts[reason.String()] = y.Get(SetAside(reason))
	}
	return counts
}

// maxBatchLosses is how many entries a batch gathers before it enters them.
const maxBatchLosses = 256

// Batch is what one goroutine has counted and not yet entered.
type Batch struct {
	tally  *Tally
	counts [numCounters]uint64
	losses []Loss
}

// NewBatch returns an empty one.
func (y *Tally) NewBatch() Batch { return Batch{tally: y} }

// Add adds to a count.
func (b *Batch) Add(c Counter, n int) { b.counts[c] += uint64(n) }

// Drop counts a message that will not reach the named queue, or leave the named publisher.
func (b *Batch) Drop(reason Counter, name string, now clock.Time) {
	b.counts[reason]++
	b.tally.Cite(reason, name)
	switch last := len(b.losses) - 1; {
	case reason == DroppedSessionEnded: // it has no history to go in
	case last >= 0 && b.losses[last].reason == reason && b.losses[last].name == name:
		b.losses[last].count++
	default:
		b.losses = append(b.losses, Loss{name: name, reason: reason, count: 1, At: now})
		if len(b.losses) == maxBatchLosses {
			b.EnterLosses()
		}
	}
}

// EnterLosses moves the drops to the ledger.
func (b *Batch) EnterLosses() {
	if len(b.losses) > 0 {
		b.tally.Ledger.add(b.losses...)
		clear(b.losses)
		b.losses = b.losses[:0]
	}
}

// Enter moves everything to the tally.
func (b *Batch) Enter() {
	b.EnterLosses()
	for i, n := range &b.counts {
		if n > 0 {
			b.tally.counts[i].Add(n)
			b.counts[i] = 0
		}
	}
}

// Drop is [Batch.Drop] for some messages, and for a caller that has no batch.
func (y *Tally) Drop(reason Counter, name string, n int, now clock.Time) {
	y.Add(reason, n)
	y.Cite(reason, name)
	if reason != DroppedSessionEnded {
		y.Ledger.add(Loss{name: name, reason: reason, count: uint64(n), At: now})
	}
}
