package crash

import (
	"net"
	"strings"
	"sync"
	"sync/atomic"
	"time"

	"github.com/cockroachdb/pebble/v2/vfs"
	"github.com/cockroachdb/pebble/v2/vfs/errorfs"

	"github.com/holdfast-mqtt/holdfast/internal/storage/store/disktest"
)

// machine is a disk and a network port whose power can be cut.
//
// A broker in the same process cannot be halted, so it runs on after the cut;
// but its disk has been copied, and nothing that it says gets out.
type machine struct {
	disk     *vfs.MemFS
	syncTime time.Duration // of the log
	spared   int           // the percentage of unsynced blocks that a cut leaves
	seed     uint64

	fuse    atomic.Pointer[fuse]
	cutting sync.Once
	silent  atomic.Bool
	dark    chan struct{} // closed once the cut is complete
	remains *vfs.MemFS
	cutAt   time.Time

	arrivals chan net.Conn
	closing  sync.Once
	closed   chan struct{}
}

// A fuse cuts the power just before one of the disk's operations.
type fuse struct {
	counts func(errorfs.Op) bool
	left   atomic.Int64
}

func anyOp(errorfs.Op) bool { return true }

func isSync(op errorfs.Op) bool {
	return op.Kind == errorfs.OpFileSync || op.Kind == errorfs.OpFileSyncData
}

func inCheckpoint(op errorfs.Op) bool {
	return strings.Contains(op.Path, "/kv") || op.Kind == errorfs.OpRemove
}

func isSegment(op errorfs.Op) bool { return strings.Contains(op.Path, "/log/") }

func (m *machine) light(after int, counts func(errorfs.Op) bool) {
	f := &fuse{counts: counts}
	f.left.Store(int64(after))
	m.fuse.Store(f)
}

func (m *machine) fs() vfs.FS {
	return errorfs.Wrap(m.disk, errorfs.InjectorFunc(func(op errorfs.Op) error {
		if isSync(op) && isSegment(op) {
			time.Sleep(m.syncTime)
		}
		if f := m.fuse.Load(); f != nil && f.counts(op) && f.left.Add(-1) < 0 {
			m.cut()
		}
		return nil
	}))
}

// cut silences the network first, so that all that clients ever hear was said
// before the disk was copied.
func (m *machine) cut() {
	m.cutting.Do(func() {
		m.silent.Store(true)
		m.remains, m.cutAt = disktest.PowerCut(m.disk, m.spared, m.seed), time.Now()
		close(m.dark)
	})
}

func (m *machine) dial() (net.Conn, error) {
	near, far := net.Pipe()
	select {
	case m.arrivals <- cable{far, m}:
		return near, nil
	case <-m.closed:
		return nil, net.ErrClosed
	}
}

func (m *machine) Accept() (net.Conn, error) {
	select {
	case conn := <-m.arrivals:
		return conn, nil
	case <-m.closed:
		return nil, net.ErrClosed
	}
}

func (m *machine) Close() error {
	m.closing.Do(func() { close(m.closed) })
	return nil
}

func (m *machine) Addr() net.Addr { return &net.UnixAddr{Net: "pipe", Name: "machine"} }

// cable is the broker's end of a connection.
type cable struct {
	net.Conn
	machine *machine
}

func (c cable) Write(p []byte) (int, error) {
	if c.machine.silent.Load() {
		return len(p), nil
	}
	return c.Conn.Write(p)
}
