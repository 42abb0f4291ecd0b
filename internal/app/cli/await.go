package cli

import (
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/spf13/cobra"

	"github.com/holdfast-mqtt/holdfast/internal/app/admin/apiclient"
	"github.com/holdfast-mqtt/holdfast/internal/base/inspect"
)

const (
	// pollEvery is how often a command that waits asks again.
	pollEvery = 200 * time.Millisecond
	// startPatience is how long it allows a node to open its port.
	startPatience = 10 * time.Second
)

// waits gives cmd the flag that bounds [remote.await].
func waits(cmd *cobra.Command) *cobra.Command {
	cmd.Flags().Duration("timeout", 0, "give up waiting after this `DURATION` (default none)")
	return cmd
}

// await shows what remains until nothing does. A node that is starting is waited for.
func (r *remote) await(ctx context.Context, remains func(context.Context) (string, error)) error {
	p := newProgress(r.cmd.ErrOrStderr(), "", 0, nil)
	defer p.clear()
	var deadline <-chan time.Time
	timeout, _ := r.cmd.Flags().GetDuration("timeout")
	if timeout > 0 {
		deadline = time.After(timeout)
	}
	for reached := time.Now(); ; {
		var last string
		switch what, err := remains(ctx); {
		case errors.Is(err, apiclient.ErrUnreachable) && time.Since(reached) < startPatience:
			last = err.Error()
		case errors.Is(err, apiclient.ErrUnavailable):
			last, reached = err.Error(), time.Now()
		case err != nil || what == "":
			return err
		default:
			last, reached = what, time.Now()
		}
		p.show("Waiting: " + oneLine(last))
		select {
		case <-time.After(pollEvery):
		case <-deadline:
			return fmt.Errorf("still waiting after %v: %s", timeout, last)
		case <-ctx.Done():
			return context.Cause(ctx)
		}
	}
}

// awaitCluster is await for something that shows in the cluster's status. It returns the last.
func (r *remote) awaitCluster(ctx context.Context, remains func(*inspect.Cluster) string) (c inspect.Cluster, err error) {
	err = r.await(ctx, func(ctx context.Context) (string, error) {
		if c, err = r.cluster(ctx); err != nil {
			return "", err
		}
		return remains(&c), nil
	})
	return c, err
}

func (r *remote) cluster(ctx context.Context) (c inspect.Cluster, err error) {
	err = r.Get(ctx, "/cluster", nil, &c)
	return c, err
}

// conclude prints how a command ended: a line, or with --json, a value.
func (r *remote) conclude(value any, line string) error {
	if r.json {
		return printJSON(r.out, value)
	}
	_, err := fmt.Fprintln(r.out, oneLine(line))
	return err
}
