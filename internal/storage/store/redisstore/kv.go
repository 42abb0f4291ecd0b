package redisstore

import (
	"context"
	"maps"
	"slices"
	"strconv"
	"sync"
	"sync/atomic"

	"github.com/redis/go-redis/v9"

	"github.com/holdfast-mqtt/holdfast/internal/storage/store"
)

const (
	// An update is written in parts of about this size, between which the log has
	// its turn. Until the last, Redis keeps what is needed to undo them.
	partKeys  = 512
	partBytes = 512 << 10

	// pairOverhead is about what Redis takes for a pair, besides its bytes.
	pairOverhead = 160
)

// KV is the [store.KV] of a [Store].
type KV struct {
	s    *Store
	size atomic.Int64
	next atomic.Pointer[version] // of the update that is being written, or will be

	mu        sync.Mutex // never held across a call to Redis
	snapshots map[*snapshot]struct{}
}

var _ store.KV = (*KV)(nil)

// pair is a key with its value, or with none.
type pair struct {
	key, value string
	present    bool
}

func (p pair) size() int64 {
	if !p.present {
		return 0
	}
	return int64(2*len(p.key) + len(p.value) + pairOverhead)
}

func newKV(s *Store) *KV {
	kv := &KV{s: s, snapshots: map[*snapshot]struct{}{}}
	kv.next.Store(new(version))
	return kv
}

// load undoes an update that the last owner did not finish.
func (kv *KV) load() error {
	k := kv.s.keys
	var unfinished *redis.StringSliceCmd
	var size *redis.SliceCmd
	var keys, values *redis.IntCmd
	err := kv.s.fetch(0, func(ctx context.Context, pipe redis.Pipeliner) {
		unfinished, size = pipe.HKeys(ctx, k.undo), pipe.HMGet(ctx, k.head, "bytes")
		keys, values = pipe.ZCard(ctx, k.keys), pipe.HLen(ctx, k.values)
	})
	if err != nil {
		return err
	}
	text, _ := size.Val()[0].(string)
	bytes, _ := strconv.ParseInt(text, 10, 64)
	if kv.size.Store(bytes); keys.Val() != values.Val() || bytes > 0 && keys.Val() == 0 && len(unfinished.Val()) == 0 {
		return kv.s.damaged("the key " + k.keys + " or " + k.values + " has been deleted or changed")
	}
	for part := range slices.Chunk(unfinished.Val(), partKeys) {
		var args []any
		for _, key := range part {
			args = append(args, key)
		}
		if err := kv.s.do(kv.s.newOp(undoScript, "", args...)); err != nil {
			return err
		}
	}
	return nil
}

type changes map[string]pair

func (c changes) Set(key, value []byte) { c[string(key)] = pair{string(key), string(value), true} }
func (c changes) Delete(key []byte)     { c[string(key)] = pair{key: string(key)} }

// Update implements [store.KV]. It first reads what it will replace, which lets
// readers go on seeing the map as it was.
func (kv *KV) Update(fill func(store.Writer)) error {
	wanted := changes{}
	fill(wanted)
	old, err := kv.get(slices.Sorted(maps.Keys(wanted)))
	if err != nil {
		return err
	}
	old = slices.DeleteFunc(old, func(p pair) bool { return p == wanted[p.key] })
	if len(old) == 0 {
		return kv.s.Err()
	}
	size := kv.size.Load()
	for _, p := range old {
		size += wanted[p.key].size() - p.size()
	}
	following := kv.supersede(old)
	for rest := old; len(rest) > 0; {
		var deletions, sets []any
		for n, bytes := 0, int64(0); len(rest) > 0 && n < partKeys && bytes < partBytes; n, rest = n+1, rest[1:] {
			p := wanted[rest[0].key]
			if bytes += p.size() + rest[0].size(); p.present {
				sets = append(sets, p.key, p.value)
			} else {
				deletions = append(deletions, p.key)
			}
		}
		step := "more"
		if len(rest) == 0 {
			step = "last"
		}
		if err := kv.s.do(kv.s.newOp(updateScript, "", slices.Concat([]any{step, size, len(deletions)}, deletions, sets)...)); err != nil {
			return err
		}
	}
	kv.size.Store(size)
	kv.next.Store(following)
	return nil
}

func (kv *KV) get(keys []string) ([]pair, error) {
	pairs := make([]pair, 0, len(keys))
	for part := range slices.Chunk(keys, partKeys) {
		var reply *redis.SliceCmd
		if err := kv.s.fetch(0, func(ctx context.Context, pipe redis.Pipeliner) { reply = pipe.HMGet(ctx, kv.s.keys.values, part...) }); err != nil {
			return nil, err
		}
		for i, value := range reply.Val() {
			text, present := value.(string)
			pairs = append(pairs, pair{part[i], text, present})
		}
	}
	return pairs, nil
}

// Size implements [store.KV].
func (kv *KV) Size() int64 { return kv.size.Load() }

// Tidy implements [store.KV]. Redis frees what is deleted by itself.
func (kv *KV) Tidy() error { return nil }

// Close implements [store.KV]. It is the [Store] that must be closed.
func (kv *KV) Close() error { return nil }
