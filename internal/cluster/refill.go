package cluster

import (
	"cmp"
	"errors"
	"fmt"
	"regexp"
	"slices"
	"strings"
	"sync/atomic"
	"time"

	"github.com/holdfast-mqtt/holdfast/internal/cluster/raftgroup"
	"github.com/holdfast-mqtt/holdfast/internal/guard"
	"github.com/holdfast-mqtt/holdfast/internal/inspect"
	"github.com/holdfast-mqtt/holdfast/internal/shard"
	"github.com/holdfast-mqtt/holdfast/internal/store"
	"github.com/holdfast-mqtt/holdfast/internal/throttle"
)

// A node whose store cannot be trusted, because it is damaged or is an old copy, takes no part
// in its cluster. It only pleads with the members to be spared. Once one of them has seen every
// group do without it, its owner sets the store aside and starts it empty, and it is refilled
// like any node that has lost its disk. Until then the store may be the last copy of something.
//
// Both items go in frames of no cluster, since the node may not know its own.
//
//	plea    = | process | name | cluster, or zero for any | version | Raft id, if fenced | fault, if any |
//	verdict = | process | cluster | why not, or nothing |

// pleaTicks is how often a node pleads.
const pleaTicks = 2

// Untrusted reports whether an error from loading or using a node's store is one that a refill mends.
func Untrusted(err error) bool {
	return errors.Is(err, store.ErrDamaged) || errors.Is(err, store.ErrMalformed) ||
		errors.Is(err, errRolledBack) || errors.Is(err, raftgroup.ErrForgotten)
}

// Refill is why a node's store has been given up, and which cluster could spare it.
type Refill struct {
	Cause   string
	Cluster uint64
}

// refill is a node's way from a store that cannot be trusted to a new one.
type refill struct {
	spared   atomic.Pointer[Refill]
	refilled atomic.Bool

	firstPlea, nextPlea time.Duration
	refusal             string // of the member that last answered
	refusedAt           time.Duration
	standByLine         throttle.Line
}

// plea is what a contact has last said in one.
type plea struct {
	fault inspect.Fault
	at    time.Duration
}

// Spared returns nil until the node's store should be set aside. The node must then be
// stopped, and started empty with the result as its [Options.Refill].
func (n *Node) Spared() *Refill { return n.refill.spared.Load() }

// Refilled reports whether the store of [Options.Refill] is needed no more.
func (n *Node) Refilled() bool { return n.refill.refilled.Load() }

// Refilling reports whether the node has entered the cluster that spared that store.
func (n *Node) Refilling() bool {
	id := n.status.Load().ID
	return n.opts.Refill != nil && id == fmt.Sprintf("%x", n.opts.Refill.Cluster)
}

// checkStorage notices a failure that another goroutine has met.
func (n *Node) checkStorage() {
	if n.journal == nil || n.failure != nil {
		return
	}
	if err := n.journal.Err(); err != nil {
		n.fail(err)
	} else if err := n.opts.Disk.Err(); err != nil {
		n.fail(err)
	}
}

// loneRemedy ends the errors of storage. It is for a single broker, and a node refuses it.
var loneRemedy = regexp.MustCompile(`: (run holdfast data|restore a backup).*$`)

// distrust returns why the node's store cannot be trusted, if that has stopped it.
func (n *Node) distrust() string {
	if !Untrusted(n.failure) {
		return ""
	}
	cause := strings.TrimPrefix(n.failure.Error(), shard.ErrStopped.Error()+": ")
	if errors.Is(n.failure, errRolledBack) {
		return cause
	}
	return "its store cannot be trusted: " + loneRemedy.ReplaceAllString(cause, "")
}

// pleading returns why the node would give up its store, if it would, and the cluster that
// must spare it, or zero for any.
func (n *Node) pleading() (cause string, cluster uint64) {
	if why := n.distrust(); why != "" {
		return why, 0
	}
	if n.journal == nil || n.failure != nil {
		return "", 0
	}
	// A member that is spared is not running, yet has this node's name and address. So this is
	// a copy from before that one's last refill, or a fork that no majority has followed.
	forked := slices.ContainsFunc(n.all, func(c *contact) bool { return n.disputes(c) && c.testimony.forkOf == n.id })
	if n.fenced != "" || forked && !n.serving {
		return errRolledBack.Error(), n.genesis.cluster
	}
	return "", 0
}

