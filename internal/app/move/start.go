package move

import (
	"cmp"
	"context"
	"fmt"
	"slices"

	"github.com/holdfast-mqtt/holdfast/internal/app/backup"
	"github.com/holdfast-mqtt/holdfast/internal/base/config"
	"github.com/holdfast-mqtt/holdfast/internal/storage/store"
	"github.com/holdfast-mqtt/holdfast/internal/storage/store/datadir"
	"github.com/holdfast-mqtt/holdfast/internal/storage/store/redisstore"
	"github.com/holdfast-mqtt/holdfast/internal/storage/store/space"
)

// start is the work of one [Keeper.Settle].
type start struct {
	*Keeper
	ctx context.Context
	dir *datadir.Dir // nil unless it holds a store, or is to
	to  Place
}

// Settle brings the store to the place that the settings name, or fails. dir is the data
// directory, or nil if the caller has not locked it. ctx ends a wait for Redis.
func (k *Keeper) Settle(ctx context.Context, dir *datadir.Dir) error {
	if dir == nil && (k.hasDiskStore() || k.record.Retire != "" || k.record.Admit) {
		own, err := datadir.Open(k.fs, k.dataDir)
		if err != nil {
			return err
		}
		defer own.Close()
		dir = own
	}
	s := start{Keeper: k, ctx: ctx, dir: dir, to: PlaceOf(k.settings)}
	if err := s.finish(); err != nil {
		return err
	}
	switch s.to {
	case Nowhere:
		return s.withoutStore()
	case Disk:
		return s.onDisk()
	}
	at, err := config.ParseRedisURI(k.settings.RedisURI)
	if err != nil {
		return err
	}
	return s.onRedis(at)
}

func (s start) accepted() bool { return slices.Contains(s.record.Accepted, s.to) }

func (s start) withoutStore() error {
	const remedy = "turn persistence on, or to run without it give the broker another data_dir"
	switch was := s.Whereabouts().Place; {
	case was == Nowhere:
		return nil
	case s.accepted():
		s.logger.Warn("the sessions and messages in "+string(was)+" are ignored, as persistence.enabled is false", "remedy", "turn persistence on to find them again")
		return nil
	case was != Disk:
		return fmt.Errorf("this broker's store is in %s, and persistence.enabled is false: %s", was, remedy)
	}
	holdings, err := s.diskHoldings()
	if holdings != "" {
		return fmt.Errorf("data directory %q holds a store (%s), and persistence.enabled is false: %s", s.dataDir, holdings, remedy)
	}
	return err
}

func (s start) onDisk() error {
	from, err := s.otherRedis(s.hasDiskStore())
	if err != nil {
		return err
	}
	if from == nil {
		return s.update(func(r *record) { *r = record{MovedFrom: r.MovedFrom} })
	}
	if err := s.checkDiskEmpty(placeOf(*from)); err != nil {
		return err
	}
	owner, err := s.copyFromRedis(*from, func(image *store.Image) error {
		if err := space.Require(s.fs, s.dataDir, image.Size); err != nil {
			return err
		}
		return s.dir.Receive(backup.Import(s.fs, image.NextID, image.Export))
	})
	if err != nil {
		return err
	}
	return s.commit(record{Admit: true, MovedFrom: placeOf(*from), Erase: owner})
}

func (s start) onRedis(at config.Redis) error {
	head, err := redisstore.Inspect(s.ctx, at, s.logger)
	if err != nil {
		return err
	}
	occupied := head.Whole() && (s.record.Copy == "" || head.ID != s.record.Copy)
	own := s.remembers(s.to, head)
	switch {
	case own:
		if err := s.checkIntact(s.to, head); err != nil {
			return err
		}
		if err := s.update(func(r *record) { r.Redis = s.to }); err != nil { // its address may have changed
			return err
		}
	case s.accepted() && occupied:
		s.logger.Warn("the former store is left behind, as was agreed", "in", s.Whereabouts().Place)
		return s.commit(record{Redis: s.to, MovedFrom: s.record.MovedFrom})
	}

	from, err := s.otherRedis(occupied)
	switch {
	case err != nil:
		return err
	case from != nil && occupied:
		return fmt.Errorf("both %s and %s hold a store, and the broker can use only one: to move the first, name an unused prefix in persistence.redis_uri; "+
			"to go on with the second, %s", placeOf(*from), s.to, s.forget())
	case from != nil:
		return s.fromRedis(*from, at)
	case !s.hasDiskStore():
		return nil
	case !occupied:
		return s.fromDisk(at)
	}
	if err := s.checkDiskEmpty(s.to); err != nil {
		return err
	}
	next := record{Redis: s.to, MovedFrom: s.record.MovedFrom}
	if own {
		next.ID, next.Op = s.record.ID, s.record.Op
	}
	return s.commit(next)
}

