package redisstore

import (
	"context"
	"crypto/rand"
	"fmt"
	"log/slog"
	"strconv"
	"strings"

	"github.com/holdfast-mqtt/holdfast/internal/base/config"
)

// Head is what the keys under a prefix say of themselves. It is zero if there are none.
type Head struct {
	// ID tells one store from another, at whatever address. It can be empty until a
	// broker has run on the store.
	ID string
	// Owner and Op are the mark. Op never falls, unless Redis loses writes.
	Owner string
	Op    uint64
	// Restoring says that the keys are being filled or deleted.
	Restoring bool
}

// Whole reports whether the keys hold a store that a broker could start on.
func (h Head) Whole() bool { return h.Owner != "" && !h.Restoring }

// Inspect reads the head, and takes nothing over. It waits for Redis as [Open] does.
func Inspect(ctx context.Context, at config.Redis, logger *slog.Logger) (Head, error) {
	s, err := newStore(at, Options{Logger: logger})
	if err != nil {
		return Head{}, err
	}
	defer s.workers.Wait()
	defer s.end(errClosed)
	defer s.FailWith(ctx)()
	s.findMaster()
	return s.inspect()
}

// inspect fails for keys that this version cannot use.
func (s *Store) inspect() (Head, error) {
	var reply []string
	err := s.retry(0, func(ctx context.Context) (err error) {
		reply, err = inspectScript.Run(ctx, s.client(), s.keys.with("")).StringSlice()
		return err
	})
	if err != nil {
		return Head{}, err
	}
	version, _ := strconv.ParseUint(reply[0], 10, 32)
	at, exists := parseMark(reply[1], reply[5]), reply[3] != "0"
	switch {
	case version > format:
		return Head{}, fmt.Errorf("the keys in %s have format version %d and this holdfast reads up to version %d: run a newer holdfast, or choose another prefix", s.where, version, format)
	case exists && (version == 0 || at.owner == ""):
		return Head{}, fmt.Errorf("the key %s in %s is missing or is not holdfast's: choose another prefix, and restore a backup there if you have one", s.keys.head, s.where)
	}
	return Head{ID: reply[4], Owner: at.owner, Op: at.number, Restoring: reply[2] != ""}, nil
}

const copyPrefix = "copy-"

// NewCopyID returns an id for [Copy].
func NewCopyID() string { return copyPrefix + rand.Text() }

// Identify gives the store an id of its own, unless it has one. A broker calls it before
// it serves, so a copy that still has the id that it was made with has not been used.
func (s *Store) Identify() error {
	if s.id != "" && !strings.HasPrefix(s.id, copyPrefix) {
		return nil
	}
	s.id = rand.Text()
	return s.do(s.newOp(identifyScript, "", s.id))
}

// Head returns the head as Redis last confirmed it.
func (s *Store) Head() Head { return Head{ID: s.id, Owner: s.token, Op: s.confirmed.Load()} }
