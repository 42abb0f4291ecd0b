// Package repair checks a data directory that no broker is using, and rebuilds
// one that is damaged.
//
// A check recovers the directory as a broker would, keeping what that writes in
// memory, and then audits the result. A repair copies what the audit found sound
// into a new log and KV, and sets the old ones aside. Neither deletes or alters
// a file that a broker wrote. Both lock the directory.
package repair

import (
	"context"
	"errors"
	"fmt"
	"os"

	"github.com/cockroachdb/pebble/v2/vfs"

	"github.com/holdfast-mqtt/holdfast/internal/storage/shard"
	"github.com/holdfast-mqtt/holdfast/internal/storage/store"
	"github.com/holdfast-mqtt/holdfast/internal/storage/store/datadir"
	"github.com/holdfast-mqtt/holdfast/internal/storage/store/filelog"
	"github.com/holdfast-mqtt/holdfast/internal/storage/store/pebblekv"
)

// Report is what a check found. Its lines may quote what clients chose.
type Report struct {
	// Problems has a line for each thing that is wrong. Without any, the
	// directory is sound.
	Problems []string
	// Losses has a line for each thing that a repair cannot bring back.
	Losses []string

	// Sessions and Queued count the sessions and messages that are readable.
	Sessions, Queued int64
	// DeadLetters counts those among the queued messages, and any that are lost.
	DeadLetters int64

	// Node says that the directory is that of a cluster's node. It has no Losses, and the
	// counts are of its replicas.
	Node bool
}

// Verify checks the data directory at dir, and changes nothing in it. Damage goes
// in the report; an error means that the check could not be made. progress, unless
// nil, is told how many bytes of bodies have been read.
func Verify(fs vfs.FS, dir string, progress func(done, total int64)) (Report, error) {
	return VerifyContext(context.Background(), fs, dir, progress)
}

// VerifyContext is a [Verify] that stops when ctx ends.
func VerifyContext(ctx context.Context, fs vfs.FS, dir string, progress func(done, total int64)) (Report, error) {
	d, err := datadir.OpenExisting(fs, dir)
	if err != nil {
		return Report{}, err
	}
	defer d.Close()
	c, err := examine(fs, d, watch(ctx, progress))
	if errors.Is(err, shard.ErrReplicated) {
		return verifyNode(fs, d, watch(ctx, progress))
	}
	if err != nil {
		return Report{}, err
	}
	c.close()
	return c.Report, nil
}

// watch returns a function that reports progress, and fails once ctx has ended.
func watch(ctx context.Context, progress func(done, total int64)) func(done, total int64) error {
	return func(done, total int64) error {
		if progress != nil {
			progress(done, total)
		}
		return context.Cause(ctx)
	}
}

// check is one recovery of a directory, in memory, and its audit.
type check struct {
	Report
	kv    store.KV
	log   *filelog.Log
	disk  *store.Disk
	state *shard.State
	audit *store.Audit

	lostRetained []string // their topics
}

// source is what a check recovers from.
type source struct {
	kv, log bool
	remains bool // an earlier checkpoint will do, since the log goes on from any
}

func isDamage(err error) bool {
	return errors.Is(err, store.ErrDamaged) || errors.Is(err, store.ErrMalformed)
}

// examine returns the best recovery that the directory allows.
func examine(fs vfs.FS, dir *datadir.Dir, progress func(done, total int64) error) (*check, error) {
	var failures []string
	for _, attempt := range []struct {
		source
		loss string
	}{
		{source{kv: true, log: true}, ""},
		{source{kv: true, log: true, remains: true}, ""},
		{source{log: true}, ""},
		{source{kv: true}, "every change since the last checkpoint, as the log after it cannot be applied"},
		{source{}, "every session, subscription, queued message, retained message and will: " +
			"the key-value store cannot be read, and the log does not hold the whole history that could rebuild it"},
	} {
		c := new(check)
		err := c.run(fs, dir, attempt.source, progress)
		if err == nil {
			if c.Problems = append(failures, c.Problems...); attempt.loss != "" {
				c.Losses = append(c.Losses, attempt.loss)
			}
			return c.orFromLog(fs, dir, progress), nil
		}
		if c.close(); errors.Is(err, shard.ErrReplicated) || isDamage(err) && failures == nil && hasNodesLog(fs, dir) {
			return nil, fmt.Errorf("cannot repair the data directory: %w", shard.ErrReplicated)
		} else if !isDamage(err) {
			return nil, err
		}
		if failures == nil {
			failures = []string{err.Error()}
		}
	}
	panic("repair: an empty store failed its check")
}

