package redisstore

import (
	"errors"
	"testing"
	"time"

	"github.com/holdfast-mqtt/holdfast/internal/storage/store"
	"github.com/holdfast-mqtt/holdfast/internal/storage/store/redistest"
)

var forgetful = Options{SegmentSize: 2000, limits: journalLimits{most: 1 << 20}}

func wantStopped(t *testing.T, s *Store, why error) {
	t.Helper()
	_, appendErr := s.Log.Append([]byte("late"))
	for _, err := range []error{
		appendErr, s.Log.Sync(), s.KV.Update(func(w store.Writer) { w.Set([]byte("late"), nil) }),
		s.KV.Scan(nil, []byte{0xFF}, func(_, _ []byte) bool { return true }), s.Close(),
	} {
		if !errors.Is(err, why) {
			t.Fatalf("got error %v, want %q", err, why)
		}
	}
}

func TestWhatRedisLosesIsWrittenAgain(t *testing.T) {
	t.Parallel()
	for name, notice := range map[string]func(*testing.T, *model, *Store){
		"write": func(t *testing.T, m *model, s *Store) { must(t, m.work(s, 1)) },
		"read":  func(t *testing.T, m *model, s *Store) { m.checkLog(t, s) },
		"scan":  func(t *testing.T, m *model, s *Store) { m.checkKV(t, s.KV, func() {}) },
		"close": func(t *testing.T, _ *model, s *Store) { must(t, s.Close()) },
		"idle": func(t *testing.T, _ *model, s *Store) {
			s.workers.Go(s.watch)
			await(t, "a repair", func() bool { return s.Rewritten() > 0 && s.Trouble() == "" })
		},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			server, m, opts, log := redistest.Start(t, redistest.Options{}), newModel(), small, new(logs)
			opts.Logger = log.logger()
			s := openUnwatched(t, server.URI(), opts)
			must(t, m.work(s, 50))
			rewind := server.Mark()
			must(t, errors.Join(m.work(s, 100), m.update(s, 3*partKeys)))
			rewind()
			notice(t, m, s)
			if !log.has("written again") {
				t.Error("the repair was not logged")
			}
			m.check(t, open(t, server.URI(), small))
		})
	}
}

func TestAShortHistoryIsWrittenAgainFromNothing(t *testing.T) {
	t.Parallel()
	server, m := redistest.Start(t, redistest.Options{}), newModel()
	s := open(t, server.URI(), small)
	must(t, m.work(s, 50))
	server.Do("FLUSHALL")
	must(t, m.work(s, 1))
	m.check(t, open(t, server.URI(), small))
}

func TestALossBeyondTheJournalStopsTheStore(t *testing.T) {
	t.Parallel()
	server, m := redistest.Start(t, redistest.Options{}), newModel()
	s := open(t, server.URI(), forgetful)
	must(t, m.work(s, 50))
	rewind, then := server.Mark(), m.clone()
	must(t, m.work(s, 50))
	rewind()
	await(t, "the idle store to stop", func() bool { return s.Err() != nil })
	wantStopped(t, s, ErrLost)
	wantError(t, s.Err(), "has gone back from operation", "restart the broker")

	s = open(t, server.URI(), forgetful)
	then.check(t, s)
	server.Do("FLUSHALL")
	wantStopped(t, s, ErrLost)
	wantError(t, s.Err(), "no longer has the broker's keys")
	if n := server.Do("DBSIZE"); n != int64(0) {
		t.Errorf("a store that had stopped made %d keys", n)
	}
}

func TestATakeoverFencesABusyOwner(t *testing.T) {
	t.Parallel()
	server, m := redistest.Start(t, redistest.Options{}), newModel()
	first := open(t, server.URI(), small)
	stopped := make(chan error)
	go func() {
		for {
			end, err := first.Log.Append([]byte("first"))
			if err != nil {
				stopped <- err
				return
			}
			m.batches, m.ends = append(m.batches, []byte("first")), append(m.ends, end)
		}
	}()
	await(t, "some writes", func() bool { return first.confirmed.Load() > 20 })
	second := open(t, server.URI(), small)
	wantError(t, <-stopped, "another broker", "prefix")
	wantStopped(t, first, ErrDisplaced)
	must(t, m.work(second, 20))
	m.check(t, second)
}

