package router

import (
	"fmt"
	"runtime"
	"strings"
	"testing"
)

func liveHeap() int64 {
	var stats runtime.MemStats
	runtime.GC()
	runtime.ReadMemStats(&stats)
	return int64(stats.HeapAlloc)
}

// Limits rest on Bytes, so no shape of filters may take much more than it says.
func TestBytesFollowTheHeap(t *testing.T) {
	const n = 4096
	add := func(r *Router[*int], id int, filter string) {
		before := r.Bytes()
		r.Add(filter, Route[*int]{ID: uint64(id)})
		if growth := r.Bytes() - before; growth > RouteBytes(filter) {
			t.Fatalf("%q added %d bytes, and at most %d were foreseen", filter, growth, RouteBytes(filter))
		}
	}
	for name, fill := range map[string]func(r *Router[*int], i int){
		"devices":    func(r *Router[*int], i int) { add(r, i, fmt.Sprintf("site/devices/%d/commands/#", i)) },
		"one filter": func(r *Router[*int], i int) { add(r, i, "broadcast") },
		"deep":       func(r *Router[*int], i int) { add(r, 1, fmt.Sprint(i, strings.Repeat("/a", 127))) },
		"long":       func(r *Router[*int], i int) { add(r, 1, fmt.Sprint(i, strings.Repeat("a", 2000))) },
		"forking":    func(r *Router[*int], i int) { add(r, 1, strings.Join(strings.Split(fmt.Sprintf("%012b", i), ""), "/")) },
		"emptied levels": func(r *Router[*int], i int) {
			for j := range 40 {
				add(r, 1, fmt.Sprint(i, "/", j))
			}
			for j := range 39 {
				r.Remove(fmt.Sprint(i, "/", j), 1)
			}
		},
		"emptied lists": func(r *Router[*int], i int) {
			for j := range 16 {
				add(r, j, fmt.Sprint(i))
			}
			for j := range 15 {
				r.Remove(fmt.Sprint(i), uint64(j))
			}
		},
	} {
		r, before := new(Router[*int]), liveHeap()
		for i := range n {
			fill(r, i)
		}
		if taken := liveHeap() - before; taken > r.Bytes()*5/4 || taken < r.Bytes()/2 {
			t.Errorf("%s: %d bytes are counted, and %d are taken", name, r.Bytes(), taken)
		}
	}
}

func TestBytesReturnToZero(t *testing.T) {
	var r Router[*int]
	filters := []string{"a", "a/b", "a/c", "a/+", "a/#", "+/b/c", "/", "a/d"}
	for _, filter := range filters {
		r.Add(filter, Route[*int]{ID: 1})
	}
	r.Remove("never/there", 1)
	for _, filter := range filters {
		r.Remove(filter, 1)
	}
	if r.Bytes() != 0 {
		t.Errorf("an empty router counts %d bytes", r.Bytes())
	}
}