// standBy is a step of a node that takes no part.
func (n *Node) standBy(inbox []frame) {
	if cause, _ := n.pleading(); cause == "" {
		return
	}
	for _, f := range inbox {
		c, d := n.contact(f.from), store.NewDecoder(f.bytes) // a member that calls may be listed nowhere
		version, _, _ := d.Uint(), d.Uint(), d.Uint()
		for rest := d.Rest(); c != nil && version == format && len(rest) > 0; {
			kind, item, err := nextItem(&rest)
			if err != nil {
				break
			}
			if kind == itemVerdict {
				n.onVerdict(item)
			}
		}
	}
	if n.plead() {
		n.publishStatus()
	}
}

// plead reports whether it was time to.
func (n *Node) plead() bool {
	if n.now < n.refill.nextPlea {
		return false
	}
	n.refill.nextPlea = n.now + pleaTicks*n.tick()
	cause, cluster := n.pleading()
	if cause == "" {
		return false
	}
	n.refill.firstPlea = cmp.Or(n.refill.firstPlea, n.now)
	if !guard.Spare.On() {
		n.refill.spared.Store(&Refill{Cause: cause, Cluster: n.genesis.cluster})
	}
	faults := n.distrustFaults()
	item := store.AppendBytes(store.AppendUint(nil, n.witness.process), n.name)
	var fencedID uint64
	if n.fenced != "" {
		fencedID = n.id
	}
	item = appendFaults(store.AppendUint(item, cluster, n.opts.Version, fencedID), faults)
	for _, address := range n.founders() {
		n.contact(address)
	}
	for _, c := range n.all {
		if c.address != n.opts.Address {
			n.sendAlone(c, itemPlea, item)
		}
	}
	if len(faults) > 0 {
		n.logStandBy(faults[0])
	}
	return true
}

// sendAlone sends an item at once, in a frame of no cluster.
func (n *Node) sendAlone(to *contact, kind byte, item []byte) {
	alone := contact{out: store.AppendUint(nil, format, 0, n.id)}
	n.add(&alone, kind, func(dst []byte) []byte { return append(dst, item...) })
	n.opts.Send(to.address, alone.out)
}

// logStandBy logs a new reason no more often than a refill could begin, and the same one each minute.
func (n *Node) logStandBy(f inspect.Fault) {
	if n.refill.standByLine.Due(throttle.Pace{Period: time.Minute, News: 3 * n.opts.Lease}, n.now, f.Remedy) {
		n.log.Error("the node stays out of its cluster, and keeps its files", "cause", f.Cause, "remedy", f.Remedy)
	}
}

func (n *Node) onPlea(c *contact, item []byte) error {
	d := store.NewDecoder(item)
	process, name, cluster, version, fencedID := d.Uint(), d.Text(), d.Uint(), d.Uint(), d.Uint()
	faults := decodeFaults(&d)
	if d.Err() != nil || n.self() == nil || cluster != 0 && cluster != n.genesis.cluster {
		return d.Err()
	}
	if len(faults) > 0 {
		c.plea = plea{fault: faults[0], at: n.now}
	}
	verdict := store.AppendUint(nil, process, n.genesis.cluster)
	n.sendAlone(c, itemVerdict, store.AppendBytes(verdict, n.whyNotSpare(name, c.address, version, fencedID)))
	return nil
}

// whyNotSpare returns why the store of the node with a name and an address must be kept, if it must.
// A node that starts empty asks to be added, so one that is removed, or soon will be, is never spared.
func (n *Node) whyNotSpare(name, address string, version, fencedID uint64) string {
	m := n.control.named(name)
	switch {
	case m == nil || m.address != address:
		return fmt.Sprintf("the cluster has no member %q at %s; to add it, empty its data directory", name, address)
	case m.id == fencedID:
		return n.name + " has yet to hear that it is no member"
	case m.duty == dutyLeaving:
		return "it is being removed, and needs no refill; stop it"
	case version < n.control.version:
		return fmt.Sprintf("its build is too old for cluster version %d; upgrade it", n.control.version)
	}
	needed := 0
	for group := range shard.Count {
		if !n.doesWithout(group, m) {
			needed++
		}
	}
	const remedy = "; start any member that is down, or else follow \"A node that stays out\" in the runbook"
	switch {
	case !n.doesWithout(controlGroup, m):
		return "the other members have no majority without it" + remedy
	case m.incarnation != 0:
		return "the other members have yet to expel it"
	case needed > 0:
		return fmt.Sprintf("%d of %d shards have no majority without it", needed, shard.Count) + remedy
	case n.now >= n.leasedUntil: // it may have been removed, and know nothing of what has happened since
		return n.name + " holds no lease, so it cannot tell"
	}
	return ""
}

