package cli

import (
	"context"
	"fmt"
	"io"

	"github.com/cockroachdb/pebble/v2/vfs"
	"github.com/spf13/cobra"

	"github.com/holdfast-mqtt/holdfast/internal/app/repair"
	"github.com/holdfast-mqtt/holdfast/internal/storage/shard"
	"github.com/holdfast-mqtt/holdfast/internal/storage/store/datadir"
)

func newDataCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use:   "data",
		Short: "Check or repair the data directory of a stopped broker",
		Long: `Check or repair the data directory of a stopped broker.

These commands do not apply to a store in Redis. There, holdfast backup checks
every message as it copies it, and holdfast restore is the repair.`,
	}
	addRemoteCommands(cmd,
		offlineCommand(&cobra.Command{
			Use:   "verify --data-dir DIR",
			Short: "Check every stored message and queue, and change nothing",
			Args:  noArgs,
		}, verifyData),
		destructive(offlineCommand(&cobra.Command{
			Use:   "repair --data-dir DIR",
			Short: "Keep all that is readable, and say what was lost",
			Long: `Keep all that is readable, and say what was lost.

The readable data is copied, so DIR needs room for it. The old files are moved
to DIR/damaged-N, and never deleted. Run this as the user that the broker runs as.`,
			Args: noArgs,
		}, repairData)),
	)
	return cmd
}

// offlineCommand gives cmd a --data-dir, which has no default: these commands
// should never act on a directory by accident. The context ends at SIGINT or SIGTERM.
func offlineCommand(cmd *cobra.Command, run func(ctx context.Context, cmd *cobra.Command, dir string, args []string) error) *cobra.Command {
	dir := cmd.Flags().String("data-dir", "", "use the data directory `DIR` (required)")
	must(cmd.MarkFlagDirname("data-dir"))
	cmd.RunE = func(cmd *cobra.Command, args []string) error {
		if *dir == "" {
			return usageErrorf("no data directory; name one with --data-dir")
		}
		if datadir.LacksStore(vfs.Default, *dir) {
			return fmt.Errorf("%q holds no store, as its broker uses Redis or has persistence off; "+
				"to check the messages in Redis run holdfast backup, and to mend them restore one", *dir)
		}
		ctx, stop := untilInterrupted(cmd.Context())
		defer stop()
		return run(ctx, cmd, *dir, args)
	}
	return cmd
}

// reach is [progress.add] for a job that keeps its own count.
func (p *progress) reach(done, total int64) {
	p.total = total
	p.add(done - p.done)
}

func verifyData(ctx context.Context, cmd *cobra.Command, dir string, _ []string) error {
	meter, out := newProgress(cmd.ErrOrStderr(), "checked", 0, humanSize), cmd.OutOrStdout()
	report, err := repair.VerifyContext(ctx, vfs.Default, dir, meter.reach)
	if meter.clear(); err != nil {
		return err
	}
	if len(report.Problems) == 0 {
		_, err = fmt.Fprintf(out, "%q is sound: %s\n", dir, contents(report))
		return err
	}
	if printFindings(out, report); report.Node {
		return fmt.Errorf("%q has %s, and belongs to a node of a cluster, which data repair refuses; %s", dir, counted(int64(len(report.Problems)), "problem"), shard.NodeRemedy)
	}
	return fmt.Errorf("%q has %s; restore a backup, or run holdfast data repair", dir, counted(int64(len(report.Problems)), "problem"))
}

func repairData(ctx context.Context, cmd *cobra.Command, dir string, _ []string) error {
	meter, out := newProgress(cmd.ErrOrStderr(), "checked", 0, humanSize), cmd.OutOrStdout()
	asker := remote{cmd: cmd}
	asker.yes, _ = cmd.Flags().GetBool("yes")
	report, aside, err := repair.Repair(ctx, vfs.Default, dir, repair.Options{
		Progress: meter.reach,
		Confirm: func(report repair.Report) error {
			meter.clear()
			meter.label = "copied"
			printFindings(out, report)
			return asker.confirm(ctx, fmt.Sprintf("rebuild %q from what is readable", dir))
		},
	})
	switch meter.clear(); {
	case err != nil:
	case aside == "":
		_, err = fmt.Fprintf(out, "%q is sound, so nothing was changed: %s\n", dir, contents(report))
	case len(report.Problems) == 0:
		_, err = fmt.Fprintf(out, "finished the interrupted repair of %q; the old files are in its damaged-N directories\n", dir)
	default:
		_, err = fmt.Fprintf(out, "repaired %q: kept %s\nthe old files are in %q; delete that when you have no more use for it\n", dir, contents(report), aside)
	}
	return err
}

func contents(r repair.Report) string {
	text := fmt.Sprintf("%s and %s", counted(r.Sessions, "session"), counted(r.Queued, "queued message"))
	switch {
	case r.DeadLetters == 0:
		return text
	case len(r.Losses) > 0:
		return text + ", counting dead letters"
	}
	return text + ", counting " + counted(r.DeadLetters, "dead letter")
}

func printFindings(w io.Writer, r repair.Report) {
	for _, problem := range r.Problems {
		fmt.Fprintln(w, "problem:", oneLine(problem))
	}
	for _, loss := range r.Losses {
		fmt.Fprintln(w, "lost:", oneLine(loss))
	}
	if len(r.Losses) == 0 && !r.Node {
		fmt.Fprintln(w, "nothing is lost")
	}
}
