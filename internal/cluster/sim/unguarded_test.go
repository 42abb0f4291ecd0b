//go:build invariants

package sim

import (
	"testing"

	"github.com/holdfast-mqtt/holdfast/internal/base/guard"
)

// without removes a guard until the test ends.
func without(t *testing.T, g guard.Guard) { t.Cleanup(g.Remove()) }
