package shard

import (
	"encoding/hex"
	"fmt"
	"math/rand/v2"
	"slices"
	"strings"
	"testing"
)

// profileStep is [workload.step] with the records about users, histories and misdealt messages.
func (w *workload) profileStep(s *State) []byte {
	client := w.name("c%d", 4)
	session, _ := s.Client(client)
	other, _ := s.Client(w.name("c%d", 4))
	switch n := w.IntN(8); {
	case session == nil || n > 2:
		return w.step(s)
	case n == 0:
		return Own{client, User{Name: w.name("u%d", 2), Named: true, Proved: w.IntN(2) == 0}}.Append(nil)
	case n == 1 && other != nil && session.window.Len() > 0:
		return Pass{From: session.id, Serial: session.window.At(session.window.Len() - 1).Serial, To: other.id}.Append(nil)
	}
	return Note{client, Event{Kind: EventKind(1 + w.IntN(3)), At: int64(w.count), Remote: "r", Reason: w.name("why%d", 2), Count: 2}}.Append(nil)
}

func TestProfilesAndPassesAreRecovered(t *testing.T) {
	for seed := range uint64(4) {
		w := workload{Rand: rand.New(rand.NewPCG(seed, 7)), burst: 2}
		steady, restarted := newState(), newNode(t)
		for step := range 600 {
			records := w.profileStep(steady)
			mustApply(t, steady, records)
			if restarted.mustCommit(records); w.IntN(8) == 0 {
				restarted.checkpoint()
			}
			if step%50 == 49 {
				restarted = restarted.restart()
				expectEqual(t, fmt.Sprint("seed ", seed, ", step ", step), describe(restarted.State), describe(steady))
			}
		}
		checkEmpties(t, restarted)
	}
}

func TestProfilesMoveWithTheirShard(t *testing.T) {
	w, source, replica := workload{Rand: rand.New(rand.NewPCG(1, 7)), burst: 2, oneShard: true}, inMemory(t), onDisk(t)
	for range 300 {
		source.enter(w.profileStep(source.State))
	}
	replica.enter(Own{inShard("stale"), User{Name: "u", Named: true}}.Append(nil))
	replica.install(source.image())
	expectEqual(t, "the replica", replica.describe(), source.describe())
	if h := replica.Holdings(tested); h.Events == 0 || h != source.Holdings(tested) {
		t.Errorf("it holds %+v, and its source %+v", h, source.Holdings(tested))
	}
}

func TestHistoryIsBounded(t *testing.T) {
	var h History
	for n := range int64(40) {
		h = h.With(Event{Kind: Connected, At: n})
	}
	if events := h.Events(); len(events) != maxEvents || events[0].At != 40-maxEvents {
		t.Errorf("it holds %+v", events)
	}
	long := "x" + strings.Repeat("é", 500)
	for n := range int64(40) {
		h = h.With(Event{Kind: Disconnected, At: n, Reason: long, Detail: long})
		if last := h.Events()[len(h.Events())-1]; len(h) > maxHistoryBytes || last.At != n || last.Detail != long[:maxEventText-1] {
			t.Fatalf("%d bytes, ending in %+v", len(h), last)
		}
	}
}

func TestHistorySumsDropsBetweenConnects(t *testing.T) {
	drop := func(at int64, reason string, n uint64) Event {
		return Event{Kind: Dropped, At: at, Reason: reason, Count: n}
	}
	connect := Event{Kind: Connected, At: 4}
	var h History
	for _, e := range []Event{drop(1, "a", 1), drop(2, "b", 2), drop(3, "a", 4), connect, drop(5, "a", 8)} {
		h = h.With(e)
	}
	if got, want := h.Events(), []Event{drop(2, "b", 2), drop(3, "a", 5), connect, drop(5, "a", 8)}; !slices.Equal(got, want) {
		t.Errorf("got %+v, want %+v", got, want)
	}
}

// The samples are the records, and the profile that they make, as a checkpoint and an image hold it.
func TestGoldenProfile(t *testing.T) {
	const (
		own     = "1d0163" + "03" + "03616e6e" + "016d"
		notes   = "1e0163" + "010a" + "03683a31" + "026e31" + "1e0163" + "020b" + "0161" + "0162" + "1e0163" + "030c" + "0164" + "07"
		pass    = "1f" + "110221"
		profile = "03" + "03616e6e" + "016d" + "14" + "010a03683a31026e31" + "020b01610162" + "030c016407"
	)
	user := User{Name: "ann", Member: "m", Named: true, Proved: true}
	events := []Event{
		{Kind: Connected, At: 10, Remote: "h:1", Node: "n1"},
		{Kind: Disconnected, At: 11, Reason: "a", Detail: "b"},
		{Kind: Dropped, At: 12, Reason: "d", Count: 7},
	}
	records := Own{"c", user}.Append(nil)
	for _, e := range events {
		records = Note{"c", e}.Append(records)
	}
	records = Pass{From: 0x11, Serial: 2, To: 0x21}.Append(records)
	expectEqual(t, "the records", hex.EncodeToString(records), own+notes+pass)

	n := newNode(t)
	n.mustCommit(append(Open{Session: n.NewID("c"), ClientID: "c", Durable: true}.Append(nil), records...))
	n.checkpoint()
	expectEqual(t, "the checkpoint", hex.EncodeToString(n.kv["dc"]), profile)
	expectEqual(t, "the image", hex.EncodeToString(n.byName("c").appendProfiles(nil)[0]), "090163"+profile)
	if got := n.restart().Profile("c"); got.User != user || !slices.Equal(got.History.Events(), events) {
		t.Errorf("it loads as %+v", got)
	}
}
