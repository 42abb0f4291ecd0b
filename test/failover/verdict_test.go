//go:build linux

package failover

import (
	"fmt"
	"maps"
	"slices"
	"strings"
	"text/tabwriter"
	"time"

	"github.com/holdfast-mqtt/holdfast/test/rig"
)

// begin starts a step, which may stop a node.
func (l *ledger) begin(name, stopping string) {
	l.t.Helper()
	defer l.lock()()
	on := 0
	for _, c := range l.clients {
		if l.nodeOf(c.latest.port) == stopping {
			on++
		}
	}
	if stopping != "" && (on == 0 || on == len(l.clients)) {
		l.t.Fatalf("%s has %d of %d clients, so %q would prove too little", stopping, on, len(l.clients), name)
	}
	l.step().took = time.Since(l.step().began)
	l.steps = append(l.steps, &step{name: name, stopping: stopping, began: time.Now()})
}

// settle waits until all that has been begun is done, and every client has since published
// and received. It ends the test if that does not happen.
func (l *ledger) settle() {
	l.t.Helper()
	unlock := l.lock()
	mark := len(l.messages)
	unlock()
	for deadline := time.Now().Add(rig.Patience); ; time.Sleep(20 * time.Millisecond) {
		awaited := l.awaited(mark)
		if len(awaited) == 0 {
			return
		}
		if time.Now().After(deadline) {
			l.t.Fatalf("%d things are lost or stuck after %v, among them:\n%s", len(awaited), rig.Patience, strings.Join(awaited[:min(len(awaited), 10)], "\n"))
		}
	}
}

// awaited describes what has yet to happen, given the number of the first message that is new.
func (l *ledger) awaited(mark int) (all []string) {
	defer l.lock()()
	for _, m := range l.messages[:mark] {
		switch {
		case m.acked && m.copies == 0:
			all = append(all, fmt.Sprintf("%+v, of %q, is acknowledged and not delivered", m.message, m.step.name))
		case !m.acked && m.sentOn.online(): // otherwise its library may never say
			all = append(all, fmt.Sprintf("%+v, of %q, is not acknowledged", m.message, m.step.name))
		}
	}
	for id, c := range l.clients {
		if !c.latest.online() || c.lastAcked < mark || c.lastReceived < mark {
			all = append(all, fmt.Sprintf("%s has not both published and received; its connection is %+v", id, *c.latest))
		}
	}
	for _, c := range l.connections {
		if c.accepted && c.excused() && c.wills == 0 {
			all = append(all, fmt.Sprintf("the will %q, of a connection to %s, has not come", c.will, c.node))
		}
	}
	return all
}

// tally is what the connections add to a step's line in the table.
type tally struct {
	disconnected, bystanders int // the second are those of nodes that did not stop
	wills, falseWills        int
}

// judge fails the test for each kind of fault, and logs a table of the steps. The clients
// must not have begun to leave.
func (l *ledger) judge() {
	defer l.lock()()
	l.step().took = time.Since(l.step().began)
	tallies := map[*step]*tally{}
	for _, s := range l.steps {
		tallies[s] = new(tally)
	}
	for _, will := range slices.Sorted(maps.Keys(l.connections)) {
		c := l.connections[will]
		if c.node == "" {
			c.node = l.nodeOf(c.port)
		}
		if c.node == "" {
			l.fault("missing from HAProxy's log, so it cannot be judged", "%q, from port %d", c.will, c.port)
			continue
		}
		l.judgeEnd(c, tallies[c.endedIn])
		l.judgeWill(c, tallies[c.willIn])
	}

	var text strings.Builder
	table := tabwriter.NewWriter(&text, 0, 0, 2, ' ', 0)
	fmt.Fprintln(table, "step\ttook\tdisconnected\tof other nodes\twills\tof other nodes\trefused\tacknowledged\tlongest wait")
	for _, s := range l.steps {
		sum := tallies[s]
		fmt.Fprintf(table, "%s\t%v\t%d\t%d\t%d\t%d\t%d\t%d\t%v\n", s.name, s.took.Round(100*time.Millisecond),
			sum.disconnected, sum.bystanders, sum.wills, sum.falseWills, s.refusals, s.acked, s.longestWait.Round(time.Millisecond))
	}
	table.Flush()
	l.t.Logf("%d clients:\n%s", len(l.clients), &text)
	for _, kind := range slices.Sorted(maps.Keys(l.faults)) {
		examples := l.faults[kind]
		l.t.Errorf("%s (%d), such as:\n%s", kind, len(examples), strings.Join(examples[:min(len(examples), 3)], "\n"))
	}
}

func (l *ledger) judgeEnd(c *connection, sum *tally) {
	if c.endedIn == nil {
		return
	}
	if c.accepted {
		sum.disconnected++
	}
	switch {
	case c.excused():
	case c.accepted:
		sum.bystanders++
		l.fault("disconnected from a node that did not stop", "%q, from %s, in %q", c.will, c.node, c.endedIn.name)
	default:
		l.fault("not let in by a node that did not stop", "%q, by %s, in %q", c.will, c.node, c.endedIn.name)
	}
}

func (l *ledger) judgeWill(c *connection, sum *tally) {
	if c.wills == 0 {
		return
	}
	sum.wills += c.wills
	if !c.excused() {
		sum.falseWills += c.wills
		l.fault("a will from a node that did not stop", "%q, on %s, in %q", c.will, c.node, c.willIn.name)
	}
	if c.wills > 1 {
		l.fault("a will repeated", "%q came %d times", c.will, c.wills)
	}
}
