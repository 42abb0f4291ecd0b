package retained

import (
	"fmt"
	"slices"
	"strings"
	"testing"

	"github.com/holdfast-mqtt/holdfast/internal/base/topic"
	"github.com/holdfast-mqtt/holdfast/internal/storage/store"
)

// inMemory is what a node without persistence has.
var inMemory *store.RetainedBodies

func message(name string, size int) *store.Retained { return messageFrom("", name, size) }

func messageFrom(origin, name string, size int) *store.Retained {
	return inMemory.New(1, origin, &store.Body{Topic: []byte(name), Payload: make([]byte, size)})
}

func growthBy(r *Index, m *store.Retained) (growth, held int64) {
	size, held := r.Growth(m.Topic(), m.Origin(), m.Size())
	return size.Memory, held
}

func TestCursorVisitsEachMatchOnce(t *testing.T) {
	r := NewIndex()
	var names []string
	for i := range 3000 {
		name := fmt.Sprintf("%c/%d/%c", "$ab"[i%3], i/6, "xy"[i%2])
		names = append(names, name)
		r.Set(name, message(name, 1))
	}
	slices.Sort(names)
	for _, filter := range []string{"#", "a/#", "+/+/y", "+/77/#", "$/+/x", "b/5/x", "c"} {
		for _, pace := range []int{1, 7, 10_000} {
			c := r.Cursor(filter, "")
			r.Set("a/late/y", message("a/late/y", 1))
			var got []string
			for !c.Done {
				r.Read(func(v View) {
					v.Advance(&c, func(m *store.Retained) bool {
						got = append(got, m.Topic())
						return len(got)%pace != 0
					})
				})
			}
			want := slices.DeleteFunc(slices.Clone(names), func(name string) bool { return !topic.Match(filter, name) })
			if !slices.Equal(got, want) {
				t.Errorf("%q by %d: %d topics, want %d", filter, pace, len(got), len(want))
			}
		}
	}
}

func TestAReplacementAddsOnlyTheDifference(t *testing.T) {
	r := NewIndex()
	r.Set("a", message("a", 100))
	_, size := r.Stats()
	for topic, want := range map[string]int64{"a": 1, "b": size + 1} {
		if growth, held := growthBy(r, message(topic, 101)); growth != want || held != size {
			t.Errorf("%s would add %d to its origin's %d, want %d to %d", topic, growth, held, want, size)
		}
	}
	r.Set("a", nil)
	if n, bytes := r.Stats(); n != 0 || bytes != 0 {
		t.Errorf("%d messages and %d bytes are left", n, bytes)
	}
}

func TestPublishersIDCountsTowardsTheBytes(t *testing.T) {
	r := NewIndex()
	r.Set("a", message("a", 1))
	_, anonymous := r.Stats()
	signed := messageFrom(strings.Repeat("i", 1000), "a", 1)
	if growth, held := growthBy(r, signed); growth != 1000 || held != 0 {
		t.Error("an id of 1000 bytes does not need exactly that much more room")
	}
	r.Set("a", signed)
	if _, bytes := r.Stats(); bytes != anonymous+1000 {
		t.Errorf("it takes %d bytes, want %d", bytes, anonymous+1000)
	}
	r.Set("a", nil)
	if _, bytes := r.Stats(); bytes != 0 {
		t.Errorf("%d bytes are left", bytes)
	}
}
