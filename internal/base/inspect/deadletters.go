package inspect

import (
	"fmt"
	"regexp"
	"strings"
)

// All yields the reasons that have some dead letters, in the order in which those are listed.
func (r DeadLetterReasons) All(yield func(reason string, count int64) bool) {
	for _, each := range []struct {
		reason string
		count  int64
	}{
		{reason: "read_denied", count: r.ReadDenied},
		{reason: "too_large", count: r.TooLarge},
		{reason: "refused", count: r.Refused},
		{reason: "unmapped", count: r.Unmapped},
		{reason: "poison", count: r.Poison},
		{reason: "damaged", count: r.Damaged},
		{reason: "operator", count: r.Operator},
		{reason: "abandoned", count: r.Abandoned},
	} {
		if each.count > 0 && !yield(each.reason, each.count) {
			return
		}
	}
}

// String is like "1000 read_denied, 2 poison".
func (r DeadLetterReasons) String() string {
	var parts []string
	for reason, count := range r.All {
		parts = append(parts, fmt.Sprint(count, " ", reason))
	}
	return strings.Join(parts, ", ")
}

var (
	bareID     = regexp.MustCompile(`^\w[\w./:@-]{0,199}$`)
	quotableID = regexp.MustCompile(`^[^-'\\\p{C}\p{Zl}\p{Zp}][^'\\\p{C}\p{Zl}\p{Zp}]{0,199}$`)
)

// PeekDeadCommand returns the command that shows a queue's dead letters. A client chooses
// its id and an operator pastes the command, so an id that some shell might act on, or
// that would pass for a flag, is left for the operator to fill in.
func PeekDeadCommand(id string) string {
	word := "ID"
	switch {
	case bareID.MatchString(id):
		word = id
	case quotableID.MatchString(id):
		word = "'" + id + "'"
	}
	return "holdfast queues peek " + word + " --dead"
}
