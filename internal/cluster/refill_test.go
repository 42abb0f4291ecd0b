package cluster

import (
	"errors"
	"fmt"
	"testing"

	"github.com/holdfast-mqtt/holdfast/internal/cluster/lineage"
	"github.com/holdfast-mqtt/holdfast/internal/inspect"
	"github.com/holdfast-mqtt/holdfast/internal/shard"
	"github.com/holdfast-mqtt/holdfast/internal/store"
)

func TestDistrustDropsTheRemedyOfASingleBroker(t *testing.T) {
	for _, remedy := range []string{"run holdfast data repair, or restore a backup", "restore a backup, or run holdfast data repair"} {
		n := &Node{failure: fmt.Errorf("%w: %w: in a file: %s", shard.ErrStopped, store.ErrDamaged, remedy)}
		if got, want := n.distrust(), "its store cannot be trusted: stored data is damaged: in a file"; got != want {
			t.Errorf("it says %q, want %q", got, want)
		}
	}
	if n := (&Node{failure: errors.New("input/output error")}); n.distrust() != "" {
		t.Error("a failure that a restart may mend gives the store up")
	}
}

// FuzzDoubt gives a testimony, a plea and a verdict to a member that serves, and to one that stands by.
func FuzzDoubt(f *testing.F) {
	testimony := lineage.Entry{Node: 9, History: lineage.History{}.Step(3)}.Append(store.AppendUint(nil, 1, 2))
	plea := appendFaults(store.AppendUint(store.AppendBytes([]byte{1}, "b"), 0, 2, 0), []inspect.Fault{{Kind: inspect.FaultUntrusted}})
	f.Add(testimony, plea, store.AppendBytes([]byte{1, 7}, "no"))
	f.Fuzz(func(t *testing.T, testimony, plea, verdict []byte) {
		w := newWorld(t, "a", "b")
		w.start(emptyData(), emptyData())
		a, b := w.machines[0], w.machines[1]
		b.opts.Disk.Fail(store.ErrDamaged)
		for _, i := range []item{{itemWitness, testimony}, {itemPlea, plea}, {itemVerdict, verdict}} {
			a.Receive("b", i.frame(a.genesis.cluster, b.id))
			b.Receive("a", i.frame(a.genesis.cluster, a.id))
			w.step()
		}
		if a.Spared() != nil {
			t.Error("a node that serves gives its store up")
		}
	})
}
