package redisstore

import (
	"context"
	"errors"
	"fmt"
	"strings"
	"testing"

	"github.com/redis/go-redis/v9"

	"github.com/holdfast-mqtt/holdfast/internal/storage/store"
	"github.com/holdfast-mqtt/holdfast/internal/storage/store/redistest"
)

// afterEach is a hook that is called after each round trip.
type afterEach func(last redis.Cmder)

func (afterEach) DialHook(next redis.DialHook) redis.DialHook { return next }

func (f afterEach) ProcessHook(next redis.ProcessHook) redis.ProcessHook {
	return func(ctx context.Context, cmd redis.Cmder) error {
		err := next(ctx, cmd)
		f(cmd)
		return err
	}
}

func (f afterEach) ProcessPipelineHook(next redis.ProcessPipelineHook) redis.ProcessPipelineHook {
	return func(ctx context.Context, cmds []redis.Cmder) error {
		err := next(ctx, cmds)
		f(cmds[len(cmds)-1])
		return err
	}
}

// betweenParts calls f after each part of an update but its last.
func betweenParts(s *Store, f func()) {
	s.client().AddHook(afterEach(func(cmd redis.Cmder) {
		if args := cmd.Args(); len(args) > 12 && args[12] == "more" {
			f()
		}
	}))
}

func TestAnUpdateInPartsIsAtomic(t *testing.T) {
	t.Parallel()
	server, m := redistest.Start(t, redistest.Options{}), newModel()
	s := openUnwatched(t, server.URI(), small)
	must(t, m.update(s, 2000))
	before, size, parts := m.clone(), s.KV.Size(), 0
	betweenParts(s, func() {
		before.checkKV(t, s.KV, func() {})
		if parts++; parts == 2 {
			kill(s)
		}
	})
	if err := m.update(s, 5000); !errors.Is(err, errClosed) {
		t.Fatalf("the update ended with %v after %d parts", err, parts)
	}
	s = open(t, server.URI(), small)
	before.check(t, s)
	if s.KV.Size() != size || server.Do("EXISTS", "holdfast:undo") != int64(0) {
		t.Errorf("the size is %d and was %d, or the undo key is left", s.KV.Size(), size)
	}
}

func TestAScanOfManyPagesSeesOneMoment(t *testing.T) {
	t.Parallel()
	s, m := open(t, redistest.Start(t, redistest.Options{}).URI(), small), newModel()
	must(t, m.update(s, 5000))
	visited := 0
	m.clone().checkKV(t, s.KV, func() {
		if visited++; visited%100 == 1 {
			must(t, m.update(s, 300))
		}
	})
	m.check(t, s)
}

func TestASnapshotKeepsABoundedPast(t *testing.T) {
	t.Parallel()
	s, m := open(t, redistest.Start(t, redistest.Options{}).URI(), small), newModel()
	old, release, err := s.KV.Snapshot()
	must(t, err)
	defer release()
	old.(*snapshot).kept = maxSnapshotBytes - 1000
	must(t, m.update(s, 5))
	newModel().checkKV(t, old, func() {})
	must(t, m.update(s, 100))
	wantError(t, old.Scan(nil, []byte{0xFF}, func(_, _ []byte) bool { return true }), "too much has changed")
	m.check(t, s)
}

func TestRoundTrips(t *testing.T) {
	t.Parallel()
	s := openUnwatched(t, redistest.Start(t, redistest.Options{}).URI(), small)
	must(t, s.KV.Update(func(w store.Writer) {
		for i := range 100 {
			w.Set(fmt.Appendf(nil, "%03d", i), []byte(strings.Repeat("c", 2000))) // like a full chunk
		}
	}))
	var trips, received int
	s.client().AddHook(afterEach(func(cmd redis.Cmder) {
		if trips++; cmd.Name() == "evalsha" {
			received += len(fmt.Sprint(cmd.(*redis.Cmd).Val()))
		}
	}))
	for _, c := range []struct {
		name string
		call func() error
	}{
		{"an append", func() error { _, err := s.Log.Append(make([]byte, 500)); return err }},
		{"a read", func() error { return s.Log.ReadAt(make([]byte, 100), 8) }},
		{"one key", func() error { return s.KV.Scan([]byte("050"), []byte("051"), func(_, _ []byte) bool { return true }) }},
		{"the first of many", func() error { return s.KV.Scan([]byte("050"), []byte("1"), func(_, _ []byte) bool { return false }) }},
	} {
		must(t, c.call()) // which loads the script
		trips, received = 0, 0
		if must(t, c.call()); trips != 1 || received > 3000 {
			t.Errorf("%s took %d round trips and %d bytes", c.name, trips, received)
		}
	}
}
