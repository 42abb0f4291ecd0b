package cli

import (
	"bufio"
	"bytes"
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"math"
	"net/http"
	"slices"
	"strconv"

	"github.com/spf13/cobra"

	"github.com/holdfast-mqtt/holdfast/internal/app/admin/apiclient"
	"github.com/holdfast-mqtt/holdfast/internal/base/inspect"
)

func newQueuesCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use:   "queues",
		Short: "Look inside a running broker's queues, without consuming",
		Long: `Look inside a running broker's queues, without consuming.

A queue is named by its client id, or for a shared group by '$share/NAME/FILTER'.
A dead letter is a message that a queue could not deliver, and has set aside.`,
	}
	addRemoteCommands(cmd,
		remoteCommand(&cobra.Command{Use: "list", Short: "List the queues, deepest first", Args: noArgs}, listQueues),
		newPeekCommand(),
		newExportCommand(),
		newRetryCommand(),
		newSetAsideCommand(),
		newPurgeCommand(),
	)
	return cmd
}

// queueTable returns the header and the cells for some queues. It has a column for dead
// letters only if there are any.
func queueTable(queues []inspect.Queue) (header, cells func(inspect.Queue) []string) {
	anyDead := slices.ContainsFunc(queues, func(q inspect.Queue) bool { return q.DeadLetters > 0 })
	withDead := func(row []string, dead string) []string {
		if anyDead {
			return slices.Insert(row, len(row)-1, dead)
		}
		return row
	}
	header = func(first inspect.Queue) []string {
		return withDead([]string{"CLIENT", "MESSAGES", "SIZE", "OLDEST", "CONNECTED", nodeHeader(first)}, "DEAD LETTERS")
	}
	cells = func(q inspect.Queue) []string {
		row := []string{q.ClientID, humanCount(q.Messages), humanSize(q.Bytes), oldestAge(q), yesNo(q.Connected), q.Node}
		return withDead(row, describeDeadLetters(q))
	}
	return header, cells
}

// nodeHeader heads a last column that only a cluster has.
func nodeHeader(first inspect.Queue) string {
	if first.Node == "" {
		return ""
	}
	return "NODE"
}

func oldestAge(q inspect.Queue) string {
	if q.Messages == 0 {
		return "-"
	}
	return humanAge(q.OldestAgeSeconds)
}

// listQueues gathers every page first, since queues change places between pages.
func listQueues(ctx context.Context, r *remote, _ []string) error {
	var queues []inspect.Queue
	seen := map[string]bool{}
	for q, err := range apiclient.List[inspect.Queue](ctx, r.Client, "/queues", largestPages()) {
		if err != nil {
			return err
		}
		if !seen[q.ClientID] {
			seen[q.ClientID], queues = true, append(queues, q)
		}
	}
	slices.SortStableFunc(queues, func(a, b inspect.Queue) int { return cmp.Compare(b.Messages, a.Messages) })
	header, cells := queueTable(queues)
	return printList(r, func(yield func(inspect.Queue, error) bool) {
		for _, q := range queues {
			if !yield(q, nil) {
				return
			}
		}
	}, header, cells)
}

func newPeekCommand() *cobra.Command {
	var (
		view messageView
		from int
		dead bool
	)
	cmd := remoteCommand(&cobra.Command{
		Use:   "peek ID",
		Short: "Show the first messages of a queue, or its dead letters",
		Example: `  holdfast queues peek worker
  holdfast queues peek worker --from 5000 -n 3 --json
  holdfast queues peek worker --dead`,
		Args: oneArg("client id"),
	}, func(ctx context.Context, r *remote, args []string) error {
		if err := checkRange("--from", from, 0, math.MaxInt); err != nil {
			return usageError{err}
		}
		query := byID(args[0])
		query.Set("from", strconv.Itoa(from))
		if dead {
			return view.print(ctx, r, "/queue/dead-letters", query, deadHeader, deadCells)
		}
		if err := view.print(ctx, r, "/queue/messages", query, queuedHeader, queuedCells); err != nil || r.json {
			return err
		}
		r.mentionDeadLetters(r.glance(ctx, args[0]), "the queue also has")
		return nil
	})
	view.register(cmd, 10)
	cmd.Flags().IntVar(&from, "from", 0, "start at `POSITION`, counted from 0")
	cmd.Flags().BoolVar(&dead, "dead", false, "show its dead letters, and why each was set aside")
	return cmd
}

