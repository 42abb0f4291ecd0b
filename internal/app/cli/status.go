package cli

import (
	"context"
	"fmt"
	"io"
	"maps"
	"slices"
	"strings"
	"time"

	"github.com/spf13/cobra"

	"github.com/holdfast-mqtt/holdfast/internal/base/inspect"
)

func newStatusCommand() *cobra.Command {
	return remoteCommand(&cobra.Command{
		Use:   "status",
		Short: "Show how a running broker is doing",
		Long: `Show a running broker's clients, room, scrub, bridges, largest queues, faults and warnings.

The exit status is 0 if the broker answered, whatever it said. That of
holdfast cluster status says whether a cluster is healthy.`,
		Example: `  holdfast status
  holdfast status --admin 127.0.0.1:18830 --data-dir /var/lib/holdfast --json`,
		Args:              noArgs,
		ValidArgsFunction: cobra.NoFileCompletions,
	}, func(ctx context.Context, r *remote, _ []string) error {
		var overview inspect.Overview
		if err := r.Get(ctx, "/status", nil, &overview); err != nil {
			return err
		}
		if r.json {
			return printJSON(r.out, overview)
		}
		return printOverview(r.out, overview)
	})
}

func printOverview(w io.Writer, o inspect.Overview) error {
	t := newTable(w)
	t.row("Version", o.Version)
	t.row("Uptime", humanAge(float64(o.UptimeSeconds)))
	t.row("Persistence", o.Persistence)
	if r := o.Redis; r != nil {
		t.row("Redis", r.Server)
		t.row("Redis durability", r.Durability+": can lose "+r.CanLose)
	}
	if c := o.Cluster; c != nil {
		t.row("Cluster", describeCluster(*c)+"; this is "+c.Node)
	}
	t.row("Accepting writes", yesNo(o.AcceptingWrites))
	t.row("Connections", humanCount(o.Connections))
	t.row("Sessions", humanCount(o.Sessions))
	t.row("Queued", counted(o.Queued, "message"))
	t.row("Dead letters", humanCount(o.DeadLetters))
	t.row("Retained", counted(o.Retained, "message"))
	t.row("Dropped", describeDrops(o.Dropped))
	t.row("Memory", describeRoom(&o.Memory))
	t.row("Store", describeRoom(o.Store))
	t.row("Disk buffer", describeRoom(o.Buffer))
	printScrubs(t, o, time.Now())
	printBridges(t, o.Bridges)
	if len(o.Largest) > 0 {
		t.row()
		header, cells := queueTable(o.Largest)
		t.row(append([]string{"LARGEST QUEUES"}, header(o.Largest[0])[1:]...)...)
		for _, q := range o.Largest {
			t.row(cells(q)...)
		}
	}
	printLosses(t, o)
	printFaults(t, o.Faults)
	if len(o.Warnings) > 0 {
		t.row()
	}
	for _, warning := range o.Warnings {
		t.row("Warning: " + warning)
	}
	return t.flush()
}

func printBridges(t *table, bridges []inspect.Bridge) {
	if len(bridges) == 0 {
		return
	}
	t.row()
	t.row("BRIDGES", "STATE", "QUEUED", "DEAD LETTERS", "OUT", "IN", "REMOTE")
	for _, b := range bridges {
		state := b.State + " for " + humanAge(float64(b.StateSeconds))
		if b.Node != "" {
			state += " on " + b.Node
		}
		t.row(b.Name, state, humanCount(b.Queued), humanCount(b.DeadLetters), describeTraffic(b.Out), describeTraffic(b.In), b.URL)
	}
	for _, b := range bridges {
		if b.LastError != "" {
			t.row(fmt.Sprintf("Bridge %s, %s ago: %s", b.Name, humanAge(float64(b.LastErrorAgeSeconds)), b.LastError))
		}
	}
}

func describeTraffic(t inspect.BridgeTraffic) string {
	text := humanCount(int64(t.Forwarded))
	if t.Refused+t.Lost > 0 {
		text += " (" + describeDrops(map[string]uint64{"refused": t.Refused, "lost": t.Lost}) + ")"
	}
	return text
}

func describeDrops(dropped map[string]uint64) string {
	var parts []string
	for _, reason := range slices.Sorted(maps.Keys(dropped)) {
		if n := dropped[reason]; n > 0 {
			parts = append(parts, humanCount(int64(n))+" "+reason)
		}
	}
	if parts == nil {
		return "none"
	}
	return strings.Join(parts, ", ")
}

func describeRoom(room *inspect.Room) string {
	if room == nil {
		return "off"
	}
	text := humanSize(room.Used)
	if room.Capacity > 0 {
		text += fmt.Sprintf(" of %s (%.0f%%)", humanSize(room.Capacity), 100*float64(room.Used)/float64(room.Capacity))
	}
	switch {
	case room.Full:
		text += ", full"
	case room.SecondsLeft != nil:
		text += ", full in about " + humanAge(float64(*room.SecondsLeft))
	}
	return text
}
