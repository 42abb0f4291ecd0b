//go:build linux

package chaos

import (
	"fmt"
	"net/http"
	"regexp"
	"slices"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/holdfast-mqtt/holdfast/internal/base/inspect"
	"github.com/holdfast-mqtt/holdfast/test/rig"
	"github.com/holdfast-mqtt/holdfast/test/workload"
)

// step does something that was planned, and reports how long it kept any shard waiting.
func (c *cluster) step(watch *workload.Stopwatch, name string, do func()) {
	c.t.Helper()
	watch.Lap()
	c.note("step: %s", name)
	began := time.Now()
	do()
	c.awaitHealth()
	c.awaitBalance()
	took, pauses := time.Since(began), watch.Lap()
	c.t.Logf("%s took %.1f s; the longest wait was %.2f s for an acknowledgement, and %.2f s for a delivery",
		name, took.Seconds(), pauses.Ack.Seconds(), pauses.Delivery.Seconds())
	if *maxPause > 0 && pauses.Delivery > *maxPause {
		c.t.Errorf("that is more than %v", *maxPause)
	}
	c.CatchUp()
}

func TestGrowShrinkAndRestart(t *testing.T) {
	const data = 32 // MiB, of which each of five nodes holds three fifths
	c := newCluster(t)
	c.start(0)
	c.begin(trickle)
	c.ballast(data)

	c.members = []int{0}
	c.configure(0)
	c.end(syscall.SIGTERM, 0)
	c.start(0)
	c.awaitHealth()
	watch := c.Stopwatch(c.dialReady)
	c.step(watch, "growing from 1 node to 3", func() { c.join(1, 2) })

	gauges, marks, held := c.watchGauges(), map[*node]int{}, map[*node]int{}
	for _, n := range c.running() {
		marks[n], held[n] = len(n.Output()), n.DiskUse()
	}
	c.step(watch, "growing from 3 nodes to 5", func() {
		for _, n := range c.nodes[3:5] {
			n.Set("cluster.copy_rate=2560Ki") // so that there is progress to report
		}
		c.join(3, 4)
	})
	for _, n := range c.running() {
		rig.Await(t, n.name+" to log the start, progress and end of replication", func() bool { return threeLines.MatchString(n.Output()[marks[n]:]) })
	}
	gauges.awaitRest()
	for n, before := range held {
		c.awaitShrinking(n, before, before-data*mebibyte/8)
	}

	for _, n := range c.running() {
		n.Connect(rig.Clean("passing "+n.name)).Subscribe("$passing/"+n.name, 0) // a route to clean up
	}
	before := c.nodes[4].DiskUse()
	c.step(watch, "draining a node", func() { c.ask(4, "drain").Succeed() })
	if status, _ := c.nodes[4].Get("/readyz"); status != http.StatusServiceUnavailable {
		t.Errorf("a drained node answers /readyz with %d", status)
	}
	gauges.awaitRest()
	c.awaitShrinking(c.nodes[4], before, before-data*mebibyte/3)
	c.step(watch, "removing it", func() { c.remove(4, 1) })
	c.step(watch, "removing the first node", func() { c.remove(0, 0) })
	gauges.awaitRest()
	gauges.expectAllRose()

	c.step(watch, "a rolling restart", func() {
		for _, i := range c.members {
			c.restart(i)
		}
	})
	c.finish()
}

var threeLines = regexp.MustCompile(`(?s)replication started.*replication in progress[^\n]*do not stop[^\n]*remaining.*replication finished[^\n]*duration_ms=\d`)

func (c *cluster) awaitShrinking(n *node, from, to int) {
	c.t.Helper()
	var now int
	defer func() { c.t.Logf("%s's directory went from %d MiB to %d MiB", n.name, from/mebibyte, now/mebibyte) }()
	rig.Await(c.t, fmt.Sprintf("%s's directory to shrink to %d MiB", n.name, to/mebibyte), func() bool {
		now = n.DiskUse()
		return now <= to
	})
}

func TestOnlyOneOfTwoMayStop(t *testing.T) {
	c := newCluster(t)
	c.found(founders)
	c.begin(trickle)
	for _, command := range [][]string{{"safe-to-stop", "--wait"}, {"drain"}} {
		asking := []*rig.Process{c.ask(0, command...), c.ask(1, command...)}
		rig.Await(t, "one to be told yes", func() bool { return slices.ContainsFunc(asking, (*rig.Process).Exited) })
		first := slices.IndexFunc(asking, (*rig.Process).Exited)
		second := 1 - first
		asking[first].Succeed()
		expectRefusal := func(why string) {
			t.Helper()
			rig.Await(t, c.nodes[second].name+" to say that "+why, func() bool {
				status, body := c.nodes[second].Get("/safe-to-stop")
				if asking[second].Exited() {
					t.Fatalf("%v: both may stop:\n%s%s", command, asking[first].Output(), asking[second].Output())
				}
				return status == http.StatusServiceUnavailable && strings.Contains(body, why)
			})
		}
		expectRefusal("needed while " + c.nodes[first].name)
		c.end(syscall.SIGTERM, first)
		c.AwaitAcks(50)
		expectRefusal(c.nodes[first].name + " is down")

		c.start(first)
		if command[0] == "drain" {
			c.awaitStatus("its return", func(s inspect.Cluster) bool { return s.Ready })
			c.order(first, "drain", "--cancel")
		}
		asking[second].Succeed()
		c.end(syscall.SIGTERM, second)
		c.AwaitAcks(50)
		c.start(second)
		if command[0] == "drain" {
			c.awaitStatus("its return", func(s inspect.Cluster) bool { return s.Ready })
			c.order(second, "drain", "--cancel")
		}
		c.awaitHealth()
	}
	c.finish()
}
