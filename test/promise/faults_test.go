// Package promise holds the real binary to its promise: every message that it acknowledges is
// delivered, waits, or is a dead letter.
//
//	go test ./test/promise -run Faults -seed 42 -steps 200 -v
package promise

import (
	"context"
	"flag"
	"fmt"
	"math/rand/v2"
	"slices"
	"strconv"
	"sync"
	"sync/atomic"
	"testing"

	"github.com/holdfast-mqtt/holdfast/internal/base/inspect"
	"github.com/holdfast-mqtt/holdfast/internal/base/packet"
	"github.com/holdfast-mqtt/holdfast/test/rig"
)

var (
	seed  = flag.Uint64("seed", 1, "chooses the faults; their timing still varies")
	steps = flag.Int("steps", 27, "how many faults to mix")
)

func TestMain(m *testing.M) { rig.Main(m) }

// The three queues, each of which is subscribed to every message.
const (
	reader = "reader"
	group  = "$share/workers/plant/#"
	bridge = "$bridge/hq"
)

const (
	rightACL = "user source\ntopic write plant/#\nuser consumer\ntopic read plant/#\n"
	wrongACL = "user source\ntopic write plant/#\nuser consumer\ntopic read plant/a\ntopic read plnat/#\n"

	remoteTakesAll  = "topic plant/#\n"
	remoteTakesSome = "topic read plant/#\ntopic write plant/b\n"
)

// plant is a site with a bridge to a remote, and the clients of both.
type plant struct {
	*site
	rng    *rand.Rand
	remote *site

	source   source
	receipts map[string]*receipts // by queue
	hurting  atomic.Bool          // some jobs are refused, and some kill their workers

	stopConsumers func() // nil while they are stopped
	wrongRules    bool
	wrongRemote   bool
}

func hello(id, user string) *packet.Connect {
	p := rig.Persistent(id)
	p.Props = p.Props.AddInt(packet.ReceiveMaximum, 8)
	if user != "" {
		p.Username = []byte(user)
	}
	return p
}

func startPlant(t *testing.T, size int) *plant {
	p := &plant{rng: rand.New(rand.NewPCG(*seed, uint64(size))), receipts: map[string]*receipts{}}
	for _, queue := range []string{reader, group, bridge} {
		p.receipts[queue] = &receipts{accepted: map[string]int{}}
	}
	p.remote = startSite(t, 1, remoteTakesAll, "")
	p.remote.nodes[0].Connect(hello("witness", "")).Subscribe("plant/#", 1).Leave()
	p.site = startSite(t, size, rightACL, fmt.Sprintf(
		"bridges: [{name: hq, url: 'mqtt://%s', min_backoff: 5ms, max_backoff: 50ms, topics: [{filter: 'plant/#'}]}]", rig.Relay(t, p.remote.address)))
	rig.Await(t, "the bridge", func() bool { return p.queue(bridge).Connected })
	p.nodes[0].Connect(hello(reader, "consumer")).Subscribe("plant/#", 1).Leave()
	for _, id := range []string{"worker1", "worker2"} {
		p.nodes[0].Connect(hello(id, "consumer")).Subscribe(group, 1).Leave()
	}

	p.source.topicOf = func(n int) string { return "plant/" + string(rune('a'+n%3)) }
	var clients sync.WaitGroup
	t.Cleanup(clients.Wait)
	ctx := t.Context()
	clients.Go(func() {
		stayConnected(ctx, p.address, hello("source", "source"), func(w wire) { p.source.serve(ctx, w) })
	})
	clients.Go(func() { p.consume(ctx, p.remote, hello("witness", ""), bridge) })
	t.Cleanup(func() { p.runConsumers(false) })
	p.hurting.Store(true)
	return p
}

