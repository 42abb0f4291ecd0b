// Package guard names the checks that keep a cluster's promise, so that a test
// can remove one and show that its scenario then fails. That takes a build with the
// tag "invariants". In any other, each is a constant.
package guard

// Guard is one of those checks.
type Guard uint64

// The guards. The scenarios of package cluster/sim give the interleaving that each one stops.
const (
	// Lease: a node acknowledges only while it holds a lease, checked after matching.
	Lease Guard = 1 << iota
	// ConfirmRoute: SUBACK waits until every member has the route, or is expelled.
	ConfirmRoute
	// WaitOutLeases: a new control leader expels nobody for one lease.
	WaitOutLeases
	// CatchUp: a node that has joined serves only once it has what the members had.
	CatchUp
	// Outbox: a persistent client's QoS 2 message goes through its shard's outbox.
	Outbox
	// Contiguous: a shard applies a node's batches only in sequence.
	Contiguous
	// Claim: CONNACK waits until the client id's last holder has closed or is expelled.
	Claim
	// Handover: a shard's leader serves only once its predecessor has stopped.
	Handover
	// Fence: the records of a shard's server count only in the term that it serves.
	Fence
	// ConfirmRetained: a retained message is matched only once every member has it.
	ConfirmRetained
	// Copies: an entry takes effect on the leader only once replica_count nodes hold it.
	Copies
	// Sync: a node syncs its log before it answers for what is in it.
	Sync
	// LearnFirst: a shard's old voter goes only once the new ones have their copies.
	LearnFirst
	// Turns: a node is not safe to stop if it would be unsafe with those before it gone.
	Turns
	// Lineage: a node's frames count only while its history agrees with what is known of it.
	Lineage
	// RollCall: a node that starts waits to hear every member before it votes.
	RollCall
	// Spare: a store that cannot be trusted is given up only once every group does without it.
	Spare
	// Mend: a delivery waits for a damaged body that another node may have.
	Mend
	// CopyWhole: so does an image.
	CopyWhole
	// AskAll: a body is given up only once every member has looked for it.
	AskAll
	// KeepFormer: a replica that is being copied afresh still lends the bodies that it had.
	KeepFormer
	// CheckFirst: a replica is given up only once those that stay have been read, and mended.
	CheckFirst
	// Lanes: what keeps leases and leaders never waits behind data.
	Lanes
	// Room: a node sends data to another only as fast as that one reads it.
	Room
	// LaneClock: nothing is sent again, or given up, while it or its answer is on its way.
	LaneClock
	// Unapplied: a node's large batches go to their shards a few at a time.
	Unapplied
	// Fit: a replica is wiped for an image only if the node has room for that.
	Fit
	// OwnPostings: a client waits only for its own items of an outbox.
	OwnPostings
	// AwaitOutbox: a client's next connection waits until those have arrived.
	AwaitOutbox
	// ExactLimit: a message is dropped at a queue's limit only by the queue's shard.
	ExactLimit
	// LastActive: the last active member is neither drained nor removed.
	LastActive
	// Rest: a node that has no room takes no entries, and sets no limit, where the others are enough.
	Rest
	// StandAside: a node whose disk is slow gives up its epoch, if others can serve.
	StandAside
	// Halt: an entry or an image that fails to apply stops one replica, and not its node.
	Halt
	// Revert: what such an entry has half done is undone before the next checkpoint.
	Revert
	// Survivors: a recovered shard acknowledges nothing until it is back on replica_count survivors.
	Survivors
	// RoundTrip: a node acknowledges only once a majority, asked after matching, knows of no
	// expulsion that the node does not.
	RoundTrip
	// MajorityTime: the control leader takes the time from a majority's clocks.
	MajorityTime
	// CommittedTime: a node reclaims only the bodies that had expired by a committed time.
	CommittedTime
	// SentAll: a connection takes an offer only when it has been sent all that its session has stored.
	SentAll
	// Recall: an offer that has no answer is written only once no node can still take it.
	Recall

	// All is every guard at once.
	All Guard = 1<<iota - 1
)
