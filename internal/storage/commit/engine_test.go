package commit

import (
	"cmp"
	"errors"
	"fmt"
	"log/slog"
	"reflect"
	"slices"
	"testing"

	"github.com/cockroachdb/pebble/v2/vfs"

	"github.com/holdfast-mqtt/holdfast/internal/base/clock"
	"github.com/holdfast-mqtt/holdfast/internal/storage/shard"
	"github.com/holdfast-mqtt/holdfast/internal/storage/store"
	"github.com/holdfast-mqtt/holdfast/internal/storage/store/filelog"
	"github.com/holdfast-mqtt/holdfast/internal/storage/store/pebblekv"
)

var quiet = slog.New(slog.DiscardHandler)

func must(t testing.TB, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

type setup struct {
	dir           string
	segmentSize   int64
	indexInMemory bool
	syncEach      bool
}

// engine is the storage of a broker, with no work in the background: a test calls
// keepUp. Without persistence it has only the first five fields.
type engine struct {
	t         testing.TB
	mem       *store.Memory
	state     *shard.State
	committer shard.Committer
	appliers  *Appliers

	disk  *store.Disk
	local *Local
	log   *filelog.Log
	kv    *interruptedKV
}

// interruptedKV lets a test act just before and after each update, and before each scan.
type interruptedKV struct {
	store.KV
	interrupt func()
	scanning  func() error
}

func (kv *interruptedKV) Scan(from, to []byte, visit func(key, value []byte) bool) error {
	if kv.scanning != nil {
		if err := kv.scanning(); err != nil {
			return err
		}
	}
	return kv.KV.Scan(from, to, visit)
}

func (kv *interruptedKV) Update(fill func(store.Writer)) error {
	if kv.interrupt != nil {
		kv.interrupt()
		defer kv.interrupt()
	}
	return kv.KV.Update(fill)
}

// noRoom is a volume that is always short of room, so that compaction is keen.
type noRoom struct{}

func (noRoom) Check(int64) int64 { return 0 }
func (noRoom) NoSpace()          {}

func openEngine(t testing.TB, fs vfs.FS, s setup) *engine {
	t.Helper()
	kv, err := pebblekv.Open(fs, fs.PathJoin(s.dir, "kv"), nil)
	must(t, err)
	e := &engine{t: t, mem: &store.Memory{Limit: 256 << 10}, kv: &interruptedKV{KV: kv}}
	e.log, err = filelog.Open(fs, fs.PathJoin(s.dir, "log"), filelog.Options{SegmentSize: s.segmentSize})
	must(t, err)
	e.disk, err = store.OpenDisk(e.mem, e.log, e.kv, s.indexInMemory)
	must(t, err)
	e.state = shard.New(e.mem, e.disk)
	must(t, e.state.Load(kv))
	e.local, err = Recover(e.state, e.disk, e.log, Options{SyncEach: s.syncEach, Volume: noRoom{}, Logger: quiet})
	must(t, err)
	e.committer, e.appliers = e.local, NewAppliers(e.state, e.local)
	return e
}

// kill stops the engine without a checkpoint, whether or not it has failed.
func (e *engine) kill() {
	_ = e.log.Close()
	_ = e.kv.Close()
}

func memoryEngine(t testing.TB, mem *store.Memory) *engine {
	state := shard.New(mem, nil)
	return &engine{t: t, mem: mem, state: state, committer: Memory{}, appliers: NewAppliers(state, nil)}
}

// commit does for one proposal what a pipeline does, but tries only once.
func (e *engine) commit(records []byte) error {
	b, done := e.appliers.newBatch(), make(outcome, 1)
	b.add(records, shard.ReachOf(records), done)
	shard.SetBatchHeader(b.bytes, e.state.LastBatch()+1)
	end, err := e.committer.Commit(b.bytes)
	if err != nil {
		return err
	}
	e.appliers.pending.Add(int64(len(records)))
	e.appliers.add(b, end)
	for !e.appliers.work() && len(done) == 0 {
		<-e.appliers.wanted // by the end of a pause
	}
	return <-done
}

// keepUp does one round of the background's work, leaving no slack.
func (e *engine) keepUp(now func() clock.Time) error {
	e.local.room.unit.Store(1)
	return e.local.KeepUp(now())
}

func at(now clock.Time) func() clock.Time { return func() clock.Time { return now } }

// settle gives compaction a round for each segment.
func (e *engine) settle(now clock.Time) {
	e.t.Helper()
	for range e.log.Segments() {
		must(e.t, e.keepUp(at(now)))
	}
}

func (e *engine) logSize() int64 { return e.disk.Size() - e.kv.Size() }

// keys counts the keys of each kind.
func (e *engine) keys() map[string]int {
	kinds := map[string]int{}
	must(e.t, e.kv.Scan([]byte("a"), []byte("{"), func(key, _ []byte) bool {
		kinds[string(key[:1])]++
		return true
	}))
	return kinds
}

func (e *engine) queues() (queues []*shard.Queue) {
	for i := range shard.Count {
		queues = e.state.Queues(i, queues)
	}
	return queues
}

// entries returns a queue's window and then what waits, with their references.
func (e *engine) entries(q *shard.Queue) (entries []store.Entry, serials []shard.Serial) {
	if session, _ := e.state.Client(q.Name()); session != nil {
		for _, d := range session.Window(e.mem) {
			entries, serials = append(entries, d.Entry), append(serials, d.Serial)
		}
	}
	for c := new(store.Cursor); !c.Done; {
		var err error
		entries, err = q.Browse(c, entries)
		must(e.t, err)
	}
	return entries, serials
}

// read checks the bodies of entries, and releases them. It lists those that are gone.
func (e *engine) read(entries []store.Entry) (items []item, gone []clock.Time, err error) {
	if e.disk != nil {
		e.disk.Fetch(entries, func(i int, cause error) {
			if gone = append(gone, entries[i].At); !errors.Is(cause, store.ErrGone) {
				err = cause
			}
		})
	}
	for _, entry := range entries {
		it := item{Stamp: entry.Stamp(), length: entry.Len}
		if len(entry.SubIDs) > 0 {
			it.subID = entry.SubIDs[1]
		}
		if items = append(items, it); entry.Msg == nil {
			if e.disk == nil {
				gone = append(gone, it.At)
			}
			continue
		}
		var got store.Body
		entry.Msg.View(&got)
		if want := bodyOf(it.At, it.Expires, it.length); !slices.Equal(got.Append(nil), want.Append(nil)) {
			err = cmp.Or(err, fmt.Errorf("message %d has the body of message %d: %.40q", it.At, got.At, got.Payload))
		}
		e.mem.Release(entry.Msg)
	}
	return items, gone, err
}

// check compares every queue and body with what is wanted.
func (e *engine) check(want map[shard.ID]view, mayBeGone map[clock.Time]bool) (expired int) {
	e.t.Helper()
	if len(e.queues()) != len(want) {
		e.t.Fatalf("%d queues, want %d", len(e.queues()), len(want))
	}
	for _, q := range e.queues() {
		entries, serials := e.entries(q)
		items, gone, err := e.read(entries)
		must(e.t, err)
		if i := slices.IndexFunc(gone, func(at clock.Time) bool { return !mayBeGone[at] }); i >= 0 {
			e.t.Fatalf("%s has lost the body of message %d", q.Name(), gone[i])
		}
		expired += len(gone)
		for i, serial := range serials {
			items[i].serial = serial
		}
		got, want := view{items[:len(serials)], items[len(serials):]}, want[q.ID()]
		if !slices.Equal(got.window, want.window) || !slices.Equal(got.waiting, want.waiting) {
			e.t.Fatalf("after batch %d, %s holds\n%v\nwant\n%v", e.state.LastBatch(), q.Name(), got, want)
		}
		var depth store.Depth
		for i := range entries {
			depth.Add(&entries[i])
		}
		if front, ok := q.Front(); q.Depth() != depth || ok && front != want.waiting[0].Stamp {
			e.t.Fatalf("%s has depth %v and front %v, but holds %v", q.Name(), q.Depth(), front, got)
		}
	}
	return expired
}

// checkEmpties ends every session. Whatever is then left has leaked.
func (e *engine) checkEmpties() {
	e.t.Helper()
	var records []byte
	for _, q := range e.queues() {
		records = shard.End{Session: q.ID()}.Append(records)
	}
	must(e.t, e.commit(records))
	if e.disk != nil {
		must(e.t, e.keepUp(at(0)))
		keys, segments := e.keys(), e.log.Segments()
		if !reflect.DeepEqual(keys, map[string]int{"h": 1, "p": 1}) || len(segments) > 1 || e.disk.Resident() != 0 {
			e.t.Fatalf("left over: keys %v, segments %v, %d entries", keys, segments, e.disk.Resident())
		}
	}
	if e.mem.Used() != 0 || e.state.Queued() != 0 {
		e.t.Fatalf("left over: %d bytes of memory, %d deliveries", e.mem.Used(), e.state.Queued())
	}
}
