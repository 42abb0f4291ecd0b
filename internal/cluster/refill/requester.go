// Package refill replaces a store that cannot be trusted, because it is damaged or is an old copy.
//
// Its node takes no part in its cluster. It only asks the members to spare it, through a
// [Requester]. Once the [Judge] of one of them has seen every group do without it, its owner sets
// the store aside and starts it empty, in the same process and with a new Raft id. It is then
// refilled like any node that has lost its disk, which [Progress] follows. Until then the store
// may be the last copy of something. Mending it in place would need to know which votes and
// entries it has lost.
//
// Requests and replies go in frames of no cluster, since the node may not know its own. Only the
// goroutine that steps the node may use these types, except where a method says otherwise.
package refill

import (
	"cmp"
	"errors"
	"log/slog"
	"regexp"
	"strings"
	"sync/atomic"
	"time"

	"github.com/holdfast-mqtt/holdfast/internal/base/guard"
	"github.com/holdfast-mqtt/holdfast/internal/base/inspect"
	"github.com/holdfast-mqtt/holdfast/internal/base/throttle"
	"github.com/holdfast-mqtt/holdfast/internal/cluster/clusterpb"
	"github.com/holdfast-mqtt/holdfast/internal/cluster/lineage"
	"github.com/holdfast-mqtt/holdfast/internal/cluster/raftgroup"
	"github.com/holdfast-mqtt/holdfast/internal/cluster/view"
	"github.com/holdfast-mqtt/holdfast/internal/storage/shard"
	"github.com/holdfast-mqtt/holdfast/internal/storage/store"
)

// requestTicks is how often a node asks.
const requestTicks = 2

// Untrusted reports whether an error from loading or using a node's store is one that a refill mends.
func Untrusted(err error) bool {
	return errors.Is(err, store.ErrDamaged) || errors.Is(err, store.ErrMalformed) ||
		errors.Is(err, lineage.ErrRolledBack) || errors.Is(err, raftgroup.ErrForgotten)
}

// Refill is why a node's store has been given up, and which cluster could spare it.
type Refill struct {
	Cause   string
	Cluster uint64
}

// Standing is what may keep a node out of its cluster.
type Standing struct {
	Failure    error // that has stopped it
	Persistent bool
	Fenced     bool
	Forked     bool // a peer knows another history of it
}

// Options is what a [Requester] is built from.
type Options struct {
	View     *view.View
	Process  uint64   // random, for as long as the node runs
	Seeds    []string // addresses to ask, beside those that it has met
	Standing func() Standing
	Logger   *slog.Logger
}

// Requester is a node's way out of a store that cannot be trusted.
type Requester struct {
	opts   Options
	spared atomic.Pointer[Refill]

	first, next time.Duration // when it asked, and will
	refusal     string        // of the member that last answered
	refusedAt   time.Duration
	line        throttle.Line
}

// NewRequester returns one that has asked nothing.
func NewRequester(opts Options) *Requester { return &Requester{opts: opts} }

// Spared returns nil until the store should be set aside. Any goroutine may call it.
func (r *Requester) Spared() *Refill { return r.spared.Load() }

// Wanted reports whether the node would give up its store.
func (r *Requester) Wanted() bool { return r.reason().Cause != "" }

// reason has a Cause if the node would give up its store, and names the cluster that must spare
// it, unless any may.
func (r *Requester) reason() Refill {
	s, v := r.opts.Standing(), r.opts.View
	if why := distrust(s.Failure); why != "" {
		return Refill{Cause: why}
	}
	// A member that is spared is not running, yet has this node's name and address. So this is
	// a copy from before that one's last refill, or a fork that no majority has followed.
	if s.Persistent && s.Failure == nil && (s.Fenced || s.Forked && !v.Self.Serving) {
		return Refill{Cause: lineage.ErrRolledBack.Error(), Cluster: v.Genesis.Cluster}
	}
	return Refill{}
}

// loneRemedy ends the errors of storage. It is for a single broker, and a node refuses it.
var loneRemedy = regexp.MustCompile(`: (run holdfast data|restore a backup).*$`)

// distrust returns why a store cannot be trusted, if that is what a failure means.
func distrust(failure error) string {
	if !Untrusted(failure) {
		return ""
	}
	cause := strings.TrimPrefix(failure.Error(), shard.ErrStopped.Error()+": ")
	if errors.Is(failure, lineage.ErrRolledBack) {
		return cause
	}
	return "its store cannot be trusted: " + loneRemedy.ReplaceAllString(cause, "")
}

// Ask sends a request to every peer, if one is wanted and due, and reports whether it did.
func (r *Requester) Ask() bool {
	v := r.opts.View
	if v.Now < r.next {
		return false
	}
	r.next = v.Now + requestTicks*v.Tick()
	reason := r.reason()
	if reason.Cause == "" {
		return false
	}
	r.first = cmp.Or(r.first, v.Now)
	if !guard.Spare.On() {
		r.spared.Store(&Refill{Cause: reason.Cause, Cluster: v.Genesis.Cluster})
	}
	faults := r.Faults()
	request := &clusterpb.RefillRequest{
		Process: r.opts.Process,
		Name:    v.Self.Name,
		Cluster: reason.Cluster,
		Version: v.Self.Settings.Version,
		Faults:  view.FaultsProto(faults),
	}
	if r.opts.Standing().Fenced {
		request.FencedId = v.Self.ID
	}
	for _, address := range r.opts.Seeds {
		v.Peers.Meet(address)
	}
	for _, p := range v.Peers.All() {
		if !v.IsSelf(p) {
			p.SendAlone(&clusterpb.Control{RefillRequest: request})
		}
	}
	// A new remedy is logged no more often than a refill could begin, and the same one each minute.
	if len(faults) > 0 && r.line.Due(throttle.Pace{Period: time.Minute, News: 3 * v.Lease}, v.Now, faults[0].Remedy) {
		r.opts.Logger.Error("the node stays out of its cluster, and keeps its files", "cause", faults[0].Cause, "remedy", faults[0].Remedy)
	}
	return true
}

// OnReply takes a member's answer.
func (r *Requester) OnReply(reply *clusterpb.RefillReply) {
	cause := r.reason().Cause
	switch {
	case reply.Process != r.opts.Process || cause == "" || r.Spared() != nil:
	case reply.Refusal != "":
		r.refusal = reply.Refusal
		r.refusedAt = r.opts.View.Now
	default:
		r.opts.Logger.Warn("the other members hold every shard, so the node sets its store aside, and is refilled from them", "cause", cause)
		r.spared.Store(&Refill{Cause: cause, Cluster: reply.Cluster})
	}
}

// Faults returns one if the node has stopped for a store that it cannot trust.
func (r *Requester) Faults() []inspect.Fault {
	v, cause := r.opts.View, distrust(r.opts.Standing().Failure)
	if cause == "" {
		return nil
	}
	remedy := "it keeps its files, and is refilled once the other members hold every shard without it"
	switch {
	case r.refusal != "" && v.Now-r.refusedAt < v.Lease:
		remedy += ", but " + r.refusal
	case r.first != 0 && v.Now-r.first > v.Lease:
		remedy += ", but no other member answers; start them, or else follow \"A node that stays out\" in the runbook"
	}
	return []inspect.Fault{{Kind: inspect.FaultUntrusted, Cause: cause, Remedy: remedy}}
}
