package broker

import "testing"

func TestOnlyAFleetsHeapComesNearToDoubling(t *testing.T) {
	for live, want := range map[uint64]int{0: 100, 64 << 20: 100, 128 << 20: 50, 256 << 20: 25, 512 << 20: 62, 8 << 30: 97} {
		if got := heapGrowth(live); got != want {
			t.Errorf("a heap of %d bytes may grow by %d%%, want %d%%", live, got, want)
		}
	}
}
