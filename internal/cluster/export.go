package cluster

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	"github.com/holdfast-mqtt/holdfast/internal/clock"
	"github.com/holdfast-mqtt/holdfast/internal/inspect"
	"github.com/holdfast-mqtt/holdfast/internal/shard"
	"github.com/holdfast-mqtt/holdfast/internal/store"
)

// held is a shard that a backup has stopped. All that follows from a change to a shard
// waits for its leader to apply that, so until it resumes, no other shard can get ahead of it.
type held struct {
	group  int
	term   uint64
	resume func()
}

// Export copies the shards that the node leads, for a backup. They apply nothing for hold,
// or as much longer as it takes to start their images. No room is given back until it
// returns. It waits on the caller's goroutine, and needs steps until then.
func (n *Node) Export(ctx context.Context, hold time.Duration, to shard.Copier) (err error) {
	var bodies *store.Image
	if n.opts.Disk != nil {
		if bodies, err = n.opts.Disk.Image(); err != nil {
			return err
		}
		defer bodies.Close()
	}
	var shards []held
	var images []shard.Backup
	resume := func() {
		for _, h := range shards {
			h.resume()
		}
	}
	defer n.do(func() {
		resume()
		for _, image := range images {
			image.Close()
		}
	})

	var share shard.Share
	n.do(func() { shards, share = n.holdShards() })
	enough := time.After(hold)
	to.Held(share)
	for _, h := range shards { // each in a step of its own
		n.do(func() { images = append(images, n.state.Backup(h.group, bodies, n.control.version)) })
	}
	select {
	case <-enough:
		n.do(resume)
	case <-ctx.Done():
		return ctx.Err()
	}
	if err := n.confirmLead(ctx, shards); err != nil {
		return err
	}
	to.Confirmed()
	return n.copyImages(ctx, slices.Clone(images), to)
}

func (n *Node) holdShards() (shards []held, share shard.Share) {
	sizes := n.state.ImageSizes()
	for group := range shard.Count {
		if s := n.raft.Status(group); s.Settled && n.failure == nil && n.timeKnown {
			shards = append(shards, held{group, s.Term, n.raft.Pause(group)})
			share.Shards, share.Time = append(share.Shards, group), n.clock.Read()
			share.Bytes += sizes[group]
		}
	}
	return shards, share
}

// confirmLead fails unless the node has led some shards since it stopped them.
func (n *Node) confirmLead(ctx context.Context, shards []held) error {
	outcomes := make([]func() (committed, lost bool), len(shards))
	n.do(func() {
		for i, h := range shards {
			outcomes[i] = n.raft.Probe(h.group, h.term)
		}
	})
	for i, giveUp := 0, time.Now().Add(n.opts.Lease); i < len(shards); {
		var committed, lost bool
		switch n.do(func() { committed, lost = outcomes[i]() }); {
		case committed:
			i++
		case lost || time.Now().After(giveUp):
			return fmt.Errorf("shard %d is %w: it is changing its leader; try again", shards[i].group, inspect.ErrUnavailable)
		case ctx.Err() != nil:
			return ctx.Err()
		default:
			time.Sleep(clock.Tick / 4)
		}
	}
	return nil
}

// mendingPatience is how many leases a backup waits for a message to be mended or given up.
const mendingPatience = 15

// copyImages takes a chunk of each in turn, since an image holds on to what leaves its queues
// until it has read that far.
func (n *Node) copyImages(ctx context.Context, images []shard.Backup, to shard.Copier) (err error) {
	moved := time.Now()
	for len(images) > 0 && ctx.Err() == nil {
		var c shard.Chunk
		n.do(func() { c, err = images[0].Next() })
		if !errors.Is(err, store.ErrMending) {
			moved = time.Now()
		} else if time.Since(moved) < mendingPatience*n.opts.Lease {
			time.Sleep(clock.Tick)
			continue
		}
		if err != nil {
			return fmt.Errorf("cannot copy shard %d: %w; try again", c.Shard, err)
		}
		if err := to.Copy(c); err != nil {
			return err
		}
		if !c.Last {
			images = append(images, images[0])
		}
		images = images[1:]
	}
	return ctx.Err()
}
