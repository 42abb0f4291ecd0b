package cli

import (
	"context"
	"errors"
	"fmt"
	"net/http"
	"net/url"
	"os"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/spf13/cobra"

	"github.com/holdfast-mqtt/holdfast/internal/app/admin/apiclient"
	"github.com/holdfast-mqtt/holdfast/internal/base/inspect"
)

// The Helm chart runs these, as its image has no shell to script them in.
func newHookCommand() *cobra.Command {
	cmd := &cobra.Command{Use: "hook", Short: "Steps of the Helm chart", Hidden: true}
	patience := cmd.PersistentFlags().Duration("patience", 2*time.Minute, "wait this `DURATION` for a member that is down")
	cmd.AddCommand(
		remoteCommand(&cobra.Command{
			Use:   "pre-stop",
			Short: "Wait until this node can stop, or until waiting is no use",
			Args:  noArgs,
		}, func(ctx context.Context, r *remote, _ []string) error { return r.preStop(ctx, *patience) }),
		remoteCommand(&cobra.Command{
			Use:   "pre-scale POD...",
			Short: "Remove all members but these, if they are fewer than $" + replicasVariable,
			Args:  cobra.MinimumNArgs(1),
		}, func(ctx context.Context, r *remote, pods []string) error { return r.preScale(ctx, pods, *patience) }),
	)
	return cmd
}

// preStop is safe-to-stop --wait for a node that will be stopped whatever the answer. It
// waits as long as the cluster mends, but only so long for anything else: when all pods are
// deleted for good, those that wait for the first to return would never see it.
func (r *remote) preStop(ctx context.Context, patience time.Duration) error {
	var verdict inspect.Verdict
	mended := time.Now()
	err := r.await(ctx, func(ctx context.Context) (string, error) {
		var obstacle string
		switch err := r.Post(ctx, "/cluster/turn", &verdict); {
		case errors.Is(err, apiclient.ErrUnavailable):
			obstacle = err.Error()
		case err != nil || verdict.Safe:
			return "", err
		default:
			obstacle = verdict.String()
		}
		if c, err := r.cluster(ctx); err == nil && isMending(&c) {
			mended = time.Now()
		}
		if time.Since(mended) > patience {
			return "", fmt.Errorf("gave up after %v without progress: %s", patience, obstacle)
		}
		return obstacle, nil
	})
	if err != nil {
		return err
	}
	return r.conclude(verdict, verdict.String())
}

// isMending reports whether a cluster is on its way to health, with no help. A fault may
// last until somebody mends it, so beside one only a copy counts as progress.
func isMending(c *inspect.Cluster) bool {
	down := func(m inspect.Member) bool { return m.State == inspect.MemberDown }
	return c.Ready && !c.Healthy && (c.Replication.Bytes > 0 || len(c.Faults) == 0 && !slices.ContainsFunc(c.Members, down))
}

// replicasVariable is how many pods there are before the change. It is unset if there are none.
const replicasVariable = "CURRENT_REPLICAS"

// preScale takes out the members whose pods are about to be deleted. Unless there are some it
// asks the cluster nothing, so that an upgrade can repair one that does not answer.
func (r *remote) preScale(ctx context.Context, staying []string, patience time.Duration) error {
	text, installed := os.LookupEnv(replicasVariable)
	current, err := strconv.Atoi(text)
	if installed && err != nil {
		return usageErrorf("%s is %q, which is not a number", replicasVariable, text)
	}
	if current <= len(staying) {
		return r.conclude([]string{}, "no pod is going to be deleted")
	}

	soon, cancel := context.WithTimeout(ctx, patience)
	defer cancel()
	missing := staying
	c, err := r.awaitCluster(soon, func(c *inspect.Cluster) string {
		missing = slices.DeleteFunc(slices.Clone(staying), func(pod string) bool {
			m := c.Member(pod)
			return m != nil && m.State == inspect.MemberUp && m.Duty == inspect.DutyActive
		})
		return strings.Join(missing, ", ")
	})
	if err != nil && soon.Err() != nil {
		return fmt.Errorf("nothing was removed, as the pods that stay must be up and not drained, and these are not: %s", strings.Join(missing, ", "))
	} else if err != nil {
		return err
	}

	// All are told to leave before any is waited for, so that none is given another's replicas.
	leaving := []string{}
	for _, m := range c.Members {
		if !slices.Contains(staying, m.Name) {
			if _, err := r.Change(ctx, http.MethodDelete, "/cluster/member", url.Values{"node": {m.Name}}); err != nil {
				return err
			}
			leaving = append(leaving, m.Name)
		}
	}
	_, err = r.awaitCluster(ctx, func(c *inspect.Cluster) string {
		if len(c.Members) > len(staying) {
			return describeRemains(c)
		}
		return remainsToHeal(c)
	})
	if err != nil {
		return err
	}
	return r.conclude(leaving, "the members are now "+strings.Join(staying, ", "))
}
