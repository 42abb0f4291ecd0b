package cluster

import (
	"cmp"
	"errors"
	"time"

	"github.com/holdfast-mqtt/holdfast/internal/base/clock"
	"github.com/holdfast-mqtt/holdfast/internal/cluster/control"
	"github.com/holdfast-mqtt/holdfast/internal/cluster/gossip"
	"github.com/holdfast-mqtt/holdfast/internal/cluster/layout"
	"github.com/holdfast-mqtt/holdfast/internal/cluster/transport"
	"github.com/holdfast-mqtt/holdfast/internal/storage/shard"
	"github.com/holdfast-mqtt/holdfast/internal/storage/store"
)

// heartbeatTicks is how often a heartbeat is due, and the status is published.
const heartbeatTicks = 2

// schedule is when a node's regular work is next due, by its own clock.
type schedule struct {
	tick, hub, notice time.Duration
	ticks             uint64
}

// Step does all that the node can do now, and ticks its hub. It is due after a Wake,
// and every [clock.Tick].
func (n *Node) Step() {
	if n.journal != nil {
		n.journal.Lock()
		defer n.journal.Unlock()
	}
	v := n.view
	n.readClock()
	n.hub.begin()
	n.requests.note(v)
	inbox := n.network.Begin(transport.Step{
		Now:         v.Now,
		Mute:        !n.takesPart(),
		LeaseIsLate: v.Self.Serving && v.Self.LeasedUntil-v.Now < v.Lease/2,
	})
	n.requests.runJobs()
	n.checkStorage()

	if n.takesPart() {
		n.failOn(n.work(inbox))
	} else {
		n.standBy(inbox)
	}

	n.tickHub()
	if n.hub.end() {
		n.opts.Wake()
	}
	if n.takesPart() {
		n.sendLast()
		n.failOn(n.beginSync())
	}
	n.network.End(!n.takesPart())
}

func (n *Node) tickHub() {
	if n.view.Now < n.schedule.hub {
		return
	}
	n.schedule.hub = n.view.Now + clock.Tick*3/4
	if n.time.Known() {
		n.hub.tick()
	} else {
		n.hub.tickTimeless()
	}
}

func (n *Node) takesPart() bool { return n.failure == nil && n.fenced == "" }

func (n *Node) readClock() {
	v := n.view
	passed := n.clock.Uptime() - v.Now
	v.Now += passed
	if passed > v.Lease/4 { // it is this node that stood still
		n.leases.ExcuseAll()
	}
	if passed > v.Lease { // or its clock has jumped
		n.time.Doubt()
	}
}

// checkStorage notices the end of a sync, and a failure that another goroutine has met.
func (n *Node) checkStorage() {
	if n.journal == nil || n.failure != nil {
		return
	}
	n.failOn(cmp.Or(n.journal.Err(), n.opts.Disk.Err(), n.endSync()))
}

func (n *Node) failOn(err error) {
	if err != nil {
		n.fail(err)
	}
}

// work is the step of a node that takes part. It reads, proposes, appends once for all
// groups, applies, and answers. An error stops the node.
func (n *Node) work(inbox []transport.Incoming) error {
	for _, in := range inbox {
		err := n.read(in)
		if errors.Is(err, store.ErrMalformed) {
			n.throttled.Warn("a peer sent a frame that cannot be read", "address", in.From)
		} else if err != nil || n.fenced != "" {
			return err
		}
	}
	if n.witness.CallingRoll() {
		return n.awaitRoll()
	}
	if now, tick := n.view.Now, n.view.Tick(); now >= n.schedule.tick {
		n.schedule.tick = max(n.schedule.tick+tick, now+tick/2)
		if err := n.tick(); err != nil {
			return err
		}
	}
	n.settle()
	n.hub.end() // what that proposes shares this step's append

	n.leases.Confirm(&n.effects)
	n.carryOut()
	n.sender.Streams.Send()
	n.sender.Channels.Send()
	if err := n.process(); err != nil {
		return err
	}
	if err := n.witness.Store(); err != nil {
		return err
	}

	if n.capacity.RanOut() {
		n.tickCapacity()
	}
	n.notifyFollowers()
	n.spreadFacts()
	n.review()
	n.settle()
	if n.collector.Sweep() {
		n.opts.Wake()
	}
	return nil
}

// process gives Raft two rounds, and leaves any more to the next step.
func (n *Node) process() error {
	for range 2 {
		more, err := n.raft.Process()
		if err != nil || !more {
			return err
		}
	}
	n.opts.Wake()
	return nil
}

// settle tells the proposers whose proposals are done.
func (n *Node) settle() {
	if n.membership.Leased(n.view.Self.Epoch) {
		n.sender.Settle()
	}
}

// sendLast sends what depends on all the rest of a step, and then every frame.
func (n *Node) sendLast() {
	if v := n.view; !n.witness.CallingRoll() {
		n.sender.Channels.Send()
		n.sendHeartbeat()
		n.network.SendMarks(func(address string) bool { return v.Layout.IsMember(v.Peers.At(address).ID) })
		n.mending.send()
		n.reads.Ask(&n.effects)
		n.carryOut()
	}
	n.network.Flush()
}

