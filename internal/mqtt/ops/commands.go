package ops

import (
	"cmp"
	"context"
	"fmt"

	"github.com/holdfast-mqtt/holdfast/internal/base/inspect"
	"github.com/holdfast-mqtt/holdfast/internal/mqtt/delivery"
	"github.com/holdfast-mqtt/holdfast/internal/mqtt/registry"
	"github.com/holdfast-mqtt/holdfast/internal/mqtt/turn"
	"github.com/holdfast-mqtt/holdfast/internal/storage/shard"
	"github.com/holdfast-mqtt/holdfast/internal/storage/store"
)

// Disconnect implements part of [inspect.Broker].
func (o *Ops) Disconnect(ctx context.Context, id string) error {
	if shard.IsSeat(id) || o.registry.HolderOf(id) == nil && o.server.Backend.Holder(id) == nil {
		return fmt.Errorf("a connection of client %q is %w", id, inspect.ErrNotFound)
	}
	return o.end(ctx, id, false)
}

// Delete implements part of [inspect.Broker].
func (o *Ops) Delete(ctx context.Context, id string) error {
	if _, err := o.findClient(id); err != nil {
		return err
	}
	return o.end(ctx, id, true)
}

func (o *Ops) end(ctx context.Context, id string, sessionToo bool) error {
	if c := o.server.Backend.Holder(id); c != nil && !o.router.Serves(shard.Of(id)) {
		if clean, _ := c.Clean(); clean != nil || !sessionToo {
			return c.End(ctx, registry.ErrOperator)
		}
	}
	return o.registry.Disconnect(ctx, id, sessionToo)
}

// change commits a record for a stored queue, behind anything of it that is unwritten.
func (o *Ops) change(ctx context.Context, s *delivery.Subscriber, record []byte) error {
	var p delivery.Proposal
	o.router.Scheduler.Do(s.WriteOut)
	o.router.Backend.Add(&p, s.ID.Shard(), record)
	return o.router.Commit(ctx, &p)
}

// Purge implements part of [inspect.Broker].
func (o *Ops) Purge(ctx context.Context, id string) (int64, error) {
	s, err := o.findQueue(id)
	if err != nil {
		return 0, err
	}
	defer o.recent.forget()
	before := s.Purged()
	if s.Queue != nil {
		err = o.change(ctx, s, shard.Purge{Queue: s.ID}.Append(nil))
	}
	s.PurgeUnstored()
	return s.Purged() - before, err
}

// findStored is findQueue for a change to dead letters.
func (o *Ops) findStored(id string) (*delivery.Subscriber, error) {
	s, err := o.findQueue(id)
	if err == nil && s.Queue == nil {
		return nil, inspect.Errorf(inspect.ErrInvalid, "client %q has a clean session, which keeps no dead letters", id)
	}
	return s, err
}

func checkPosition(id, what string, position, count int64, gaps int) error {
	switch {
	case position < 0 || position >= count:
		return inspect.Errorf(inspect.ErrInvalid, "%q has %d %s, so none is at position %d; positions count from 0", id, count, what, position)
	case position > 0 && gaps >= shard.MaxGaps:
		return inspect.Errorf(inspect.ErrInvalid, "%d %s have been taken from the middle of %q, which is the limit; deal with those ahead of them first", gaps, what, id)
	}
	return nil
}

// SetAside implements part of [inspect.Broker].
func (o *Ops) SetAside(ctx context.Context, id string, position int64) (int64, error) {
	s, err := o.findStored(id)
	if err != nil {
		return 0, err
	}
	gaps, _ := s.Queue.Gaps()
	if err := checkPosition(id, "messages", position, s.Queue.Depth().Messages, gaps); err != nil {
		return 0, err
	}
	defer o.recent.forget()
	before := s.EverSetAside(shard.ByOperator)
	err = o.change(ctx, s, shard.SetAsideAt{Queue: s.ID, Position: position, At: o.keeper.Now()}.Append(nil))
	return s.EverSetAside(shard.ByOperator) - before, err
}

// Retry implements part of [inspect.Broker].
func (o *Ops) Retry(ctx context.Context, id string, position int64) (int64, error) {
	s, err := o.findStored(id)
	if err != nil {
		return 0, err
	}
	job := &delivery.Retry{Queue: s, Position: position, Done: delivery.NewOutcome()}
	counts := s.Queue.DeadByReason()
	if position == inspect.All {
		if counts.Sum() == 0 {
			return 0, nil
		}
		job.Left = counts
	} else {
		_, gaps := s.Queue.Gaps()
		if err := checkPosition(id, "dead letters", position, counts.Sum(), gaps); err != nil {
			return 0, err
		}
	}
	defer o.recent.forget()
	before := s.EverRetried()
	o.router.Scheduler.Do(func(*turn.Turn) { o.router.Retrier.Start(job) })
	err = job.Done.Wait(ctx)
	return s.EverRetried() - before, err
}

// PurgeDead implements part of [inspect.Broker].
func (o *Ops) PurgeDead(ctx context.Context, id string) (int64, error) {
	s, err := o.findStored(id)
	if err != nil {
		return 0, err
	}
	defer o.recent.forget()
	before := s.Purged()
	err = o.change(ctx, s, shard.PurgeDead{Queue: s.ID}.Append(nil))
	return s.Purged() - before, err
}

// DeleteRetained implements part of [inspect.Broker].
func (o *Ops) DeleteRetained(ctx context.Context, filter string) (deleted int64, err error) {
	scanErr := o.scanRetained(ctx, filter, "", func(found []*store.Retained) bool {
		if len(found) == 0 {
			return true
		}
		var p delivery.Proposal
		for _, r := range found {
			o.router.AddUnretain(&p, r)
		}
		err = o.router.Commit(ctx, &p)
		if err == nil {
			deleted += int64(len(found))
		}
		return err == nil
	})
	return deleted, cmp.Or(err, scanErr)
}
