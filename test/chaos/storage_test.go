//go:build linux

package chaos

import (
	"regexp"
	"slices"
	"syscall"

	"github.com/holdfast-mqtt/holdfast/internal/base/inspect"
)

// storageSettings give a small store several segments and frequent compactions, and have it
// scrubbed twice a second.
var storageSettings = []string{"persistence.max_size=200Mi", "persistence.min_free=16Mi", quickScrub}

const quickScrub = "persistence.scrub_rate=128Mi"

// foundDamage matches the errors with which a node reports what was done to its files.
var foundDamage = regexp.MustCompile(`damaged|checksum|deleted|cannot be read|corrupt|old copy|stays out of its cluster`)

// storageKinds each wait for a healthy cluster, and for the node to be whole again afterwards,
// so none of them takes the last good copy of anything.
var storageKinds = []fault{
	whileDown("flipped bodies", (*cluster).flipBodies),
	whileUp("flipped bodies", (*cluster).flipBodies),
	whileDown("deleted segment", (*cluster).deleteSegment),
	whileUp("deleted segment", (*cluster).deleteSegment),
	whileDown("flipped tail", (*cluster).flipTail),
	beforeCrash("flipped tail", (*cluster).flipTail),
	whileDown("flipped key-value store", (*cluster).flipKV),
	beforeCrash("flipped key-value store", (*cluster).flipKV),
	{name: "rollback", survivable: true, calm: true, harms: true, prepare: (*cluster).age, strike: rollBack},
	{name: "full disk", calm: true, harms: true, prepare: (*cluster).moveToSmallDisk, strike: fillUp},
}

func whileDown(name string, harm func(*cluster, int)) fault {
	return fault{name: name + ", while down", survivable: true, calm: true, harms: true, strike: func(c *cluster, a int, _ []int) func() {
		c.end(pick(c, syscall.SIGKILL, syscall.SIGTERM), a)
		harm(c, a)
		return func() { c.start(a) }
	}}
}

func whileUp(name string, harm func(*cluster, int)) fault {
	return fault{name: name + ", while up", calm: true, harms: true, strike: func(c *cluster, a int, _ []int) func() {
		harm(c, a)
		return func() {}
	}}
}

// beforeCrash is whileUp for files that may not be read again until the node starts.
func beforeCrash(name string, harm func(*cluster, int)) fault {
	f := whileUp(name, harm)
	f.strike = func(c *cluster, a int, _ []int) func() {
		harm(c, a)
		return func() {
			c.kill(a)
			c.start(a)
		}
	}
	return f
}

// age leaves a node with an old copy of its directory: a new one, or that of its last rollback.
func (c *cluster) age(i int) {
	c.t.Helper()
	if c.nodes[i].oldCopy == "" || c.rng.IntN(2) == 0 {
		c.snapshot(i)
	}
	c.AwaitAcks(1 + c.rng.IntN(200))
}

func rollBack(c *cluster, a int, _ []int) func() {
	c.kill(a)
	c.copyDir(c.nodes[a].oldCopy, c.nodes[a].DataDir)
	return func() { c.start(a) }
}

// fillUp expects the others to say which node is full, and to go on without it.
func fillUp(c *cluster, a int, others []int) func() {
	free := c.fillDisk(a, c.rng.IntN(2) == 0)
	name := c.nodes[a].name
	c.awaitStatusAt([]*node{c.nodes[others[0]]}, "a fault of "+name, func(s inspect.Cluster) bool {
		return !s.Healthy && len(s.FaultsOf(name)) > 0
	})
	c.AwaitAcks(300)
	return free
}

// scrub returns the progress of a node's own.
func (c *cluster) scrub(i int) (scrub inspect.Scrub) {
	c.t.Helper()
	var overview inspect.Overview
	c.get(c.nodes[i], "/api/v1/status", &overview)
	if overview.Scrub != nil {
		scrub = *overview.Scrub
	}
	return scrub
}

// awaitScrub waits until a node has read all that it now stores, and has nothing left to fetch.
func (c *cluster) awaitScrub(i int) {
	c.t.Helper()
	goal := c.scrub(i).Passes + 2 // the first may have begun already
	c.awaitStatusAt([]*node{c.nodes[i]}, "a scrub of "+c.nodes[i].name, func(inspect.Cluster) bool {
		scrub := c.scrub(i)
		goal = min(goal, scrub.Passes+2) // a refill counts from the start
		return scrub.Passes >= goal && scrub.Damaged == 0
	})
}

// awaitWhole waits until some nodes have found any damage, and the cluster has mended it.
func (c *cluster) awaitWhole(nodes ...int) {
	c.t.Helper()
	for _, i := range nodes {
		c.awaitScrub(i)
	}
	c.awaitHealth()
}

// verifyAll stops the members, and has each directory checked.
func (c *cluster) verifyAll() {
	c.t.Helper()
	c.end(syscall.SIGTERM, slices.Clone(c.members)...)
	for _, i := range c.members {
		c.note("%s", c.nodes[i].Offline("data", "verify"))
	}
}