// doesWithout reports whether a group has a leader, and a majority of voters that are running
// with their data and follow it, all without a member. That leader has whatever was committed.
func (n *Node) doesWithout(group int, m *member) bool {
	led := n.leadersView(group)
	if led == nil {
		return false
	}
	holders, leads := 0, false
	for i := range n.control.members {
		other := &n.control.members[i]
		if other == m || !led.voters.has(other) || !n.hears(other) {
			continue
		}
		g := &n.byID[other.id].pulse.groups[group]
		if g.term == led.term && g.lastTerm != 0 {
			holders++
			leads = leads || g == led
		}
	}
	return leads && 2*holders > led.voters.count()+led.strangers
}

func (n *Node) onVerdict(item []byte) {
	d := store.NewDecoder(item)
	process, cluster, refusal := d.Uint(), d.Uint(), d.Text()
	cause, _ := n.pleading()
	switch {
	case d.Err() != nil || process != n.witness.process || cause == "" || n.Spared() != nil:
	case refusal != "":
		n.refill.refusal, n.refill.refusedAt = refusal, n.now
	default:
		n.log.Warn("the other members hold every shard, so the node sets its store aside, and is refilled from them", "cause", cause)
		n.refill.spared.Store(&Refill{Cause: cause, Cluster: cluster})
	}
}

func (n *Node) distrustFaults() []inspect.Fault {
	cause := n.distrust()
	if cause == "" {
		return nil
	}
	remedy := "it keeps its files, and is refilled once the other members hold every shard without it"
	switch r := &n.refill; {
	case r.refusal != "" && n.now-r.refusedAt < n.opts.Lease:
		remedy += ", but " + r.refusal
	case r.firstPlea != 0 && n.now-r.firstPlea > n.opts.Lease:
		remedy += ", but no other member answers; start them, or else follow \"A node that stays out\" in the runbook"
	}
	return []inspect.Fault{{Kind: inspect.FaultUntrusted, Cause: cause, Remedy: remedy}}
}

func (n *Node) refillFaults() []inspect.Fault {
	r := n.opts.Refill
	if r == nil || n.Refilled() {
		return nil
	}
	remedy := "it is being refilled from the other members, and then deletes that store"
	const discard = "; when you need it no more, delete set-aside in its data directory, and restart it"
	switch {
	case n.genesis.cluster != 0 && !n.inClusterOf(r):
		remedy = "it has since entered another cluster, so it keeps that store" + discard
	case n.lacksMessages():
		remedy = "it keeps that store while any member has messages that it cannot read" + discard
	}
	return []inspect.Fault{{Kind: inspect.FaultRefilling, Cause: "its store was set aside, because " + r.Cause, Remedy: remedy}}
}

func (n *Node) inClusterOf(r *Refill) bool { return r.Cluster == 0 || r.Cluster == n.genesis.cluster }

// lacksMessages reports whether some member cannot read one, which may be whole in what was set aside.
func (n *Node) lacksMessages() bool {
	return slices.ContainsFunc(n.status.Load().Faults, func(f inspect.Fault) bool {
		return f.Kind == inspect.FaultDamaged || f.Kind == inspect.FaultLost
	})
}

// tickRefill notes when the node votes in every group that it should.
func (n *Node) tickRefill() {
	self, r := n.self(), n.opts.Refill
	if r == nil || n.Refilled() || self == nil || !n.serving || !n.inClusterOf(r) {
		return
	}
	for group := range shard.Count + 1 {
		if voters, _ := n.raft.Members(group); n.control.places(group, self) && !slices.Contains(voters, n.id) {
			return
		}
	}
	if n.lacksMessages() {
		return
	}
	n.repairs++
	n.refill.refilled.Store(true)
	n.log.Info("the node is whole again")
}
