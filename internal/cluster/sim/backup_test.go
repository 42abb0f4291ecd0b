package sim

import (
	"context"
	"iter"
	"slices"
	"strings"
	"time"

	"github.com/holdfast-mqtt/holdfast/internal/base/packet"
	"github.com/holdfast-mqtt/holdfast/internal/storage/shard"
	"github.com/holdfast-mqtt/holdfast/internal/storage/store"
	"github.com/holdfast-mqtt/holdfast/internal/storage/store/storetest"
)

// backups takes them now and then, while a group's QoS 2 messages move between shards. Each that
// succeeds must hold all that the persistent sessions of the run are still owed, once.
func backups(w *world) func() {
	w.keepDeadLetters("saved", 0)
	return func() {
		k := w.newWork("saved", 2, true)
		var last *backup
		for _, c := range k.consumers {
			// What a member has taken from its group stays in its own queue until the backup ends.
			c.declines = func(_ *message, p *packet.Publish) bool {
				conn, busy := c.conn, last != nil && last.underWay()
				if busy {
					w.after(w.tick(), func() {
						if c.conn == conn {
							conn.handle(p)
						}
					})
				}
				return busy
			}
		}
		w.repeat(w.lease, func() {
			switch c := pick(w, k.consumers...); {
			case last != nil && last.underWay():
			case c.asleep: // It takes what has waited just as the shards are held.
				last, c.asleep = w.backUp(), false
				w.after(w.upTo(backupHold/2), c.connect)
			default:
				k.sendAway()
			}
		})
		w.endings = append(w.endings, func() {
			w.await("the last backup has ended", func() bool { return last == nil || !last.underWay() })
			w.awaitCalm()
			w.await("a backup succeeds", func() bool {
				if last == nil || !last.underWay() && !last.whole {
					last = w.backUp()
				}
				return last.whole
			})
		})
	}
}

func (k *work) sendAway() {
	for _, c := range k.consumers {
		if c.online() {
			c.goOffline()
		}
	}
}

// backup is one attempt, on the terms of package survey: every shard is held by one node, all
// answer in time, and none fails.
type backup struct {
	*world
	began    stamp
	deadline time.Duration
	cancel   context.CancelFunc
	running  map[*machine]*process

	shards        []int
	chunks        []shard.Chunk
	failed, whole bool
}

const backupHold = 125 * time.Millisecond

func (w *world) backUp() *backup {
	w.trace("world", "BACKS UP")
	ctx, cancel := context.WithCancel(context.Background())
	b := &backup{world: w, began: w.stamp(), deadline: w.now + backupHold*9/10, cancel: cancel, running: map[*machine]*process{}}
	for _, m := range w.machines {
		if p := m.process; p != nil && p.node.Ready() {
			b.running[m] = p
			m.spawn(w.upTo(pick(w, time.Millisecond, backupHold*9/10, backupHold)), func(wait waiter) {
				b.ended(m, p.node.ExportWith(ctx, wait, backupHold, b))
			})
		}
	}
	return b
}

// underWay is false too if the nodes that have yet to finish have died.
func (b *backup) underWay() bool {
	return slices.ContainsFunc(b.all, func(m *machine) bool { return m.process != nil && b.running[m] == m.process })
}

func (b *backup) Held(s shard.Share) {
	b.shards = append(b.shards, s.Shards...)
	if b.now > b.deadline {
		b.fail()
	}
}

func (*backup) Confirmed() {}

func (b *backup) Copy(c shard.Chunk) error {
	b.chunks = append(b.chunks, c)
	return nil
}

func (b *backup) fail() {
	b.failed = true
	b.cancel()
}

func (b *backup) ended(m *machine, err error) {
	delete(b.running, m)
	if err != nil {
		b.trace(m.name, "fails to back up: %v", err)
		b.fail()
	}
	slices.Sort(b.shards)
	if len(b.running) == 0 && !b.failed && len(b.shards) == shard.Count && len(slices.Compact(b.shards)) == shard.Count {
		b.trace("world", "HAS A BACKUP")
		b.seen["backup"]++
		b.whole = true
		b.judge(b.restore())
	}
}

