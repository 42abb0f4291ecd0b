package shard

import (
	"fmt"
	"testing"

	"github.com/holdfast-mqtt/holdfast/internal/storage/store"
)

// An ordinary image would have those bodies as absent.
func TestBackupKeepsWhatIsConsumedMeanwhile(t *testing.T) {
	const messages = 600
	source, client := onDisk(t), inShard("c")
	id := source.NewID(client)
	source.enter(Open{id, true, 9, 10, client}.Append(nil))
	for i := range messages {
		source.enter((&Publish{store.Body{Topic: []byte("t"), Payload: fmt.Append(nil, i)}, []Target{{Queue: id, QoS: 1}}}).Append(nil))
		if i == messages/2 {
			source.checkpoint()
		}
	}
	want := source.describe()
	bodies, err := source.disk.Image()
	must(t, err)
	defer bodies.Close()
	b := source.Backup(tested, bodies, Version)
	defer b.Close()

	for first := Serial(0); first < messages; first += 10 {
		source.enter(Complete{id, first, 10}.Append(nil))
		source.checkpoint()
	}
	restored, copied := onDisk(t), 0
	for c := (Chunk{}); !c.Last; copied += c.Bodies {
		c, err = b.Next()
		must(t, err)
		restored.give(logChunk, c.Bytes)
	}
	if expectEqual(t, "restored", restored.describe(), want); copied != messages || source.Queued() != 0 {
		t.Errorf("it counted %d bodies, and %d are still queued", copied, source.Queued())
	}
}
