package commit

import "github.com/holdfast-mqtt/holdfast/internal/storage/store"

// Memory is the committer of a broker without persistence: it stores nothing.
type Memory struct{}

// Commit implements [shard.Committer].
func (Memory) Commit([]byte) (store.Position, error) { return 0, nil }
