// Package invariant asserts what must hold of the broker's own state, in a build with the
// tag "invariants". The simulator runs such a build, so that a fault shows where it is made,
// and not only if a client comes to harm by it.
//
// Each package keeps its assertions in invariants.go, and calls them under the constant
// [Enabled], so any other build has none of their code:
//
//	if invariant.Enabled {
//		q.checkInvariants()
//	}
package invariant

import "fmt"

// Violation is the value of the panic for an invariant that does not hold.
type Violation string

func (v Violation) Error() string { return "invariant: " + string(v) }

// Fail panics with a [Violation].
func Fail(format string, args ...any) { panic(Violation(fmt.Sprintf(format, args...))) }

// Equal asserts that something which is kept up to date equals what it stands for.
func Equal[T comparable](what string, kept, actual T) {
	if kept != actual {
		Fail("%s is %+v, and should be %+v", what, kept, actual)
	}
}

// Ascending asserts that no number is less than the one before it.
func Ascending[T ~int | ~int64 | ~uint64](what string, numbers ...T) {
	for i := 1; i < len(numbers); i++ {
		if numbers[i] < numbers[i-1] {
			Fail("%s does not hold: %v comes before %v, at place %d", what, numbers[i-1], numbers[i], i)
		}
	}
}

// Claim is something on which all the nodes of a cluster must agree, such as who leads a
// group in a term.
type Claim struct {
	What    string
	Cluster uint64
	Group   int
	Number  uint64 // a term, or an index
}

// Witness is told, unless it is nil, what each node takes a claim's value to be. No node can
// check that by itself, but a simulation that runs them all can.
var Witness func(claim Claim, value uint64)
