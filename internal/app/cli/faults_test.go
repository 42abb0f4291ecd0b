package cli

import (
	"strings"
	"testing"

	"github.com/holdfast-mqtt/holdfast/internal/base/inspect"
)

func threeMembers(duty string) inspect.Cluster {
	c := inspect.Cluster{ID: "1", Node: "n1", Ready: true}
	for _, name := range []string{"n1", "n2", "n3"} {
		c.Members = append(c.Members, inspect.Member{Name: name, State: inspect.MemberUp, Duty: duty})
	}
	return c
}

func TestFaultOfAnyKindIsShownOnceAndAsText(t *testing.T) {
	fault := inspect.Fault{Node: "n2", Kind: "novel", Cause: "it is \x1b[2Jon fire", Remedy: "put it out"}
	c := threeMembers(inspect.DutyActive)
	c.Replication.InProgress = true
	c.Faults, c.Problems = []inspect.Fault{fault}, []string{fault.String(), "something else"}
	var cluster, overview strings.Builder
	if err := printCluster(&cluster, c, false); err != nil {
		t.Fatal(err)
	}
	if err := printOverview(&overview, inspect.Overview{Cluster: new(c.Brief()), Faults: c.Faults}); err != nil {
		t.Fatal(err)
	}
	expectOnce := func(text string, parts ...string) {
		t.Helper()
		for _, part := range parts {
			if strings.Count(text, part) != 1 || strings.Contains(text, "\x1b") {
				t.Errorf("want %q once, and no escape, in:\n%s", part, text)
			}
		}
	}
	for _, text := range []string{cluster.String(), overview.String()} {
		expectOnce(text, "degraded, 3 of 3 members up", "\nFault on n2 (novel): ", "on fire", "\nRemedy: put it out\n")
	}
	expectOnce(cluster.String(), "up, 1 fault", "\nProblem: something else\n")
}

func TestClusterWithNoReadyNodeIsNotServing(t *testing.T) {
	c := threeMembers(inspect.DutyDrained)
	c.Members[2].Duty, c.Members[2].State = inspect.DutyActive, inspect.MemberDown
	if state := c.Brief().State; state != "not serving" {
		t.Errorf("with two nodes drained and the third down it is %q", state)
	}
}

func TestHookDoesNotWaitOutAFaultThatStays(t *testing.T) {
	c := threeMembers(inspect.DutyActive)
	c.Faults = []inspect.Fault{{Node: "n2", Kind: inspect.FaultLost}}
	if isMending(&c) {
		t.Error("a fault counts as progress")
	}
	c.Replication.Bytes = 1
	if !isMending(&c) {
		t.Error("a copy does not")
	}
}
