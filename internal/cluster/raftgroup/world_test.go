package raftgroup

import (
	"bytes"
	"fmt"
	"log/slog"
	"math/rand/v2"
	"slices"
	"strings"
	"testing"
	"testing/cryptotest"
	"time"

	"github.com/holdfast-mqtt/holdfast/internal/cluster/pull"
	"github.com/holdfast-mqtt/holdfast/internal/storage/shard"
	"github.com/holdfast-mqtt/holdfast/internal/storage/store"
	"github.com/holdfast-mqtt/holdfast/internal/storage/store/storetest"
)

const (
	groups = 2
	tick   = 100 * time.Millisecond
)

func must(t testing.TB, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

// journal is a log that can fill up, lose its start, and have its power cut.
type journal struct {
	bytes  []byte
	ends   []int
	synced int // batches
	lost   store.Position
	full   bool
	cutIn  int // if not zero, the power goes at that many appends and syncs from now
	reads  int

	stalled      bool // no sync ends
	asked, ended Ticket
	// losesUnsynced has a power cut take all that was not synced, and not just some.
	losesUnsynced bool
}

type powerCut struct{}

func (j *journal) operate() {
	if j.cutIn--; j.cutIn == 0 {
		panic(powerCut{})
	}
}

func (j *journal) Append(batch []byte) (store.Position, error) {
	if j.full {
		return 0, store.ErrNoSpace
	}
	j.bytes = append(j.bytes, batch...)
	j.ends = append(j.ends, len(j.bytes))
	j.operate()
	return store.Position(len(j.bytes)), nil
}

func (j *journal) RequestSync() Ticket {
	j.asked = j.ended + 1
	return j.asked
}

func (j *journal) Synced(ticket Ticket) bool { return ticket <= j.ended }

// sync does the one that has been requested.
func (j *journal) sync() {
	if j.asked > j.ended && !j.stalled {
		j.synced = len(j.ends)
		j.ended = j.asked
		j.operate()
	}
}

func (j *journal) ReadAt(p []byte, pos store.Position) error {
	if j.reads++; pos < j.lost {
		return store.ErrMissing
	}
	copy(p, j.bytes[pos:])
	return nil
}

func (*journal) Keep(store.Position) {}

// replica is a driver's host. The state of a group is the list of its entries.
type replica struct {
	*Driver
	journal
	w       *world
	id      uint64
	down    bool
	overdue bool

	state, saved [groups][]string
	kv           storetest.MemoryKV
	disk         *store.Disk
	wipes        int
}

// expectLogged checks what the message store counts on: that bytes which are applied lie
// where it is told, and past its checkpoint.
func (r *replica) expectLogged(data []byte, end store.Position) {
	if start := end - store.Position(len(data)); !r.w.lied && (start < r.disk.Saved() || !bytes.Equal(r.bytes[start:end], data)) {
		r.w.t.Fatalf("node %d applies %q from [%d, %d), with a checkpoint at %d", r.id, data, start, end, r.disk.Saved())
	}
}

func (r *replica) Apply(group int, _ uint64, data []byte, end store.Position) error {
	r.expectLogged(data, end)
	r.add(group, string(data))
	return nil
}

// add checks that every replica has the same entry in each place.
func (r *replica) add(group int, entry string) {
	history, at := &r.w.history[group], len(r.state[group])
	if r.state[group] = append(r.state[group], entry); at == len(*history) {
		*history = append(*history, entry)
	} else if (*history)[at] != entry && !r.w.lied {
		r.w.t.Fatalf("node %d has %q at %d of group %d, where another had %q", r.id, entry, at, group, (*history)[at])
	}
}

// snapshot has chunks of a size of its own, so two snapshots of one state cannot be mixed.
type snapshot struct {
	entries []string
	each    int
}

func (i *snapshot) Next() ([]byte, bool, error) {
	n := min(i.each, len(i.entries))
	chunk := strings.Join(i.entries[:n], " ")
	i.entries = i.entries[n:]
	return []byte(chunk), len(i.entries) == 0, nil
}

func (*snapshot) Close() {}

func (r *replica) Snapshot(group int) pull.Source {
	r.w.exports++
	return &snapshot{slices.Clone(r.state[group]), 2 + r.w.exports%3}
}

func (r *replica) Wipe(group int) { r.state[group], r.wipes = nil, r.wipes+1 }

func (r *replica) ApplyChunk(group int, chunk []byte, end store.Position) error {
	r.expectLogged(chunk, end)
	for entry := range strings.FieldsSeq(string(chunk)) {
		r.add(group, entry)
	}
	return nil
}

func (r *replica) Send(to uint64, build func([]byte) []byte) {
	if b := build(nil); b != nil {
		r.w.wire = append(r.w.wire, message{r.id, to, b})
	}
}

func (r *replica) SendUrgent(to uint64, build func([]byte) []byte)     { r.Send(to, build) }
func (r *replica) SendBulk(to uint64, build func([]byte) []byte)       { r.Send(to, build) }
func (r *replica) Congested(uint64) bool                               { return false }
func (r *replica) Now() time.Duration                                  { return r.w.now }
func (r *replica) Elapsed(_ uint64, since time.Duration) time.Duration { return r.w.now - since }

func (r *replica) SnapshotSize(group int) int64 { return int64(len(r.state[group])) }

func (*replica) Fits(int, int64) bool          { return true }
func (*replica) Hears(uint64) bool             { return true }
func (*replica) Lost(uint64) bool              { return false }
func (*replica) Changed(int)                   {}
func (*replica) Confirmed(int, uint64, []byte) {}
func (*replica) Installed(int)                 {}
func (*replica) Flush()                        {}
func (*replica) Witnessed() Ticket             { return 0 }

func (r *replica) Overdue(int) bool { return r.overdue }

func (r *replica) checkpoint() {
	r.synced = len(r.ends)
	c := r.disk.Checkpoint(store.Position(len(r.bytes)))
	r.Save(c, store.Position(len(r.bytes)))
	must(r.w.t, r.disk.Write(c))
	for group, entries := range r.state {
		r.saved[group] = slices.Clone(entries)
	}
}

func newDriver(r *replica) *Driver {
	return New(r, r, Options{Groups: groups, KeptEntries: func() int { return 1000 }, Logger: slog.New(slog.DiscardHandler)})
}

// restart recovers from a power cut, which takes some of what was not synced.
func (r *replica) restart() {
	if r.losesUnsynced {
		r.ends = r.ends[:r.synced]
	}
	r.ends = r.ends[:r.synced+r.w.IntN(1+len(r.ends)-r.synced)]
	r.Driver, r.down, r.cutIn, r.synced = newDriver(r), false, 0, len(r.ends)
	for group, entries := range r.saved {
		r.state[group] = slices.Clone(entries)
	}
	must(r.w.t, r.Load(&r.kv, r.disk.Saved()))
	start := 0
	for _, end := range r.ends {
		if store.Position(end) > r.disk.Saved() && r.bytes[start] == shard.ReplicatedBatch {
			must(r.w.t, r.Replay(r.bytes[start:end], store.Position(end)))
		}
		start = end
	}
	r.bytes = r.bytes[:start]
	r.Start(r.id, &r.journal)
	for group := range groups {
		r.Join(group)
	}
}

// run does something with the driver, unless or until its power is cut.
func (r *replica) run(do func() error) {
	defer func() {
		if cause := recover(); cause == (powerCut{}) {
			r.w.cuts++
			r.restart()
		} else if cause != nil {
			panic(cause)
		}
	}()
	if !r.down {
		must(r.w.t, do())
	}
}

// forget drops the entries that it has applied, so that a peer which lacks them needs a snapshot.
func (r *replica) forget() {
	for group := range groups {
		r.Needed(group, r.Status(group).Applied)
	}
	r.trim()
}

type message struct {
	from, to uint64
	bytes    []byte
}

// world is some replicas of the same groups, and the network between them.
type world struct {
	*rand.Rand
	t        testing.TB
	now      time.Duration
	replicas []*replica // by id, from 1
	voters   []uint64
	copies   int

	wire []message
	// pass, unless nil, says whether a message arrives now. It may keep one for later.
	pass func(message) bool

	history                  [groups][]string
	lied                     bool // to a replica, so that the history means nothing
	proposals, exports, cuts int
}

func newRand(seed uint64) *rand.Rand { return rand.New(rand.NewPCG(seed, 0)) }

// newWorld returns three voters, the first of which leads every group.
func newWorld(t *testing.T, seed uint64, copies int) *world {
	cryptotest.SetGlobalRandom(t, seed) // Raft's timeouts
	w := &world{Rand: newRand(seed), t: t, voters: []uint64{1, 2, 3}, copies: copies}
	for range w.voters {
		r := w.add()
		for group := range groups {
			r.Bootstrap(group, 1, w.voters)
		}
		r.checkpoint()
		r.restart()
	}
	for group := range groups {
		w.replicas[0].Campaign(group)
	}
	w.converge()
	return w
}

func (w *world) add() *replica {
	r := &replica{w: w, id: uint64(len(w.replicas) + 1)}
	var err error
	r.disk, err = store.OpenDisk(new(store.Memory), new(storetest.MemoryLog), &r.kv, false)
	must(w.t, err)
	r.restart()
	w.replicas = append(w.replicas, r)
	return r
}

// replace gives a voter's place to an empty node.
func (w *world) replace(old *replica) *replica {
	r := w.add()
	old.down, w.voters = true, slices.Clone(w.voters)
	w.voters[slices.Index(w.voters, old.id)] = r.id
	return r
}

// step is one tick, with time for a few messages each way.
func (w *world) step() {
	w.now += tick
	for round := range 8 {
		for _, r := range w.replicas {
			r.run(func() error {
				for group := range groups {
					r.Place(group, w.voters, w.copies)
				}
				r.sync()
				if round == 0 {
					r.Tick(w.now)
				}
				_, err := r.Process()
				return err
			})
		}
		wire := w.wire
		w.wire = nil
		for _, m := range wire {
			if r := w.replicas[m.to-1]; w.pass == nil || w.pass(m) {
				r.run(func() error { return r.Receive(w.now, m.from, m.bytes) })
			}
		}
	}
}

// write proposes some entries to each group, through whichever nodes think that they lead.
func (w *world) write(n int) {
	for range n {
		for _, r := range w.replicas {
			for group := range groups {
				if w.proposals++; !r.down && r.Status(group).Leading {
					r.Propose(group, fmt.Append(nil, "e", w.proposals))
				}
			}
		}
		w.step()
	}
}

func (w *world) until(what string, done func() bool) {
	w.t.Helper()
	for deadline := w.now + time.Minute; !done(); w.step() {
		if w.now > deadline {
			for _, r := range w.replicas {
				w.t.Logf("node %d: down %v, %+v, %+v", r.id, r.down, r.Status(0), r.Status(1))
			}
			w.t.Fatalf("a minute passed before %s", what)
		}
	}
}

// converge waits until each group has a ready leader, and every node that is up has all of it.
func (w *world) converge() {
	w.t.Helper()
	w.until("the replicas agreed", func() bool {
		for group := range groups {
			settled := false
			for _, r := range w.replicas {
				s := r.Status(group)
				if !r.down && (s.Stateless || !r.Placed(group) || len(r.state[group]) < len(w.history[group])) {
					return false
				}
				settled = settled || !r.down && s.LeaderReady && s.Applied == r.groups[group].last()
			}
			if !settled {
				return false
			}
		}
		return true
	})
}

// Placed reports whether a group's voters are those that it should have.
func (d *Driver) Placed(number int) bool {
	g := d.groups[number]
	return g != nil && !g.stateless && len(g.conf.Voters) == len(g.voters) && len(g.conf.Learners) == 0 &&
		!slices.ContainsFunc(g.voters, func(id uint64) bool { return !slices.Contains(g.conf.Voters, id) })
}
