//go:build linux

package chaos

import (
	"slices"
	"strings"
	"syscall"

	"github.com/holdfast-mqtt/holdfast/internal/base/inspect"
	"github.com/holdfast-mqtt/holdfast/test/rig"
)

// ask starts `holdfast cluster …` on a node.
func (c *cluster) ask(i int, args ...string) *rig.Process {
	c.t.Helper()
	c.note("%s$ holdfast cluster %s", c.nodes[i].name, strings.Join(args, " "))
	return c.nodes[i].StartCommand(append([]string{"cluster"}, args...)...)
}

// order runs a command that starts some work, and does not wait for the work.
func (c *cluster) order(i int, args ...string) {
	c.t.Helper()
	rig.Await(c.t, "the cluster to agree to "+args[0], func() bool {
		p := c.ask(i, append(args, "--timeout", "1ms")...)
		status := p.Wait()
		c.note("%s", p.Output())
		return status == 0 || strings.Contains(p.Output(), "still waiting")
	})
}

// spare returns a node that is no member.
func (c *cluster) spare() (i int) {
	for slices.Contains(c.members, i) || slices.Contains(c.leaving, i) {
		i++
	}
	return i
}

// shuffled returns the members in a random order, and then those leaving that still run.
func (c *cluster) shuffled() []int {
	order := slices.Clone(c.members)
	c.rng.Shuffle(len(order), func(i, j int) { order[i], order[j] = order[j], order[i] })
	return append(order, slices.DeleteFunc(slices.Clone(c.leaving), c.down)...)
}

func (c *cluster) down(i int) bool { return c.nodes[i].address.Load() == nil }

// join starts empty nodes, and does not wait for them to be admitted.
func (c *cluster) join(nodes ...int) {
	c.t.Helper()
	c.members = append(c.members, nodes...)
	c.configure(c.members...)
	c.start(nodes...)
}

// remove has one node order another's removal, which awaitHealth sees to its end.
func (c *cluster) remove(i, asked int) {
	c.t.Helper()
	c.order(asked, "remove", c.nodes[i].name, "--yes")
	c.forget(i)
	c.leaving = append(c.leaving, i)
}

// forget strikes a node off the list of members.
func (c *cluster) forget(i int) {
	c.nodes[i].ready.Store(false)
	c.members = slices.DeleteFunc(slices.Clone(c.members), func(m int) bool { return m == i })
	c.configure(c.members...)
}

func (c *cluster) awaitRemovals() {
	c.t.Helper()
	for _, i := range c.leaving {
		n := c.nodes[i]
		c.awaitStatusAt([]*node{c.nodes[c.members[0]]}, n.name+"'s removal", func(s inspect.Cluster) bool { return s.Ready && s.Member(n.name) == nil })
		if !c.down(i) {
			c.end(syscall.SIGTERM, i)
		}
		n.wipe()
		n.oldCopy = "" // of a node that was removed, which stays out
	}
	c.leaving = nil
}

// destroy kills nodes, and wipes their disks.
func (c *cluster) destroy(nodes ...int) {
	c.t.Helper()
	c.kill(nodes...)
	for _, i := range nodes {
		c.nodes[i].wipe()
	}
}

// wipe empties a node's directory, and takes it off its small disk.
func (n *node) wipe() {
	n.Wipe()
	n.DataDir = n.home
	n.Wipe()
}

// restart stops a node as soon as it says that it may be, and does not wait for it to serve again.
func (c *cluster) restart(i int) {
	c.t.Helper()
	c.note("%s", c.ask(i, "safe-to-stop", "--wait").Succeed())
	for _, n := range c.running() {
		n.ready.Store(c.status(n).Ready)
	}
	c.end(syscall.SIGTERM, i)
	c.start(i)
}
