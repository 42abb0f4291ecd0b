package cli

import (
	"context"
	"fmt"
	"net/http"
	"net/url"

	"github.com/spf13/cobra"
)

func newRetainedCommand() *cobra.Command {
	var view messageView
	list := remoteCommand(&cobra.Command{
		Use:     "list FILTER",
		Short:   "List the retained messages that match a filter",
		Example: `  holdfast retained list 'sensors/#'`,
		Args:    oneFilter,
	}, func(ctx context.Context, r *remote, args []string) error {
		return view.print(ctx, r, "/retained", url.Values{"filter": args}, retainedHeader, retainedCells)
	})
	view.register(list, 0)

	cmd := &cobra.Command{Use: "retained", Short: "Look at a running broker's retained messages, and delete them"}
	addRemoteCommands(cmd, list, destructive(remoteCommand(&cobra.Command{
		Use:     "delete FILTER",
		Short:   "Delete the retained messages that match a filter",
		Example: `  holdfast retained delete 'sensors/attic/#' --yes`,
		Args:    oneFilter,
	}, deleteRetained)))
	return cmd
}

func oneFilter(cmd *cobra.Command, args []string) error {
	if err := oneArg("filter; write one in quotes, like '#'")(cmd, args); err != nil {
		return err
	}
	return checkFilters("filter", args)
}

func deleteRetained(ctx context.Context, r *remote, args []string) error {
	return r.change(ctx, fmt.Sprintf("delete every retained message that matches %q", args[0]),
		http.MethodDelete, "/retained", url.Values{"filter": args},
		func(n int64) string { return "deleted " + counted(n, "retained message") })
}
