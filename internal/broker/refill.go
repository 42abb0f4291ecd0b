package broker

import (
	"fmt"
	"math"
	"slices"
	"strings"
	"sync/atomic"
	"time"

	"github.com/holdfast-mqtt/holdfast/internal/cluster"
	"github.com/holdfast-mqtt/holdfast/internal/config"
	"github.com/holdfast-mqtt/holdfast/internal/store"
	"github.com/holdfast-mqtt/holdfast/internal/store/datadir"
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
	dir    *datadir.Dir // nil but on a node with persistence
	failed atomic.Bool  // to set the store aside
}

// GivesUpStore reports whether closing the broker sets its store aside, or has done so. Its
// owner should then start another, with [Broker.Layers], which the cluster refills.
func (b *Broker) GivesUpStore() bool {
	return b.core.Node != nil && b.core.Node.Spared() != nil && !b.refiller.failed.Load()
}

// Layers returns the settings as they were last read or changed.
func (b *Broker) Layers() config.Layers { return *b.layers.Load() }

// recoverNode is recover for a node, which starts without a store that cannot be trusted.
func (b *Broker) recoverNode(dir *datadir.Dir) error {
	b.refiller.dir = dir
	b.stops = append(b.stops, b.setAsideIfSpared) // which runs once the store is closed
	if note, found := dir.Aside(); found {
		b.core.Refill(parseNote(note))
	}
	opened := len(b.stops)
	var err error
	if dir.LostKV() { // a log alone may replay without error, and lack what was restored from a backup
		err = fmt.Errorf("%w: the key-value store in %q is missing", store.ErrDamaged, dir.KVDir())
	} else {
		err = b.recover(dir)
	}
	if !cluster.Untrusted(err) {
		return err
	}
	for _, stop := range slices.Backward(b.stops[opened:]) {
		_ = stop() // it can only tell of the same damage
	}
	b.stops, b.volume = b.stops[:opened], nil
	if err := b.core.StandBy(err); err != nil {
		return err
	}
	b.mem = b.core.Memory
	return nil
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

func (b *Broker) setAsideIfSpared() error {
	if !b.GivesUpStore() {
		return nil
	}
	r, dir := b.core.Node.Spared(), b.refiller.dir
	size := dir.StoreSize()
	keep := b.roomForRefill() > size+size/2
	if err := dir.SetAside(fmt.Sprintf(noteFormat+"\n%s\n", r.Cluster, r.Cause), keep); err != nil {
		b.opts.Logger.Error("cannot set the store aside", "error", err)
		b.refiller.failed.Store(true)
		return err
	}
	if keep {
		b.opts.Logger.Info("the store is set aside until the node is whole again", "directory", b.opts.FS.PathJoin(b.cfg.DataDir, datadir.AsideName), "bytes", size)
	} else {
		b.opts.Logger.Warn("the store is deleted, as the disk has no room for both it and a new one", "bytes", size)
	}
	return nil
}

func (b *Broker) roomForRefill() int64 {
	usage, err := b.opts.FS.GetDiskUsage(b.cfg.DataDir)
	if err != nil {
		return math.MaxInt64
	}
	return int64(min(usage.AvailBytes, math.MaxInt64)) - int64(b.cfg.Persistence.MinFree) - refillMargin
}

// watchRefill asks for a restart once the node is spared, and afterwards removes what was set aside.
func (b *Broker) watchRefill() {
	dir, node := b.refiller.dir, b.core.Node
	if node == nil {
		return
	}
	var noted, kept bool
	if dir != nil {
		_, noted = dir.Aside()
		kept = datadir.HasStore(b.opts.FS, b.opts.FS.PathJoin(b.cfg.DataDir, datadir.AsideName))
	}
	b.repeat(refillEvery, func() {
		var err error
		switch status, stats := node.Status(); {
		case node.Spared() != nil:
			b.askForRestart()
		case noted && node.Refilled():
			noted, kept = false, false
			err = dir.RemoveAside()
		case kept && node.Refilling() && status.Ready && stats.ShardsUnserved == 0 && b.roomForRefill() < 0:
			kept = false
			b.opts.Logger.Warn("the store that was set aside is deleted early, as the new one needs its room")
			err = dir.EmptyAside()
		}
		if err != nil {
			b.opts.Logger.Warn("cannot delete the store that was set aside; the next start tries again", "error", err)
		}
	})
}
