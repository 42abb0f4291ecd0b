package cli

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"slices"
	"strconv"
	"strings"

	"github.com/spf13/cobra"

	"github.com/holdfast-mqtt/holdfast/internal/base/inspect"
)

func newClusterCommand() *cobra.Command {
	cmd := &cobra.Command{Use: "cluster", Short: "Look at a running cluster, and change its members"}
	addRemoteCommands(cmd, newClusterStatusCommand(), newSafeToStopCommand(), newDrainCommand(), newRemoveCommand(), newRecoverCommand())
	return cmd
}

func newClusterStatusCommand() *cobra.Command {
	var shards, wait bool
	cmd := waits(remoteCommand(&cobra.Command{
		Use:   "status",
		Short: "Show the members, and what is wrong",
		Long: `Show the cluster as one node sees it. A node answers even while it is cut off.

The exit status is 0 if the cluster is healthy: every member is up and has no
fault, some member is ready for clients, and every shard has a server and all
its replicas. Otherwise it is 1, and each fault is shown with its node, its
cause and its remedy.`,
		Example: `  holdfast cluster status
  holdfast cluster status --wait --timeout 10m`,
		Args: noArgs,
	}, func(ctx context.Context, r *remote, _ []string) (err error) {
		var c inspect.Cluster
		if wait {
			c, err = r.awaitCluster(ctx, remainsToHeal)
		} else {
			c, err = r.cluster(ctx)
		}
		if err != nil {
			return err
		}
		if r.json {
			err = printJSON(r.out, c)
		} else {
			err = printCluster(r.out, c, shards)
		}
		if err == nil && !c.Healthy {
			return errors.New("the cluster is not healthy")
		}
		return err
	}))
	cmd.Flags().BoolVar(&wait, "wait", false, "first wait until it is healthy")
	cmd.Flags().BoolVar(&shards, "shards", false, "list the shards too")
	return cmd
}

func describeCluster(c inspect.ClusterBrief) string {
	if c.Members == 0 {
		return c.State
	}
	return fmt.Sprintf("%s, %d of %s up", c.State, c.MembersUp, counted(int64(c.Members), "member"))
}

func printCluster(w io.Writer, c inspect.Cluster, shards bool) error {
	t := newTable(w)
	t.row("Cluster", describeCluster(c.Brief()))
	t.row("Seen from", c.Node)
	if c.ID != "" {
		t.row("Id", c.ID)
		replicas := strconv.Itoa(c.ReplicaCount)
		if 0 < c.Copies && c.Copies < c.ReplicaCount {
			replicas += ", but messages are acknowledged on " + counted(int64(c.Copies), "node")
		}
		t.row("Replica count", replicas)
		t.row("Cluster version", strconv.FormatUint(c.Version, 10))
		t.row("Control leader", cmp.Or(c.ControlLeader, "none"))
		t.row("Metadata lag", counted(int64(c.MetadataLag), "change"))
		if c.Replication.InProgress {
			t.row("Replication", c.Replication.String())
		}
		t.row("To stop "+c.Node, c.Stop.String())
		t.row()
		t.row("NODE", "ADDRESS", "ZONE", "VERSION", "STATE", "SHARDS SERVED", "REPLICAS IN SYNC")
	}
	for _, m := range c.Members {
		if m.Duty != inspect.DutyActive {
			m.State += ", " + m.Duty
		}
		if faults := c.FaultsOf(m.Name); len(faults) > 0 {
			m.State += ", " + counted(int64(len(faults)), "fault")
		}
		t.row(m.Name, m.Address, cmp.Or(m.Zone, "-"), strconv.FormatUint(m.Version, 10), m.State, strconv.Itoa(m.Shards), describeReplicas(c.Shards, m.Name))
	}
	if shards && len(c.Shards) > 0 {
		t.row()
		t.row("SHARD", "SERVER", "TERM", "REPLICAS", "IN SYNC")
		for _, s := range c.Shards {
			t.row(strconv.Itoa(s.Number), cmp.Or(s.Server, "-"), strconv.FormatUint(s.Term, 10),
				strings.Join(s.Replicas, ","), cmp.Or(strings.Join(s.InSync, ","), "-"))
		}
	}
	printFaults(t, c.Faults)
	problems := problemsBesideFaults(c)
	if len(problems) > 0 {
		t.row()
	}
	for _, problem := range problems {
		t.row("Problem: " + problem)
	}
	return t.flush()
}

func describeReplicas(shards []inspect.Shard, member string) string {
	held, inSync := 0, 0
	for _, s := range shards {
		if slices.Contains(s.Replicas, member) {
			if held++; slices.Contains(s.InSync, member) {
				inSync++
			}
		}
	}
	return fmt.Sprintf("%d of %d", inSync, held)
}