func (p *plant) consume(ctx context.Context, at *site, hello *packet.Connect, queue string) {
	stayConnected(ctx, at.address, hello, func(w wire) {
		p.receipts[queue].consume(w, func(m *packet.Publish) reaction {
			n, _ := strconv.Atoi(string(m.Payload))
			switch hurt := queue == group && p.hurting.Load(); {
			case hurt && n%50 == 7:
				return crash
			case hurt && n%20 == 3:
				return refuse
			}
			return accept
		})
	})
}

func (p *plant) runConsumers(run bool) {
	switch running := p.stopConsumers != nil; {
	case running && !run:
		p.stopConsumers()
		p.stopConsumers = nil
	case run && !running:
		ctx, cancel := context.WithCancel(context.Background())
		var consumers sync.WaitGroup
		for id, queue := range map[string]string{reader: reader, "worker1": group, "worker2": group} {
			consumers.Go(func() { p.consume(ctx, p.site, hello(id, "consumer"), queue) })
		}
		p.stopConsumers = func() { cancel(); consumers.Wait() }
	}
}

// setRules waits for the source first. What is published under an ACL that forbids it is
// never queued: that is the operator's choice.
func (p *plant) setRules(wrong bool) {
	p.awaitAcks()
	p.wrongRules = wrong
	p.setACL(map[bool]string{false: rightACL, true: wrongACL}[wrong])
}

func (p *plant) setRemote(wrong bool) {
	p.wrongRemote = wrong
	p.remote.setACL(map[bool]string{false: remoteTakesAll, true: remoteTakesSome}[wrong])
}

// publish returns while the messages are on their way, for a fault to strike them.
func (p *plant) publish() {
	if p.wrongRules {
		p.setRules(false)
	}
	p.source.wanted.Add(20 + p.rng.Int64N(40))
}

func (p *plant) awaitAcks() {
	rig.Await(p.t, "the acknowledgements", func() bool { return p.source.acked.Load() == p.source.wanted.Load() })
}

// awaitDead waits for a queue to have a dead letter of some kind.
func (p *plant) awaitDead(queue string, count func(inspect.DeadLetterReasons) int64) {
	p.t.Helper()
	rig.Await(p.t, "a dead letter of "+queue, func() bool { return count(p.queue(queue).DeadLetterReasons) > 0 })
}

func (p *plant) anyQueue() string { return []string{reader, group, bridge}[p.rng.IntN(3)] }

var faults = []struct {
	name   string
	strike func(*plant)
}{
	{"a backlog meets a wrong ACL", func(p *plant) {
		p.runConsumers(false)
		p.publish()
		p.setRules(true)
		p.runConsumers(true)
		p.awaitDead(reader, func(r inspect.DeadLetterReasons) int64 { return r.ReadDenied })
	}},
	{"the remote refuses", func(p *plant) {
		p.setRemote(true)
		p.publish()
		p.awaitDead(bridge, func(r inspect.DeadLetterReasons) int64 { return r.Refused })
	}},
	{"the remote is mended", func(p *plant) { p.setRemote(false) }},
	{"jobs kill their workers", func(p *plant) {
		p.publish()
		p.source.wanted.Add(50)
		p.runConsumers(true)
		p.awaitDead(group, func(r inspect.DeadLetterReasons) int64 { return r.Poison })
	}},
	{"an operator retries", func(p *plant) { p.command("queues", "retry", p.anyQueue()) }},
	{"an operator moves single messages", func(p *plant) {
		queue, position := p.anyQueue(), strconv.Itoa(p.rng.IntN(12))
		// Either is refused if the queue has nothing there.
		p.nodes[0].StartCommand("queues", "set-aside", queue, "--position", position).Wait()
		p.nodes[0].StartCommand("queues", "retry", queue, "--position", position).Wait()
	}},
	{"the consumers come or go", func(p *plant) {
		p.runConsumers(p.stopConsumers == nil)
		p.publish()
	}},
	{"kill -9", func(p *plant) {
		if !p.wrongRules {
			p.publish()
		}
		before, victim := p.source.acked.Load(), p.nodes[p.rng.IntN(len(p.nodes))]
		rig.Await(p.t, "traffic", func() bool { return p.wrongRules || p.source.acked.Load() > before || before == p.source.wanted.Load() })
		victim.kill()
		if len(p.nodes) > 1 && !p.wrongRules {
			p.awaitAcks() // the others take over
		}
		victim.start()
		p.awaitHealth()
	}},
	{"kill -9 of the remote", func(p *plant) {
		p.remote.nodes[0].kill()
		p.remote.nodes[0].start()
	}},
}

