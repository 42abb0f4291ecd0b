package cli

import (
	"slices"

	"github.com/holdfast-mqtt/holdfast/internal/base/inspect"
)

// printFaults gives each fault a paragraph: the node and the cause, and then the remedy.
func printFaults(t *table, faults []inspect.Fault) {
	for _, f := range faults {
		t.row()
		t.row("Fault on " + f.Node + " (" + f.Kind + "): " + f.Cause)
		t.row("Remedy: " + f.Remedy)
	}
}

func problemsBesideFaults(c inspect.Cluster) []string {
	return slices.DeleteFunc(slices.Clone(c.Problems), func(problem string) bool {
		return slices.ContainsFunc(c.Faults, func(f inspect.Fault) bool { return f.String() == problem })
	})
}
