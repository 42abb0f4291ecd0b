// Deep measures what deep queues and many retained messages cost a broker in memory, disk and time, and
// prints each figure beside its target as a Markdown table.
//
//	go run ./tools/deep [flags] HOLDFAST
//
// Each part runs real brokers in temporary directories under $TMPDIR, which needs
// about 10 GB. Messages are QoS 1 over MQTT 5, and do not compress. Every message
// that is received is checked for its content and its place in the order. The
// page cache is left as it is, so restarts and drains are warm.
//
// The targets are those of the full scale, whatever -scale says. The exit status
// is 1 if a check fails or, at full scale, a target is missed. Deep needs Linux.
package main

import (
	"context"
	"errors"
	"fmt"
	"io"
	"time"

	"github.com/holdfast-mqtt/holdfast/tools/internal/tool"
)

type part struct {
	name    string
	measure func(context.Context, *options, *table) error
}

func (p part) String() string { return p.name }

var parts = []part{
	{"depth", depth}, {"spread", spread}, {"shared", shared}, {"buffer", buffer}, {"neighbours", neighbours},
	{"retained", retained}, {"retained-cluster", retainedInCluster},
}

type options struct {
	binary    string
	serveArgs []string
	parts     []part
	scale     float64
	rounds    int
	settle    time.Duration
}

// scaled returns a count of the full scale, as -scale leaves it.
func (o *options) scaled(n int) int { return max(1, int(float64(n)*o.scale)) }

func main() { tool.Main("deep", parseOptions, run) }

func parseOptions(f *tool.Flags) (o *options, err error) {
	o = new(options)
	only := f.String("only", tool.Names(parts), "the `parts` to run, separated by commas")
	f.Arguments(&o.serveArgs, "holdfast-args", "holdfast serve")
	f.Float64Var(&o.scale, "scale", 1, "`share` of the messages and sessions to use")
	f.IntVar(&o.rounds, "rounds", 5, "times that each of the neighbours is measured")
	f.DurationVar(&o.settle, "settle", 12*time.Second, "a data directory has settled once it has not shrunk for this long")
	switch o.binary, err = f.Parse(); {
	case err != nil:
		return nil, err
	case !(o.scale > 0 && o.scale <= 1):
		return nil, errors.New("-scale is out of range; give a share above 0 and at most 1, like 0.01")
	case o.rounds < 1:
		return nil, errors.New("-rounds would measure nothing; use 1 or more")
	}
	o.parts, err = tool.Pick("part", *only, parts)
	return o, err
}

// run goes on after a part fails, since the others take minutes to ask for again.
func run(ctx context.Context, o *options, out io.Writer) (err error) {
	if o.scale < 1 {
		fmt.Fprintf(out, "At %g of the scale that the targets are for.\n\n", o.scale)
	}
	t := newTable(out)
	for _, p := range o.parts {
		t.part = p.name
		if failure := p.measure(ctx, o, t); ctx.Err() != nil {
			return context.Cause(ctx)
		} else if failure != nil {
			t.row("Ran to the end", "no", "yes", "missed")
			err = errors.Join(err, fmt.Errorf("%s: %w", p.name, failure))
		}
	}
	if o.scale == 1 && t.missed > 0 {
		err = errors.Join(err, fmt.Errorf("targets missed: %d", t.missed))
	}
	return err
}
