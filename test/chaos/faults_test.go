//go:build linux

package chaos

import (
	"fmt"
	"maps"
	"regexp"
	"slices"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/holdfast-mqtt/holdfast/internal/base/config"
	"github.com/holdfast-mqtt/holdfast/internal/base/inspect"
	"github.com/holdfast-mqtt/holdfast/test/rig"
	"github.com/holdfast-mqtt/holdfast/test/workload"
)

// A fault strikes member a, and returns what ends it.
type fault struct {
	name   string
	strike func(c *cluster, a int, others []int) (mend func())
	// survivable is set if the others must take over, and go on acknowledging meanwhile.
	survivable bool
	// calm is set if it waits for a healthy cluster, as an operator would, or lest it take
	// a second copy. The next fault need not wait for the moves that it starts.
	calm bool
	// shrinks is set if it needs a member to spare.
	shrinks bool
	// harms is set if it is done to the node's files. Nothing follows until they are whole again.
	harms bool
	// prepare, unless nil, comes before the publishers speed up for the strike.
	prepare func(c *cluster, a int)
}

// A short run has the first few.
var kinds = []fault{
	{name: "kill -9", survivable: true, strike: func(c *cluster, a int, _ []int) func() {
		c.kill(a)
		return func() { c.start(a) }
	}},
	{name: "SIGSTOP", survivable: true, strike: func(c *cluster, a int, _ []int) func() {
		c.nodes[a].Signal(syscall.SIGSTOP)
		return func() { c.nodes[a].Signal(syscall.SIGCONT) }
	}},
	{name: "cut off", survivable: true, strike: func(c *cluster, a int, others []int) func() {
		c.partition([]int{a}, others)
		return c.partition(others, []int{a})
	}},
	{name: "unheard", survivable: true, strike: func(c *cluster, a int, others []int) func() { return c.partition([]int{a}, others) }},
	{name: "deaf", survivable: true, strike: func(c *cluster, a int, others []int) func() { return c.partition(others, []int{a}) }},
	{name: "cut from one peer", strike: func(c *cluster, a int, others []int) func() {
		c.partition([]int{a}, others[:1])
		return c.partition(others[:1], []int{a})
	}},
	{name: "unheard by one peer", strike: func(c *cluster, a int, others []int) func() { return c.partition([]int{a}, others[:1]) }},
	{name: "wipe", survivable: true, calm: true, strike: func(c *cluster, a int, _ []int) func() {
		c.destroy(a)
		return func() { c.start(a) }
	}},
	{name: "SIGTERM", survivable: true, strike: func(c *cluster, a int, _ []int) func() {
		c.end(syscall.SIGTERM, a)
		return func() { c.start(a) }
	}},
	{name: "kill -9 of two", strike: func(c *cluster, a int, others []int) func() {
		c.kill(a, others[0])
		return func() { c.start(a, others[0]) }
	}},
	{name: "kill -9 of all", strike: func(c *cluster, a int, others []int) func() {
		all := append([]int{a}, others...)
		c.kill(all...)
		return func() { c.start(all...) }
	}},
	{name: "drain", survivable: true, calm: true, strike: func(c *cluster, a int, _ []int) func() {
		c.order(a, "drain")
		return func() { c.order(a, "drain", "--cancel") }
	}},
	{name: "join", calm: true, strike: func(c *cluster, a int, others []int) func() {
		if len(c.members) == founders+2 { // it takes the place of another
			c.remove(a, others[0])
		}
		return func() { c.join(c.spare()) }
	}},
	{name: "removal", calm: true, shrinks: true, strike: func(c *cluster, a int, others []int) func() {
		return func() { c.remove(a, others[0]) }
	}},
	{name: "removal of a dead node", survivable: true, calm: true, shrinks: true, strike: func(c *cluster, a int, others []int) func() {
		c.destroy(a)
		return func() { c.remove(a, others[0]) }
	}},
}

// partition cuts the way from some nodes to others.
func (c *cluster) partition(from, to []int) (heal func()) {
	for _, a := range from {
		for _, b := range to {
			c.sever(a, b)
		}
	}
	return c.heal
}

