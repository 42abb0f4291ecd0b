package sim

import (
	"bytes"
	"cmp"
	"slices"
	"strconv"
	"strings"
	"testing"
	"time"

	"github.com/cockroachdb/pebble/v2/vfs"

	"github.com/holdfast-mqtt/holdfast/internal/base/config"
	"github.com/holdfast-mqtt/holdfast/internal/base/inspect"
	"github.com/holdfast-mqtt/holdfast/internal/storage/mend"
	"github.com/holdfast-mqtt/holdfast/internal/storage/store"
	"github.com/holdfast-mqtt/holdfast/internal/storage/store/spill"
)

// rot is damage to a machine's messages, which its node has yet to look for.
type rot struct {
	process *process // that was running then
	passes  int64    // of its scrub
}

// startMender has the process scrub and mend, as the goroutine of a real one does.
func (m *machine) startMender(p *process) {
	woken := false
	var step func()
	wake := func() {
		if !woken {
			woken = true
			m.later(p, m.w.upTo(2*time.Millisecond), step)
		}
	}
	mender := p.core.StartMender(p.clock, wake)
	if mender == nil {
		return
	}
	step = func() {
		woken = false
		if p.keepingUp || mender.Step() { // it would wait for that checkpoint's lock
			wake()
		}
	}
	var idle func()
	idle = func() {
		wake()
		m.later(p, max(mend.StepEvery, m.w.tick()), idle)
	}
	idle()
}

// scrubRate has a pass begin every other lease, unless a script wants no help from the scrub.
func (w *world) scrubRate() config.Size {
	return config.Size(float64(64<<20) / cmp.Or(w.scrubEvery, 2*w.lease).Seconds())
}

func (m *machine) excusesRot(message string) bool {
	return m.everRotten && (strings.Contains(message, "is damaged") || strings.Contains(message, "is lost") ||
		m.w.spill && (strings.Contains(message, "disk buffer") || strings.Contains(message, "has halted")))
}

// unscrubbed objects until the node has read all that it stores, since it was last damaged.
func (m *machine) unscrubbed() *violation {
	if mender := m.core.Mender; mender != nil && mender.Report().Lost > 0 {
		return violated(lost, "%s has given up %v", m, mender.Report().Losses)
	}
	if m.rot == nil {
		return nil
	}
	if m.core.Mender == nil {
		return violated(stuck, "%s stays out", m)
	}
	need := int64(1)
	if m.rot.process == m.process {
		need = m.rot.passes + 2 // one may have been under way
	}
	if m.core.Mender.Report().Passes < need {
		return violated(stuck, "%s has not scrubbed its store", m)
	}
	if len(m.core.Mender.Report().Faults) > 0 {
		return violated(stuck, "%s is not mended: %v", m, m.core.Mender.Report().Faults)
	}
	m.rot = nil
	return nil
}

// rotting writes a checkpoint, and returns its position. What is damaged before that does not
// keep the node from starting. It is zero if the node is down, or stays out of its cluster.
func (m *machine) rotting() (saved store.Position) {
	m.keepUp() // whose compaction may move bodies past it
	if m.keepUp(); m.process == nil || m.core.Mender == nil {
		return 0
	}
	m.rot, m.everRotten = &rot{process: m.process, passes: m.core.Mender.Report().Passes}, true
	return m.core.Disk.Saved()
}

func segmentBase(name string) store.Position {
	base, err := strconv.ParseUint(strings.TrimSuffix(name[strings.LastIndexByte(name, '/')+1:], ".log"), 16, 64)
	if err != nil {
		panic(err)
	}
	return store.Position(base)
}

