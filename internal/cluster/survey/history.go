package survey

import (
	"context"
	"maps"
	"slices"
	"sync"
	"time"

	"github.com/holdfast-mqtt/holdfast/internal/base/inspect"
)

// settleTime is how long every node may take to add its sample of a step: up to half a
// step to notice it, and half by which its clock is not corrected.
const settleTime = inspect.SampleEvery * 5 / 4

// History sums the histories of the nodes that answer, once all have had time for a step.
// Each is moved by as many steps as its node's clock is off.
func (b *Broker) History(ctx context.Context, after int64) []inspect.Sample {
	peers, _ := b.others() // the overview warns of gaps
	now := time.Now()
	histories := make([][]inspect.Sample, len(peers))
	var asking sync.WaitGroup
	for i, p := range peers {
		asking.Go(func() {
			got, _ := b.ask(ctx, p, request{Op: opHistory, From: after, Now: now.UnixMilli()}, nil)
			histories[i] = got.Samples
		})
	}
	own := b.Local.History(ctx, after)
	asking.Wait()

	sums := map[int64]inspect.Sample{}
	for _, s := range slices.Concat(append(histories, own)...) {
		if s.Time <= now.Add(-settleTime).UnixMilli() {
			sums[s.Time] = s.Plus(sums[s.Time])
		}
	}
	var samples []inspect.Sample
	for _, at := range slices.Sorted(maps.Keys(sums)) {
		samples = append(samples, sums[at])
	}
	return samples[max(len(samples)-inspect.MaxSamples, 0):]
}

// historyFor returns a node's history by the clock of another.
func historyFor(ctx context.Context, local Local, after, theirNow int64) []inspect.Sample {
	ahead := time.Since(time.UnixMilli(theirNow)).Round(inspect.SampleEvery).Milliseconds()
	samples := local.History(ctx, after+ahead)
	for i := range samples {
		samples[i].Time -= ahead
	}
	return samples
}
