package cli

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"math"
	"os"
	"slices"
	"time"

	"github.com/spf13/cobra"
	"golang.org/x/term"

	"github.com/holdfast-mqtt/holdfast/internal/base/packet"
	"github.com/holdfast-mqtt/holdfast/internal/base/topic"
	"github.com/holdfast-mqtt/holdfast/internal/front/client"
)

type subFlags struct {
	connectFlags
	filters, hidden, unsubscribe []string
	count, timeout               int
	once                         bool

	noRetained, retainedOnly          bool
	removeRetained, retainAsPublished bool

	verbose, noNewline, pretty bool
	format                     string
}

func newSubCommand() *cobra.Command {
	var f subFlags
	cmd := &cobra.Command{
		Use:   "sub -t FILTER...",
		Short: "Print messages from any MQTT broker",
		Long: `Print messages from any MQTT broker, with the flags of mosquitto_sub.

A message is acknowledged only after it is written to standard output, so a
persistent session (-c) keeps whatever was not printed. A lost connection is
made again every second.

` + formatHelp,
		Example: `  holdfast sub -t 'sensors/#' -v
  holdfast sub -t jobs -q 1 -c -i worker -E        # start a session, and leave
  holdfast sub -t jobs -q 1 -c -i worker -C 100    # take 100 messages from it
  holdfast sub -t '#' -F '%I %t %p'`,
		Args: noArgs,
		RunE: func(cmd *cobra.Command, _ []string) error { return f.run(cmd) },
	}
	flags := cmd.Flags()
	flags.StringArrayVarP(&f.filters, "topic", "t", nil, "subscribe to `FILTER`; may be repeated")
	flags.StringArrayVarP(&f.hidden, "filter-out", "T", nil, "discard messages that match `FILTER`; may be repeated")
	flags.StringArrayVarP(&f.unsubscribe, "unsubscribe", "U", nil, "unsubscribe from `FILTER`; may be repeated")
	flags.IntVarP(&f.count, "count", "C", 0, "exit after `N` messages")
	flags.IntVarP(&f.timeout, "timeout", "W", 0, "give up after `SECONDS`, with exit status 1")
	flags.BoolVarP(&f.once, "exit-after-subscribe", "E", false, "exit once the broker has confirmed the subscriptions")
	flags.BoolVarP(&f.noRetained, "no-retained", "R", false, "discard retained messages")
	flags.BoolVar(&f.retainedOnly, "retained-only", false, "exit at the first message that is not a retained one")
	flags.BoolVar(&f.removeRetained, "remove-retained", false, "delete the retained messages received, except those that match -T")
	flags.BoolVar(&f.retainAsPublished, "retain-as-published", false, "keep the publisher's retain flag on live messages (MQTT 5)")
	flags.BoolVarP(&f.verbose, "verbose", "v", false, "print the topic before each payload")
	flags.BoolVarP(&f.noNewline, "no-newline", "N", false, "print no line feed after a message")
	flags.StringVarP(&f.format, "format", "F", "", "print each message as `FORMAT` says")
	flags.BoolVar(&f.pretty, "pretty", false, "indent the JSON of %j and %J")
	f.register(cmd)
	completeFlag(cmd, "format", "%j", "%J", "%x")
	return cmd
}

func (f *subFlags) run(cmd *cobra.Command) error {
	plan, err := f.plan(cmd)
	if plan.urlTopic != "" {
		f.filters = append(f.filters, plan.urlTopic)
	}
	if err := cmp.Or(err, f.check(cmd)); err != nil {
		return usageError{err}
	}
	out := cmd.OutOrStdout()
	layout, err := newLayout(f.format, layoutOptions{
		verbose: f.verbose, newline: !f.noNewline, pretty: f.pretty, terminal: writesToTerminal(out),
	})
	if err != nil {
		return usageError{err}
	}

	sub := client.Subscription{
		Subscribe:   packet.Subscribe{Props: plan.props["subscribe"]},
		Unsubscribe: packet.Unsubscribe{Props: plan.props["unsubscribe"], Filters: f.unsubscribe},
		Once:        f.once,
		Handle:      f.handler(out, layout),
		Warn: func(err error) {
			if !f.quiet {
				printError(cmd.ErrOrStderr(), err)
			}
		},
	}
	options := packet.Options(plan.qos)
	if f.retainAsPublished {
		options |= packet.RetainAsPublished
	}
	for _, filter := range f.filters {
		sub.Subscribe.Subscriptions = append(sub.Subscribe.Subscriptions, packet.Subscription{Filter: filter, Options: options})
	}

	ctx, stop := untilInterrupted(cmd.Context())
	defer stop()
	if f.timeout > 0 {
		ctx, stop = context.WithTimeoutCause(ctx, time.Duration(f.timeout)*time.Second, fmt.Errorf("timed out after %ds", f.timeout))
		defer stop()
	}
	if err := client.Subscribe(ctx, plan.Options, sub); !errors.Is(err, errInterrupted) {
		return err
	}
	return nil
}

func (f *subFlags) check(cmd *cobra.Command) error {
	switch {
	case len(f.filters)+len(f.unsubscribe) == 0:
		return errors.New("no topic; add -t FILTER")
	case f.noRetained && f.retainedOnly:
		return errors.New("-R and --retained-only leave nothing to print; keep one")
	}
	err := cmp.Or(checkFilters("-t", f.filters), checkFilters("-T", f.hidden), checkFilters("-U", f.unsubscribe))
	if cmd.Flags().Changed("count") {
		err = cmp.Or(err, checkRange("-C", f.count, 1, math.MaxInt32))
	}
	if cmd.Flags().Changed("timeout") {
		err = cmp.Or(err, checkRange("-W", f.timeout, 1, math.MaxInt32))
	}
	return err
}

func checkFilters(flag string, filters []string) error {
	for _, filter := range filters {
		if err := topic.CheckFilter(filter, math.MaxInt); err != nil {
			return fmt.Errorf("%s %q: %w; write a filter like sensors/+/heat or 'sensors/#'", flag, filter, err)
		}
		if err := checkText(flag, filter); err != nil {
			return err
		}
	}
	return nil
}

// handler writes each message through to out, unbuffered, because returning is
// what acknowledges it.
func (f *subFlags) handler(out io.Writer, layout layout) func(*packet.Publish) (client.Verdict, error) {
	var buf []byte
	printed := 0
	return func(m *packet.Publish) (client.Verdict, error) {
		if f.retainedOnly && !m.Retain {
			return client.Verdict{Leave: true, Stop: true}, nil
		}
		if slices.ContainsFunc(f.hidden, func(filter string) bool { return topic.Match(filter, string(m.Topic)) }) {
			return client.Verdict{}, nil
		}
		// With --retain-as-published our own deletions come back marked retained.
		verdict := client.Verdict{ClearRetained: f.removeRetained && m.Retain && len(m.Payload) > 0}
		if f.noRetained && m.Retain {
			return verdict, nil
		}
		buf = layout(buf[:0], m, time.Now())
		if _, err := out.Write(buf); err != nil {
			return client.Verdict{}, fmt.Errorf("cannot print a message, so it was not acknowledged: %w", err)
		}
		printed++
		verdict.Stop = printed == f.count
		return verdict, nil
	}
}

func writesToTerminal(w io.Writer) bool {
	file, ok := w.(*os.File)
	return ok && term.IsTerminal(int(file.Fd()))
}
