package redisstore

import (
	"context"
	"errors"
	"fmt"
	"strconv"
	"time"

	"github.com/redis/go-redis/v9"
)

// mark names a state of the keys. An owner never reuses a number, so the same
// mark means the same contents. Keys that do not exist are at the zero mark.
type mark struct {
	owner  string
	number uint64
}

func parseMark(owner, number string) mark {
	n, _ := strconv.ParseUint(number, 10, 64)
	return mark{owner, n}
}

// markIn reads the reply to HMGET head owner op.
func markIn(reply []any) mark {
	if len(reply) != 2 {
		return mark{}
	}
	owner, _ := reply[0].(string)
	number, _ := reply[1].(string)
	return parseMark(owner, number)
}

// op is one operation.
type op struct {
	script        *redis.Script
	keys          []string
	args          []any // the first four are for the marks
	size          int64
	before, after mark
	stored        time.Duration // the journal's uptime when Redis last took it
}

const (
	// About what an operation and an argument take besides their bytes.
	opOverhead  = 512
	argOverhead = 48
)

// newOp keeps args, which must not change afterwards.
func (s *Store) newOp(script *redis.Script, segment string, args ...any) *op {
	o := &op{script: script, keys: s.keys.with(segment), args: append(make([]any, 4, 4+len(args)), args...), size: opOverhead}
	for _, arg := range args {
		o.size += argOverhead
		switch arg := arg.(type) {
		case []byte:
			o.size += int64(len(arg))
		case string:
			o.size += int64(len(arg))
		}
	}
	return o
}

func (s *Store) lock()   { s.writing <- struct{}{} }
func (s *Store) unlock() { <-s.writing }

// do has Redis run an operation once, after all those before it.
func (s *Store) do(o *op) error {
	for s.Durability().Refusal != "" {
		if err := s.pause(watchEvery); err != nil {
			return err
		}
	}
	s.lock()
	defer s.unlock()
	if err := s.makeRoom(); err != nil {
		return err
	}
	o.before = s.journal.last().after
	o.after = mark{s.token, o.before.number + 1}
	s.journal.add(o)
	if err := s.catchUp(o.before); err != nil {
		return err
	}
	s.sent.Add(o.size)
	return nil
}

// makeRoom waits until the journal can take another operation. The caller holds the lock.
func (s *Store) makeRoom() error {
	for delay := time.Duration(0); ; {
		c := s.coverage()
		if s.journal.trim(c) {
			s.outage.held.Store(nil)
			return nil
		}
		if s.journal.first() >= c.next {
			s.hold(c.laggard)
			delay = watchEvery / 4
		}
		if err := s.pause(delay); err != nil {
			return err
		}
		if err := s.probe(); err != nil {
			return err
		}
		delay = retries.First
	}
}

// send offers Redis an operation, and returns the mark that the keys are then at.
func (s *Store) send(o *op, number any) (mark, error) {
	o.args[0], o.args[1], o.args[2], o.args[3] = o.before.owner, number, o.after.owner, o.after.number
	at, err := s.askMark(o.script, o.size, o.keys, o.args...)
	o.stored = s.journal.uptime
	return at, err
}

func (s *Store) askMark(script *redis.Script, size int64, keys []string, args ...any) (at mark, err error) {
	err = s.retry(size, func(ctx context.Context) error {
		reply, err := script.Run(ctx, s.client(), keys, args...).StringSlice()
		if err == nil {
			at = parseMark(reply[0], reply[1])
			s.journal.tick()
			s.outage.hear()
		}
		return err
	})
	return at, err
}

// catchUp takes the keys from a mark to the end of the journal.
func (s *Store) catchUp(at mark) (err error) {
	last, confirmed := s.journal.last().after, s.confirmed.Load()
	for repairing := false; at != last; {
		i, ok := s.journal.following(at)
		if !ok {
			return s.fail(s.unrepairable(at))
		}
		o := *s.journal.ops.At(i)
		if o.after.number <= confirmed {
			if !repairing {
				s.logger.Warn("Redis has come back without its latest writes, so they are being written again", "operations", confirmed-at.number)
				s.outage.repairs.Add(1)
				defer s.outage.repairs.Add(-1)
			}
			repairing, s.journal.written = true, min(s.journal.written, at.number)
			s.rewritten.Add(1)
		}
		if at, err = s.send(o, o.before.number); err != nil {
			return err
		}
	}
	s.confirmed.Store(last.number)
	return nil
}

// ErrDisplaced and ErrLost are wrapped by the errors of a store whose keys have
// another owner, and of one whose keys Redis has lost too much of.
var (
	ErrDisplaced = errors.New("another broker has taken over the keys")
	ErrLost      = errors.New("acknowledged data is lost")
)

func (s *Store) unrepairable(at mark) error {
	const remedy = "put Redis's data back or restore a backup, and then restart the broker"
	switch {
	case at.owner == "":
		return fmt.Errorf("%w: %s no longer has the broker's keys: %s", ErrLost, s.where, remedy)
	case at.owner == s.token, at == s.claimed, at.number < s.claimed.number: // a takeover keeps the number
		return fmt.Errorf("%w: %s has gone back from operation %d to %d, further than the broker can write again: %s",
			ErrLost, s.where, s.confirmed.Load(), at.number, remedy)
	}
	return fmt.Errorf("%w in %s: stop this one, or give each broker its own prefix", ErrDisplaced, s.where)
}

// verify checks that Redis has every operation, and gives it those that it lacks.
func (s *Store) verify() error {
	s.lock()
	defer s.unlock()
	return s.verifyLocked()
}

func (s *Store) verifyLocked() error {
	at, err := s.askMark(markScript, 0, s.keys.with(""))
	if err != nil {
		return err
	}
	return s.catchUp(at)
}

// read runs a query until the mark that it returns shows that it saw every
// operation that had finished.
func (s *Store) read(size int64, query func(context.Context) (mark, error)) error {
	for {
		var at mark
		confirmed := s.confirmed.Load()
		err := s.retry(size, func(ctx context.Context) (err error) {
			at, err = query(ctx)
			return err
		})
		if err != nil || at.owner == s.token && at.number >= confirmed {
			return err
		}
		if err := s.verify(); err != nil {
			return err
		}
	}
}

// fetch is read for plain commands, whose replies are spared a copy through Lua.
// The mark is read first, to show that Redis has the data, and again last, to
// show that no other broker had changed it.
func (s *Store) fetch(size int64, commands func(context.Context, redis.Pipeliner)) error {
	return s.read(size, func(ctx context.Context) (mark, error) {
		pipe := s.client().Pipeline()
		first := pipe.HMGet(ctx, s.keys.head, "owner", "op")
		commands(ctx, pipe)
		last := pipe.HMGet(ctx, s.keys.head, "owner")
		if _, err := pipe.Exec(ctx); err != nil || first.Val()[0] != last.Val()[0] {
			return mark{}, err
		}
		return markIn(first.Val()), nil
	})
}
