package assembly

import (
	"github.com/holdfast-mqtt/holdfast/internal/cluster"
	"github.com/holdfast-mqtt/holdfast/internal/storage/store"
)

// Refill says that a store of the node's has been set aside. It comes before [Core.Recover].
func (c *Core) Refill(r *cluster.Refill) { c.world.Node.Refill = r }

// StandBy makes a node with no state, in place of one whose store has failed to open with an
// error that is [cluster.Untrusted]. It replaces [Core.Memory], which counts what was loaded.
func (c *Core) StandBy(cause error) error {
	c.Memory = &store.Memory{Limit: c.Memory.Limit, Logger: c.Memory.Logger}
	c.Disk, c.Local = nil, nil
	c.world.Node.Distrust = cause
	return c.StartEmpty()
}
