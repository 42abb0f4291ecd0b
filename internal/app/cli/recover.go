package cli

import (
	"context"
	"fmt"
	"io"
	"net/http"
	"net/url"
	"strconv"
	"strings"

	"github.com/spf13/cobra"

	"github.com/holdfast-mqtt/holdfast/internal/base/inspect"
)

func newRecoverCommand() *cobra.Command {
	var dryRun bool
	cmd := waits(destructive(remoteCommand(&cobra.Command{
		Use:   "recover",
		Short: "Go on with the members that are left, after losing a majority",
		Long: `Go on with the members that are left, after losing a majority for good.

Run it on one survivor, while all the others are running. It shows which copy of
each shard it would keep and what may be lost, and asks. The members that it does
not hear are fenced: they can come back only with an empty data directory.

If a lost node can still be started with its data, do that instead.`,
		Example: `  holdfast cluster recover --dry-run
  holdfast cluster recover`,
		Args: noArgs,
	}, func(ctx context.Context, r *remote, _ []string) (err error) {
		var plan inspect.Recovery
		if err := r.Get(ctx, "/cluster/recovery", nil, &plan); err != nil {
			return err
		}
		if r.json {
			err = printJSON(r.out, plan)
		} else {
			err = printRecovery(r.out, plan)
		}
		if err != nil || dryRun {
			return err
		}
		if err := r.confirm(ctx, "go on with only "+strings.Join(plan.Survivors, ", ")+", which cannot be undone"); err != nil {
			return err
		}
		if _, err := r.Change(ctx, http.MethodPost, "/cluster/recovery", url.Values{"plan": {plan.ID}}); err != nil {
			return err
		}
		_, err = r.awaitCluster(ctx, remainsToHeal)
		if err == nil && !r.json {
			_, err = fmt.Fprintln(r.out, "\nThe cluster is recovered. Add empty nodes to restore its copies.")
		}
		return err
	})))
	cmd.Flags().BoolVar(&dryRun, "dry-run", false, "only show the plan")
	return cmd
}

func printRecovery(w io.Writer, plan inspect.Recovery) error {
	t := newTable(w)
	t.row("Survivors", strings.Join(plan.Survivors, ", "))
	t.row("To be fenced", strings.Join(plan.Lost, ", "))
	t.row()
	t.row("SHARDS", "KEPT FROM", "WHAT MAY BE LOST")
	for _, outcome := range []struct{ name, loss string }{
		{inspect.ShardWhole, "nothing"},
		{inspect.ShardBehind, "what only the lost nodes held: usually the last moment, but all since if this copy was away"},
		{inspect.ShardEmpty, "all their sessions, queues and retained messages, as no survivor has a copy"},
	} {
		for _, from := range plan.Survivors {
			var numbers []string
			for _, s := range plan.Shards {
				if s.Outcome == outcome.name && s.From == from {
					numbers = append(numbers, strconv.Itoa(s.Number))
				}
			}
			if len(numbers) > 0 {
				t.row(strings.Join(numbers, ","), from, outcome.loss)
			}
		}
	}
	if len(plan.Survivors) > 1 {
		t.row()
		t.row("The other survivors' copies are discarded and made again, so each shard has only one until the cluster is healthy.")
	}
	return t.flush()
}
