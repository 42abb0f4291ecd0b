package broker

import (
	"fmt"
	"math"
	"strings"
	"sync/atomic"
	"time"

	"github.com/holdfast-mqtt/holdfast/internal/cluster"
	"github.com/holdfast-mqtt/holdfast/internal/storage/store"
	"github.com/holdfast-mqtt/holdfast/internal/storage/store/datadir"
)

// The node decides when a store that cannot be trusted may go, and when it is needed no more.
// Its files are seen to here.

const (
	refillEvery = 100 * time.Millisecond

	// refillMargin is the room, beyond persistence.min_free, below which a store that has been
	// set aside makes way for the new one.
	refillMargin = 64 << 20
)

// refiller is a node's data directory, for as long as the broker holds it.
type refiller struct {
	*base
	storage *storage
	dir     *datadir.Dir // nil without persistence
	failed  atomic.Bool  // to set the store aside
}

// givesUp reports whether a stop sets the store aside, or has done so.
func (r *refiller) givesUp() bool {
	node := r.storage.core.Node // nil if the start failed early
	return node != nil && node.Spared() != nil && !r.failed.Load()
}

// recover opens the store, or makes a node without one if that cannot be trusted.
func (r *refiller) recover(dir *datadir.Dir) error {
	r.dir = dir
	r.life.onClose(r.setAsideIfSpared) // which runs once the store is closed
	if note, found := dir.Aside(); found {
		r.storage.core.Refill(parseNote(note))
	}
	opened := r.life.mark()
	var err error
	if dir.LostKV() { // a log alone may replay without error, and lack what was restored from a backup
		err = fmt.Errorf("%w: the key-value store in %q is missing", store.ErrDamaged, dir.KVDir())
	} else {
		err = r.storage.recoverDisk(dir)
	}
	if !cluster.Untrusted(err) {
		return err
	}
	_ = r.life.stopBackTo(opened) // it can only tell of the same damage
	r.storage.volume = nil
	return r.storage.core.StandBy(err)
}

const noteFormat = "Set aside with the consent of cluster %x, because"

func parseNote(note string) *cluster.Refill {
	r := &cluster.Refill{Cause: "it could not be trusted"}
	head, cause, _ := strings.Cut(note, "\n")
	if _, err := fmt.Sscanf(head, noteFormat, &r.Cluster); err == nil {
		r.Cause = strings.TrimSpace(cause)
	}
	return r
}

func (r *refiller) setAsideIfSpared() error {
	if !r.givesUp() {
		return nil
	}
	refill, dir := r.storage.core.Node.Spared(), r.dir
	size := dir.StoreSize()
	keep := r.roomForRefill() > size+size/2
	if err := dir.SetAside(fmt.Sprintf(noteFormat+"\n%s\n", refill.Cluster, refill.Cause), keep); err != nil {
		r.opts.Logger.Error("cannot set the store aside", "error", err)
		r.failed.Store(true)
		return err
	}
	if keep {
		r.opts.Logger.Info("the store is set aside until the node is whole again", "directory", r.opts.FS.PathJoin(r.cfg.DataDir, datadir.AsideName), "bytes", size)
	} else {
		r.opts.Logger.Warn("the store is deleted, as the disk has no room for both it and a new one", "bytes", size)
	}
	return nil
}

func (r *refiller) roomForRefill() int64 {
	usage, err := r.opts.FS.GetDiskUsage(r.cfg.DataDir)
	if err != nil {
		return math.MaxInt64
	}
	return int64(min(usage.AvailBytes, math.MaxInt64)) - int64(r.cfg.Persistence.MinFree) - refillMargin
}

// watch asks for a restart once the node is spared, and afterwards removes what was set aside.
func (r *refiller) watch() {
	dir, node := r.dir, r.storage.core.Node
	var noted, kept bool
	if dir != nil {
		_, noted = dir.Aside()
		kept = datadir.HasStore(r.opts.FS, r.opts.FS.PathJoin(r.cfg.DataDir, datadir.AsideName))
	}
	r.life.repeat(refillEvery, func() {
		var err error
		switch status, stats := node.Status(); {
		case node.Spared() != nil:
			r.storage.askForRestart()
		case noted && node.Refilled():
			noted, kept = false, false
			err = dir.RemoveAside()
		case kept && node.Refilling() && status.Ready && stats.ShardsUnserved == 0 && r.roomForRefill() < 0:
			kept = false
			r.opts.Logger.Warn("the store that was set aside is deleted early, as the new one needs its room")
			err = dir.EmptyAside()
		}
		if err != nil {
			r.opts.Logger.Warn("cannot delete the store that was set aside; the next start tries again", "error", err)
		}
	})
}
