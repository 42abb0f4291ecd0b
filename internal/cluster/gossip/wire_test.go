package gossip

import (
	"encoding/hex"
	"flag"
	"fmt"
	"os"
	"strings"
	"testing"

	"github.com/holdfast-mqtt/holdfast/internal/storage/shard"
)

var update = flag.Bool("update", false, "write the golden sample of the current format")

// The sample is a broadcast, a request and a chunk. Their version is that of the link.
func TestGoldenMessages(t *testing.T) {
	const sample = "testdata/messages.txt"
	w := newWorld(t, 0, 2)
	w.nodes[0].Add(writer, []*shard.Fact{w.write(0, false), w.write(1, false), w.write(2, true)})
	w.nodes[1].Pull(writer, 0)
	w.deliver(w.wire[0])
	got := fmt.Sprintf("%x\n%x\n%x\n", Broadcast(writer, w.history)[0], w.wire[0].bytes, w.wire[1].bytes)
	if *update {
		if err := os.WriteFile(sample, []byte(got), 0o644); err != nil {
			t.Fatal(err)
		}
	}
	want, err := os.ReadFile(sample)
	if err != nil || got != string(want) {
		t.Fatalf("the messages are now\n%s(%v)", got, err)
	}
	chunk, _ := hex.DecodeString(strings.Fields(string(want))[2])
	if w.deliver(envelope{from: 0, to: 1, bytes: chunk}); w.nodes[1].Seq(writer) != 3 {
		t.Errorf("the chunk brought the store to %d", w.nodes[1].Seq(writer))
	}
}
