// Deep measures what deep queues cost a broker in memory, disk and time, and
// prints each figure beside its target as a Markdown table.
//
//	go run ./tools/deep [flags] HOLDFAST
//
// Each part runs real brokers in temporary directories under $TMPDIR, which needs
// about 5 GB. Messages are QoS 1 over MQTT 5, and do not compress. Every message
// that is received is checked for its content and its place in the order. The
// page cache is left as it is, so restarts and drains are warm.
//
// The targets are those of the full scale, whatever -scale says. The exit status
// is 1 if a check fails or, at full scale, a target is missed. Deep needs Linux.
package main

import (
	"context"
	"errors"
	"flag"
	"fmt"
	"io"
	"os"
	"os/signal"
	"slices"
	"strings"
	"syscall"
	"time"
)

type part struct {
	name    string
	measure func(context.Context, *options, *table) error
}

var parts = []part{{"depth", depth}, {"spread", spread}, {"shared", shared}, {"buffer", buffer}, {"neighbours", neighbours}}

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

func main() {
	o, err := parseOptions(os.Args[1:])
	if err != nil {
		fmt.Fprintln(os.Stderr, "deep:", err)
		os.Exit(2)
	}
	ctx, stop := signal.NotifyContext(context.Background(), os.Interrupt, syscall.SIGTERM)
	err = run(ctx, o, os.Stdout)
	stop()
	if err != nil {
		fmt.Fprintln(os.Stderr, "deep:", err)
		os.Exit(1)
	}
}

func parseOptions(args []string) (*options, error) {
	var names []string
	for _, p := range parts {
		names = append(names, p.name)
	}
	o, flags := new(options), flag.NewFlagSet("deep", flag.ExitOnError)
	flags.Usage = func() {
		fmt.Fprintln(flags.Output(), "Usage: deep [flags] HOLDFAST")
		flags.PrintDefaults()
	}
	only := flags.String("only", strings.Join(names, ","), "the `parts` to run, separated by commas")
	serveArgs := flags.String("holdfast-args", "", "more `arguments` for holdfast serve, separated by spaces")
	flags.Float64Var(&o.scale, "scale", 1, "`share` of the messages and sessions to use")
	flags.IntVar(&o.rounds, "rounds", 5, "times that each of the neighbours is measured")
	flags.DurationVar(&o.settle, "settle", 12*time.Second, "a data directory has settled once it has not shrunk for this long")
	if err := flags.Parse(args); err != nil {
		return nil, err
	}
	switch {
	case flags.NArg() != 1:
		return nil, errors.New("give the path of the holdfast binary, after any flags")
	case !(o.scale > 0 && o.scale <= 1):
		return nil, errors.New("-scale is out of range; give a share above 0 and at most 1, like 0.01")
	case o.rounds < 1:
		return nil, errors.New("-rounds would measure nothing; use 1 or more")
	}
	for name := range strings.SplitSeq(*only, ",") {
		i := slices.Index(names, name)
		if i < 0 {
			return nil, fmt.Errorf("there is no part %q; choose among %s", name, strings.Join(names, ", "))
		}
		o.parts = append(o.parts, parts[i])
	}
	o.binary, o.serveArgs = flags.Arg(0), strings.Fields(*serveArgs)
	return o, nil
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
