// Package redisstore implements [store.Log] and [store.KV] in Redis or Valkey.
//
// Every change to either is one numbered operation: a script that runs only if
// the keys are at the mark (owner and number) that the operation before it left.
// So a retry does nothing twice, a broker whose keys have been taken over can
// write no more, and whatever Redis loses is a suffix of one history. The recent
// part of that is kept in a journal, and written again if Redis comes back
// without it. Under Sentinel, an operation leaves the journal only once every
// server that could become the master has it.
//
// Calls wait out an outage, however long. They fail only for good: when the keys
// have another owner, when they are beyond repair, or when patience has been
// limited. Methods that return no error answer from memory.
//
// Segments are strings, and the KV is a sorted set and a hash. Only a majority of the Sentinels
// can rule a server out, since one that is cut off with the broker sees every replica as down.
package redisstore

import (
	"cmp"
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"log/slog"
	"strings"
	"sync"
	"sync/atomic"
	"time"

	"github.com/redis/go-redis/v9"

	"github.com/holdfast-mqtt/holdfast/internal/base/config"
)

// Options adjusts a [Store]. The zero value is ready to use.
type Options struct {
	// Mode is persistence.mode. A Redis that is known to keep less is refused.
	Mode string
	// MinFree is the memory to leave in Redis, up to an eighth of what it may use.
	MinFree int64
	// SegmentSize is the most that a segment holds, unless that is one batch. Zero
	// means the largest.
	SegmentSize int64
	// Logger hears of outages, repairs and durability. Nil discards.
	Logger *slog.Logger

	// restore empties the keys, and bars them to brokers. They must be unused, or else
	// be those that replace accepts. id is what they are then called.
	restore bool
	replace func(Head) bool
	id      string

	limits journalLimits // zero means defaultLimits
}

// Store is the keys of one broker, which it owns from [Open] until another opens
// them. It is safe for concurrent use.
type Store struct {
	Log *Log
	KV  *KV

	master atomic.Pointer[link]
	group  *group // nil without Sentinel
	where  string // "Redis at …", free of secrets
	keys   keys
	opts   Options
	logger *slog.Logger
	token  string

	// life ends when the store has failed or is closed, with that as its cause.
	life    context.Context
	end     context.CancelCauseFunc
	opened  atomic.Bool
	workers sync.WaitGroup

	writing chan struct{} // a fair lock, held across an operation
	journal journal       // guarded by writing
	id      string        // as the keys had it when they were claimed, until Identify
	claimed mark          // what the keys were at before they were ours

	confirmed atomic.Uint64 // the last operation that Redis has said it has
	sent      atomic.Int64  // the bytes of all operations
	rewritten atomic.Uint64
	outage    outage
	server    atomic.Pointer[serverInfo]
	promise   atomic.Pointer[Durability]
}

var errClosed = errors.New("the store in Redis is closed")

// Open takes the keys over, from a broker that is running too. It waits for a
// Redis that cannot be reached until ctx ends. Each error is one line that names
// a cause and a remedy.
func Open(ctx context.Context, at config.Redis, opts Options) (*Store, error) {
	s, err := takeOver(ctx, at, opts)
	if err != nil {
		return nil, err
	}
	s.workers.Go(s.watch)
	return s, nil
}

// takeOver returns a store that notices only what its callers lead it to.
func takeOver(ctx context.Context, at config.Redis, opts Options) (*Store, error) {
	s, err := newStore(at, opts)
	if err != nil {
		return nil, err
	}
	if opts.restore {
		s.LimitPatience(restorePatience)
	}
	defer s.FailWith(ctx)()
	s.findMaster()
	if err := s.open(); err != nil {
		s.end(err)
		s.workers.Wait()
		return nil, err
	}
	s.opened.Store(true)
	return s, nil
}

// newStore returns a store that has not yet spoken to Redis.
func newStore(at config.Redis, opts Options) (*Store, error) {
	s := &Store{
		where: "Redis at " + at.String(), keys: keysOf(at.Prefix), opts: opts, token: rand.Text(),
		logger:  cmp.Or(opts.Logger, slog.New(slog.DiscardHandler)).With("redis", at.String()),
		writing: make(chan struct{}, 1), journal: journal{limits: cmp.Or(opts.limits, defaultLimits)},
	}
	s.life, s.end = context.WithCancelCause(context.Background())
	dial, err := newDialer(s.life, at)
	if err != nil {
		s.end(err)
		return nil, err
	}
	s.outage.hear()
	s.Log, s.KV = newLog(s), newKV(s)
	if at.Master == "" {
		s.master.Store(dial.master(at.Addrs[0]))
	} else {
		s.group = newGroup(s, dial)
	}
	return s, nil
}

