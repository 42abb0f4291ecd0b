package gossip

import (
	"fmt"
	"strings"
	"testing"

	"github.com/holdfast-mqtt/holdfast/internal/storage/shard"
)

func TestTombstonesAreBoundedInBytes(t *testing.T) {
	s, padding := NewStore(StoreOptions{Tombstones: 8192, Changed: func(Writer, *shard.Fact) {}}), strings.Repeat("x", 60_000)
	for seq := uint64(1); seq <= 200; seq++ {
		s.Add(writer, []*shard.Fact{{Seq: seq, Key: shard.Key{Name: fmt.Sprint(seq, padding)}}})
	}
	p := s.partitions[writer]
	if kept := p.byKey.Len(); kept*len(padding) > maxBuried || p.floor != uint64(200-kept) {
		t.Errorf("%d tombstones are kept, and those up to %d forgotten", kept, p.floor)
	}
}