// flipBits damages every copy that a machine has of some messages, somewhere in or just
// before the start of each payload.
func (m *machine) flipBits(messages ...*message) {
	saved := m.rotting()
	for _, name := range m.disk.logFiles() {
		for _, msg := range messages {
			text := []byte(msg.String() + " ")
			for from := 0; ; from += len(text) {
				at := bytes.Index(m.disk.read(name)[from:], text)
				if from += at; at < 0 || segmentBase(name)+store.Position(from) >= saved {
					break
				}
				m.w.trace(m.name, "FLIPS A BIT of %v", msg)
				m.w.seen["flipped bit"]++
				m.disk.flip(name, from+m.w.rand.IntN(12)-9, m.w.rand.IntN(8))
			}
		}
	}
}

// loseSegments deletes some of a machine's old segments, or cuts them short.
func (m *machine) loseSegments(oneIn int) {
	saved, names := m.rotting(), m.disk.logFiles()
	for i, name := range names {
		if i+1 == len(names) || segmentBase(names[i+1]) >= saved || !m.w.oneIn(oneIn) {
			continue
		}
		m.w.trace(m.name, "LOSES %s", name)
		m.w.seen["lost segment"]++
		if size := len(m.disk.read(name)); m.w.oneIn(3) && size > 0 {
			m.disk.truncate(name, m.w.rand.IntN(size))
		} else {
			m.disk.deleteFile(name)
		}
	}
}

// mayRot reports whether each message has a copy to spare, and if so, counts that as spent.
func (n *nemesis) mayRot() bool {
	if n.memoryOnly || n.spare() < 1 {
		return false
	}
	n.whole = 0
	return true
}

// flipSome damages most messages, each on one machine.
func (n *nemesis) flipSome() {
	if !n.mayRot() {
		return
	}
	n.damaging = true
	defer func() { n.damaging = false }()
	machines := n.shuffled()[:1+n.rand.IntN(len(n.machines))]
	shares := make([][]*message, len(machines)+1)
	for _, msg := range n.messages {
		i := n.rand.IntN(len(shares))
		shares[i] = append(shares[i], msg)
	}
	for i, m := range machines {
		if m.process != nil {
			m.flipBits(shares[i]...)
		}
	}
}

func (n *nemesis) loseSomeSegments() {
	if m := pick(n.world, n.machines...); m.process != nil && n.mayRot() {
		n.damaging = true
		m.loseSegments(pick(n.world, 1, 2, 8))
		n.damaging = false
	}
}

// backlog has a session, which a machine serves, wait for some messages that every replica has.
func (w *world) backlog(server *machine, count, size int) (*client, []*message) {
	c := w.join(w.nameAt("subscriber", server), persistent, nil).subscribed("news/0")
	c.goOffline()
	publisher := w.join("publisher", clean, nil)
	var messages []*message
	for range count {
		messages = append(messages, publisher.publish("news/0", 1, false, size))
		publisher.awaitIdle()
	}
	w.run(w.lease / 2)
	return c, messages
}

func (c *client) wake() {
	c.asleep = false
	c.connect()
}

func flipABitOnTheLeader(w *world) {
	w.found(three)
	c, messages := w.backlog(w.machines[0], 3, 20)
	w.machines[0].flipBits(messages[1])
	c.wake()
	w.run(w.lease)
}

// refillFromDamage replaces both followers, and then the leader that they were copied from.
func refillFromDamage(w *world) {
	w.scrubEvery = time.Hour
	w.found(three)
	_, messages := w.backlog(w.machines[0], 3, 20)
	w.machines[0].flipBits(messages[1])
	w.machines[0].rot = nil
	for _, i := range []int{1, 2, 0} {
		w.machines[i].wipe()
		w.machines[i].start()
		w.run(w.lease)
		w.awaitCalm()
	}
}

func damageTwoWithTheThirdAway(w *world) {
	w.found(three)
	c, messages := w.backlog(w.machines[0], 3, 20)
	w.machines[2].crash()
	w.machines[0].flipBits(messages[1])
	w.machines[1].flipBits(messages[1])
	c.wake()
	w.run((longestSearch + 4) * w.lease)
}

// longestSearch is the most leases that pass before a node gives a body up.
const longestSearch = 12

