package redistest

import (
	"fmt"
	"net"
	"slices"
	"strings"
	"testing"
)

// MasterName is what a [Group]'s Sentinel calls it.
const MasterName = "holdfast"

// Group is a master, its replicas, and Sentinels that promote one of those within a
// few seconds of the master's death.
type Group struct {
	// Servers starts with the master.
	Servers   []*Server
	Sentinels []*Server
}

// Shape is the size of a [Group].
type Shape struct {
	Replicas, Sentinels int
	// SentinelConfig is further lines of sentinel.conf.
	SentinelConfig []string
}

// StartGroup starts a group of one replica and one Sentinel.
func StartGroup(tb testing.TB, opts Options) *Group {
	tb.Helper()
	return StartGroupOf(tb, Shape{Replicas: 1, Sentinels: 1}, opts)
}

// StartGroupOf starts a group whose servers have the given options, which name no
// Dir and no Unix socket. It returns once a failover could succeed.
func StartGroupOf(tb testing.TB, shape Shape, opts Options) *Group {
	tb.Helper()
	opts.Config = append([]string{"repl-diskless-sync-delay 0"}, opts.Config...)
	if opts.Password != "" {
		opts.Config = append(opts.Config, fmt.Sprintf("masterauth %q", opts.Password))
	}
	master := Start(tb, opts)
	g := &Group{Servers: []*Server{master}}
	opts.Config = append(opts.Config, "replicaof 127.0.0.1 "+master.Port())
	for range shape.Replicas {
		replica := Start(tb, opts)
		replica.await("its master", func() bool { return replica.Info("master_link_status") == "up" })
		g.Servers = append(g.Servers, replica)
	}

	config := []string{
		fmt.Sprintf("sentinel monitor %s 127.0.0.1 %s %d", MasterName, master.Port(), shape.Sentinels/2+1),
		fmt.Sprintf("sentinel down-after-milliseconds %s 1000", MasterName),
		fmt.Sprintf("sentinel failover-timeout %s 3000", MasterName),
	}
	if opts.Password != "" {
		config = append(config, fmt.Sprintf("sentinel auth-pass %s %q", MasterName, opts.Password))
	}
	for range shape.Sentinels {
		g.Sentinels = append(g.Sentinels, start(tb, Options{Config: append(config, shape.SentinelConfig...)}, true))
	}
	for _, s := range g.Sentinels {
		s.await("the replicas and the other Sentinels", func() bool {
			replicas := fmt.Sprint(s.Do("SENTINEL", "REPLICAS", MasterName))
			return strings.Count(replicas, "flags slave ") == shape.Replicas && strings.Count(replicas, "master-link-status ok") == shape.Replicas &&
				len(s.Do("SENTINEL", "SENTINELS", MasterName).([]any)) == shape.Sentinels-1
		})
	}
	return g
}

// URI returns a value for persistence.redis_uri.
func (g *Group) URI() string {
	var sentinels []string
	for _, s := range g.Sentinels {
		sentinels = append(sentinels, s.Addr)
	}
	uri := strings.Replace(g.Servers[0].URI(), g.Servers[0].Addr, strings.Join(sentinels, ","), 1)
	return strings.Replace(uri, "redis", "redis+sentinel", 1) + "?master=" + MasterName
}

// Master returns the server that the first Sentinel now names as the master.
func (g *Group) Master() *Server {
	g.Sentinels[0].tb.Helper()
	addr := g.Sentinels[0].Do("SENTINEL", "GET-MASTER-ADDR-BY-NAME", MasterName).([]any)
	named := func(s *Server) bool { return s.Addr == net.JoinHostPort(addr[0].(string), addr[1].(string)) }
	return g.Servers[slices.IndexFunc(g.Servers, named)]
}

// AwaitFailover waits until the first Sentinel names another master than old, and
// returns that.
func (g *Group) AwaitFailover(old *Server) *Server {
	g.Sentinels[0].tb.Helper()
	g.Sentinels[0].await("a failover", func() bool { return g.Master() != old })
	return g.Master()
}
