package raftgroup

import (
	"log/slog"
	"strings"
	"testing"
)

// Raft warns each time that a replica which does not vote is asked to stand.
func TestRaftsWarningsAreLoggedAndThrottled(t *testing.T) {
	var out strings.Builder
	d := New(nil, nil, Options{Groups: 4, Logger: slog.New(slog.NewTextHandler(&out, nil))})
	d.Bootstrap(3, 1, []uint64{2})
	d.Start(1, nil)
	d.Campaign(3)
	if out.Len() > 0 {
		t.Errorf("the driver itself causes a warning: %s", &out)
	}
	for range 100 {
		_ = d.groups[3].node.Campaign()
	}
	lines := strings.Split(strings.TrimSpace(out.String()), "\n")
	if len(lines) != 10 || !strings.Contains(lines[0], `level=WARN msg="warning from Raft" group=3 detail="1 is unpromotable`) {
		t.Errorf("it logs %d lines, starting with %s", len(lines), lines[0])
	}
}
