package router

import (
	"math/rand/v2"
	"reflect"
	"testing"

	"github.com/holdfast-mqtt/holdfast/internal/packet"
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
