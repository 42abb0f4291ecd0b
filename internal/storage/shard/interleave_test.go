package shard

import (
	"bytes"
	"math/rand/v2"
	"testing"
)

// Far more queues than could be read whole share some bodies, at different depths, in their
// windows and as dead letters.
func TestImageHoldsEachBodyOnce(t *testing.T) {
	const queues, bodies, size = 90, 8, 3 << 10
	for _, c := range []struct {
		name    string
		kind    func(testing.TB) *node
		version uint64
		// Dead letters are retried in any order, or the queues drain under the export.
		retried, drained bool
	}{
		{name: "in memory", kind: inMemory, version: 1},
		{name: "on disk", kind: onDisk, version: 1},
		{name: "out of order", kind: onDisk, version: 2, retried: true},
		{name: "draining", kind: onDisk, version: 2, drained: true},
	} {
		source, target, random := c.kind(t), c.kind(t), rand.New(rand.NewPCG(1, 2))
		targets := source.openAway(queues)
		for i := range bodies {
			source.enter(publishes(i, 1, size, targets[:queues-(bodies-1-i)*queues/(2*bodies)]))
		}
		open := func(id ID, window int) []byte { return Open{id, true, 9, window, source.Queue(id).name}.Append(nil) }
		for i, each := range targets {
			records := SetAsideAt{Queue: each.Queue}.Append(nil)
			if c.retried {
				records = SetAsideAt{Queue: each.Queue, Position: random.Int64N(4)}.Append(records)
				records = RetryAt{Queue: each.Queue, Position: random.Int64N(2)}.Append(records)
			}
			if i%3 == 0 {
				records = append(records, open(each.Queue, 1+random.IntN(3))...)
			}
			source.enter(records)
		}
		if source.disk != nil {
			source.checkpoint()
		}

		x, estimate := source.Export(tested).At(c.version), source.ImageSizes()[tested]
		var since []byte
		for i := 1; c.drained && i < queues; i += 3 {
			since = append(since, open(targets[i].Queue, bodies)...)
		}
		source.enter(since)
		chunks := source.rest(x)
		target.install(chunks)
		target.enter(since)
		if target.disk != nil {
			target = target.restart()
		}
		expectEqual(t, c.name, target.describe(), source.describe())
		got := int64(len(bytes.Join(chunks, nil)))
		if got > bodies*size*3/2 {
			t.Errorf("%s: an image of %d bytes of bodies takes %d", c.name, bodies*size, got)
		}
		if estimate < got*3/4 || estimate > 2*got && source.disk != nil { // in memory, it is what entries take there
			t.Errorf("%s: an image of %d bytes was estimated at %d", c.name, got, estimate)
		}
		source.checkWipes()
	}
}

func TestImageOfManyQueuesReadsLittleAhead(t *testing.T) {
	const queues, depth = 600, 256
	n := inMemory(t)
	n.enter(publishes(0, depth, 1, n.openAway(queues)))
	x := n.Export(tested)
	defer x.Close()
	for last := false; !last; {
		chunk, isLast, err := x.Next()
		must(t, err)
		ahead := x.places.Len()
		for _, u := range x.byFIFO {
			ahead += len(u.ahead)
		}
		if ahead > mostAhead*3/2 || len(chunk) > 2*chunkBytes {
			t.Fatalf("it holds %d entries after a chunk of %d bytes", ahead, len(chunk))
		}
		last = isLast
	}
}

// retriedImage returns an image in which an entry names an earlier one.
func retriedImage(t testing.TB) [][]byte {
	n := onDisk(t)
	targets := n.openAway(2)
	n.enter(publishes(0, 2, leastRemembered, targets))
	n.enter(RetryAt{Queue: targets[1].Queue}.Append(SetAsideAt{Queue: targets[1].Queue}.Append(nil)))
	return n.rest(n.Export(tested).At(2))
}
