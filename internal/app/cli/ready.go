package cli

import (
	"context"
	"errors"
	"time"

	"github.com/spf13/cobra"

	"github.com/holdfast-mqtt/holdfast/internal/app/admin/apiclient"
)

// readyPatience is how long the broker has to answer.
const readyPatience = 10 * time.Second

func newReadyCommand() *cobra.Command {
	var wait bool
	cmd := waits(remoteCommand(&cobra.Command{
		Use:   "ready",
		Short: "Say whether a broker accepts clients",
		Long: `Say whether a broker accepts clients, with exit status 0 for yes and 1 for no.

This asks /readyz, and needs no token. It is the container image's health check.`,
		Args:              noArgs,
		ValidArgsFunction: cobra.NoFileCompletions,
	}, func(ctx context.Context, r *remote, _ []string) error {
		ask := func(ctx context.Context) (string, error) {
			ctx, cancel := context.WithTimeoutCause(ctx, readyPatience, errors.New("the broker does not answer; check its log"))
			defer cancel()
			err := r.Ready(ctx)
			if reason, ok := errors.AsType[apiclient.UnreadyError](err); ok && wait && reason != "" {
				return string(reason), nil
			}
			return "", err
		}
		var err error
		if wait {
			err = r.await(ctx, ask)
		} else {
			_, err = ask(ctx)
		}
		if err != nil {
			return err
		}
		return r.conclude(map[string]bool{"ready": true}, "ready")
	}))
	cmd.Flags().BoolVar(&wait, "wait", false, "wait until it does, allowing ten seconds for its port to open")
	return cmd
}
