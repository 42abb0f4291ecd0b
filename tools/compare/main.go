// Compare measures Holdfast against other brokers and prints Markdown tables, of
// which the last is the summary.
//
//	go run ./tools/compare [flags] HOLDFAST
//
// Its peers are whichever of FlashMQ, Mosquitto and NATS are on PATH, and beside
// them runs a bare relay, the floor, which shows how much is left to win. Every run
// starts a fresh broker, all its nodes on one core, with "HOLDFAST bench" on another.
// The brokers take turns, and the one to go first changes with each round, so
// that a machine whose speed drifts favours none. A ratio is taken within a
// round; the tables give medians over the rounds. To see what a change did:
//
//	go run ./tools/compare -rows durable,fanin -peers none -floor=false -before OLD NEW
//
// Holdfast has its default settings, so it syncs what it stores before it acknowledges.
// In the rows whose names end in "-written", subscribers acknowledge so late that it
// must store every message.
//
// Where a message costs the load generator as much as it costs a broker, the generator
// can be the limit. With -handicap it is not, and the ratios should be the same.
//
// The exit status is 1 if a run of HOLDFAST fails. A peer's failure shows in the
// tables only. Compare needs Linux, two cores and taskset, and strace for the row
// with slow syncs.
package main

import (
	"context"
	"errors"
	"fmt"
	"io"
	"os"
	"slices"
	"time"

	"github.com/holdfast-mqtt/holdfast/tools/internal/relay"
	"github.com/holdfast-mqtt/holdfast/tools/internal/tool"
)

type options struct {
	tool.Rig
	before   string
	rows     []row
	peers    []peer
	floor    bool
	handicap bool
	rounds   int
	patience time.Duration
}

func main() {
	relay.Become()
	tool.Main("compare", parseOptions, compare)
}

func parseOptions(f *tool.Flags) (o options, err error) {
	o.Warmup, o.Duration = 500*time.Millisecond, 2*time.Second
	o.Register(f)
	f.IntVar(&o.rounds, "rounds", 3, "runs of each row on each broker")
	f.DurationVar(&o.patience, "patience", 8*time.Second, "a peer gets no more rounds of a row in which its run takes this much longer than is measured")
	f.StringVar(&o.before, "before", "", "the `path` of another Holdfast binary to measure")
	f.BoolVar(&o.floor, "floor", true, "measure the bare relay too")
	f.BoolVar(&o.handicap, "handicap", false, "leave the brokers half of their core, so that the load generator has time to spare")
	rowNames := f.String("rows", tool.Names(standardRows()), "the `names` of the rows to run; there is also acl")
	peerNames := f.String("peers", "", "none, or `names` among "+tool.Names(peers)+" (default all that are on PATH)")
	if o.Holdfast, err = f.Parse(); err != nil {
		return o, err
	}
	if o.rounds < 1 {
		return o, errors.New("-rounds is less than 1; use 3 or more for a median")
	}
	if o.rows, err = tool.Pick("row", *rowNames, append(standardRows(), aclRow())); err != nil {
		return o, err
	}
	switch *peerNames {
	case "none":
	case "":
		o.peers = slices.DeleteFunc(slices.Clone(peers), peer.missing)
	default:
		o.peers, err = tool.Pick("peer", *peerNames, peers)
	}
	return o, err
}

func compare(ctx context.Context, o options, out io.Writer) error {
	dir, err := os.MkdirTemp("", "holdfast-compare-")
	if err != nil {
		return err
	}
	defer os.RemoveAll(dir)
	f, err := newField(o, dir)
	if err != nil {
		return err
	}
	if o.handicap {
		stop, err := occupy(o.BrokerCPU)
		if err != nil {
			return err
		}
		defer stop()
	}
	var matches []match
	for _, r := range o.rows {
		matches = append(matches, match{r, f.entrants(r)})
	}
	if err := play(ctx, o, matches, os.Stderr); err != nil {
		return err
	}
	_, err = io.WriteString(out, report(o, matches))
	for _, m := range matches {
		if failure := m.entrants[0].failure; failure != nil {
			err = errors.Join(err, fmt.Errorf("%s: %w", m.name, failure))
		}
	}
	return err
}
