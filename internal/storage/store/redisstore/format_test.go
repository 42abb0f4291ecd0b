package redisstore

import (
	"bytes"
	"errors"
	"maps"
	"os"
	"slices"
	"strings"
	"testing"

	"github.com/holdfast-mqtt/holdfast/internal/storage/store"
	"github.com/holdfast-mqtt/holdfast/internal/storage/store/redistest"
)

func loadSample(t *testing.T, server *redistest.Server) string {
	text, err := os.ReadFile("testdata/format1.txt")
	must(t, err)
	server.Load(string(text))
	return string(text)
}

// The sample lacks its first segment, and ends in the middle of an update.
var sample = model{
	batches: [][]byte{[]byte("removed, being long"), []byte("one"), []byte("two\x00\xff"), []byte("three")},
	ends:    []store.Position{27, 38, 51, 64}, removed: 1,
	pairs: map[string]string{"changed": "old", "deleted": "old", "empty": "", "k\x00\xff": "kept"},
}

func TestGoldenSample(t *testing.T) {
	t.Parallel()
	server := redistest.Start(t, redistest.Options{})
	s := openUnwatched(t, server.URI(), Options{SegmentSize: stringOverhead + 30})
	for _, batch := range sample.batches {
		_, err := s.Log.Append(batch)
		must(t, err)
	}
	must(t, s.Log.Remove(0))
	must(t, s.KV.Update(func(w store.Writer) {
		for key, value := range sample.pairs {
			w.Set([]byte(key), []byte(value))
		}
	}))
	must(t, s.do(s.newOp(updateScript, "", "more", 0, 1, "deleted", "added", "new", "changed", "new")))
	written := strings.ReplaceAll(server.Dump(), s.token, "SAMPLE")
	if loadSample(t, server) != written {
		t.Errorf("this build writes:\n%s", written)
	}
	sample.check(t, open(t, server.URI(), small))
}

func TestKeysThatAreRefused(t *testing.T) {
	t.Parallel()
	server := redistest.Start(t, redistest.Options{})
	const segment = "holdfast:log:000000000000001b"
	for _, c := range []struct {
		change    []any
		want      string
		untouched bool
	}{
		{[]any{"HSET", "holdfast:head", "format", 2}, "format version 2 and this holdfast reads up to version 1", true},
		{[]any{"HSET", "holdfast:head", "restoring", 1}, "run holdfast restore again", true},
		{[]any{"DEL", "holdfast:head"}, "is missing or is not holdfast's", true},
		{[]any{"SET", "holdfast:head", "another program's"}, "choose another prefix", true},
		{[]any{"DEL", "holdfast:values"}, "has been deleted or changed", false},
		{[]any{"DEL", "holdfast:values", "holdfast:keys", "holdfast:undo"}, "has been deleted or changed", false},
		{[]any{"HSET", "holdfast:segments", "x", "y"}, "is malformed", false},
		{[]any{"DEL", "holdfast:segments"}, "lacks position 27", false},
		{[]any{"HDEL", "holdfast:segments", "000000000000001b"}, "lacks position 27", false},
		{[]any{"DEL", segment}, "lacks position 27", false},
		{[]any{"SETRANGE", segment, 20, "x"}, segment + ", offset 11 fails its checksum", false},
	} {
		loadSample(t, server)
		server.Do(c.change...)
		before := server.Dump()
		s, err := Open(t.Context(), parse(t, server.URI()), small)
		if err == nil {
			_, err = s.Log.Replay(27, func([]byte, store.Position) error { return nil })
			kill(s)
		}
		if wantError(t, err, c.want); c.untouched && server.Dump() != before {
			t.Errorf("after %v the keys were changed", c.change)
		}
	}
}

func TestKeysDeletedUnderARunningStore(t *testing.T) {
	t.Parallel()
	server := redistest.Start(t, redistest.Options{})
	loadSample(t, server)
	s := open(t, server.URI(), small)
	server.Do("DEL", "holdfast:log:0000000000000033")
	if err := s.Log.ReadAt(make([]byte, 5), 59); !errors.Is(err, store.ErrMissing) {
		t.Errorf("ReadAt = %v", err)
	}
	_, err := s.Log.Append([]byte("more"))
	wantError(t, err, "deleted or cut short")

	s = open(t, server.URI(), small)
	server.Do("DEL", "holdfast:values")
	wantError(t, s.KV.Scan(nil, []byte{0xFF}, func(_, _ []byte) bool { return true }), "deleted or cut short")
}

func FuzzFrame(f *testing.F) {
	f.Add(uint64(27), append(newFrame(27, []byte("one")), 1, 2))
	f.Fuzz(func(t *testing.T, pos uint64, data []byte) {
		if batch, rest, ok := cutFrame(store.Position(pos), data); ok && !bytes.Equal(append(newFrame(store.Position(pos), batch), rest...), data) {
			t.Error("what was accepted is not what would be written")
		}
	})
}

func FuzzInfo(f *testing.F) {
	f.Add("# Memory\r\nused_memory:100\r\nmaxmemory:1000\r\nmaxmemory_policy:noeviction\r\n")
	f.Fuzz(func(t *testing.T, text string) {
		s, fields := new(Store), parseInfo(text)
		s.server.Store(&serverInfo{fields: fields})
		if len(replicasIn(fields)) > len(fields) {
			t.Error("there are more replicas than lines")
		}
		if room := s.Check(0); room < -unlimited || room > unlimited || judge(fields, "").AtRisk == "" {
			t.Errorf("the fields %q give a room of %d, or no verdict", slices.Sorted(maps.Keys(fields)), room)
		}
	})
}
