package redisstore

import (
	"context"
	"errors"
	"maps"
	"slices"
	"strings"
	"sync/atomic"

	"github.com/holdfast-mqtt/holdfast/internal/storage/store"
)

const (
	// Most scans want one page of the index or one chunk of a queue, so the first
	// read is small. Each one after it is pageGrowth times the last, up to a limit.
	firstPageKeys  = 16
	firstPageBytes = 1 << 10
	pageGrowth     = 8
	maxPageKeys    = 1024
	maxPageBytes   = 512 << 10

	// maxSnapshotBytes is how much that has been replaced a snapshot may keep in memory.
	maxSnapshotBytes = 256 << 20
)

var errSnapshotTooOld = errors.New("too much has changed in Redis since the backup began; back up to somewhere faster, or when there is less traffic")

// version is the map between two updates. Redis has only the latest, so a reader
// corrects what it reads with what each update since its version replaced. That
// is published before the update is sent, and is freed with the last such reader.
type version struct {
	end atomic.Pointer[replacement] // nil until an update begins
}

type replacement struct {
	old  []pair // in order of key
	next *version
}

// snapshot is a reader that stays at one version.
type snapshot struct {
	kv   *KV
	at   atomic.Pointer[version] // nil once it keeps too much
	kept int64
}

// supersede publishes what an update will replace, and returns the version that
// it will make.
func (kv *KV) supersede(old []pair) *version {
	r := &replacement{old, new(version)}
	var size int64
	for _, p := range old {
		size += int64(len(p.key)+len(p.value)) + argOverhead
	}
	kv.mu.Lock()
	defer kv.mu.Unlock()
	kv.next.Load().end.Store(r)
	for s := range kv.snapshots {
		if s.kept += size; s.kept > maxSnapshotBytes {
			s.at.Store(nil)
		}
	}
	return r.next
}

// Snapshot implements [store.KV]. Its scans fail once updates have replaced 256 MiB.
func (kv *KV) Snapshot() (store.Reader, func(), error) {
	s := &snapshot{kv: kv}
	kv.mu.Lock()
	defer kv.mu.Unlock()
	s.at.Store(kv.next.Load())
	kv.snapshots[s] = struct{}{}
	return s, func() {
		kv.mu.Lock()
		defer kv.mu.Unlock()
		delete(kv.snapshots, s)
	}, nil
}

func (s *snapshot) Scan(from, to []byte, visit func(key, value []byte) bool) error {
	return s.kv.scan(s.at.Load, string(from), string(to), visit)
}

// Scan implements [store.KV].
func (kv *KV) Scan(from, to []byte, visit func(key, value []byte) bool) error {
	v := kv.next.Load()
	return kv.scan(func() *version { return v }, string(from), string(to), visit)
}

func (kv *KV) scan(at func() *version, from, to string, visit func(key, value []byte) bool) error {
	var buf []byte
	for keys, bytes := firstPageKeys, firstPageBytes; from < to; keys, bytes = min(keys*pageGrowth, maxPageKeys), min(bytes*pageGrowth, maxPageBytes) {
		page, end, err := kv.readPage(from, to, keys, bytes)
		if err != nil {
			return err
		}
		v := at()
		if v == nil {
			return errSnapshotTooOld
		}
		for _, p := range v.correct(page, from, end) {
			buf = append(append(buf[:0], p.key...), p.value...)
			if n := len(p.key); p.present && !visit(buf[:n:n], buf[n:]) {
				return nil
			}
		}
		from = end
	}
	return nil
}

// readPage returns all that Redis has from from up to end, which is at most to.
func (kv *KV) readPage(from, to string, keys, bytes int) (page []pair, end string, err error) {
	var reply []string
	err = kv.s.read(int64(bytes), func(ctx context.Context) (_ mark, err error) {
		if reply, err = scanScript.Run(ctx, kv.s.client(), kv.s.keys.with(""), "["+from, "("+to, keys, bytes).StringSlice(); err != nil {
			return mark{}, err
		}
		return parseMark(reply[0], reply[1]), nil
	})
	if err != nil {
		return nil, "", err
	}
	for p := range slices.Chunk(reply[3:], 2) {
		page = append(page, pair{p[0], p[1], true})
	}
	if reply[2] != "" {
		to = page[len(page)-1].key + "\x00"
	}
	return page, to, nil
}

// correct returns the keys from from up to to as they were in v, given a page of
// them that was read later.
func (v *version) correct(page []pair, from, to string) []pair {
	var then changes
	for r := v.end.Load(); r != nil; r = r.next.end.Load() {
		i, _ := slices.BinarySearchFunc(r.old, from, func(p pair, key string) int { return strings.Compare(p.key, key) })
		for ; i < len(r.old) && r.old[i].key < to; i++ {
			then = then.withFirst(r.old[i])
		}
	}
	if then == nil {
		return page
	}
	for _, p := range page {
		then = then.withFirst(p)
	}
	return slices.SortedFunc(maps.Values(then), func(a, b pair) int { return strings.Compare(a.key, b.key) })
}

// withFirst adds a pair to c, which may be nil, unless it has the key already.
func (c changes) withFirst(p pair) changes {
	if c == nil {
		c = changes{}
	}
	if _, ok := c[p.key]; !ok {
		c[p.key] = p
	}
	return c
}
