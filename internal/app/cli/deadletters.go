package cli

import (
	"context"
	"errors"
	"fmt"
	"math"
	"net/http"
	"strconv"
	"strings"
	"time"

	"github.com/spf13/cobra"

	"github.com/holdfast-mqtt/holdfast/internal/app/admin"
	"github.com/holdfast-mqtt/holdfast/internal/base/inspect"
)

func newRetryCommand() *cobra.Command {
	var position int
	cmd := remoteCommand(&cobra.Command{
		Use:   "retry ID",
		Short: "Put a queue's dead letters at its back, to be delivered",
		Long: `Put a queue's dead letters at its back, to be delivered.

Nothing is lost by it: one that still cannot be delivered is set aside again.`,
		Example: `  holdfast queues retry worker
  holdfast queues retry worker --position 3`,
		Args: oneArg("client id"),
	}, func(ctx context.Context, r *remote, args []string) error {
		const path = "/queue/dead-letters/retry"
		id := args[0]
		if r.cmd.Flags().Changed("position") {
			return r.moveOne(ctx, path, id, position, fmt.Sprintf("retried the dead letter at position %d of %q", position, id))
		}
		change, err := r.Change(ctx, http.MethodPost, path, byID(id))
		if errors.Is(err, errInterrupted) {
			return fmt.Errorf("%w, but the broker finishes a retry that it has begun; holdfast queues list shows what remains", err)
		}
		if err != nil {
			return err
		}
		return r.report(change, fmt.Sprintf("retried %s of %q", counted(change.Count, "dead letter"), id))
	})
	cmd.Flags().IntVar(&position, "position", 0, "retry only the one that peek --dead shows at `N`, counted from 0")
	return cmd
}

func newSetAsideCommand() *cobra.Command {
	var position int
	cmd := remoteCommand(&cobra.Command{
		Use:   "set-aside ID --position N",
		Short: "Make a dead letter of one message, so that the rest can pass",
		Long: `Make a dead letter of one message, so that the rest can pass.

The message is kept until you retry or purge it. Those behind it move up by one.`,
		Example: `  holdfast queues set-aside worker --position 0`,
		Args:    oneArg("client id"),
	}, func(ctx context.Context, r *remote, args []string) error {
		if !r.cmd.Flags().Changed("position") {
			return usageErrorf("no position; find the message with holdfast queues peek, and name it with --position")
		}
		id := args[0]
		return r.moveOne(ctx, "/queue/set-aside", id, position, fmt.Sprintf("set aside the message at position %d of %q", position, id))
	})
	cmd.Flags().IntVar(&position, "position", 0, "the message that peek shows at `N`, counted from 0 (required)")
	return cmd
}

// moveOne takes one message to or from the dead letters. It is no use to repeat that blindly,
// since another message then has the position.
func (r *remote) moveOne(ctx context.Context, path, id string, position int, done string) error {
	if err := checkRange("--position", position, 0, math.MaxInt); err != nil {
		return usageError{err}
	}
	query := byID(id)
	query.Set("position", strconv.Itoa(position))
	change, err := r.Change(ctx, http.MethodPost, path, query)
	switch {
	case errors.Is(err, errInterrupted):
		return fmt.Errorf("%w, so the message may or may not have moved; look with holdfast queues peek", err)
	case err != nil:
		return err
	case change.Count == 0:
		return fmt.Errorf("nothing was moved: the message at position %d of %q has left, or its client has it already; look again with holdfast queues peek", position, id)
	}
	return r.report(change, done)
}

// mentionDeadLetters tells of those that a command has passed over.
func (r *remote) mentionDeadLetters(q inspect.Queue, passedOver string) {
	if q.DeadLetters > 0 {
		fmt.Fprintf(r.cmd.ErrOrStderr(), "%s %s, which only --dead reaches\n", passedOver, counted(q.DeadLetters, "dead letter"))
	}
}

// describeDeadLetters writes "1,002 (1,000 read_denied, 2 poison), 40.1 KiB".
func describeDeadLetters(q inspect.Queue) string {
	if q.DeadLetters == 0 {
		return "none"
	}
	var parts []string
	for reason, count := range q.DeadLetterReasons.All {
		parts = append(parts, humanCount(count)+" "+reason)
	}
	return fmt.Sprintf("%s (%s), %s", humanCount(q.DeadLetters), strings.Join(parts, ", "), humanSize(q.DeadLetterBytes))
}

var deadHeader = append([]string{"POSITION", "REASON", "SET ASIDE", "TRIES"}, retainedHeader...)

// tableDetail is the most characters of a dead letter's detail in a row.
const tableDetail = 80

func deadCells(m admin.Message) []string {
	reason, when := "-", "-"
	if d := m.DeadLetter; d != nil {
		reason, when = d.Reason, d.Time.Format(time.RFC3339)
		if detail := []rune(d.Detail); len(detail) > tableDetail {
			reason += ": " + string(detail[:tableDetail]) + "…"
		} else if len(detail) > 0 {
			reason += ": " + d.Detail
		}
	}
	return append([]string{positionCell(m), reason, when, strconv.Itoa(m.Tries)}, retainedCells(m)...)
}