// findMaster asks the Sentinels, if there are any, and goes on asking while the store lives.
func (s *Store) findMaster() {
	if s.group == nil {
		return
	}
	s.group.survey()
	s.workers.Go(func() {
		for s.pause(watchEvery) == nil {
			s.group.survey()
		}
	})
}

func (s *Store) client() *redis.Client { return s.master.Load().Client }

// vet fails for a Redis that must not be written to.
func (s *Store) vet() error {
	if err := s.measure(); err != nil {
		return err
	}
	if err := s.checkDurability(); err != nil {
		return err
	}
	if refusal := s.Durability().Refusal; refusal != "" {
		return fmt.Errorf("cannot use %s: %s", s.where, refusal)
	}
	return nil
}

func (s *Store) open() error {
	// A broker that is going to refuse this Redis must not displace one that runs on it.
	if err := s.vet(); err != nil {
		return err
	}
	if err := s.claim(); err != nil {
		return err
	}
	if err := s.Log.load(); err != nil {
		return err
	}
	if s.opts.restore {
		return s.clear()
	}
	return s.KV.load()
}

// claim makes the keys ours. It asks only that their owner is still the one that
// it looked at, so that a busy broker cannot keep it out, and a claim that was
// delayed in the network cannot displace a later one.
func (s *Store) claim() error {
	for {
		previous, err := s.inspect()
		if err != nil {
			return err
		}
		if err := s.checkClaimable(previous); err != nil {
			return err
		}
		restoring := ""
		if s.opts.restore {
			restoring = "1"
		}
		o := s.newOp(claimScript, "", format, restoring, s.opts.id)
		o.before, o.after = mark{owner: previous.Owner}, mark{owner: s.token}
		at, err := s.send(o, anyNumber)
		if err != nil {
			return err
		}
		if at.owner == s.token {
			o.before.number, o.after.number = at.number, at.number
			s.claimed, s.id = o.before, previous.ID
			s.journal.add(o)
			s.confirmed.Store(at.number)
			return nil
		}
	}
}

func (s *Store) checkClaimable(h Head) error {
	switch {
	case h.Whole() && s.opts.restore && (s.opts.replace == nil || !s.opts.replace(h)):
		return fmt.Errorf("%s holds a broker's keys already: choose another prefix or database, or stop that broker and delete them", s.where)
	case h.Restoring && !s.opts.restore:
		return fmt.Errorf("a restore into %s has not finished: wait for it, or run holdfast restore again", s.where)
	}
	return nil
}

// FailWith has the store fail when ctx ends, unless stop has been called by then.
func (s *Store) FailWith(ctx context.Context) (stop func() bool) {
	return context.AfterFunc(ctx, func() { s.end(context.Cause(ctx)) })
}

// Err returns why the store has stopped for good, or nil.
func (s *Store) Err() error { return context.Cause(s.life) }

// Done is closed when the store has stopped for good.
func (s *Store) Done() <-chan struct{} { return s.life.Done() }

// fail stops the store, and returns the error that it will from now on.
func (s *Store) fail(err error) error {
	s.end(err)
	return s.Err()
}

func (s *Store) damaged(what string) error {
	return fmt.Errorf("%s in %s: restore a backup under another prefix, and let nothing else change these keys", what, s.where)
}

// Server says where the keys are, and holds no secret.
func (s *Store) Server() string { return strings.TrimPrefix(s.where, "Redis at ") }

// Rewritten returns the number of operations that Redis lost and was given again.
func (s *Store) Rewritten() uint64 { return s.rewritten.Load() }

// closePatience is how long Close waits to learn that Redis has everything.
const closePatience = 5 * time.Second

// Close checks that Redis still has all that was written, on every server that could
// become the master, and disconnects.
func (s *Store) Close() error {
	s.LimitPatience(closePatience)
	err := s.verify()
	if err == nil {
		err = s.awaitReplicas(closePatience)
	}
	s.end(errClosed)
	s.workers.Wait()
	return err
}
