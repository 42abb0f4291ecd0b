package cli

import (
	"bufio"
	"bytes"
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"iter"
	"math"
	"os"
	"time"

	"github.com/spf13/cobra"

	"github.com/holdfast-mqtt/holdfast/internal/base/packet"
	"github.com/holdfast-mqtt/holdfast/internal/front/client"
)

type pubFlags struct {
	connectFlags
	topic, message, file string
	lines, stdin, null   bool
	retain               bool
	repeat, window       int
	repeatDelay          float64
}

func newPubCommand() *cobra.Command {
	var f pubFlags
	cmd := &cobra.Command{
		Use:   "pub -t TOPIC {-m TEXT | -f FILE | -l | -s | -n}",
		Short: "Publish messages to any MQTT broker",
		Long: `Publish messages to any MQTT broker, with the flags of mosquitto_pub.

At QoS 1 and 2 the exit status is 0 only if the broker acknowledged every
message with success. Otherwise the error says how many it did.`,
		Example: `  holdfast pub -t sensors/hall -m 21.5 -q 1
  seq 10000 | holdfast pub -t jobs -q 1 -l
  holdfast pub -t config/hall -r -f hall.json -D publish content-type application/json
  holdfast pub -t config/hall -r -n    # clear the retained message`,
		Args: noArgs,
		RunE: func(cmd *cobra.Command, _ []string) error { return f.run(cmd) },
	}
	flags := cmd.Flags()
	flags.StringVarP(&f.topic, "topic", "t", "", "`TOPIC` to publish to")
	flags.StringVarP(&f.message, "message", "m", "", "send `TEXT`")
	flags.StringVarP(&f.file, "file", "f", "", "send the contents of `FILE`")
	flags.BoolVarP(&f.lines, "stdin-line", "l", false, "send each line of standard input as a message")
	flags.BoolVarP(&f.stdin, "stdin-file", "s", false, "send all of standard input as one message")
	flags.BoolVarP(&f.null, "null-message", "n", false, "send an empty message")
	flags.BoolVarP(&f.retain, "retain", "r", false, "have the broker keep the message for later subscribers")
	flags.IntVar(&f.repeat, "repeat", 1, "send the message `N` times")
	flags.Float64Var(&f.repeatDelay, "repeat-delay", 0, "`SECONDS` between repeats, like 0.5")
	flags.IntVarP(&f.window, "max-inflight", "M", 0, "at most `N` unacknowledged messages (default: 20, or 1024 in MQTT 5)")
	f.register(cmd)
	must(cmd.MarkFlagFilename("file"))
	return cmd
}

func (f *pubFlags) run(cmd *cobra.Command) error {
	plan, err := f.plan(cmd)
	if err == nil {
		err = f.check(cmd, plan.urlTopic)
	}
	if err != nil {
		return usageError{err}
	}
	var payload []byte
	if !f.lines {
		if payload, err = f.readPayload(cmd); err != nil {
			return err
		}
	}

	ctx, stop := untilInterrupted(cmd.Context())
	defer stop()
	payloads := repeated(ctx, payload, f.repeat, time.Duration(f.repeatDelay*float64(time.Second)))
	if f.lines {
		payloads = linesOf(cmd.InOrStdin())
	}
	return client.Publish(ctx, plan.Options, client.Publication{
		Message: packet.Publish{
			Topic: []byte(cmp.Or(f.topic, plan.urlTopic)),
			QoS:   plan.qos, Retain: f.retain, Props: plan.props["publish"],
		},
		Payloads: payloads,
		Window:   f.window,
	})
}

func (f *pubFlags) check(cmd *cobra.Command, urlTopic string) error {
	given := cmd.Flags().Changed
	sources := 0
	for _, chosen := range []bool{given("message"), given("file"), f.lines, f.stdin, f.null} {
		if chosen {
			sources++
		}
	}
	switch {
	case !given("topic") && urlTopic == "":
		return errors.New("no topic; add -t TOPIC")
	case given("topic") && urlTopic != "":
		return errors.New("-L and -t both give the topic; keep one")
	case sources != 1:
		return errors.New("say what to send with exactly one of -m, -f, -l, -s and -n")
	case f.lines && (given("repeat") || given("repeat-delay")):
		return errors.New("-l sends each line once; use --repeat with -m, -f, -s or -n")
	case !(f.repeatDelay >= 0 && f.repeatDelay <= math.MaxInt32): // NaN too
		return fmt.Errorf("--repeat-delay %v is out of range; use 0 to %d seconds", f.repeatDelay, math.MaxInt32)
	}
	return cmp.Or(
		checkTopicName("-t", cmp.Or(f.topic, urlTopic)),
		checkRange("--repeat", f.repeat, 1, math.MaxInt32),
		checkRange("-M", f.window, 0, math.MaxUint16),
	)
}

var errPayloadTooLarge = errors.New("larger than the 256 MiB that an MQTT packet holds; split it")

func (f *pubFlags) readPayload(cmd *cobra.Command) ([]byte, error) {
	name, in := "standard input", cmd.InOrStdin()
	if cmd.Flags().Changed("file") {
		file, err := os.Open(f.file)
		if err != nil {
			return nil, usageErrorf("%w; give -f a readable file", err)
		}
		defer file.Close()
		name, in = f.file, file
	} else if !f.stdin {
		return []byte(f.message), nil
	}
	payload, err := io.ReadAll(io.LimitReader(in, packet.MaxRemaining+1))
	switch {
	case err != nil:
		return nil, err
	case len(payload) > packet.MaxRemaining:
		return nil, fmt.Errorf("%s is %w", name, errPayloadTooLarge)
	case len(payload) == 0 && f.stdin:
		// More likely a failed command upstream than a wish to clear a retained message.
		return nil, errors.New("standard input is empty; use -n to send an empty message")
	}
	return payload, nil
}

func repeated(ctx context.Context, payload []byte, times int, delay time.Duration) iter.Seq2[[]byte, error] {
	return func(yield func([]byte, error) bool) {
		for n := 1; yield(payload, nil) && n < times; n++ {
			if delay == 0 {
				continue
			}
			select {
			case <-time.After(delay):
			case <-ctx.Done():
				yield(nil, context.Cause(ctx))
				return
			}
		}
	}
}

// linesOf takes off the line feed and nothing else, as mosquitto_pub does: a
// payload is bytes, and a carriage return may belong to it.
func linesOf(in io.Reader) iter.Seq2[[]byte, error] {
	return func(yield func([]byte, error) bool) {
		scanner := bufio.NewScanner(in)
		scanner.Buffer(make([]byte, 64<<10), packet.MaxRemaining)
		searched := 0 // so that a long line is not searched anew after each read
		scanner.Split(func(data []byte, atEOF bool) (int, []byte, error) {
			if i := bytes.IndexByte(data[searched:], '\n'); i >= 0 {
				end := searched + i
				searched = 0
				return end + 1, data[:end], nil
			}
			if searched = len(data); atEOF && len(data) > 0 && scanner.Err() == nil {
				return len(data), data, bufio.ErrFinalToken
			}
			return 0, nil, nil
		})
		for scanner.Scan() {
			if !yield(bytes.Clone(scanner.Bytes()), nil) {
				return
			}
		}
		if err := scanner.Err(); errors.Is(err, bufio.ErrTooLong) {
			yield(nil, fmt.Errorf("a line is %w", errPayloadTooLarge))
		} else if err != nil {
			yield(nil, err)
		}
	}
}