// damageTwoWithTheThirdBehind has the only good copy be on a replica that needs an image.
func damageTwoWithTheThirdBehind(w *world) {
	w.scrubEvery = time.Hour
	w.found(three)
	_, messages := w.backlog(w.machines[0], 24, 40<<10)
	behind := w.machines[2]
	behind.keepUp()
	w.keepNoEntries()
	w.isolate(behind)
	w.run(2 * w.lease)
	w.join("late", clean, w.machines[0]).publish("news/0", 1, false, 0)
	w.run(w.lease)
	for _, m := range w.except(behind) {
		m.flipBits(messages[len(messages)-1])
		m.rot = nil
	}
	w.network = calm()
	w.repeat(time.Millisecond, behind.keepUp)
	w.run((longestSearch + 4) * w.lease)
}

// hideDamage founds a cluster in which only the last machine has a good copy of one message.
// Nothing reads the other copies unless it is asked to.
func (w *world) hideDamage() (good *machine, damaged *message) {
	w.scrubEvery = time.Hour
	w.found(three)
	_, messages := w.backlog(w.machines[0], 3, 20)
	good = w.machines[2]
	for _, m := range w.except(good) {
		m.flipBits(messages[1])
		m.rot = nil
	}
	return good, messages[1]
}

func removeTheLastGoodCopy(w *world) {
	good, _ := w.hideDamage()
	w.remove(good)
	w.awaitRemoval(good)
}

func removeTheLastGoodCopyAsItRestarts(w *world) {
	good, _ := w.hideDamage()
	good.crash()
	w.remove(good)
	w.run(5 * w.lease)
	if !good.gone {
		good.start()
	}
	w.awaitRemoval(good)
}

// lowerTheCountOverDamage leaves each shard on one machine. Two are damaged after their restarts,
// and for a while nothing that the third lends reaches them.
func lowerTheCountOverDamage(w *world) {
	w.scrubEvery = time.Hour
	w.found(three)
	lower := func(m *machine) {
		m.replicas = 1
		m.restart()
		w.run(2 * w.lease)
	}
	good := w.machines[2]
	for _, m := range w.except(good) {
		lower(m)
	}
	w.awaitCalm()
	_, messages := w.backlog(pick(w, w.machines...), 3, 20)
	for _, m := range w.except(good) {
		m.flipBits(messages[1])
		m.rot = nil
	}
	w.censor(good, nil, messages[1].String())
	lower(good)
	w.drop = nil
	w.run(4 * w.lease)
	for _, m := range w.machines {
		if v := m.unscrubbed(); v != nil {
			panic(v)
		}
	}
}

func (w *world) awaitRemoval(m *machine) {
	w.await(m.name+" is removed", func() bool { return !w.machines[0].lists(m) })
}

func TestARemovalSaysWhatItWaitsForAndOutlastsDamageThatNobodyCanMend(t *testing.T) {
	runScript(t, func(w *world) {
		leaver, gone := w.hideDamage()
		gone.acked = 0 // so that it is not owed
		if w.oneIn(2) {
			leaver.flipBits(gone)
			leaver.rot = nil
			w.remove(leaver)
			w.run(w.lease)
			status, _ := leaver.node.Status()
			said := slices.Contains(status.Problems, "old replicas are kept until the scrub has checked every message on n0, n1")
			expect(said && !status.Stop.Safe, "the problems are %q, and the verdict is %v", status.Problems, status.Stop)
		} else {
			w.retire(leaver)
			w.remove(leaver)
		}
		w.awaitRemoval(leaver)
		w.await("the loss is named", func() bool { return w.machines[0].core.Mender.Report().Lost == 1 })
		c := w.clients[0]
		c.fresh = true
		c.wake()
	})
}

// runScript checks a script's own expectations, and then the promise.
func runScript(t *testing.T, script func(*world)) {
	t.Helper()
	for seed := range seedsUpTo(scenarioSeeds) {
		if _, v := simulate(t, seed, traceOut(), func(w *world) { script(w); w.finish() }); v != nil {
			t.Errorf("with -seed %d: %v", seed, v)
		}
	}
}