// glance returns a queue's figures for a remark or a progress line, which is not worth
// failing a command for. After an error they are 0.
func (r *remote) glance(ctx context.Context, id string) (q inspect.Queue) {
	_ = r.Get(ctx, "/queue", byID(id), &q)
	return q
}

func newExportCommand() *cobra.Command {
	var dead bool
	cmd := remoteCommand(&cobra.Command{
		Use:   "export ID",
		Short: "Print every message of a queue, whole, as lines of JSON",
		Example: `  holdfast queues export worker > worker.jsonl
  holdfast queues export worker --dead > undelivered.jsonl`,
		Args: oneArg("client id"),
	}, func(ctx context.Context, r *remote, args []string) error {
		id := args[0]
		q := r.glance(ctx, id)
		if dead {
			return exportQueue(ctx, r, "/queue/dead-letters/export", id, "dead letter", q.DeadLetters)
		}
		if err := exportQueue(ctx, r, "/queue/export", id, "message", q.Messages); err != nil {
			return err
		}
		r.mentionDeadLetters(q, "this left out")
		return nil
	})
	cmd.Flags().BoolVar(&dead, "dead", false, "print its dead letters instead")
	return cmd
}

func exportQueue(ctx context.Context, r *remote, path, id, noun string, expected int64) error {
	body, err := r.Open(ctx, path, byID(id))
	if err != nil {
		return err
	}
	defer body.Close()
	stderr := r.cmd.ErrOrStderr()
	meter := newProgress(stderr, noun+"s exported", expected, humanCount)
	if writesToTerminal(r.out) {
		meter.w = io.Discard // the messages are their own progress
	}
	bodiless, err := copyMessages(r.out, body, meter)
	meter.clear()
	if err != nil {
		return fmt.Errorf("export incomplete after %s: %w", counted(meter.done, noun), err)
	}
	summary := "exported " + counted(meter.done, noun)
	if bodiless > 0 {
		summary += fmt.Sprintf(`; %s had no body, and "problem" says why`, humanCount(bodiless))
	}
	fmt.Fprintln(stderr, summary)
	return nil
}

// copyMessages copies whole lines only, and counts those that report a problem.
func copyMessages(dst io.Writer, src io.Reader, meter *progress) (bodiless int64, err error) {
	in, out := bufio.NewReaderSize(src, 64<<10), bufio.NewWriterSize(dst, 64<<10)
	for {
		line, err := in.ReadBytes('\n')
		if errors.Is(err, io.EOF) {
			if len(line) == 0 {
				return bodiless, out.Flush()
			}
			err = errors.New("the answer ends in the middle of a message; check any proxy before the broker")
		}
		if err != nil {
			return bodiless, cmp.Or(out.Flush(), err)
		}
		if _, err := out.Write(escapeJSON(line)); err != nil {
			return bodiless, err
		}
		// A payload cannot imitate the key, since its quotes are escaped.
		if bytes.Contains(line, []byte(`,"problem":`)) {
			bodiless++
		}
		meter.add(1)
	}
}

func newPurgeCommand() *cobra.Command {
	var dead bool
	cmd := remoteCommand(&cobra.Command{
		Use:   "purge ID",
		Short: "Drop the messages of a queue that are not in flight, or its dead letters",
		Args:  oneArg("client id"),
	}, func(ctx context.Context, r *remote, args []string) error {
		id := args[0]
		purged := func(noun string) func(int64) string {
			return func(n int64) string { return fmt.Sprintf("purged %s from %q", counted(n, noun), id) }
		}
		if dead {
			return r.change(ctx, fmt.Sprintf("drop every dead letter of %q", id), http.MethodDelete, "/queue/dead-letters", byID(id), purged("dead letter"))
		}
		err := r.change(ctx, fmt.Sprintf("drop every message that waits for %q", id), http.MethodDelete, "/queue/messages", byID(id), purged("message"))
		if err == nil {
			r.mentionDeadLetters(r.glance(ctx, id), "the queue still has")
		}
		return err
	})
	cmd.Flags().BoolVar(&dead, "dead", false, "drop its dead letters instead, and leave what waits")
	return destructive(cmd)
}
