package main

import (
	"context"
	"fmt"
	"io"
	"os"
	"path/filepath"
	"time"

	"golang.org/x/sync/errgroup"

	"github.com/holdfast-mqtt/holdfast/internal/app/bench"
	"github.com/holdfast-mqtt/holdfast/internal/app/bench/launch"
	"github.com/holdfast-mqtt/holdfast/internal/base/packet"
	"github.com/holdfast-mqtt/holdfast/tools/internal/tool"
)

const (
	// trickleRate is the messages a second for a session that stays offline. They leave
	// something alive in every segment of the log, so only compaction can remove one.
	trickleRate = 200
	// margin is how long the load is given to start, and the trickle goes on after it.
	margin = time.Second
)

// tail is a long run at half of the peak rate.
type tail struct {
	peak           tool.Rounds
	load, trickle  *bench.Result
	floor          *bench.Result // the same load on the bare relay
	checkpoints    float64
	compactedFiles int
}

func measureTail(ctx context.Context, o options, progress io.Writer) (t tail, err error) {
	for range o.rounds {
		result, err := synced.load(ctx, o, tool.Scenario("durable"))
		if err != nil {
			return t, fmt.Errorf("finding the peak: %w", err)
		}
		t.peak = append(t.peak, achieved(result))
	}
	fmt.Fprintf(progress, "the peak is %s a second; running at half of that for %v\n", t.peak.Show(bench.Count), o.tail)
	o.Warmup, o.Duration = margin, o.tail

	half := openLoop(int(t.peak.Median() / 2))
	trickle := tool.Scenario("backlog")
	trickle.Clients, trickle.Rate, trickle.Depth = 1, trickleRate, int((o.tail+3*margin).Seconds()*trickleRate)
	err = synced.with(ctx, o, func(broker *launch.Broker) error {
		group, ctx := errgroup.WithContext(ctx)
		group.Go(func() (err error) {
			t.trickle, err = bench.Run(ctx, bench.Config{Shape: trickle, Addresses: []string{broker.Address}, Version: packet.V311, Timeout: 10 * time.Second})
			return err
		})
		group.Go(func() (err error) {
			t.load, err = o.Load(ctx, []*launch.Broker{broker}, half)
			return err
		})
		group.Go(func() error { return t.watchUpkeep(ctx, broker, o.tail-margin) })
		return group.Wait()
	})
	if err != nil {
		return t, err
	}
	fmt.Fprintf(progress, "running the bare relay at that rate for %v\n", o.tail)
	t.floor, err = floor.load(ctx, o, half)
	return t, err
}

// watchUpkeep counts the checkpoints written and the segments removed in a stretch that
// lies within the measured time, and ends before the offline session returns.
func (t *tail) watchUpkeep(ctx context.Context, broker *launch.Broker, d time.Duration) error {
	const metric = "holdfast_checkpoints_total"
	if err := tool.Sleep(ctx, 2*margin); err != nil {
		return err
	}
	end := time.Now().Add(d)
	before, err := broker.Metric(ctx, metric)
	seen := map[string]bool{}
	for ; err == nil && time.Now().Before(end); err = tool.Sleep(ctx, 100*time.Millisecond) {
		files, err := os.ReadDir(filepath.Join(broker.Dir, launch.DataDir, "log"))
		if err != nil {
			return err
		}
		for _, file := range files {
			seen[file.Name()] = true
		}
		t.compactedFiles = len(seen) - len(files)
	}
	if err != nil {
		return err
	}
	after, err := broker.Metric(ctx, metric)
	t.checkpoints = after - before
	return err
}

func (t tail) table() *tool.Table {
	latency := t.load.Latency
	comparison := tool.AtMost(latency.P999/t.floor.Latency.P999) + " the bare relay's"
	if t.checkpoints == 0 || t.compactedFiles == 0 {
		comparison += ", without both checkpoints and compaction: the run wrote too little"
	}
	table := &tool.Table{Head: []string{"Figure", "Measured"}}
	table.Add("Peak of the durable scenario, messages a second", t.peak.Show(bench.Count))
	table.Add("Open loop at half of that", fmt.Sprintf("%s a second for %.0f s", bench.Count(achieved(t.load)), t.load.Delivery.Seconds))
	table.Add("Checkpoints meanwhile", bench.Count(t.checkpoints))
	table.Add("Segments compacted meanwhile", fmt.Sprintf("%d, around %s messages for an offline session, which all arrived", t.compactedFiles, bench.Count(float64(t.trickle.Checked))))
	table.Add("Latency", latency.String())
	table.Add("Of that, sent late", t.load.Lag.String())
	table.Add("The bare relay's latency at that rate", t.floor.Latency.String())
	table.Add("99.9th percentile", fmt.Sprintf("**%s**, %s", bench.Micros(latency.P999), comparison))
	return table
}
