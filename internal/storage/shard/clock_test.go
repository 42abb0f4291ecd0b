package shard

import (
	"bytes"
	"testing"

	"github.com/holdfast-mqtt/holdfast/internal/base/clock"
	"github.com/holdfast-mqtt/holdfast/internal/storage/store"
)

func TestDowntimeKeepsItsFormat(t *testing.T) {
	want := clock.Downtime{Behind: 1, Unmeasured: 2, Outages: []clock.Outage{{At: 3, Length: 4}, {At: 5, Length: 300, Doubted: 7}}}
	stored := []byte{typeDowntime, 1, 2, 2, 3, 4, 0, 5, 0xAC, 2, 7}
	if got := (Downtime{Downtime: want}).Append(nil); !bytes.Equal(got, stored) || typeDowntime != typeBar+1 {
		t.Errorf("it is stored as %v", got)
	}
	batch := append(make([]byte, BatchHeaderLen), stored...)
	SetBatchHeader(batch, 1)
	s := New(new(store.Memory), nil)
	must(t, s.Apply(batch, 0))
	if got := s.LastDowntime(); !got.Equal(&want) {
		t.Errorf("it is read as %+v", got)
	}
	s.Enlist()
	if got := s.LastDowntime(); !got.Equal(&clock.Downtime{}) {
		t.Errorf("the first node of a cluster has %+v, which the others lack", got)
	}
}
