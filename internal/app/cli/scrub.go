package cli

import (
	"fmt"
	"strings"
	"time"

	"github.com/holdfast-mqtt/holdfast/internal/base/inspect"
)

// namedLosses is how many of a node's queues with lost messages the text lists.
const namedLosses = 10

// printScrubs adds a row for a broker's scrub, or for that of each node of its cluster.
func printScrubs(t *table, o inspect.Overview, now time.Time) {
	if len(o.Nodes) == 0 && o.Scrub != nil {
		t.row("Scrub", describeScrub(o.Scrub, now))
	}
	for _, n := range o.Nodes {
		if n.Scrub != nil {
			t.row("Scrub of "+n.Name, describeScrub(n.Scrub, now))
		}
	}
}

func describeScrub(s *inspect.Scrub, now time.Time) string {
	var parts []string
	if s.LastPass == nil {
		parts = append(parts, "no pass finished yet")
	} else {
		parts = append(parts, "last pass "+humanAge(now.Sub(*s.LastPass).Seconds())+" ago")
	}
	if s.BytesRead < s.BytesTotal {
		parts = append(parts, fmt.Sprintf("%s of %s read in this one", humanSize(s.BytesRead), humanSize(s.BytesTotal)))
	}
	findings := describeDrops(map[string]uint64{"damaged": uint64(s.Damaged), "lost": uint64(s.Lost), "mended": uint64(s.Mended)})
	if s.Damaged+s.Lost+s.Mended == 0 {
		findings = "no damage found"
	}
	return strings.Join(append(parts, findings), "; ")
}

// printLosses names the queues that have lost messages.
func printLosses(t *table, o inspect.Overview) {
	losses := o.Losses()
	if len(losses) == 0 {
		return
	}
	t.row()
	t.row("LOST FROM", "MESSAGES", "FIRST PUBLISHED", "LAST PUBLISHED")
	for _, l := range losses[:min(len(losses), namedLosses)] {
		t.row(l.Queue, humanCount(l.Messages), l.First.Format(time.RFC3339), l.Last.Format(time.RFC3339))
	}
	if len(losses) > namedLosses {
		t.row("More queues have lost messages; --json lists them.")
	}
}
