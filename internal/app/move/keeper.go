// Package move keeps a broker with its store when the settings come to name another place:
// the data directory, a Redis, or none.
//
// A start either finds the store where the settings say, brings it there, or is refused
// with the step to take. It never goes on without a store that holds something, unless the
// operator has agreed. A crash at any point leaves one whole store in effect, and the next
// start finishes or repeats the move. A [Keeper] is safe for concurrent use once it has settled.
//
// An image of the old store is copied before the broker opens either. One small file in the data
// directory then changes, to name the new place and the tidying that is left. The same file tells a
// start that its store is somewhere the settings no longer name, or that Redis has gone back.
package move

import (
	"errors"
	"log/slog"
	"reflect"
	"slices"
	"sync"
	"time"

	"github.com/cockroachdb/pebble/v2/vfs"

	"github.com/holdfast-mqtt/holdfast/internal/base/config"
	"github.com/holdfast-mqtt/holdfast/internal/storage/store/datadir"
	"github.com/holdfast-mqtt/holdfast/internal/storage/store/redisstore"
)

// Place says where a store is, as a sentence would, and holds no secret.
type Place string

// The places other than a Redis.
const (
	Nowhere Place = "nowhere"
	Disk    Place = "the data directory"
)

func placeOf(at config.Redis) Place { return Place("Redis at " + at.String()) }

// PlaceOf returns where some valid settings keep the store.
func PlaceOf(p config.Persistence) Place {
	switch {
	case !p.Enabled:
		return Nowhere
	case p.RedisURI == "":
		return Disk
	}
	at, _ := config.ParseRedisURI(p.RedisURI)
	return placeOf(at)
}

// Keeper knows where the store of one data directory's broker is.
type Keeper struct {
	fs       vfs.FS
	dataDir  string // empty if there is none, and then nothing is remembered
	settings config.Persistence
	logger   *slog.Logger

	mu     sync.Mutex // held across a write of the record
	record record
}

// NewKeeper reads what the data directory remembers.
func NewKeeper(fs vfs.FS, cfg config.Config, logger *slog.Logger) (*Keeper, error) {
	k := &Keeper{fs: fs, dataDir: cfg.DataDir, settings: cfg.Persistence, logger: logger}
	if k.dataDir == "" {
		return k, nil
	}
	var err error
	k.record, err = readRecord(fs, k.recordPath())
	return k, err
}

func (k *Keeper) recordPath() string { return k.fs.PathJoin(k.dataDir, recordName) }

func (k *Keeper) hasDiskStore() bool { return k.dataDir != "" && datadir.HasStore(k.fs, k.dataDir) }

// update changes the record durably, or not at all.
func (k *Keeper) update(change func(*record)) error {
	k.mu.Lock()
	defer k.mu.Unlock()
	next := k.record
	change(&next)
	next.Format = k.record.Format
	if k.dataDir != "" && !reflect.DeepEqual(next, k.record) {
		if err := writeRecord(k.fs, k.dataDir, next); err != nil {
			return err
		}
	}
	k.record = next
	return nil
}

// Whereabouts says where the store is, even with persistence off.
type Whereabouts struct {
	Place Place
	ID    string // of a store in Redis
	// Movable says that the next start could bring it elsewhere.
	Movable bool
}

// Whereabouts returns those of the store, whose place is [Nowhere] if there is none.
func (k *Keeper) Whereabouts() Whereabouts {
	k.mu.Lock()
	defer k.mu.Unlock()
	switch r := k.record; {
	case r.Redis != "":
		return Whereabouts{Place: r.Redis, ID: r.ID, Movable: r.URI != "" || k.ownURI() != ""}
	case k.hasDiskStore():
		return Whereabouts{Place: Disk, Movable: true}
	}
	return Whereabouts{Place: Nowhere}
}

// ownURI returns the URI of the settings, if that is where the record has the store.
func (k *Keeper) ownURI() string {
	if k.record.Redis == PlaceOf(config.Persistence{Enabled: true, RedisURI: k.settings.RedisURI}) {
		return k.settings.RedisURI
	}
	return ""
}

// Expect prepares for a start with other settings. With leave, the operator has agreed that
// it leaves the store behind.
func (k *Keeper) Expect(next config.Persistence, leave bool) error {
	return k.update(func(r *record) {
		// Only a URI that the API has changed is written down, so never one from the environment.
		if uri := k.ownURI(); uri != "" && uri != next.RedisURI {
			r.URI = uri
		}
		if place := PlaceOf(next); leave && !slices.Contains(r.Accepted, place) {
			r.Accepted = append(slices.Clone(r.Accepted[max(len(r.Accepted)-maxAccepted, 0):]), place)
		}
	})
}

// maxAccepted bounds the consents that wait for a start. The oldest give way.
const maxAccepted = 8

// noteEvery is how often the progress of a store in Redis is noted. What is noted is at
// least this old, so that the seconds which a power cut may take do not stop the next start.
const noteEvery = 10 * time.Second

// Track notes that the store is in Redis, and from then on how far it has got, so that a
// later start can tell if Redis has gone back. wait returns once the store has stopped.
func (k *Keeper) Track(s *redisstore.Store) (wait func(), err error) {
	if err := s.Identify(); err != nil {
		return nil, err
	}
	place, head := PlaceOf(k.settings), s.Head()
	err = k.update(func(r *record) {
		next := record{Redis: place, ID: head.ID, MovedFrom: r.MovedFrom}
		if r.ID == head.ID && r.Op <= head.Op {
			next.Op = r.Op
		}
		*r = next
	})
	if err != nil {
		// A broker on Redis needs no disk.
		k.logger.Info("the data directory cannot be written, so a later start could not tell that the store is in Redis", "error", err)
		return func() {}, nil
	}
	var done sync.WaitGroup
	done.Go(func() { k.follow(s) })
	return done.Wait, nil
}

func (k *Keeper) follow(s *redisstore.Store) {
	note := func(op uint64) {
		if err := k.update(func(r *record) { r.Op = op }); err != nil {
			k.logger.Warn("cannot note how far the store in Redis has got", "error", err)
		}
	}
	ticker := time.NewTicker(noteEvery)
	defer ticker.Stop()
	for aged := s.Head().Op; ; {
		select {
		case <-ticker.C:
			if s.Trouble() == "" {
				note(aged)
				aged = s.Head().Op
			}
		case <-s.Done():
			if errors.Is(s.Err(), redisstore.ErrLost) {
				note(s.Head().Op)
			}
			return
		}
	}
}
