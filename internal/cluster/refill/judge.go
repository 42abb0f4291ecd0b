package refill

import (
	"fmt"
	"time"

	"github.com/holdfast-mqtt/holdfast/internal/base/inspect"
	"github.com/holdfast-mqtt/holdfast/internal/cluster/clusterpb"
	"github.com/holdfast-mqtt/holdfast/internal/cluster/layout"
	"github.com/holdfast-mqtt/holdfast/internal/cluster/view"
	"github.com/holdfast-mqtt/holdfast/internal/storage/shard"
)

// Judge answers the nodes that ask to be spared.
type Judge struct {
	view  *view.View
	asked map[string]complaint // by address
}

// complaint is what a node has last said is wrong with it.
type complaint struct {
	fault     inspect.Fault
	process   uint64
	first, at time.Duration // when that process has asked
}

// NewJudge returns one that nobody has asked.
func NewJudge(v *view.View) *Judge { return &Judge{view: v, asked: map[string]complaint{}} }

// Reset forgets the requests of a cluster that the node has left behind.
func (j *Judge) Reset() { clear(j.asked) }

// OnRequest answers one, if this node is a member of the cluster that it is for.
func (j *Judge) OnRequest(from *view.Peer, request *clusterpb.RefillRequest) {
	v := j.view
	if v.Member() == nil || request.Cluster != 0 && request.Cluster != v.Genesis.Cluster {
		return
	}
	c := complaint{process: request.Process, first: v.Now, at: v.Now}
	if before := j.asked[from.Address]; before.process == c.process {
		c.first = before.first
	}
	if faults := view.ReadFaults(request.Faults); len(faults) > 0 {
		c.fault = faults[0]
	}
	j.asked[from.Address] = c
	refusal := j.whyNotSpare(from.Address, request)
	if refusal == "" && !j.hasHeardAllSince(c.first, request.Name) {
		return // it will ask again
	}
	reply := &clusterpb.RefillReply{Process: request.Process, Cluster: v.Genesis.Cluster, Refusal: refusal}
	from.SendAlone(&clusterpb.Control{RefillReply: reply})
}

// hasHeardAllSince reports whether each member that passes for running, but for one, has been heard
// since some time. Whatever damaged that one may have stopped another, which is not yet missed.
func (j *Judge) hasHeardAllSince(since time.Duration, except string) bool {
	for m := range j.view.Running {
		if m.Name != except && j.view.Peers.ByID(m.ID).HeardAt <= since {
			return false
		}
	}
	return true
}

// FaultsAt returns what the node at an address has lately said is wrong with it.
func (j *Judge) FaultsAt(address string) []inspect.Fault {
	c := j.asked[address]
	if c.fault.Kind == "" || j.view.Now-c.at >= j.view.Lease {
		return nil
	}
	return []inspect.Fault{c.fault}
}

// whyNotSpare returns why a node's store must be kept, if it must. A node that starts empty asks
// to be added, so one that is removed, or soon will be, is never spared.
func (j *Judge) whyNotSpare(address string, request *clusterpb.RefillRequest) string {
	v := j.view
	m := v.Layout.Named(request.Name)
	switch {
	case m == nil || m.Address != address:
		return fmt.Sprintf("the cluster has no member %q at %s; to add it, empty its data directory", request.Name, address)
	case m.ID == request.FencedId:
		return v.Self.Name + " has yet to hear that it is no member"
	case m.Desired == layout.Leaving:
		return "it is being removed, and needs no refill; stop it"
	case request.Version < v.Layout.Version:
		return fmt.Sprintf("its build is too old for cluster version %d; upgrade it", v.Layout.Version)
	}
	needed := 0
	for group := range shard.Count {
		if !j.doesWithout(group, m) {
			needed++
		}
	}
	const remedy = "; start any member that is down, or else follow \"A node that stays out\" in the runbook"
	switch {
	case !j.doesWithout(layout.ControlGroup, m):
		return "the other members have no majority without it" + remedy
	case m.Epoch != 0:
		return "the other members have yet to expel it"
	case needed > 0:
		return fmt.Sprintf("%d of %d shards have no majority without it", needed, shard.Count) + remedy
	case v.Now >= v.Self.LeasedUntil: // it may have been removed, and know nothing of what has happened since
		return v.Self.Name + " holds no lease, so it cannot tell"
	}
	return ""
}

// doesWithout reports whether a group has a leader, and a majority of voters that are running
// with their data and follow it, all without a member. That leader has whatever was committed.
func (j *Judge) doesWithout(group int, m *layout.Member) bool {
	led := j.view.AsLed(group)
	if led == nil {
		return false
	}
	holders, leads := 0, false
	for other, h := range j.view.Running {
		r := &h.Replicas[group]
		if other != m && led.Voters.Has(other) && r.Term == led.Term && r.LastTerm != 0 {
			holders++
			leads = leads || r == led
		}
	}
	return leads && 2*holders > led.Votes()
}