// remembers reports whether the keys at a place stand for the store that the broker last used.
func (s start) remembers(place Place, head redisstore.Head) bool {
	return s.record.Redis == place || head.Whole() && head.ID != "" && head.ID == s.record.ID
}

// checkIntact fails if Redis has less than it had. Another store in the same place is one
// that the operator has restored there.
func (s start) checkIntact(place Place, head redisstore.Head) error {
	var lost string
	switch {
	case head.Owner == "":
		lost = fmt.Sprintf("%s no longer has the store that this broker kept there", place)
	case head.ID == s.record.ID && head.Op < s.record.Op:
		lost = fmt.Sprintf("%s has gone back from operation %d to %d", place, s.record.Op, head.Op)
	default:
		return nil
	}
	if s.settings.Mode == config.ModeBestEffort {
		s.logger.Warn("acknowledged data is lost, which best-effort allows", "error", lost)
		return nil
	}
	return fmt.Errorf("%w: %s: put Redis's data back or restore a backup; to go on from what is left, delete %q", redisstore.ErrLost, lost, s.recordPath())
}

// forget is the step after which the broker looks for its store nowhere else.
func (s start) forget() string {
	switch {
	case s.settings.MoveFrom == "":
		return fmt.Sprintf("delete %q", s.recordPath())
	case s.record.Redis == "" || s.record.Redis == s.to:
		return "take persistence.move_from out of the settings"
	}
	return fmt.Sprintf("take persistence.move_from out of the settings, and delete %q", s.recordPath())
}

// otherRedis returns the Redis from which the store must come, or nil if there is none.
// occupied says that the place of the settings holds a store.
func (s start) otherRedis(occupied bool) (*config.Redis, error) {
	known := s.record.Redis != "" && s.record.Redis != s.to
	uri := s.settings.MoveFrom
	if known {
		uri = cmp.Or(s.record.URI, uri)
	}
	switch {
	case uri == "" && !known:
		return nil, nil
	case uri == "" && s.accepted():
		s.logger.Warn("the former store is left behind, as was agreed", "in", s.record.Redis)
		return nil, nil
	case uri == "":
		return nil, fmt.Errorf("this broker's store is in %s, and the settings name %s: put persistence.redis_uri back; "+
			"or to move the store, set persistence.move_from to the URI of that Redis; or to leave it behind, %s", s.record.Redis, s.to, s.forget())
	}
	at, err := config.ParseRedisURI(uri)
	if err != nil {
		return nil, err
	}
	from := placeOf(at)
	if !known && (from == s.to || from == s.record.MovedFrom && occupied) {
		return nil, nil // the setting has done its work
	}
	head, err := redisstore.Inspect(s.ctx, at, s.logger)
	switch {
	case err != nil:
		return nil, err
	case known && !s.remembers(from, head):
		return nil, fmt.Errorf("this broker's store is in %s, and persistence.move_from names %s: correct that, or to move what is there delete %q", s.record.Redis, from, s.recordPath())
	case known:
		if err := s.checkIntact(from, head); err != nil || !head.Whole() {
			return nil, err
		}
	case !head.Whole() && occupied:
		return nil, nil
	case !head.Whole():
		return nil, fmt.Errorf("persistence.move_from names %s, which holds no store: correct it, or take it out of the settings to start empty", from)
	}
	return &at, nil
}

func (s start) openDisk() (*source, error) {
	src, err := openDisk(s.fs, s.dir, s.logger)
	if err != nil {
		return nil, fmt.Errorf("data directory %q holds a store that the settings do not use, and it cannot be read: %w; to go on without it, %s", s.dataDir, err, stepAside)
	}
	return src, nil
}

const stepAside = "move log and kv out of that directory"

// diskHoldings counts what the directory's store holds, or returns nothing if that is nothing.
func (s start) diskHoldings() (string, error) {
	if !s.hasDiskStore() {
		return "", nil
	}
	src, err := s.openDisk()
	if err != nil {
		return "", err
	}
	return src.holdings(), src.close()
}

