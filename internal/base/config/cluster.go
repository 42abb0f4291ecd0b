package config

import (
	"cmp"
	"fmt"
	"net"
	"os"
	"time"
	"unicode/utf8"
)

// Cluster makes a broker one node of several. It is off while Address is empty.
type Cluster struct {
	// Address is how the other nodes reach this one, and where it listens unless Listen says.
	Address        string        `key:"address"`
	Listen         string        `key:"listen"`
	Peers          []string      `key:"peers"`
	NodeName       string        `key:"node_name"`
	Zone           string        `key:"zone"`
	Secret         string        `key:"secret" secret:""`
	PreviousSecret string        `key:"previous_secret" secret:""` // may be short, or a short one could not be replaced
	ReplicaCount   int           `key:"replica_count" min:"1" max:"5"`
	FailureTimeout time.Duration `key:"failure_timeout" min:"500ms" max:"1m"`
	RebuildAfter   time.Duration `key:"rebuild_after" min:"1s" zero:"off"`
	ShedTime       time.Duration `key:"shed_time" min:"100ms" max:"10m" zero:"off"`
	CopyRate       Size          `key:"copy_rate" min:"1Mi" zero:"none"` // in a second
}

const (
	// MaxNodes is the most that a cluster can have. Each is a voter of its control group.
	MaxNodes = 16

	maxNodeName = 255

	// minClusterSecret is in characters. Whoever reaches a node can try guesses offline.
	minClusterSecret = 16
)

// ListenAddress returns where the node listens for its peers.
func (c Cluster) ListenAddress() string { return cmp.Or(c.Listen, c.Address) }

// Name returns the node's name.
func (c Cluster) Name() (string, error) {
	if c.NodeName != "" {
		return c.NodeName, nil
	}
	name, err := os.Hostname()
	if err != nil {
		return "", fmt.Errorf("cannot read the host name: %w; set cluster.node_name", err)
	}
	return name, nil
}

func (c Config) validateCluster() error {
	switch cluster := &c.Cluster; {
	case cluster.Address == "" && (len(cluster.Peers) > 0 || cluster.Listen != ""):
		return blame("cluster.address", "empty, which turns clustering off; set it to the address by which the peers reach this node")
	case cluster.Address == "":
		return nil
	case cluster.Secret == "":
		return blame("cluster.secret", "empty; give every node the same long random string, such as the output of: openssl rand -hex 32")
	case utf8.RuneCountInString(cluster.Secret) < minClusterSecret:
		return blame("cluster.secret", "short enough to be guessed; use at least %d random characters, such as the output of: openssl rand -hex 32. "+
			"If the cluster is running, keep the short one in cluster.previous_secret until every node has the new", minClusterSecret)
	case len(cluster.Peers) == 0:
		return blame("cluster.peers", "empty; list the cluster.address of each founding node, or of any member of the cluster to join")
	case len(cluster.Peers) > MaxNodes:
		return blame("cluster.peers", "lists %d nodes, and a cluster can have %d", len(cluster.Peers), MaxNodes)
	case len(cluster.NodeName) > maxNodeName:
		return blame("cluster.node_name", "longer than %d bytes", maxNodeName)
	case len(cluster.Zone) > maxNodeName:
		return blame("cluster.zone", "longer than %d bytes", maxNodeName)
	case c.Persistence.RedisURI != "":
		return blame("persistence.redis_uri", "cannot be used with cluster.address, since each node must keep a copy of its own; remove one of the two")
	case c.Persistence.MaxQueuedWrites > 0:
		return blame("persistence.max_queued_writes", "must be 0 with cluster.address, since a cluster acknowledges only what its replicas hold")
	}
	if err := checkPeerAddress("cluster.address", c.Cluster.Address); err != nil {
		return err
	}
	if _, _, err := net.SplitHostPort(c.Cluster.ListenAddress()); err != nil {
		return blame("cluster.listen", "%s is not a host and a port, such as 0.0.0.0:7883", quote(c.Cluster.Listen))
	}
	for i, address := range c.Cluster.Peers {
		if err := checkPeerAddress(itemKey("cluster.peers", i), address); err != nil {
			return err
		}
	}
	return nil
}

func checkPeerAddress(key, address string) error {
	host, port, err := net.SplitHostPort(address)
	if number, portErr := net.LookupPort("tcp", port); err != nil || portErr != nil || number == 0 {
		return blame(key, "%s is not a host and a port, such as 10.0.0.1:7883", quote(address))
	}
	if ip := net.ParseIP(host); host == "" || ip != nil && ip.IsUnspecified() {
		return blame(key, "other nodes cannot dial %s; name this host, and to listen on every interface set cluster.listen", quote(address))
	}
	return nil
}
