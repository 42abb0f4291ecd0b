package session

import (
	"cmp"
	"context"
	"fmt"

	"github.com/holdfast-mqtt/holdfast/internal/inspect"
	"github.com/holdfast-mqtt/holdfast/internal/packet"
	"github.com/holdfast-mqtt/holdfast/internal/shard"
)

// outcome hears how something that an operator asked for ended.
type outcome chan error

// Committed implements [commit.Proposer].
func (o outcome) Committed(err error) { o <- err }

func (o outcome) wait(ctx context.Context) error {
	select {
	case err := <-o:
		return err
	case <-ctx.Done():
		return ctx.Err()
	}
}

func (h *Hub) commit(ctx context.Context, records []byte) error {
	done := make(outcome, 1)
	h.Do(func(t *Turn) {
		if m := h.member; m != nil {
			t.proposeInCluster(Proposal{Tenure: Tenure{Incarnation: m.incarnation.Load()}, Parcels: records, Confirm: true}, done)
		} else {
			t.propose(records, done)
		}
	})
	return done.wait(ctx)
}

// order is an operator's wish to end a client's connection, and perhaps its session.
type order struct {
	endSession bool
	done       outcome
}

var errOperator = packet.Errorf(packet.AdministrativeAction, "an operator ended the connection")

func (h *Hub) order(ctx context.Context, id string, endSession bool) error {
	o := order{endSession, make(outcome, 1)}
	h.Do(func(t *Turn) {
		clients := &h.clients
		if h.member != nil && h.member.guests.holder(id) != nil {
			clients = &h.member.guests
		}
		cl := h.lockClient(clients, id)
		if cl == nil {
			o.done <- ErrDeposed
			return
		}
		defer cl.mu.Unlock()
		cl.orders = append(cl.orders, o)
		t.schedule(&cl.task)
	})
	return o.done.wait(ctx)
}

// Disconnect implements part of [inspect.Broker].
func (h *Hub) Disconnect(ctx context.Context, id string) error {
	if h.holder(id) == nil {
		return fmt.Errorf("a connection of client %q is %w", id, inspect.ErrNotFound)
	}
	return h.order(ctx, id, false)
}

// Delete implements part of [inspect.Broker].
func (h *Hub) Delete(ctx context.Context, id string) error {
	if _, err := h.findClient(id); err != nil {
		return err
	}
	return h.order(ctx, id, true)
}

// Purge implements part of [inspect.Broker].
func (h *Hub) Purge(ctx context.Context, id string) (int64, error) {
	s, err := h.findQueue(id)
	if err != nil {
		return 0, err
	}
	defer h.recent.forget()
	before := s.purged.Load()
	if s.queue != nil {
		h.Do(s.writeTail)
		err = h.commit(ctx, h.address(nil, s.id.Shard(), shard.Purge{Queue: s.id}.Append(nil)))
	}
	if c := s.conn.Load(); c != nil {
		s.Lost(shard.Purged, c.out.clear())
	}
	return s.purged.Load() - before, err
}

// findStored is findQueue for a change to dead letters.
func (h *Hub) findStored(id string) (*subscriber, error) {
	s, err := h.findQueue(id)
	switch {
	case err != nil:
		return nil, err
	case s.queue == nil:
		return nil, inspect.Errorf(inspect.ErrInvalid, "client %q has a clean session, which keeps no dead letters", id)
	case !h.keepsDeadLetters():
		return nil, inspect.Errorf(inspect.ErrUnavailable, "the cluster keeps no dead letters until its last member is upgraded; see holdfast cluster status")
	}
	return s, nil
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
func (h *Hub) SetAside(ctx context.Context, id string, position int64) (int64, error) {
	s, err := h.findStored(id)
	if err != nil {
		return 0, err
	}
	gaps, _ := s.queue.Gaps()
	if err := checkPosition(id, "messages", position, s.queue.Depth().Messages, gaps); err != nil {
		return 0, err
	}
	defer h.recent.forget()
	added := &s.deadLetters().added[shard.ByOperator]
	before := added.Load()
	h.Do(s.writeTail)
	r := shard.SetAsideAt{Queue: s.id, Position: position, At: h.Clock.Now()}
	err = h.commit(ctx, h.address(nil, s.id.Shard(), r.Append(nil)))
	return added.Load() - before, err
}

// Retry implements part of [inspect.Broker].
func (h *Hub) Retry(ctx context.Context, id string, position int64) (int64, error) {
	s, err := h.findStored(id)
	if err != nil {
		return 0, err
	}
	job := &retryJob{queue: s, position: position, done: make(outcome, 1)}
	counts := s.queue.DeadByReason()
	if position == inspect.All {
		if job.left = counts; counts.Sum() == 0 {
			return 0, nil
		}
	} else {
		_, gaps := s.queue.Gaps()
		if err := checkPosition(id, "dead letters", position, counts.Sum(), gaps); err != nil {
			return 0, err
		}
	}
	defer h.recent.forget()
	retried := &s.deadLetters().retried
	before := retried.Load()
	h.Do(func(*Turn) { h.retrier.start(job) })
	err = job.done.wait(ctx)
	return retried.Load() - before, err
}

// PurgeDead implements part of [inspect.Broker].
func (h *Hub) PurgeDead(ctx context.Context, id string) (int64, error) {
	s, err := h.findStored(id)
	if err != nil {
		return 0, err
	}
	defer h.recent.forget()
	before := s.purged.Load()
	err = h.commit(ctx, h.address(nil, s.id.Shard(), shard.PurgeDead{Queue: s.id}.Append(nil)))
	return s.purged.Load() - before, err
}

// DeleteRetained implements part of [inspect.Broker].
func (h *Hub) DeleteRetained(ctx context.Context, filter string) (deleted int64, err error) {
	scanErr := h.scanRetained(ctx, filter, "", func(found []*shard.Retained) bool {
		var records []byte
		for _, r := range found {
			records = h.appendUnretain(records, r)
		}
		if records != nil {
			if err = h.commit(ctx, records); err == nil {
				deleted += int64(len(found))
			}
		}
		return err == nil
	})
	return deleted, cmp.Or(err, scanErr)
}

func (h *Hub) appendUnretain(records []byte, r *shard.Retained) []byte {
	name := string(r.Msg.Topic())
	return h.address(records, shard.Of(name), shard.Unretain{Topic: name, Version: r.Version}.Append(nil))
}
