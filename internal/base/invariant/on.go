//go:build invariants

package invariant

// Enabled says whether the build has assertions.
const Enabled = true
