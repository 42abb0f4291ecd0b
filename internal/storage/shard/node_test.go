package shard

import (
	"bytes"
	"maps"
	"slices"
	"testing"

	"github.com/cockroachdb/pebble/v2/vfs"

	"github.com/holdfast-mqtt/holdfast/internal/storage/store"
	"github.com/holdfast-mqtt/holdfast/internal/storage/store/filelog"
)

// mapKV is a KV that shows what is left in it.
type mapKV map[string][]byte

func (kv mapKV) keys() []string { return slices.Sorted(maps.Keys(kv)) }

func (kv mapKV) Scan(from, to []byte, visit func(key, value []byte) bool) error {
	for _, key := range kv.keys() {
		if string(from) <= key && key < string(to) && !visit([]byte(key), kv[key]) {
			break
		}
	}
	return nil
}

func (kv mapKV) Snapshot() (store.Reader, func(), error) { return maps.Clone(kv), func() {}, nil }
func (kv mapKV) Update(fill func(store.Writer)) error    { fill(kv); return nil }
func (kv mapKV) Set(key, value []byte)                   { kv[string(key)] = bytes.Clone(value) }
func (kv mapKV) Delete(key []byte)                       { delete(kv, string(key)) }
func (kv mapKV) Size() int64                             { return 0 }
func (kv mapKV) Tidy() error                             { return nil }
func (kv mapKV) Close() error                            { return nil }

func must(t testing.TB, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func newState() *State { return New(new(store.Memory), nil) }

func batchOf(number uint64, records []byte) []byte {
	batch := append(make([]byte, BatchHeaderLen), records...)
	SetBatchHeader(batch, number)
	return batch
}

func mustApply(t testing.TB, s *State, records []byte) {
	t.Helper()
	must(t, s.Apply(batchOf(s.batch+1, records), 0))
}

const logDir = "log"

// node is a state with a disk, in segments of a few records.
type node struct {
	*State
	t   testing.TB
	fs  vfs.FS
	kv  mapKV
	log *filelog.Log
	end store.Position
	machine
}

// machine is what makes a node a single broker or a replica.
type machine struct {
	create func(*store.Memory, *store.Disk) *State
	apply  func(s *State, batch []byte, end store.Position) error
}

var single = machine{New, (*State).Apply}

// load returns a node at its last checkpoint, and a function that applies the
// rest of its log.
func (m machine) load(t testing.TB, fs vfs.FS, kv mapKV) (n *node, replay func()) {
	t.Helper()
	log, err := filelog.Open(fs, logDir, filelog.Options{SegmentSize: 1 << 10})
	must(t, err)
	mem := &store.Memory{Limit: 1 << 20}
	disk, err := store.OpenDisk(mem, log, kv, false)
	must(t, err)
	n = &node{State: m.create(mem, disk), t: t, fs: fs, kv: kv, log: log, machine: m}
	must(t, n.Load(kv))
	tail := map[store.Position][]byte{}
	n.end, err = log.Replay(disk.Saved(), func(batch []byte, end store.Position) error {
		tail[end] = bytes.Clone(batch)
		return nil
	})
	must(t, err)
	return n, func() {
		for _, end := range slices.Sorted(maps.Keys(tail)) {
			must(t, m.apply(n.State, tail[end], end))
		}
	}
}

func newNode(t testing.TB) *node {
	n, _ := single.load(t, vfs.NewMem(), mapKV{})
	return n
}

func (n *node) restart() *node {
	must(n.t, n.log.Close())
	n, replay := n.load(n.t, n.fs, n.kv)
	replay()
	return n
}

func (n *node) append(batch []byte) (end store.Position, err error) {
	n.end, err = n.log.Append(batch)
	return n.end, err
}

func (n *node) commit(batch []byte) error {
	if n.disk == nil {
		return n.apply(n.State, batch, 0)
	}
	end, err := n.append(batch)
	must(n.t, err)
	return n.apply(n.State, batch, end)
}

func (n *node) mustCommit(records []byte) { must(n.t, n.commit(batchOf(n.batch+1, records))) }

// checkpoint also compacts a segment, at a time when nothing has expired.
func (n *node) checkpoint() {
	must(n.t, n.disk.Write(n.Checkpoint(n.end)))
	n.PageOut()
	_, err := n.disk.Reclaim(store.Reclaim{Append: n.append})
	must(n.t, err)
}

func allClientIDs(s *State) (ids []string) {
	for shard := range Count {
		ids = append(ids, s.ClientIDs(shard)...)
	}
	return ids
}
