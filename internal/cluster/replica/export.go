package replica

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	"github.com/holdfast-mqtt/holdfast/internal/base/clock"
	"github.com/holdfast-mqtt/holdfast/internal/base/inspect"
	"github.com/holdfast-mqtt/holdfast/internal/storage/shard"
	"github.com/holdfast-mqtt/holdfast/internal/storage/store"
)

// mendingPatience is how many leases a backup waits for a message to be mended or given up.
const mendingPatience = 15

// Waiter is how an export waits for its node, which goes on taking steps meanwhile.
type Waiter interface {
	// Do runs a job while the node does nothing else, and returns when that is done.
	Do(job func())
	// Sleep returns after some of the node's time, or sooner if ctx ends.
	Sleep(ctx context.Context, d time.Duration)
}

// Exporter copies the shards that a node leads, for one backup. It runs on its caller's goroutine.
//
// A backup is one cut: a message on its way between two shards would be in both copies, or in
// neither, if they were copied at different moments. So each leader stops applying for a fixed
// time, starts its snapshots, and goes on by itself. All that follows from a change to a shard waits
// for its leader to apply that, so no other shard can get ahead meanwhile. An empty entry then shows
// that it still led. Bodies are read through a snapshot of the index, so they outlast being consumed.
type Exporter struct {
	Applier *Applier
	Wait    Waiter
	Uptime  func() time.Duration
	// Time returns the cluster's, or false if the node does not know that or has failed.
	Time func() (now clock.Reading, downtime clock.Downtime, ok bool)

	held      []held
	snapshots []shard.Backup
}

// held is a shard that a backup has stopped.
type held struct {
	group  int
	term   uint64
	resume func()
}

// Run stops the shards for hold, or as much longer as it takes to start their snapshots, and then
// copies those. No room is given back until it returns.
func (e *Exporter) Run(ctx context.Context, hold time.Duration, to shard.Copier) (err error) {
	var bodies *store.Image
	if disk := e.Applier.opts.Disk; disk != nil {
		bodies, err = disk.Image()
		if err != nil {
			return err
		}
		defer bodies.Close()
	}
	defer e.Wait.Do(e.close)

	var share shard.Share
	e.Wait.Do(func() { share = e.hold() })
	enough := e.Uptime() + hold
	to.Held(share)
	for _, h := range e.held { // each in a step of its own
		e.Wait.Do(func() {
			e.snapshots = append(e.snapshots, e.Applier.state.Backup(h.group, bodies, e.Applier.view.Layout.Version))
		})
	}
	e.Wait.Sleep(ctx, enough-e.Uptime())
	if err := ctx.Err(); err != nil {
		return err
	}
	e.Wait.Do(e.resume)
	if err := e.confirmLead(ctx); err != nil {
		return err
	}
	to.Confirmed()
	return e.copy(ctx, to)
}

func (e *Exporter) hold() (share shard.Share) {
	now, downtime, ok := e.Time()
	if !ok {
		return share
	}
	driver, sizes := e.Applier.opts.Raft, e.Applier.state.ImageSizes()
	for group := range shard.Count {
		if status := driver.Status(group); status.LeaderReady {
			e.held = append(e.held, held{group: group, term: status.Term, resume: driver.Pause(group)})
			share.Shards = append(share.Shards, group)
			share.Time = now
			share.Downtime = downtime
			share.Bytes += sizes[group]
		}
	}
	return share
}

func (e *Exporter) resume() {
	for _, h := range e.held {
		h.resume()
	}
}

func (e *Exporter) close() {
	e.resume()
	for _, s := range e.snapshots {
		s.Close()
	}
}

// confirmLead fails unless the node has led the shards since it stopped them.
func (e *Exporter) confirmLead(ctx context.Context) error {
	outcomes := make([]func() (committed, lost bool), len(e.held))
	e.Wait.Do(func() {
		for i, h := range e.held {
			outcomes[i] = e.Applier.opts.Raft.Probe(h.group, h.term)
		}
	})
	giveUp := e.Uptime() + e.Applier.view.Lease
	for i := 0; i < len(e.held); {
		var committed, lost bool
		e.Wait.Do(func() { committed, lost = outcomes[i]() })
		switch {
		case committed:
			i++
		case lost || e.Uptime() > giveUp:
			return fmt.Errorf("shard %d is %w: it is changing its leader; try again", e.held[i].group, inspect.ErrUnavailable)
		case ctx.Err() != nil:
			return ctx.Err()
		default:
			e.Wait.Sleep(ctx, clock.Tick/4)
		}
	}
	return nil
}

// copy takes a chunk of each snapshot in turn, since one holds on to what leaves its queues until
// it has read that far.
func (e *Exporter) copy(ctx context.Context, to shard.Copier) (err error) {
	left, movedAt := slices.Clone(e.snapshots), e.Uptime()
	for len(left) > 0 && ctx.Err() == nil {
		var chunk shard.Chunk
		e.Wait.Do(func() { chunk, err = left[0].Next() })
		if errors.Is(err, store.ErrMending) && e.Uptime()-movedAt < mendingPatience*e.Applier.view.Lease {
			e.Wait.Sleep(ctx, clock.Tick)
			continue
		}
		if err != nil {
			return fmt.Errorf("cannot copy shard %d: %w; try again", chunk.Shard, err)
		}
		movedAt = e.Uptime()
		if err := to.Copy(chunk); err != nil {
			return err
		}
		if !chunk.Last {
			left = append(left, left[0])
		}
		left = left[1:]
	}
	return ctx.Err()
}