func TestOneGoodCopyOfEachMessageIsEnough(t *testing.T) {
	runScript(t, func(w *world) {
		w.found(three)
		_, messages := w.backlog(w.machines[0], 30, 200)
		for i, m := range w.machines {
			m.flipBits(slices.DeleteFunc(slices.Clone(messages), func(msg *message) bool { return msg.number%3 == i })...)
		}
		w.await("all are mended", w.healthy)
		w.run(w.lease) // for the status
		for _, m := range w.machines {
			if _, stats := m.node.Status(); stats.ReplicaRepairs != 20 {
				panic(violated(broken, "%s has mended %d messages, of 20", m, stats.ReplicaRepairs))
			}
		}
		w.machines[1].wipe() // the first alone must do
		w.machines[1].start()
	})
}

func TestEverySegmentOfANodeIsMended(t *testing.T) {
	runScript(t, func(w *world) {
		w.found(three)
		w.backlog(w.machines[0], 60, 500)
		m := w.machines[0]
		m.loseSegments(1)
		if w.oneIn(2) {
			m.crash()
			m.start()
		}
		w.await("it is mended", w.healthy)
		w.run(w.lease)                                              // for the status
		if _, stats := m.node.Status(); stats.ReplicaRepairs < 30 { // the newest segments are spared
			panic(violated(broken, "%s has mended only %d messages", m, stats.ReplicaRepairs))
		}
	})
}

func TestAMessageWithNoCopyLeftIsNamed(t *testing.T) {
	runScript(t, func(w *world) {
		w.found(three)
		c, messages := w.backlog(w.machines[0], 3, 20)
		gone := messages[1]
		for _, m := range w.machines {
			m.flipBits(gone)
		}
		gone.acked = 0 // so that it is not owed
		w.await("every node names it", func() bool {
			return !slices.ContainsFunc(w.machines, func(m *machine) bool {
				r := m.core.Mender.Report()
				return r.Lost != 1 || r.Losses[0].Queue != c.id || len(r.Faults) != 1 || r.Faults[0].Kind != inspect.FaultLost
			})
		})
		w.machines[1].wipe() // a copy must not wait for it
		w.machines[1].start()
		c.wake()
		w.await("the rest arrive", func() bool { return c.session.got[messages[2]].live })
		if w.healthy() {
			panic(violated(broken, "the cluster is healthy, with a message lost"))
		}
		c.disconnect()
		c.fresh = true
		c.connect()
	})
}

func TestALeaderWithADamagedBufferLetsTheOthersDeliver(t *testing.T) {
	runScript(t, func(w *world) {
		s := three
		s.memoryOnly, s.spill = true, true
		w.found(s)
		m, fs := w.machines[0], vfs.NewMem()
		buffer, err := spill.Open(fs, "buffer", 64<<20)
		if err != nil {
			panic(err)
		}
		m.mem.Buffer, m.everRotten = buffer, true
		c, _ := w.backlog(m, 60, 8<<10)
		f, err := fs.OpenReadWrite("buffer/holdfast-buffer-00000000.spill", vfs.WriteCategoryUnspecified)
		if err == nil {
			_, err = f.WriteAt([]byte("rot"), buffer.Used()/2+100)
		}
		if err != nil {
			panic(err)
		}
		c.wake()
		w.await("it finds the damage", func() bool { return m.mem.Unreadable() > 0 })
	})
}

func TestNoNodeIsSafeToStopWhileAnotherIsMending(t *testing.T) {
	runScript(t, func(w *world) {
		w.found(three)
		_, messages := w.backlog(w.machines[0], 3, 20)
		w.censor(nil, w.machines[0], messages[1].String())
		w.machines[0].flipBits(messages[1])
		w.await("it is refused", func() bool {
			verdict := w.machines[1].node.SafeToStop()
			return !verdict.Safe && strings.Contains(verdict.Reason, "n0 has damaged messages")
		})
	})
}
