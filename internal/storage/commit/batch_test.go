package commit

import (
	"bytes"
	"runtime"
	"runtime/debug"
	"testing"

	"github.com/holdfast-mqtt/holdfast/internal/storage/shard"
)

func TestALargeBufferIsUsedAgainUntilItIsCollected(t *testing.T) {
	defer debug.SetGCPercent(debug.SetGCPercent(-1))
	var b batch
	var reach shard.Reach
	fill := func(with byte) *byte {
		records := bytes.Repeat([]byte{with}, 2*keepBuffer)
		b.add(records, reach, nil)
		if !bytes.Equal(b.bytes[shard.BatchHeaderLen:], records) {
			t.Fatalf("batch %d does not hold its records", with)
		}
		return &b.bytes[0]
	}
	b.reset()
	first := fill(1)
	b.reset()
	if second := fill(2); second != first {
		t.Error("the second batch took new memory")
	}
	b.reset()
	runtime.GC()
	if b.large.Value() != nil || cap(b.bytes) > keepBuffer {
		t.Error("an empty batch keeps its large buffer through a collection")
	}
}
