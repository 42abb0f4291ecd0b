package sim

import (
	"fmt"
	"slices"
	"strings"
	"testing"

	"github.com/holdfast-mqtt/holdfast/internal/storage/store"
)

// retainedBodies counts those in the machine's store.
func (m *machine) retainedBodies() (n int) {
	if err := store.Scan(m.disk.kv, 'B', func([]byte, *store.Decoder) { n++ }); err != nil {
		panic(err)
	}
	return n
}

// The observer has replicas of only some shards.
func TestEveryNodeKeepsRetainedBodiesOnDisk(t *testing.T) {
	metadataTest(t, setup{}, func(w *world, observer, other *machine) {
		writer, payload := w.join("writer", clean, other), strings.Repeat("x", 10_000)
		var names []string
		for i := range 200 {
			names = append(names, fmt.Sprint("state/", i))
		}
		awaitAll := func(what string, count int) {
			w.await(what, func() bool {
				return !slices.ContainsFunc(w.machines, func(m *machine) bool {
					m.keepUp()
					return m.hub.Ops.Stats().Retained != count || m.core.Disk.RetainedBodies().Unwritten() != 0 || m.retainedBodies() != count
				})
			})
		}
		writer.retainAll(payload, names...)
		awaitAll("each node has written each body once", len(names))

		observer.crash()
		observer.start()
		w.await("it serves", observer.node.Ready)
		awaitAll("it has dropped the bodies that it pulled again", len(names))
		got := observer.retained("#")
		if i := slices.IndexFunc(names, func(name string) bool { return got[name] != payload }); i >= 0 {
			t.Errorf("it has %.20q on %s", got[names[i]], names[i])
		}

		writer.retainAll("", names...)
		awaitAll("the bodies have gone", 0)
		w.finish()
	})
}
