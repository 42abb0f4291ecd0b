package router

import (
	"math/rand/v2"
	"reflect"
	"slices"
	"strings"
	"testing"

	"github.com/holdfast-mqtt/holdfast/internal/base/packet"
)

func TestOverlapsMerge(t *testing.T) {
	var r Router[string]
	r.Add("a/+", Route[string]{"x", 1, 1 | packet.RetainAsPublished, packet.Props{1}})
	r.Add("a/#", Route[string]{"x", 1, 2 | packet.NoLocal, packet.Props{1}})
	r.Add("#", Route[string]{"x", 1, 0, packet.Props{1}})
	r.Add("a/b", Route[string]{"y", 2, packet.NoLocal, nil})
	for publisher, want := range map[uint64][]Route[string]{
		1: {{"x", 1, 1 | packet.RetainAsPublished, packet.Props{1, 1}}, {"y", 2, packet.NoLocal, nil}},
		2: {{"x", 1, 2 | packet.RetainAsPublished, packet.Props{1, 1, 1}}},
	} {
		var m Matches[string]
		if r.Match([]byte("a/b"), publisher, &m); !reflect.DeepEqual(m.Routes, want) {
			t.Errorf("from %d: got %v, want %v", publisher, m.Routes, want)
		}
	}
}

func TestMergingIdentifiersTakesLinearMemory(t *testing.T) {
	const depth, subscribers = 12, 2
	var r Router[string]
	var want [subscribers][]uint32
	for i := range uint32(1 << depth) {
		var levels []string
		for bit := range depth {
			levels = append(levels, []string{"a", "+"}[i>>bit&1])
		}
		who, id := i%subscribers, 1+i
		r.Add(strings.Join(levels, "/"), Route[string]{ID: uint64(1 + who), SubIDs: packet.Props(nil).AddInt(packet.SubscriptionID, id)})
		want[who] = append(want[who], id)
	}

	var m Matches[string]
	if r.Match([]byte("a"+strings.Repeat("/a", depth-1)), 0, &m); len(m.Routes) != subscribers {
		t.Fatalf("got %d routes, want %d", len(m.Routes), subscribers)
	}
	size := 0
	for who, route := range m.Routes {
		var got []uint32
		for p := range route.SubIDs.All() {
			got = append(got, p.Int)
		}
		if slices.Sort(got); !slices.Equal(got, want[who]) {
			t.Errorf("subscriber %d has %d identifiers, which are not its %d", route.ID, len(got), len(want[who]))
		}
		size += len(route.SubIDs)
	}
	if cap(m.ids) > 4*size {
		t.Errorf("%d bytes of identifiers took %d to merge", size, cap(m.ids))
	}
}

func TestAChangedResultIsNotGivenAgain(t *testing.T) {
	var r Router[string]
	var m Matches[string]
	r.Add("t", Route[string]{Subscriber: "x", ID: 1, Options: packet.NoLocal})
	for name, change := range map[string]func(){
		"omitted":         func() { m.Omit(func(Route[string]) bool { return true }) },
		"redirected":      func() { m.Redirect(strings.ToUpper) },
		"other topic":     func() { r.Match([]byte("u"), 2, &m) },
		"other publisher": func() { r.Match([]byte("t"), 1, &m) },
	} {
		r.Match([]byte("t"), 2, &m)
		if change(); len(m.Routes) == 1 && m.Routes[0].Subscriber == "x" {
			t.Errorf("%s: nothing changed", name)
		}
		if r.Match([]byte("t"), 2, &m); len(m.Routes) != 1 || m.Routes[0].Subscriber != "x" {
			t.Errorf("%s: got %v", name, m.Routes)
		}
	}
}

func TestRoutesComeAndGo(t *testing.T) {
	rng := rand.New(rand.NewPCG(1, 1))
	var r Router[int]
	var m Matches[int]
	want := map[uint64]int{}
	for step := range 8000 {
		id := 1 + rng.Uint64N(40)
		if adding := step/500%2 == 0; adding && step%8 != 0 {
			r.Add("t", Route[int]{Subscriber: step, ID: id})
			want[id] = step
		} else {
			r.Remove("t", id)
			delete(want, id)
		}
		r.Match([]byte("t"), 0, &m)
		got := map[uint64]int{}
		for _, route := range m.Routes {
			got[route.ID] = route.Subscriber
		}
		if !reflect.DeepEqual(got, want) || len(m.Routes) != len(want) || r.Len() != len(want) {
			t.Fatalf("step %d: got %v, want %v", step, m.Routes, want)
		}
	}
}