func TestFaultsLoseNothing(t *testing.T) {
	for _, size := range []int{1, 3} {
		t.Run(fmt.Sprint(size, " nodes"), func(t *testing.T) {
			t.Parallel()
			t.Logf("seed %d", *seed)
			p := startPlant(t, size)
			var deck []int // so that each kind comes as often as the others
			for range *steps {
				if len(deck) == 0 {
					deck = p.rng.Perm(len(faults))
				}
				t.Log(faults[deck[0]].name)
				faults[deck[0]].strike(p)
				deck = deck[1:]
			}
			p.account()
			p.mendAndDrain()
		})
	}
}

// account stops all that moves, and finds every message in every queue.
func (p *plant) account() {
	faults[0].strike(p) // so that there is something of each kind to find
	p.runConsumers(false)
	p.awaitAcks()
	rig.Await(p.t, "the remote to pass on what it has", func() bool {
		return p.queue(bridge).Messages == 0 && p.remote.queue("witness").Messages == 0
	})
	p.remote.nodes[0].kill()
	var allDead int64
	for queue, receipts := range p.receipts {
		var q inspect.Queue
		var waiting, dead []string
		rig.Await(p.t, queue+" to stand still, and its counts to match its contents", func() bool {
			q = p.queue(queue)
			waiting, dead = p.export(queue), p.export(queue, "--dead")
			after := p.queue(queue)
			after.OldestAgeSeconds = q.OldestAgeSeconds
			return !q.Connected && q == after && q.Messages == int64(len(waiting)) && q.DeadLetters == int64(len(dead))
		})
		kept := slices.Sorted(slices.Values(slices.Concat(waiting, dead)))
		if distinct := len(slices.Compact(slices.Clone(kept))); distinct != len(kept) {
			p.t.Errorf("%s holds %d messages twice", queue, len(kept)-distinct)
		}
		acked, delivered := int(p.source.acked.Load()), 0
		for n := range acked {
			if _, isKept := slices.BinarySearch(kept, strconv.Itoa(n)); !isKept && receipts.count(strconv.Itoa(n)) > 0 {
				delivered++
			}
		}
		p.t.Logf("%s: %d acknowledged, %d delivered, %d waiting, %d dead letters %+v", queue, acked, delivered, len(waiting), len(dead), q.DeadLetterReasons)
		if delivered+len(waiting)+len(dead) != acked {
			p.t.Errorf("%s: that does not add up", queue)
		}
		allDead += q.DeadLetters
	}
	var gauges int
	for _, n := range p.nodes {
		gauges += n.Metric("holdfast_dead_letters")
	}
	if int64(gauges) != allDead {
		p.t.Errorf("the metric counts %d dead letters, and the queues hold %d", gauges, allDead)
	}
	p.remote.nodes[0].start()
}

// mendAndDrain removes every cause. Then each message must arrive.
func (p *plant) mendAndDrain() {
	p.hurting.Store(false)
	p.setRules(false)
	p.setRemote(false)
	p.runConsumers(true)
	for queue, receipts := range p.receipts {
		p.command("queues", "retry", queue)
		next := 0
		rig.Await(p.t, "every message to reach the consumers of "+queue, func() bool {
			for receipts.count(strconv.Itoa(next)) > 0 {
				next++
			}
			q := p.queue(queue)
			return int64(next) == p.source.acked.Load() && q.Messages+q.DeadLetters == 0
		})
	}
}
