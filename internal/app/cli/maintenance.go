package cli

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"net/http"
	"net/url"
	"slices"
	"strings"

	"github.com/spf13/cobra"

	"github.com/holdfast-mqtt/holdfast/internal/base/inspect"
)

func newSafeToStopCommand() *cobra.Command {
	var wait bool
	cmd := waits(remoteCommand(&cobra.Command{
		Use:   "safe-to-stop",
		Short: "Say whether this node can be stopped now",
		Long: `Say whether this node can be stopped now, with exit status 0 for yes and 1 for no.

It can if every shard would keep its data and go on acknowledging. Where the
cluster is too small for that, the answer is "safe, with downtime" once no data
is at risk.

With --wait the node also takes its turn: the others count it as gone until it
has restarted, or for 30 seconds after the answer. So of several that wait at
once, only as many are told yes as may go.`,
		Example: `  holdfast cluster safe-to-stop
  holdfast cluster safe-to-stop --wait && systemctl restart holdfast`,
		Args: noArgs,
	}, func(ctx context.Context, r *remote, _ []string) (err error) {
		var v inspect.Verdict
		if wait {
			err = r.await(ctx, func(ctx context.Context) (string, error) {
				if err := r.Post(ctx, "/cluster/turn", &v); err != nil || v.Safe {
					return "", err
				}
				return v.String(), nil
			})
		} else {
			err = r.Get(ctx, "/cluster/safe-to-stop", nil, &v)
		}
		if err == nil {
			err = r.conclude(v, v.String())
		}
		if err == nil && !v.Safe {
			return errors.New("do not stop this node yet; add --wait to wait until you can")
		}
		return err
	}))
	cmd.Flags().BoolVar(&wait, "wait", false, "wait until it can")
	return cmd
}

func newDrainCommand() *cobra.Command {
	var cancel bool
	cmd := waits(remoteCommand(&cobra.Command{
		Use:   "drain",
		Short: "Move this node's shards to the others, and wait until it can stop",
		Long: `Move this node's shards to the others, and wait until it can be stopped.

A drained node serves no shard, keeps only the replicas that no other can take,
fails /readyz, closes its ports for clients, and disconnects those that it has
within cluster.shed_time. It stays drained through restarts, until --cancel. The
work goes on if this command is interrupted. A plain restart needs no drain.`,
		Example: `  holdfast cluster drain
  holdfast cluster drain --cancel`,
		Args: noArgs,
	}, func(ctx context.Context, r *remote, _ []string) error {
		c, err := r.cluster(ctx)
		if err != nil {
			return err
		}
		if cancel {
			return r.resume(ctx, c.Node)
		}
		if _, err := r.Change(ctx, http.MethodPost, "/cluster/drain", url.Values{"node": {c.Node}}); err != nil {
			return err
		}
		if c, err = r.awaitCluster(ctx, remainsToDrain); err != nil {
			return err
		}
		return r.conclude(c.Stop, fmt.Sprintf("%s is drained; %v", c.Node, c.Stop))
	}))
	cmd.Flags().BoolVar(&cancel, "cancel", false, "give the node its share again")
	return cmd
}

func remainsToDrain(c *inspect.Cluster) string {
	if !c.Stop.Safe {
		return c.Stop.String()
	}
	active := func(name string) bool { return c.Member(name).Duty == inspect.DutyActive }
	if slices.ContainsFunc(c.Shards, func(s inspect.Shard) bool {
		return s.Server == "" || s.Server == c.Node && slices.ContainsFunc(s.InSync, active)
	}) {
		return "its shards are being handed over"
	}
	return ""
}

func (r *remote) resume(ctx context.Context, name string) error {
	change, err := r.Change(ctx, http.MethodPost, "/cluster/resume", url.Values{"node": {name}})
	if err != nil {
		return err
	}
	return r.conclude(change, name+" is active, and gets its share of the shards back")
}

func newRemoveCommand() *cobra.Command {
	var cancel bool
	cmd := waits(destructive(remoteCommand(&cobra.Command{
		Use:   "remove NODE",
		Short: "Move a member's replicas to the others, and take it out",
		Long: `Move a member's replicas to the others, and take it out of the cluster.

The member may be running or dead, and any member can be asked. The work goes on
if this command is interrupted. Afterwards stop the node; it can join again only
with an empty data directory.`,
		Example: `  holdfast cluster remove n4`,
		Args:    oneArg("node named"),
	}, func(ctx context.Context, r *remote, args []string) error {
		name := args[0]
		if cancel {
			return r.resume(ctx, name)
		}
		c, err := r.cluster(ctx)
		if err != nil {
			return err
		}
		action, left := fmt.Sprintf("remove %q from the cluster", name), 0
		for _, m := range c.Members {
			if m.Name != name && m.Duty != inspect.DutyLeaving {
				left++
			}
		}
		if left < c.ReplicaCount {
			action += fmt.Sprintf(", leaving %s where cluster.replica_count is %d", counted(int64(left), "node"), c.ReplicaCount)
		}
		if c.Member(name) != nil && left > 0 { // or the node will say what is wrong
			if err := r.confirm(ctx, action); err != nil {
				return err
			}
		}
		change, err := r.Change(ctx, http.MethodDelete, "/cluster/member", url.Values{"node": {name}})
		if err == nil {
			_, err = r.awaitCluster(ctx, func(c *inspect.Cluster) string {
				if c.Member(name) == nil && (c.Node == name && c.Stop.Safe || c.Node != name && !c.Replication.InProgress) {
					return ""
				}
				return describeRemains(c)
			})
		}
		if err != nil {
			return err
		}
		return r.conclude(change, name+" is removed, and can be stopped")
	})))
	cmd.Flags().BoolVar(&cancel, "cancel", false, "keep a member whose removal has not finished")
	return cmd
}

func describeRemains(c *inspect.Cluster) string {
	remains := c.Problems
	if c.Replication.InProgress {
		remains = append([]string{c.Replication.String()}, remains...)
	}
	return cmp.Or(strings.Join(remains, "; "), "the members are settling")
}

func remainsToHeal(c *inspect.Cluster) string {
	if c.Healthy {
		return ""
	}
	return describeRemains(c)
}
