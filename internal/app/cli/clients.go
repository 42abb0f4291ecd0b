package cli

import (
	"cmp"
	"context"
	"fmt"
	"io"
	"net/http"
	"net/url"
	"strconv"
	"strings"
	"time"

	"github.com/spf13/cobra"

	"github.com/holdfast-mqtt/holdfast/internal/app/admin"
	"github.com/holdfast-mqtt/holdfast/internal/app/admin/apiclient"
	"github.com/holdfast-mqtt/holdfast/internal/base/inspect"
)

func newClientsCommand() *cobra.Command {
	cmd := &cobra.Command{Use: "clients", Short: "Look at a running broker's clients, and remove them"}
	addRemoteCommands(cmd,
		remoteCommand(&cobra.Command{
			Use:   "list",
			Short: "List the clients that are connected or have a session",
			Args:  noArgs,
		}, listClients),
		remoteCommand(&cobra.Command{
			Use:   "show ID",
			Short: "Show a client's connection, queue, subscriptions and recent events",
			Args:  oneArg("client id"),
		}, showClient),
		destructive(remoteCommand(&cobra.Command{
			Use:   "disconnect ID",
			Short: "End a client's connection; a persistent session stays",
			Args:  oneArg("client id"),
		}, disconnectClient)),
		destructive(remoteCommand(&cobra.Command{
			Use:     "delete ID",
			Short:   "End a client's session, with its subscriptions, its queue and its dead letters",
			Example: `  holdfast clients delete old-laptop --yes`,
			Args:    oneArg("client id"),
		}, deleteClient)),
	)
	return cmd
}

// addRemoteCommands adds members whose arguments are names in a broker, not files.
func addRemoteCommands(group *cobra.Command, members ...*cobra.Command) {
	for _, member := range members {
		member.ValidArgsFunction = cobra.NoFileCompletions
	}
	group.AddCommand(members...)
}

func byID(id string) url.Values { return url.Values{"client_id": {id}} }

func largestPages() url.Values { return url.Values{"limit": {strconv.Itoa(admin.MaxPageItems)}} }

func listClients(ctx context.Context, r *remote, _ []string) error {
	return printList(r, apiclient.List[inspect.Client](ctx, r.Client, "/clients", largestPages()),
		func(first inspect.Client) []string {
			return []string{"CLIENT", "CONNECTED", "PERSISTENT", "PROTOCOL", "ADDRESS", "SUBSCRIPTIONS", "MESSAGES", "SIZE", nodeHeader(first.Queue)}
		},
		func(c inspect.Client) []string {
			return []string{
				c.ClientID, yesNo(c.Connected), yesNo(c.Persistent), cmp.Or(c.Protocol, "-"), cmp.Or(c.Remote, "-"),
				humanCount(int64(c.Subscriptions)), humanCount(c.Messages), humanSize(c.Bytes), c.Node,
			}
		})
}

func showClient(ctx context.Context, r *remote, args []string) error {
	var client inspect.ClientDetail
	if err := r.Get(ctx, "/client", byID(args[0]), &client); err != nil {
		return err
	}
	if r.json {
		return printJSON(r.out, client)
	}
	return printClient(r.out, client)
}

func printClient(w io.Writer, c inspect.ClientDetail) error {
	t := newTable(w)
	t.row("Client", c.ClientID)
	if c.Node != "" {
		t.row("Node", c.Node)
	}
	if c.Authenticated {
		t.row("User", c.User)
	} else if c.User != "" {
		t.row("User", c.User+" (not authenticated)")
	}
	t.row("Connected", yesNo(c.Connected))
	if c.Connected {
		t.row("Address", c.Remote)
		t.row("Protocol", c.Protocol)
		t.row("Keep-alive", humanAge(float64(c.KeepAliveSeconds)))
	}
	t.row("Persistent", yesNo(c.Persistent))
	if c.ExpiresInSeconds != nil {
		t.row("Expires", "in "+humanAge(float64(*c.ExpiresInSeconds)))
	} else if !c.Connected {
		t.row("Expires", "never")
	}
	t.row("Queued", counted(c.Messages, "message")+", "+humanSize(c.Bytes))
	t.row("Oldest", oldestAge(c.Queue))
	t.row("In flight", humanCount(int64(c.InFlight)))
	t.row("Dead letters", describeDeadLetters(c.Queue))
	t.row("When full", c.WhenFull)
	if c.WillTopic != "" {
		t.row("Will topic", c.WillTopic)
	}
	if len(c.Filters) > 0 {
		t.row()
		t.row("SUBSCRIPTION", "QOS", "OPTIONS")
	}
	for _, s := range c.Filters {
		var options []string
		if s.NoLocal {
			options = append(options, "no-local")
		}
		if s.RetainAsPublished {
			options = append(options, "retain-as-published")
		}
		if s.ID != 0 {
			options = append(options, fmt.Sprint("id=", s.ID))
		}
		t.row(s.Filter, fmt.Sprint(s.QoS), cmp.Or(strings.Join(options, " "), "-"))
	}
	if len(c.Events) > 0 {
		t.row()
		t.row("TIME", "EVENT", "DETAIL")
	}
	for _, e := range c.Events {
		t.row(e.Time.Format(time.RFC3339), e.Kind, describeEvent(e))
	}
	return t.flush()
}

func describeEvent(e inspect.Event) string {
	switch {
	case e.Kind == inspect.Dropped:
		return counted(int64(e.Count), "message") + ": " + e.Reason
	case e.Kind == inspect.Connected && e.Node != "":
		return "from " + e.Remote + ", served by " + e.Node
	case e.Kind == inspect.Connected:
		return "from " + e.Remote
	case e.Detail != "":
		return e.Reason + ": " + e.Detail
	}
	return e.Reason
}

func disconnectClient(ctx context.Context, r *remote, args []string) error {
	id := args[0]
	return r.change(ctx, fmt.Sprintf("disconnect %q", id), http.MethodPost, "/client/disconnect", byID(id),
		func(int64) string { return fmt.Sprintf("disconnected %q", id) })
}

func deleteClient(ctx context.Context, r *remote, args []string) error {
	id := args[0]
	held := "queued messages and dead letters"
	if !r.yes && r.canAsk() {
		var client inspect.ClientDetail
		if err := r.Get(ctx, "/client", byID(id), &client); err != nil {
			return err
		}
		held = counted(client.Messages, "queued message") + " and " + counted(client.DeadLetters, "dead letter")
	}
	return r.change(ctx, fmt.Sprintf("delete the session of %q, with its subscriptions, %s", id, held),
		http.MethodDelete, "/client", byID(id),
		func(int64) string { return fmt.Sprintf("deleted %q", id) })
}