// restore merges the images, and returns the names of the queues that hold each message.
func (b *backup) restore() map[*message][]string {
	must := func(err error) {
		if err != nil {
			panic(violated(broken, "a backup does not restore: %v", err))
		}
	}
	mem, log := new(store.Memory), new(storetest.MemoryLog)
	disk, err := store.OpenDisk(mem, log, new(storetest.MemoryKV), false)
	must(err)
	state := shard.NewMerger(disk)
	for _, c := range b.chunks {
		end, _ := log.Append(append([]byte{store.MovedBatch}, c.Bytes...))
		must(state.ApplyImage(c.Shard, c.Bytes, end))
	}
	state.Unseat()

	places := map[*message][]string{}
	for part := range shard.Count {
		for _, q := range state.Queues(part, nil) {
			entries, err := entriesOf(state.State, q)
			must(err)
			disk.Fetch(entries, func(_ int, err error) { must(err) })
			for _, e := range entries {
				var body store.Body
				if e.Msg.View(&body); len(body.Payload) > 0 && !strings.HasPrefix(string(body.Topic), "pantry/") { // which has its own ledger
					m := b.messageOf(body.Payload)
					places[m] = append(places[m], q.Name())
				}
			}
		}
	}
	return places
}

// entriesOf returns all that a queue has yet to deliver, dead letters too.
func entriesOf(state *shard.State, q *shard.Queue) (entries []store.Entry, err error) {
	if s, _ := state.Client(q.Name()); s != nil {
		s.Deliveries(0, func(d *shard.Delivery, _ bool) bool {
			if !d.Released {
				entries = append(entries, d.Entry)
			}
			return true
		})
	}
	for c := (store.Cursor{}); !c.Done && err == nil; {
		entries, err = q.Browse(&c, entries)
	}
	for reason := range shard.Reasons {
		for c := (store.Cursor{}); !c.Done && err == nil; {
			entries, err = q.BrowseDead(reason, &c, entries)
		}
	}
	return entries, err
}

func (b *backup) judge(places map[*message][]string) {
	for _, m := range b.on("saved") {
		if m.qos == 2 && len(places[m]) > 1 {
			slices.Sort(places[m])
			panic(violated(duplicated, "a backup has %v in %q", m, places[m]))
		}
	}
	for _, s := range b.sessions {
		if s.ended || !s.persistent || s.qos == 0 {
			continue
		}
		for _, sub := range s.subscriptions {
			for _, m := range b.messages {
				if m.of != nil || m.acked > b.began || !b.owes(s, sub, m) {
					continue
				}
				b.seen["message in a backup"]++
				if _, shared := matches(sub.filter, m.topic); len(places[m]) == 0 || !shared && !slices.Contains(places[m], s.id) {
					panic(violated(lost, "a backup lacks %v on %s for %s", m, m.topic, s.id))
				}
			}
		}
	}
}

// waiter is how a job that would have a goroutine of its own waits, in simulated time.
type waiter struct {
	m     *machine
	p     *process
	yield func(time.Duration) bool
}

// spawn runs such a job in the machine's process, after a delay. Only it or the world runs at any
// moment, so the run still repeats.
func (m *machine) spawn(delay time.Duration, job func(waiter)) {
	p := m.process
	next, stop := iter.Pull(func(yield func(time.Duration) bool) {
		defer func() {
			if r := recover(); r != nil && r != (died{}) {
				panic(r)
			}
		}()
		job(waiter{m: m, p: p, yield: yield})
	})
	m.w.stops = append(m.w.stops, stop)
	var resume func()
	resume = func() {
		if d, more := next(); more {
			m.later(p, d, resume)
		}
	}
	m.later(p, delay, resume)
}

func (x waiter) Sleep(_ context.Context, d time.Duration) {
	if !x.yield(max(d, 1) * 1000 / x.m.rate) {
		panic(died{})
	}
}

// Do runs a job between two steps of the node.
func (x waiter) Do(job func()) {
	x.Sleep(context.Background(), x.m.w.upTo(time.Millisecond))
	job()
	x.m.wake(x.p)
}
