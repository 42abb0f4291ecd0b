package inspect

import "slices"

// Cluster is a cluster as one of its nodes sees it.
type Cluster struct {
	ID           string `json:"cluster_id"` // empty until it has been founded
	Node         string `json:"node"`       // that answers
	Ready        bool   `json:"ready"`      // that node accepts clients
	Healthy      bool   `json:"healthy"`    // and every member is up, and every shard has all its copies, and no node has a fault
	Version      uint64 `json:"cluster_version"`
	ReplicaCount int    `json:"replica_count"`
	// Copies is how many nodes hold a message by the time that it is acknowledged, in the shard
	// where that is least. It is below ReplicaCount while the cluster has fewer nodes, or grows.
	Copies int `json:"copies"`
	// ControlLeader is the member that grants leases; empty while there is none.
	ControlLeader string `json:"control_leader"`
	// MetadataLag is the changes to routes and retained messages that the node lacks.
	MetadataLag uint64      `json:"metadata_lag"`
	Replication Replication `json:"replication"`
	Cleanup     Cleanup     `json:"cleanup"`      // that the node has yet to do
	Stop        Verdict     `json:"safe_to_stop"` // for the node
	Members     []Member    `json:"members"`
	Shards      []Shard     `json:"shards"`
	Faults      []Fault     `json:"faults"`   // of any member that can be heard
	Problems    []string    `json:"problems"` // those and all else that is wrong, in a line each
}

// Member returns the one with a name, or nil.
func (c *Cluster) Member(name string) *Member {
	if i := slices.IndexFunc(c.Members, func(m Member) bool { return m.Name == name }); i >= 0 {
		return &c.Members[i]
	}
	return nil
}

// AllDrained reports whether there are members up, but none that a load balancer would use.
func (c *Cluster) AllDrained() bool {
	up := func(m Member) bool { return m.State == MemberUp }
	ready := func(m Member) bool { return up(m) && m.Duty == DutyActive }
	return slices.ContainsFunc(c.Members, up) && !slices.ContainsFunc(c.Members, ready)
}

// FaultsOf returns those of one node.
func (c *Cluster) FaultsOf(node string) []Fault {
	return slices.DeleteFunc(slices.Clone(c.Faults), func(f Fault) bool { return f.Node != node })
}

// ClusterBrief is a [Cluster] in a line.
type ClusterBrief struct {
	Node      string `json:"node"`
	State     string `json:"state"`
	MembersUp int    `json:"members_up"`
	Members   int    `json:"members"`
}

// Brief sums the cluster up.
func (c *Cluster) Brief() ClusterBrief {
	b := ClusterBrief{Node: c.Node, State: "degraded", Members: len(c.Members)}
	for _, m := range c.Members {
		if m.State == MemberUp {
			b.MembersUp++
		}
	}
	down := func(m Member) bool { return m.State == MemberDown }
	switch {
	case c.Healthy:
		b.State = "healthy"
	case c.ID == "":
		b.State = "not joined"
	case !c.Ready, c.AllDrained():
		b.State = "not serving"
	case slices.ContainsFunc(c.Shards, func(s Shard) bool { return s.Server == "" || s.Stalled }):
		b.State = "partly unavailable"
	case c.Replication.InProgress && !slices.ContainsFunc(c.Members, down) && len(c.Faults) == 0:
		b.State = "replicating"
	}
	return b
}

// The states of a member.
const (
	MemberUp      = "up"
	MemberJoining = "joining"
	MemberDown    = "down"
)

// The duties of a member.
const (
	DutyActive  = "active"
	DutyDrained = "drained"
	DutyLeaving = "leaving"
)

// Member is a node of a cluster.
type Member struct {
	Name    string `json:"name"`
	Address string `json:"address"`
	Zone    string `json:"zone"`
	Version uint64 `json:"cluster_version"` // the newest that its build knows
	State   string `json:"state"`
	Duty    string `json:"duty"`
	Shards  int    `json:"shards_served"`
}

// Shard is a sixteenth of a cluster's sessions, groups and retained messages.
type Shard struct {
	Number int    `json:"shard"`
	Server string `json:"server"` // the member that serves its sessions; empty while none does
	Term   uint64 `json:"term"`
	// Replicas are the members that should hold it, and InSync those that keep up.
	Replicas []string `json:"replicas"`
	InSync   []string `json:"in_sync"`
	Copies   int      `json:"copies"`  // how many must hold what it acknowledges
	Stalled  bool     `json:"stalled"` // fewer are in sync, so it acknowledges nothing
}