// The first owner has not noticed the second when Redis forgets the takeover.
func TestAForgottenTakeoverLeavesOneWriter(t *testing.T) {
	t.Parallel()
	for _, c := range []struct {
		name        string
		alsoLost    int // of the first owner's operations
		secondWins  bool
		secondFirst bool // the second tries before the first
		why         error
	}{
		{"the second writes first", 0, true, true, ErrDisplaced},
		{"the first writes first", 0, false, false, ErrDisplaced},
		{"the second lacks the history", 10, false, true, ErrLost},
	} {
		t.Run(c.name, func(t *testing.T) {
			t.Parallel()
			server, m := redistest.Start(t, redistest.Options{}), newModel()
			winner := openUnwatched(t, server.URI(), small)
			must(t, m.work(winner, 30))
			rewind := server.Mark()
			must(t, m.work(winner, c.alsoLost))
			loser, other := openUnwatched(t, server.URI(), small), m.clone()
			must(t, other.work(loser, 30))
			rewind()
			if c.secondWins {
				winner, loser, m = loser, winner, other
			} else if c.secondFirst {
				wantStopped(t, loser, c.why)
			}
			must(t, m.work(winner, 30))
			wantStopped(t, loser, c.why)
			m.check(t, open(t, server.URI(), small))
		})
	}
}

func TestJournalLimits(t *testing.T) {
	j := journal{limits: journalLimits{age: time.Second, least: 20, most: 50}}
	add := func(n int) {
		for range n {
			number := uint64(j.bytes/10) + 1
			if j.ops.Len() > 0 {
				number = j.last().after.number + 1
			}
			j.add(&op{size: 10, after: mark{"a", number}, stored: j.uptime})
		}
	}
	covered := unreplicated
	want := func(why string, room bool, ops int) {
		t.Helper()
		if got := j.trim(covered); got != room || j.ops.Len() != ops {
			t.Fatalf("%s: room is %t with %d operations, want %t with %d", why, got, j.ops.Len(), room, ops)
		}
	}
	add(5)
	j.heard = time.Now().Add(-time.Hour)
	j.tick()
	want("an outage ages nothing", true, 5)
	add(2)
	want("what may be unwritten is kept past the limit", false, 7)
	j.written = 5
	want("what is written gives way", true, 5)
	j.uptime += time.Second
	covered = &coverage{next: 3}
	add(1)
	want("what a replica lacks is kept, however old", false, 6)
	covered = &coverage{next: 9, absent: []uint64{4}}
	want("what an absent one lacks is kept while there is room", true, 5)
	add(1)
	j.uptime += time.Second
	want("what is old goes, but for the least", true, 2)
}

func TestAFullJournalKeepsWhatRedisMayNotHaveSynced(t *testing.T) {
	t.Parallel()
	server, m := redistest.Start(t, redistest.Options{}), newModel()
	s := openUnwatched(t, server.URI(), Options{SegmentSize: 2000, limits: journalLimits{age: time.Hour, most: 50_000}})
	rewind, done := server.Mark(), make(chan error, 1)
	go func() { done <- m.work(s, 300) }()
	measured := s.server.Load()
	await(t, "the writer to wait", func() bool { return s.server.Load() != measured })
	for range 3 {
		measured = s.server.Load()
		await(t, "it to go on waiting", func() bool { return s.server.Load() != measured })
	}
	rewind()
	await(t, "a repair", func() bool { return s.Rewritten() > 0 || s.Err() != nil })
	if s.Err() != nil || len(done) > 0 {
		t.Errorf("the writer did not wait, and the store has the error %v", s.Err())
	}
}

func TestAFullJournalMakesWayForWhatRedisHasSynced(t *testing.T) {
	t.Parallel()
	server, m := redistest.Start(t, redistest.Options{Config: []string{"appendfsync always"}}), newModel()
	s := openUnwatched(t, server.URI(), Options{SegmentSize: 2000, limits: journalLimits{age: time.Hour, most: 50_000}})
	must(t, m.work(s, 300))
	if s.journal.trim(unreplicated); s.journal.bytes > 100_000 {
		t.Errorf("the journal holds %d bytes", s.journal.bytes)
	}
	m.check(t, s)
}
