package refill

import (
	"errors"
	"fmt"
	"testing"

	"github.com/holdfast-mqtt/holdfast/internal/storage/shard"
	"github.com/holdfast-mqtt/holdfast/internal/storage/store"
)

func TestDistrustDropsTheRemedyOfASingleBroker(t *testing.T) {
	for _, remedy := range []string{"run holdfast data repair, or restore a backup", "restore a backup, or run holdfast data repair"} {
		failure := fmt.Errorf("%w: %w: in a file: %s", shard.ErrStopped, store.ErrDamaged, remedy)
		if got, want := distrust(failure), "its store cannot be trusted: stored data is damaged: in a file"; got != want {
			t.Errorf("it says %q, want %q", got, want)
		}
	}
	if distrust(errors.New("input/output error")) != "" {
		t.Error("a failure that a restart may mend gives the store up")
	}
}