// orFromLog replaces a check that has lost retained messages, if the log alone still gives everything.
func (c *check) orFromLog(fs vfs.FS, dir *datadir.Dir, progress func(done, total int64) error) *check {
	if len(c.lostRetained) == 0 {
		return c
	}
	rebuilt := new(check)
	err := rebuilt.run(fs, dir, source{log: true}, progress)
	if err != nil || len(rebuilt.Losses) > 0 || rebuilt.state.LastBatch() < c.state.LastBatch() {
		rebuilt.close()
		return c
	}
	rebuilt.Problems = c.Problems
	c.close()
	return rebuilt
}

func (c *check) close() {
	// Nothing was written, so these have nothing to report but the damage again.
	if c.kv != nil {
		_ = c.kv.Close()
	}
	if c.log != nil {
		_ = c.log.Close()
	}
	c.kv, c.log = nil, nil
}

// open returns the memory for a state, which has no room, so that it caches no bodies.
func (c *check) open(fs vfs.FS, dir *datadir.Dir, from source) (*store.Memory, error) {
	kvFS, logFS := fs, fs
	if !from.kv {
		kvFS = vfs.NewMem()
	}
	if _, err := fs.Stat(dir.LogDir()); errors.Is(err, os.ErrNotExist) {
		logFS = vfs.NewMem() // opening would create it
	}
	open := pebblekv.OpenReadOnly
	if from.remains {
		open = pebblekv.OpenRemains
	}
	base, err := open(kvFS, dir.KVDir())
	if err != nil {
		return nil, err
	}
	c.kv = &overlay{KV: base, changes: map[string][]byte{}}
	if c.log, err = filelog.Open(logFS, dir.LogDir(), filelog.Options{}); err != nil {
		return nil, err
	}
	mem := new(store.Memory)
	c.disk, err = store.OpenDisk(mem, unsynced{c.log}, c.kv, true)
	return mem, err
}

func (c *check) run(fs vfs.FS, dir *datadir.Dir, from source, progress func(done, total int64) error) error {
	mem, err := c.open(fs, dir, from)
	if err != nil {
		return err
	}
	if from.remains && c.disk.Saved() == 0 {
		return errNoBeginning
	}
	c.state = shard.New(mem, c.disk)
	if err := c.state.Load(c.kv); err != nil {
		return err
	}
	if from.log {
		if err := c.replay(); err != nil {
			return err
		}
	}
	// Half a directory that tells nothing is no better than none.
	if from.kv != from.log && c.state.LastBatch() == 0 {
		return errNoBeginning
	}
	return c.auditState(progress)
}

func (c *check) auditState(progress func(done, total int64) error) (err error) {
	if c.audit, err = c.disk.Audit(progress); err != nil {
		return err
	}
	var queues []string
	for i := range shard.Count {
		for _, q := range c.state.WithDeadLetters(i) {
			c.DeadLetters += q.DeadLetters().Messages
		}
	}
	c.Sessions, c.Queued = c.state.Sessions(), c.state.Queued()+c.DeadLetters
	c.state.Audit(c.audit, func(q *shard.Queue, n int64) {
		c.Queued -= n
		held := q.Depth().Messages + q.DeadLetters().Messages
		queues = append(queues, fmt.Sprintf("the queue of %q cannot deliver %d of its %d messages", q.Name(), n, held))
		c.Losses = append(c.Losses, fmt.Sprintf("%d of the %d messages queued for %q", n, held, q.Name()))
	})
	c.lostRetained = c.state.AuditRetained(c.audit)
	for _, topic := range c.lostRetained {
		c.Losses = append(c.Losses, fmt.Sprintf("the retained message of %q", topic))
	}
	if err := c.audit.Finish(); err != nil {
		return err
	}
	c.Problems = append(append(c.Problems, c.audit.Problems...), queues...)
	return nil
}
