package launch

import (
	"context"
	"crypto/rand"
	"encoding/json"
	"errors"
	"fmt"
	"net/http"
	"strings"
	"time"

	"github.com/holdfast-mqtt/holdfast/internal/base/inspect"
)

// settleTimeout is how long nodes that all answer may take to form a whole cluster.
const settleTimeout = time.Minute

// Place is a node's place in its cluster.
type Place struct {
	Index int
	Peers []string // where each node listens for the others
	API   string   // where this one answers HTTP
}

func (p Place) name() string { return fmt.Sprintf("node%d", p.Index+1) }

// ClusterRecipe prepares the nodes of a cluster.
type ClusterRecipe struct {
	Node func(Place) Recipe
	// Settled says why, if at all, the node with that API is not yet fit to measure.
	Settled func(ctx context.Context, api string) error
}

// Pinned confines all the nodes to one core.
func (r ClusterRecipe) Pinned(cpu int) ClusterRecipe {
	return ClusterRecipe{func(p Place) Recipe { return Pinned(cpu, r.Node(p)) }, r.Settled}
}

// Cluster is brokers that work as one.
type Cluster struct {
	Nodes []*Broker
	APIs  []string
}

// StartCluster runs n nodes, and waits until each answers a CONNECT and has settled.
func StartCluster(ctx context.Context, n int, recipe ClusterRecipe) (*Cluster, error) {
	free, err := freeAddresses(3 * n)
	if err != nil {
		return nil, err
	}
	addresses, peers, c := free[:n], free[n:2*n], &Cluster{APIs: free[2*n:]}
	for i := 0; i < n && err == nil; i++ {
		var node *Broker
		if node, err = begin(recipe.Node(Place{i, peers, c.APIs[i]}), addresses[i], answersMQTT); err == nil {
			c.Nodes = append(c.Nodes, node)
		}
	}
	for i := 0; i < n && err == nil; i++ {
		err = c.Nodes[i].await(ctx)
	}
	for i := 0; i < n && err == nil; i++ {
		err = c.Nodes[i].Explain(Until(ctx, func(ctx context.Context) error { return recipe.Settled(ctx, c.APIs[i]) }))
	}
	if err != nil {
		_ = c.Stop() // it would only repeat err
		return nil, err
	}
	return c, nil
}

// Addresses returns where the nodes listen for clients.
func (c *Cluster) Addresses() (list []string) {
	for _, node := range c.Nodes {
		list = append(list, node.Address)
	}
	return list
}

// Explain adds the end of each node's log to err.
func (c *Cluster) Explain(err error) error {
	for _, node := range c.Nodes {
		err = node.Explain(err)
	}
	return err
}

// Stop stops every node.
func (c *Cluster) Stop() (err error) {
	for _, node := range c.Nodes {
		err = errors.Join(err, node.Stop())
	}
	return err
}

// Discard discards every node.
func (c *Cluster) Discard() (err error) {
	for _, node := range c.Nodes {
		err = errors.Join(err, node.Discard())
	}
	return err
}

// Until repeats check until it passes, for up to a minute, and returns its last error.
func Until(ctx context.Context, check func(context.Context) error) error {
	for deadline := time.Now().Add(settleTimeout); ; time.Sleep(100 * time.Millisecond) {
		if err := check(ctx); err == nil || ctx.Err() != nil || time.Now().After(deadline) {
			return err
		}
	}
}

// HoldfastCluster runs that binary with its default settings, and any further
// arguments. It has settled when it is healthy and the shards are evenly spread.
func HoldfastCluster(binary string, args ...string) ClusterRecipe {
	secret, token := rand.Text(), rand.Text()
	node := func(p Place) Recipe {
		return func(dir, address string) ([]string, error) {
			return append(append(serve(binary, dir, address, p.API),
				"--set", "cluster.node_name="+p.name(),
				"--set", "cluster.address="+p.Peers[p.Index],
				"--set", "cluster.peers="+strings.Join(p.Peers, ","),
				"--set", "cluster.secret="+secret,
				"--set", "admin.token="+token,
			), args...), nil
		}
	}
	return ClusterRecipe{node, func(ctx context.Context, api string) error {
		var c inspect.Cluster
		if err := getJSON(ctx, api, "/api/v1/cluster", token, &c); err != nil {
			return err
		}
		if !c.Healthy {
			return fmt.Errorf("the cluster is not healthy: %s", strings.Join(c.Problems, "; "))
		}
		for _, m := range c.Members {
			if m.Shards < len(c.Shards)/len(c.Members) {
				return fmt.Errorf("%s serves only %d shards", m.Name, m.Shards)
			}
		}
		return nil
	}}
}

func getJSON(ctx context.Context, address, path, token string, answer any) error {
	ctx, cancel := context.WithTimeout(ctx, startTimeout)
	defer cancel()
	request, err := http.NewRequestWithContext(ctx, http.MethodGet, "http://"+address+path, nil)
	if err != nil {
		return err
	}
	if token != "" {
		request.Header.Set("Authorization", "Bearer "+token)
	}
	response, err := new(http.Transport{DisableKeepAlives: true}).RoundTrip(request)
	if err != nil {
		return err
	}
	defer response.Body.Close()
	if response.StatusCode != http.StatusOK {
		return fmt.Errorf("%s answers %s", request.URL, response.Status)
	}
	return json.NewDecoder(response.Body).Decode(answer)
}