// standBy is the step of a node that takes no part. It only asks to be refilled, if that would help.
func (n *Node) standBy(inbox []transport.Incoming) {
	if n.requester.Wanted() {
		for _, in := range inbox {
			n.readRefillReplies(in)
		}
		if n.requester.Ask() {
			n.publishStatus()
		}
	}
	n.requests.tryOrders(n.view, n.publishStatus)
}

// awaitRoll is the step of a node that waits to hear from every member. Its frames answer the
// roll calls of others.
func (n *Node) awaitRoll() error {
	v := n.view
	n.leases.ExcuseAll()
	if v.Self.Leaving {
		n.endEpoch("")
	}
	if v.Now < n.schedule.tick {
		return nil
	}
	n.schedule.tick = v.Now + v.Tick()
	for p := range v.Others {
		p.Touch()
	}
	n.requests.tryOrders(n.view, n.publishStatus)
	n.publishStatus()
	return n.greet()
}

// tick is the node's regular work.
func (n *Node) tick() error {
	v := n.view
	n.schedule.ticks++
	beat := n.schedule.ticks%heartbeatTicks == 0
	v.Due.Heartbeat = v.Due.Heartbeat || beat
	n.network.Tick()
	if err := n.greet(); err != nil {
		return err
	}
	n.raft.Tick(v.Now)
	n.facts.Tick()
	n.tickMembership()
	n.tickCapacity()
	if v.InCluster() {
		n.tickCluster()
	}
	n.requests.tryOrders(n.view, n.publishStatus)
	n.requester.Ask()

	last := &n.status.last().Cluster
	n.refilling.Tick(last.Faults)
	n.witness.Tick(last.Healthy)
	for _, chore := range []func() error{n.collector.DropMoved, n.applier.ReplaceHalted, n.capacity.Tend} {
		if err := unlessFull(chore()); err != nil {
			return err
		}
	}
	v.Due.Review = true
	if beat {
		n.publishStatus()
		n.collector.Start()
		n.mending.brief()
	}
	return n.saveClock()
}

func (n *Node) tickCluster() {
	v := n.view
	v.EnteredAt = cmp.Or(v.EnteredAt, v.Now)
	n.steering.Tick()
	n.gossip.Tick()
	n.placer.Tick(&n.effects)
	n.time.Tick(&n.effects)
	n.carryOut()
	n.status.backlog = n.raft.Backlog(v.Now)
	n.replication.Tick()
}

func (n *Node) tickCapacity() {
	v := n.view
	v.SampleProgress()
	if self := v.Member(); v.Hears(self) {
		for group := range shard.Count {
			n.hub.lagging(group, !v.TakingPart(group).Has(self))
		}
	}
	verdict := n.capacity.Tick()
	if verdict.Changed {
		v.Due.Heartbeat = true
		n.publishStatus()
	}
	if verdict.Leave != "" {
		n.endEpoch(verdict.Leave)
	}
}

// notifyFollowers keeps replicas within a tick of their leaders, or closer if a node
// judges a queue's room by its own.
func (n *Node) notifyFollowers() {
	n.raft.Notify(layout.ControlGroup)
	if n.view.Now < n.schedule.notice && !n.hub.judgesByReplicas() {
		return
	}
	n.schedule.notice = n.view.Now + clock.Tick/2
	for group := range shard.Count {
		n.raft.Notify(group)
	}
}

// spreadFacts takes in what this step has applied and the hub has announced, and broadcasts what
// the node is the writer of.
func (n *Node) spreadFacts() {
	for group := range shard.Count {
		facts := n.applier.TakeFacts(group)
		if len(facts) == 0 {
			continue
		}
		n.facts.Add(gossip.Writer(group), facts)
		if n.raft.Status(group).Leading {
			n.raft.Notify(group)
			n.gossip.Broadcast(gossip.Writer(group), facts, n.raft.Following(group))
		}
	}
	self := &n.view.Self
	if routes := n.sender.TakeRoutes(); len(routes) > 0 {
		n.facts.Add(self.Epoch, routes)
		n.gossip.Broadcast(self.Epoch, routes, nil)
	}
	n.facts.Resume()
	if !self.Serving {
		n.gossip.PullToJoin()
	}
}

// carryOut does what package control has asked for.
func (n *Node) carryOut() {
	e := &n.effects
	for _, record := range e.Records {
		n.decide(record)
	}
	if e.Confirm != nil {
		n.raft.Confirm(layout.ControlGroup, e.Confirm)
	}
	for _, m := range e.Messages {
		if m.Along {
			m.To.SendAlong(m.Body)
		} else {
			m.To.Send(m.Body)
		}
	}
	if e.Wake {
		n.opts.Wake()
	}
	e.Reset()
}

// decide proposes a record of the control group, if this node leads that.
func (n *Node) decide(record []byte) {
	if !n.view.Control().LeaderReady || n.raft.Stuck() {
		return
	}
	if _, isTime := control.TimeOf(record); !isTime {
		trial := n.view.Layout.Clone() // no member could get past one that does not apply
		if err := trial.Apply(record); err != nil {
			n.throttled.Warn("a change to the cluster is not proposed, since it does not apply", "error", err)
			return
		}
	}
	n.raft.Propose(layout.ControlGroup, record)
	n.opts.Wake()
}

// unlessFull drops the error of a full disk, for what will be tried again.
func unlessFull(err error) error {
	if errors.Is(err, store.ErrNoSpace) {
		return nil
	}
	return err
}
