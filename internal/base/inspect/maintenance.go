package inspect

import (
	"context"
	"fmt"
)

// Maintainer is what an operator can do to a broker's membership of its cluster. All but
// SafeToStop fail with [ErrInvalid] for a broker that is in none.
type Maintainer interface {
	// SafeToStop says whether the broker can be stopped now.
	SafeToStop() Verdict
	// TakeTurn is SafeToStop for a broker that is going to be, which the others then reckon with.
	TakeTurn(ctx context.Context) (Verdict, error)
	// Assign gives a member a duty. It returns once that is agreed, and the work follows.
	Assign(ctx context.Context, node, duty string) error
	// PlanRecovery says what Recover would do, and Recover carries out the plan with an ID.
	PlanRecovery(ctx context.Context) (Recovery, error)
	Recover(ctx context.Context, plan string) error
}

// Verdict says whether a node can be stopped.
type Verdict struct {
	Safe bool `json:"safe"`
	// Downtime says that no data is at risk, but that clients will wait until it is back.
	Downtime    bool        `json:"downtime"`
	Reason      string      `json:"reason"`
	Replication Replication `json:"replication"`
}

func (v Verdict) String() string {
	switch r := v.Replication; {
	case v.Downtime:
		return "safe, with downtime: " + v.Reason
	case v.Safe:
		return "safe: " + v.Reason
	case r.InProgress:
		return fmt.Sprintf("not safe: %s (%v)", v.Reason, r)
	}
	return "not safe: " + v.Reason
}

// JudgeAlone returns the verdict on a broker that has no other to stand in for it.
func JudgeAlone(persistent bool, queued int64) Verdict {
	switch {
	case persistent:
		return Verdict{Safe: true, Downtime: true, Reason: "no data is at risk, but there is no other node to serve the clients"}
	case queued > 0:
		return Verdict{Reason: fmt.Sprintf("persistence is off, and %d queued messages would be lost", queued)}
	}
	return Verdict{Safe: true, Downtime: true, Reason: "no message is queued, but persistence is off, so sessions and retained messages will be forgotten"}
}

// Replication is the copying that a whole cluster has yet to do.
type Replication struct {
	InProgress bool  `json:"in_progress"`
	Shards     int   `json:"shards_remaining"`
	Bytes      int64 `json:"bytes_remaining"` // an estimate
}

func (r Replication) String() string {
	text := fmt.Sprint("shards remaining: ", r.Shards)
	if r.Bytes > 0 { // none are counted until a copy can start
		text += fmt.Sprintf(", about %d MiB", (r.Bytes+1<<20-1)>>20)
	}
	return text
}

// Cleanup counts what a node has yet to remove of replicas that have moved away, and in
// TopicTree, the routes of nodes that have left.
type Cleanup struct {
	Subscriptions int `json:"subscriptions"`
	Sessions      int `json:"sessions"`
	Queues        int `json:"queues"`
	Events        int `json:"events"`
	TopicTree     int `json:"topic_tree"`
}

// Recovery is a plan to go on without a majority.
type Recovery struct {
	ID        string           `json:"plan"`
	Survivors []string         `json:"survivors"`
	Lost      []string         `json:"lost"` // the members that are fenced
	Shards    []RecoveredShard `json:"shards"`
}

// RecoveredShard is the copy of a shard that a recovery keeps.
type RecoveredShard struct {
	Number  int    `json:"shard"`
	From    string `json:"from"`
	Outcome string `json:"outcome"`
}

// What a recovery leaves of a shard.
const (
	ShardWhole  = "whole"  // all that was acknowledged
	ShardBehind = "behind" // perhaps not the last that was
	ShardEmpty  = "empty"  // no survivor has a copy
)
