//go:build linux

package chaos

import (
	"net/http"
	"os"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"syscall"
	"testing"

	"github.com/holdfast-mqtt/holdfast/internal/base/inspect"
	"github.com/holdfast-mqtt/holdfast/internal/base/packet"
	"github.com/holdfast-mqtt/holdfast/test/rig"
)

// A block is the settings or the commands between two fences of the runbook.
type block struct {
	section, kind string
	lines         []string
}

type runbook struct {
	*cluster
	blocks []block // yet to be followed
}

func (c *cluster) openRunbook() *runbook {
	text, err := os.ReadFile("../../docs/runbook.md")
	rig.Must(c.t, err)
	r := &runbook{cluster: c}
	for _, section := range strings.Split(string(text), "\n## ") {
		title, _, _ := strings.Cut(section, "\n")
		for i, fenced := range strings.Split(section, "```") {
			if lines := strings.Split(strings.TrimSuffix(fenced, "\n"), "\n"); i%2 == 1 {
				r.blocks = append(r.blocks, block{title, lines[0], lines[1:]})
			}
		}
	}
	return r
}

// follow does all that is left of a section, and returns what its commands printed.
func (r *runbook) follow(section string) string {
	r.t.Helper()
	output := r.next(section)
	for len(r.blocks) > 0 && r.blocks[0].section == section {
		output += r.next(section)
	}
	return output
}

// next is follow for one block.
func (r *runbook) next(section string) (output string) {
	r.t.Helper()
	if len(r.blocks) == 0 || r.blocks[0].section != section {
		r.t.Fatalf("the runbook does not go on with %q, but with %v", section, r.blocks)
	}
	b := r.blocks[0]
	r.blocks = r.blocks[1:]
	switch b.kind {
	case "yaml":
		for _, name := range strings.Fields(strings.TrimPrefix(b.lines[0], "#")) {
			r.edit(r.nodes[r.named(name)], b.lines[1:])
		}
	case "console":
		for _, line := range b.lines {
			name, command, _ := strings.Cut(line, "$ ")
			output += r.run(r.named(name), command)
		}
	default:
		r.t.Fatalf("the runbook has a block of %q", b.kind)
	}
	return output
}

var exampleAddress = regexp.MustCompile(`10\.0\.0\.(\d):7883`)

func (r *runbook) edit(n *node, lines []string) {
	for _, line := range lines {
		key, value, _ := strings.Cut(line, ": ")
		value = exampleAddress.ReplaceAllStringFunc(value, func(address string) string {
			number, _ := strconv.Atoi(exampleAddress.FindStringSubmatch(address)[1])
			return r.addresses[number-1]
		})
		if n.Set(key + "=" + strings.ReplaceAll(strings.Trim(value, `[]"`), ", ", ",")); key == "cluster.address" {
			n.Set("cluster.listen=127.0.0.1:0") // behind its proxy
		}
	}
}

// run stands in for the machine's own commands, and for the operator who is asked to confirm.
func (r *runbook) run(i int, command string) (output string) {
	r.t.Helper()
	switch args := strings.Fields(command); {
	case command == "systemctl start holdfast":
		r.start(i)
	case command == "systemctl stop holdfast":
		if !r.down(i) {
			r.end(syscall.SIGTERM, i)
		}
	case command == "systemctl restart holdfast":
		r.end(syscall.SIGTERM, i)
		r.start(i)
	case command == "rm -r /var/lib/holdfast/*" && r.down(i):
		r.nodes[i].Wipe()
	case strings.HasPrefix(command, "holdfast cluster "):
		if args[2] == "remove" || args[2] == "recover" {
			args = append(args, "--yes")
		}
		output = r.ask(i, args[2:]...).Succeed()
		r.note("%s", output)
	default:
		r.t.Fatalf("the runbook has %q, which this test cannot run", command)
	}
	return output
}

// expect checks the cluster that a section leaves behind.
func (r *runbook) expect(replicaCount int, members ...int) {
	r.t.Helper()
	r.members = members
	r.awaitHealth()
	r.awaitStatus("the replica count", func(s inspect.Cluster) bool { return s.ReplicaCount == replicaCount })
	r.CatchUp()
}

func TestRunbook(t *testing.T) {
	c := newCluster(t)
	r := c.openRunbook()
	c.start(0)
	c.begin(trickle)
	c.ballast(2)

	expectText(t, r.follow("Is it safe to stop"), "safe, with downtime")
	r.follow("Add a node")
	r.expect(2, 0, 1, 2)
	expectText(t, r.follow("Replace a node"), "safe: ")
	r.expect(2, 0, 1, 2)
	expectText(t, r.follow("Remove a node"), "n3 is drained", "n4 is removed")
	r.expect(2, 0, 1, 2)
	r.follow("Upgrade")
	r.expect(3, 0, 1, 2)

	// With three copies the plan must promise everything, and the workload holds it to that.
	const recovery = "Recover from a lost majority"
	c.AtFullTilt(func() { c.kill(1, 2) })
	c.awaitLoneliness(0, 2)
	expectText(t, r.next(recovery), "n2, n3", "0,1,2,3,4,5,6,7,8,9,10,11,12,13,14,15 n1 nothing")
	r.expect(3, 0)
	c.expectFenced(1)
	r.follow(recovery)
	r.expect(3, 0, 1, 2)
	if len(r.blocks) > 0 {
		t.Errorf("the runbook has more than was followed: %v", r.blocks)
	}
	c.finish()
}

// awaitLoneliness waits until a node has noticed that some number of members are gone.
func (c *cluster) awaitLoneliness(i, gone int) {
	c.t.Helper()
	c.awaitStatusAt([]*node{c.nodes[i]}, "the loss to be noticed", func(s inspect.Cluster) bool {
		return !s.Ready && len(slices.DeleteFunc(s.Members, func(m inspect.Member) bool { return m.State != inspect.MemberDown })) == gone
	})
}

// expectFenced starts an old member with its data, and then again where it can hear nobody.
func (c *cluster) expectFenced(i int) {
	c.t.Helper()
	n := c.nodes[i]
	for life := range 2 {
		if life > 0 {
			c.kill(i)
			c.deafen(i)
		}
		c.start(i)
		rig.Await(c.t, n.name+" to be fenced", func() bool { return strings.Contains(n.Output(), "recovered without it") })
		if status, _ := n.Get("/readyz"); status != http.StatusServiceUnavailable {
			c.t.Errorf("%s is fenced, and /readyz answers %d", n.name, status)
		}
		client := n.Dial(packet.V5)
		client.Send(rig.Clean("latecomer"))
		if ack := rig.Expect[*packet.Connack](client); ack.Code != packet.ServerUnavailable {
			c.t.Errorf("%s is fenced, and answers CONNECT with %v", n.name, ack.Code)
		}
		c.AwaitAcks(50)
	}
	c.heal()
}

// expectText takes any run of white space for one space.
func expectText(t *testing.T, text string, parts ...string) {
	t.Helper()
	for _, part := range parts {
		if !strings.Contains(strings.Join(strings.Fields(text), " "), part) {
			t.Fatalf("want %q in:\n%s", part, text)
		}
	}
}
