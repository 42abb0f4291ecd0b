package sim

import (
	"github.com/holdfast-mqtt/holdfast/internal/base/guard"
	"github.com/holdfast-mqtt/holdfast/internal/base/invariant"
	"github.com/holdfast-mqtt/holdfast/internal/storage/shard"
)

// What is checked of the nodes' insides, beside the invariants that they assert themselves.

// witness returns a judge of what all nodes must agree on. There is none while a guard is
// removed, since its scenario is to show the harm to a client.
func witness() func(invariant.Claim, uint64) {
	if !guard.All.On() {
		return nil
	}
	first := map[invariant.Claim]uint64{}
	return func(claim invariant.Claim, value uint64) {
		if known, ok := first[claim]; !ok {
			first[claim] = value
		} else if known != value {
			panic(violated(diverged, "%+v was %d, and is now %d", claim, known, value))
		}
	}
}

// audit checks each store as holdfast data verify does: every body is there, and the index
// counts exactly the references that the queues hold. It passes over disks that have been harmed.
func (w *world) audit() {
	for _, m := range w.machines {
		if m.process == nil || m.local == nil || m.disk.harmed || m.local.Err() != nil {
			continue
		}
		if err := m.local.Checkpoint(); err != nil {
			panic(violated(broken, "a checkpoint of %s: %v", m, err))
		}
		a, err := m.core.Disk.Audit(func(_, _ int64) error { return nil })
		if err != nil {
			panic(violated(broken, "an audit of %s: %v", m, err))
		}
		m.core.State.Audit(a, func(q *shard.Queue, n int64) {
			panic(violated(lost, "%s lacks %d bodies of %q", m, n, q.Name()))
		})
		if err := a.Finish(); err != nil || len(a.Problems) > 0 {
			panic(violated(broken, "an audit of %s finds %q, with the error %v", m, a.Problems, err))
		}
		w.seen["audit"]++
	}
}
