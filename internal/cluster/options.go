package cluster

import (
	"log/slog"
	"sync"
	"time"

	"github.com/holdfast-mqtt/holdfast/internal/base/clock"
	"github.com/holdfast-mqtt/holdfast/internal/cluster/refill"
	"github.com/holdfast-mqtt/holdfast/internal/mqtt/timekeeper"
	"github.com/holdfast-mqtt/holdfast/internal/storage/store"
)

// Options is what a [Node] is built from.
type Options struct {
	Name, Address string
	Peers         []string // the founders' addresses, or any members'
	Zone          string
	ReplicaCount  int
	// RebuildAfter, unless zero, is how long a member may be down before its replicas are
	// rebuilt elsewhere.
	RebuildAfter time.Duration
	// CopyRate, unless zero, is the most bytes of shards that the node copies in a second.
	CopyRate int64
	// Lease is how long a member may be silent before it is expelled.
	Lease time.Duration
	// Version is the newest cluster version that the node knows, if not [shard.Version].
	Version uint64
	// Limits is nil for [DefaultLimits].
	Limits *Limits

	Memory *store.Memory
	Disk   *store.Disk // nil without persistence

	// Distrust, unless nil, is the [Untrusted] error that kept the node's store from loading.
	// The node then has no Disk, and only waits until it is [Node.Spared].
	Distrust error
	// Refill, unless nil, says that a store of the node's has been set aside, and is still there.
	Refill *Refill

	// Send gives a frame to the Receive of the node at an address, or loses it. It takes the frame
	// over, and must not block. SendBulk is the same for data, on a connection of its own.
	Send, SendBulk func(address string, frame []byte)
	// LinkProblem, unless nil, says why an address cannot be reached.
	LinkProblem func(address string) error
	// HasClients, unless nil, reports whether some are still to be shed. A removal waits for that.
	HasClients func() bool
	// Background calls work, which waits for the disk, and then done, both beside the steps. It
	// must not block. It is not called again before done is.
	Background func(work, done func())
	// Wake asks for a Step soon. It must not block.
	Wake   func()
	Random func() uint64
	Logger *slog.Logger
}

// Limits is how much a node lets be under way, and keeps for others. One message may take each of
// those in bytes past its limit.
type Limits struct {
	LaneBytes      int // sent to one node, and not yet read
	StepBytes      int // read, sent and proposed in one step
	UnappliedBytes int // sent to the leaders of all shards, and not yet applied
	// SmallBytes is the size up to which a thing is not worth waiting for room with, or asking after.
	SmallBytes int
	// Tombstones is how many ended routes and retained messages it remembers of each writer.
	Tombstones int
	// KeptEntries is how many entries of its logs it keeps for replicas that are behind. It is
	// read at each tick.
	KeptEntries int
}

// DefaultLimits returns those of a broker.
func DefaultLimits() Limits {
	return Limits{LaneBytes: 8 << 20, StepBytes: 4 << 20, UnappliedBytes: 8 << 20, SmallBytes: 64 << 10, Tombstones: 8192, KeptEntries: 1 << 20}
}

// Clock is broker time, which the node keeps in line with its cluster's.
type Clock interface {
	timekeeper.Clock
	Uptime() time.Duration
	Shift(by clock.Time)
}

// Journal is the node's log, and the lock that keeps checkpoints out of a step.
type Journal interface {
	sync.Locker
	Append(batch []byte) (end store.Position, err error)
	// Sync may be called without the lock.
	Sync() error
	ReadAt(p []byte, pos store.Position) error
	Keep(from store.Position)
	Fail(cause error) error
	Err() error
}

// Refill is why a node's store has been given up, and which cluster could spare it.
type Refill = refill.Refill

// Untrusted reports whether an error from loading or using a node's store is one that a refill mends.
func Untrusted(err error) bool { return refill.Untrusted(err) }