// checkDiskEmpty fails if there is something in the directory, beside a store in Redis.
// Even a Redis that was restored from this directory may lack what came after the backup.
func (s start) checkDiskEmpty(redis Place) error {
	holdings, err := s.diskHoldings()
	if holdings == "" {
		return err
	}
	keepDisk := "name an unused prefix in persistence.redis_uri, and it is moved there"
	if redis != s.to {
		keepDisk = s.forget()
	}
	return fmt.Errorf("both data directory %q (%s) and %s hold a store, and the broker can use only one: to go on with that in Redis, %s; to go on with that in the directory, %s",
		s.dataDir, holdings, redis, stepAside, keepDisk)
}

func (s start) fromDisk(to config.Redis) error {
	src, err := s.openDisk()
	if err != nil {
		return err
	}
	if err := s.copy(src, Disk, func(image *store.Image) error { return s.writeRedis(to, image) }); err != nil {
		return err
	}
	return s.commit(record{Redis: s.to, MovedFrom: s.record.MovedFrom})
}

func (s start) fromRedis(from, to config.Redis) error {
	if err := s.checkDiskEmpty(placeOf(from)); err != nil {
		return err
	}
	owner, err := s.copyFromRedis(from, func(image *store.Image) error { return s.writeRedis(to, image) })
	if err != nil {
		return err
	}
	return s.commit(record{Redis: s.to, MovedFrom: placeOf(from), Erase: owner})
}

func (s start) copyFromRedis(from config.Redis, write func(*store.Image) error) (owner string, err error) {
	src, err := openRedis(s.ctx, from, s.logger)
	if err != nil {
		return "", fmt.Errorf("cannot read the store that is to be moved: %w", err)
	}
	return src.owner, s.copy(src, placeOf(from), write)
}

func (s start) copy(src *source, from Place, write func(*store.Image) error) error {
	sessions, queued := src.state.Totals()
	s.logger.Info("moving the store", "from", from, "to", s.to, "sessions", sessions, "queued", queued)
	if err := src.copyWith(write); err != nil {
		return fmt.Errorf("cannot move the store from %s, where it still is: %w", from, err)
	}
	return nil
}

func (s start) writeRedis(to config.Redis, image *store.Image) error {
	err := s.update(func(r *record) { r.Copy = cmp.Or(r.Copy, redisstore.NewCopyID()) })
	if err != nil {
		return err
	}
	opts := redisstore.Options{Mode: s.settings.Mode, MinFree: int64(s.settings.MinFree), Logger: s.logger}
	return redisstore.Copy(s.ctx, to, opts, s.record.Copy, redisstore.Needing(image.Size, backup.ImportTo(image.NextID, image.Export)))
}

// commit makes the place of the settings that of the store, and retires any that the
// directory holds.
func (s start) commit(next record) (err error) {
	if s.hasDiskStore() {
		next.Retire, err = s.dir.NextFormer()
		if err != nil {
			return err
		}
	}
	if next.Erase != "" {
		next.URI = s.record.URI
	}
	if err := s.update(func(r *record) { *r = next }); err != nil {
		return err
	}
	return s.finish()
}

// finish takes the steps that remain of a move.
func (s start) finish() error {
	if name := s.record.Retire; name != "" {
		if err := s.dir.Retire(name); err != nil {
			return err
		}
		if err := s.update(func(r *record) { r.Retire = "" }); err != nil {
			return err
		}
		s.logger.Info("the directory's former store is no longer used, and can be deleted", "dir", s.fs.PathJoin(s.dataDir, name))
	}
	if s.record.Admit {
		if err := s.dir.Admit(); err != nil {
			return err
		}
		if err := s.update(func(r *record) { r.Admit = false }); err != nil {
			return err
		}
	}
	if s.record.Erase == "" {
		return nil
	}
	if err := s.erase(); err != nil {
		s.logger.Warn("the store has been moved, but its old keys remain", "in", s.record.MovedFrom, "error", err, "remedy", "delete them")
	}
	return s.update(func(r *record) { r.Erase, r.URI = "", "" })
}

// erase gives Redis its memory back, and keeps any broker from starting on the old state.
func (s start) erase() error {
	at, err := config.ParseRedisURI(cmp.Or(s.record.URI, s.settings.MoveFrom))
	if err != nil || placeOf(at) != s.record.MovedFrom {
		return fmt.Errorf("persistence.move_from no longer names %s", s.record.MovedFrom)
	}
	return redisstore.Erase(s.ctx, at, s.record.Erase)
}
