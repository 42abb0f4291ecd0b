//go:build !invariants

package sim

import (
	"testing"

	"github.com/holdfast-mqtt/holdfast/internal/base/guard"
)

func without(t *testing.T, _ guard.Guard) {
	t.Skip("a guard can be removed only with -tags invariants, as in make test")
}
