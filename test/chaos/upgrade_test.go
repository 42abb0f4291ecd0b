//go:build linux

package chaos

import (
	"regexp"
	"strings"
	"syscall"
	"testing"

	"github.com/holdfast-mqtt/holdfast/internal/base/inspect"
	"github.com/holdfast-mqtt/holdfast/test/rig"
)

const novelty = "applied a record of version 3"

// nextRelease puts a record of a new type in each batch that is made at cluster version 3.
// Today's build would stop at the first.
var nextRelease = []rig.Edit{
	{File: "internal/storage/shard/record_cluster.go", Old: "const Version = 2\n", New: "const Version = 3\n"},
	{File: "internal/storage/shard/record.go", Old: "\ttypeEndOfTypes", New: "\ttypeNovelty\n\ttypeEndOfTypes"},
	{File: "internal/storage/shard/replica.go", Old: "case typeOwned:", New: "case typeNovelty:\napplyNovelty()\ncase typeOwned:"},
	{File: "internal/cluster/proposal/stream.go", Old: "origin.Append(b.bytes)", New: "origin.AppendNovelty(origin.Append(b.bytes))"},
	{File: "internal/storage/shard/novelty.go", New: `package shard

import "sync"

var applyNovelty = sync.OnceFunc(func() { println("` + novelty + `") })

func (o Origin) AppendNovelty(dst []byte) []byte {
	if o.Version < 3 {
		return dst
	}
	return append(dst, typeNovelty)
}
`},
}

// farRelease has dropped the versions up to 3.
var farRelease = []rig.Edit{
	{File: "internal/app/broker/cluster.go", Old: "cluster.Options{", New: "cluster.Options{Version: 5,"},
	{File: "internal/cluster/layout/state.go", Old: "OldestVersion = 1", New: "OldestVersion = 4"},
}

func TestRollingUpgrade(t *testing.T) {
	c := newCluster(t)
	next, far := rig.Variant(t, nextRelease...), rig.Variant(t, farRelease...)
	c.found(founders)
	c.begin(trickle)

	c.step(c.Stopwatch(c.dialReady), "a rolling upgrade", func() {
		for _, i := range c.shuffled() {
			c.awaitHealth()
			c.AwaitAcks(50)
			for _, n := range c.running() {
				if version := c.status(n).Version; version != 2 || strings.Contains(n.log(), novelty) {
					t.Fatalf("before %s is upgraded, %s is at version %d or has the new record", c.nodes[i].name, n.name, version)
				}
			}
			c.nodes[i].Program = next
			c.restart(i)
		}
	})
	c.awaitStatus("version 3", func(s inspect.Cluster) bool { return s.Version == 3 })
	for _, n := range c.running() {
		rig.Await(t, n.name+" to apply the new record", func() bool { return strings.Contains(n.Output(), novelty) })
	}

	c.expected = regexp.MustCompile(`is too (old|new)`)
	c.configure(3, 4)
	c.nodes[4].Program = far
	c.start(3, 4)
	c.expectRefused(3, `"n4" is too old`)
	c.expectRefused(4, `"n5" is too new`)

	// A member that goes back stops at its own log, and is none the worse for it.
	n := c.nodes[0]
	c.end(syscall.SIGTERM, 0)
	n.Program = ""
	if n.Spawn(); n.Wait() == 0 {
		t.Error("the old build exits with 0 on the data of the new")
	}
	expectText(t, n.Output(), "the cluster is at version 3", "upgrade it")
	n.Program = next
	c.start(0)
	c.awaitHealth()
	c.finish()
}

// expectRefused checks that both a node and the cluster say why it is kept out, and stops it.
func (c *cluster) expectRefused(i int, why string) {
	c.t.Helper()
	c.awaitStatusAt([]*node{c.nodes[i], c.nodes[c.members[0]]}, why, func(s inspect.Cluster) bool {
		return s.Member(c.nodes[i].name) == nil && strings.Contains(strings.Join(s.Problems, "\n"), why)
	})
	c.end(syscall.SIGTERM, i)
}
