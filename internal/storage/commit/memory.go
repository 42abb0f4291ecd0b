package commit

import "github.com/holdfast-mqtt/holdfast/internal/storage/shard"

// Memory is the committer of a broker without persistence: it only applies.
type Memory struct {
	State *shard.State
}

// Commit implements [shard.Committer].
func (m Memory) Commit(batch []byte) error {
	if err := m.State.Apply(batch, 0); err != nil {
		panic("commit: a fresh batch does not apply: " + err.Error())
	}
	return nil
}