// Each kind comes in turn, in a random order. A fault may end before the cluster has
// noticed it, or long after; and the next may come before it has recovered.
func TestFaults(t *testing.T) {
	plan, lease := planFaults(t), config.Default().Cluster.FailureTimeout
	c := newCluster(t, storageSettings...)
	c.traced.Store(true)
	c.found(founders)
	c.begin(load)
	harmful := slices.ContainsFunc(plan, func(f fault) bool { return f.harms })
	if harmful {
		c.expected = foundDamage
		c.ballast(6)
	}
	c.rng.Shuffle(len(plan), func(i, j int) { plan[i], plan[j] = plan[j], plan[i] })

	outlasted, recovered := 0, true
	for i, f := range plan {
		if f.calm {
			c.awaitHealth()
		}
		if f.shrinks && len(c.members) == founders {
			c.join(c.spare())
			c.awaitHealth()
		}
		order := c.shuffled()
		a, b := order[0], order[1]
		outlast, lasts := c.rng.IntN(2) == 0 && f.survivable && recovered, workload.UpTo(c.rng, 2*lease)
		if f.harms { // the repair takes longer, and only then is the fault over
			lasts /= 4
		}
		c.note("fault %d: %s, at %s (with %s)", i+1, f.name, c.nodes[a].name, c.nodes[b].name)
		if i > 0 && i%10 == 0 {
			t.Logf("%d faults, %d messages acknowledged", i, c.Sums().Acked)
		}
		if f.prepare != nil {
			f.prepare(c, a)
		}
		var mend func()
		c.AtFullTilt(func() { mend = f.strike(c, a, order[1:]) })
		if outlast {
			c.awaitFailover(a, b)
			c.AwaitAcks(100)
			outlasted++
		} else {
			time.Sleep(lasts)
		}
		c.note("mend")
		mend()
		if f.harms {
			c.awaitWhole(a)
		}
		pause := workload.UpTo(c.rng, lease/2)
		if recovered = c.rng.IntN(3) > 0; recovered {
			c.awaitHealth()
			if !slices.Contains(c.members, a) {
				a = b
			}
			c.Probe(c.nodes[a].dial)
			c.CatchUp()
		}
		time.Sleep(pause)
	}
	c.awaitHealth()
	if harmful { // while the hoard is still there to be checked
		c.Suspend()
		c.verifyAll()
		c.start(c.members...)
		c.awaitHealth()
		c.Resume(c.dialAny)
	}
	c.finish()
	t.Logf("%d faults, %d of them kept up until the other nodes had taken over: %s", len(plan), outlasted, tally(plan))
}

// planFaults deals the kinds out in turn.
func planFaults(t *testing.T) (plan []fault) {
	wanted, err := regexp.Compile(*only)
	rig.Must(t, err)
	chosen := slices.DeleteFunc(slices.Concat(kinds, storageKinds), func(f fault) bool { return !wanted.MatchString(f.name) })
	if len(chosen) == 0 {
		t.Fatalf("no kind of fault matches %q", *only)
	}
	for i := range *faults {
		plan = append(plan, chosen[i%len(chosen)])
	}
	return plan
}

// awaitFailover waits until a witness sees every shard served, and none by the victim.
func (c *cluster) awaitFailover(victim, witness int) {
	c.t.Helper()
	c.awaitStatusAt([]*node{c.nodes[witness]}, "a failover", func(s inspect.Cluster) bool {
		return s.Ready && !slices.ContainsFunc(s.Shards, func(s inspect.Shard) bool { return s.Server == "" || s.Server == c.nodes[victim].name })
	})
}

func tally(plan []fault) string {
	counts := map[string]int{}
	for _, f := range plan {
		counts[f.name]++
	}
	var parts []string
	for _, name := range slices.Sorted(maps.Keys(counts)) {
		parts = append(parts, fmt.Sprintf("%s (%d)", name, counts[name]))
	}
	return strings.Join(parts, "; ")
}

// Clients are kept away until the retained messages have been looked at, so that new
// values cannot cover a loss.
func TestAllKilledAtOnce(t *testing.T) {
	c := startCluster(t)
	for range max(1, *faults/20) {
		c.AwaitAcks(200 + c.rng.IntN(1000))
		c.AtFullTilt(func() {
			c.Suspend()
			c.kill(c.members...)
		})
		c.start(c.members...)
		c.awaitHealth()
		for _, n := range c.running() {
			c.Probe(n.dial)
		}
		c.Resume(c.dialAny)
	}
	c.finish()
}
