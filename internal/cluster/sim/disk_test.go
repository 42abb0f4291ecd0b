package sim

import (
	"bytes"
	"errors"
	"maps"
	"math/rand/v2"
	"slices"

	"github.com/holdfast-mqtt/holdfast/internal/storage/store"
	"github.com/holdfast-mqtt/holdfast/internal/storage/store/filelog"
	"github.com/holdfast-mqtt/holdfast/internal/storage/store/storetest"
)

// disk is what outlives a machine's process: the files of its log, and its KV. It is also
// the volume under both.
//
// The log is the real one. The KV is not, since Pebble has goroutines of its own.
type disk struct {
	files  map[string]*file // by name
	listed map[string]*file // as they were when the directory was last synced
	kv     *storetest.MemoryKV

	// kvErr, unless nil, is the answer to every read of the KV. Losing the KV clears it.
	kvErr error
	// full lets no file be made, and none grow past the end of its last sector.
	full bool
	// harmed says that some of what it had synced has been changed or lost.
	harmed bool
}

// A segment is short, so that a little traffic is worth compacting.
const segmentBytes = 4 << 10

var errKVDamaged = errors.Join(store.ErrDamaged, errors.New("a block of the key-value store fails its checksum"))

func newDisk() *disk {
	return &disk{files: map[string]*file{}, listed: map[string]*file{}, kv: new(storetest.MemoryKV)}
}

// clone returns a snapshot. To roll a machine back, crash it and give it a clone of that.
func (d *disk) clone() *disk {
	c := newDisk()
	for name, f := range d.files {
		c.files[name] = newFile(bytes.Clone(f.data))
	}
	c.listed, c.kv = maps.Clone(c.files), d.kv.Clone()
	c.kvErr, c.harmed = d.kvErr, d.harmed
	return c
}

// logFiles returns the names of the segments, the oldest first.
func (d *disk) logFiles() []string { return slices.Sorted(maps.Keys(d.files)) }

// read returns the bytes of a file, which are not to be changed.
func (d *disk) read(name string) []byte { return d.files[name].data }

// flip inverts one bit, from 0 to 7, of a byte of a file. A process that has the file open sees it.
func (d *disk) flip(name string, offset, bit int) {
	d.harmed = true
	f := d.files[name]
	f.data, f.synced = bytes.Clone(f.data), bytes.Clone(f.synced)
	f.data[offset] ^= 1 << bit
	if offset < len(f.synced) {
		f.synced[offset] ^= 1 << bit
	}
}

// truncate cuts a file short.
func (d *disk) truncate(name string, size int) {
	d.harmed = true
	f := d.files[name]
	f.data = bytes.Clone(f.data[:size])
	f.synced = f.data
}

// deleteFile removes a file for good. A process that has it open can still read it.
func (d *disk) deleteFile(name string) {
	d.harmed = true
	delete(d.files, name)
	delete(d.listed, name)
}

// damageKV makes the KV unreadable, for a process that is running too.
func (d *disk) damageKV() { d.kvErr, d.harmed = errKVDamaged, true }

// loseKV leaves the log with an empty KV. The machine should be down.
func (d *disk) loseKV() { d.kv, d.kvErr, d.harmed = new(storetest.MemoryKV), nil, true }

// size returns the bytes of the log and the KV.
func (d *disk) size() int64 {
	size := d.kv.Size()
	for _, f := range d.files {
		size += int64(len(f.data))
	}
	return size
}

// holds reports whether some bytes are in the part of the log that would survive a power cut.
func (d *disk) holds(text []byte) bool {
	for _, f := range d.listed {
		if bytes.Contains(f.synced, text) {
			return true
		}
	}
	return false
}

// cutPower loses what is not synced, but for some percent of its sectors and of the changes to
// the directory.
func (d *disk) cutPower(r *rand.Rand, percent int) {
	spared := func() bool { return r.IntN(100) < percent }
	names := slices.AppendSeq(d.logFiles(), maps.Keys(d.listed))
	slices.Sort(names)
	left := map[string]*file{}
	for _, name := range slices.Compact(names) {
		f := d.listed[name]
		if f != d.files[name] && spared() {
			f = d.files[name]
		}
		if f != nil {
			left[name] = f.afterPowerCut(spared)
		}
	}
	d.files, d.listed = left, maps.Clone(left)
}

func (*disk) NoSpace() {}

func (d *disk) Check(int64) (available int64) {
	if d.full {
		return 0
	}
	return 1 << 40
}

// diskLog is the log as a process has it.
type diskLog struct {
	*filelog.Log
	// syncing is called before the log takes its locks, so other work can be done in it.
	syncing   func()
	appending func()
}

func (l diskLog) Append(batch []byte) (store.Position, error) {
	l.appending()
	return l.Log.Append(batch)
}

func (l diskLog) Sync() error {
	l.syncing()
	return l.Log.Sync()
}

// diskKV is the KV as a process has it.
type diskKV struct {
	*storetest.MemoryKV
	disk     *disk
	updating func()
}

func (kv diskKV) Scan(from, to []byte, visit func(key, value []byte) bool) error {
	if kv.disk.kvErr != nil {
		return kv.disk.kvErr
	}
	return kv.MemoryKV.Scan(from, to, visit)
}

func (kv diskKV) Snapshot() (store.Reader, func(), error) {
	if kv.disk.kvErr != nil {
		return nil, nil, kv.disk.kvErr
	}
	return kv.MemoryKV.Snapshot()
}

func (kv diskKV) Update(fill func(store.Writer)) error {
	kv.updating()
	return kv.MemoryKV.Update(fill)
}
