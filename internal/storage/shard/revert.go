package shard

import (
	"encoding/binary"
	"errors"
	"maps"
	"sort"
	"time"

	"github.com/holdfast-mqtt/holdfast/internal/storage/store"
)

// releaseMark says whose the disk's releases are, from a place on.
type releaseMark struct{ from, shard int }

// markReleases comes before any change to a shard.
func (s *State) markReleases(shard int) {
	if s.disk == nil {
		return
	}
	mark, marks := releaseMark{from: s.disk.Releases(), shard: shard}, s.dirty.releases
	if n := len(marks); n > 0 && marks[n-1].from == mark.from {
		marks[n-1] = mark
		return
	}
	s.dirty.releases = append(s.dirty.releases, mark)
}

var errJustEnlisted = errors.New("no checkpoint has been written since the single broker became a cluster")

// Revert puts a shard back as the last checkpoint has it, whatever has become of it since, and
// leaves the other shards as they are. That checkpoint must be in kv, and paged out.
func (s *State) Revert(shard int, kv store.Reader) error {
	if s.dirty.enlisted {
		return errJustEnlisted
	}
	s.Wipe(shard)
	marks := s.dirty.releases
	s.disk.KeepReleases(func(place int) bool {
		after := sort.Search(len(marks), func(i int) bool { return marks[i].from > place })
		return after == 0 || marks[after-1].shard != shard
	})
	defer s.markShardSaved(shard)
	return s.loadKeys(shardReader{kv: kv, shard: shard})
}

func (s *State) markShardSaved(shard int) {
	s.shards[shard].changed.reset()
	maps.DeleteFunc(s.dirty.retained, func(topic string, _ *store.Retained) bool { return Of(topic) == shard })
}

// shardReader shows only the keys of one shard.
type shardReader struct {
	kv    store.Reader
	shard int
}

// Scan implements [store.Reader].
func (r shardReader) Scan(from, to []byte, visit func(key, value []byte) bool) error {
	return r.kv.Scan(from, to, func(key, value []byte) bool { return !r.has(key) || visit(key, value) })
}

func (r shardReader) has(key []byte) bool {
	switch kind, rest := key[0], key[1:]; kind {
	case keyGroup, keySession, keyAside, keySubscriptions, keyReplica:
		return len(rest) >= 8 && ID(binary.BigEndian.Uint64(rest)).Shard() == r.shard
	case keyRetained, keyWill, keyClaim, keyProfile:
		return Of(string(rest)) == r.shard
	}
	return false
}

// unlockTries is how many milliseconds a reader may hold a shard's lock. They are counted, not
// timed, since the process may be stopped meanwhile.
const unlockTries = 500

// Unlock frees a shard's lock after a panic in the applying goroutine, which may have left it
// held. Readers soon let go of it, so if it stays held, that is why.
func (s *State) Unlock(shard int) {
	mu := &s.shards[shard].mu
	for try := 0; try < unlockTries && !mu.TryLock(); try++ {
		time.Sleep(time.Millisecond)
	}
	mu.Unlock()
}

// CheckEntry reads as much of an entry as is cheap, so that one which is plainly malformed
// never enters a log: up to the first record that is neither a wrapper nor a [Publish].
// scratch is reused.
func CheckEntry(entry []byte, scratch *Publish) error {
	d := store.NewDecoder(entry)
	if _, err := decodeOrigin(&d); err != nil {
		return err
	}
	defer func() { scratch.Body = store.Body{} }()
	for d.More() {
		switch kind := d.Uint(); {
		case kind == typeOwned:
			d.Uint()
			d.Count()
		case kind == typeHolds:
			d.Bytes()
			d.Uint()
		case kind == typeOnce:
			decodeOnce(&d)
			d.Count()
		case kind == typePublish:
			scratch.decode(&d)
		case kind == 0 || kind >= typeEndOfTypes:
			d.Fail()
		default:
			return d.Err()
		}
	}
	return d.Err()
}

// Feed returns the one that the state has been given to [State.Follow].
func (s *State) Feed() Feed { return s.feed }
