package commit

import "github.com/holdfast-mqtt/holdfast/internal/shard"

// Memory is the committer of a broker without persistence: it only applies.
type Memory struct {
	State *shard.State
}

// forgetEvery is the number of batches for which the state's list of changes,
// which no checkpoint empties, may grow.
const forgetEvery = 64

// Commit implements [shard.Committer].
func (m Memory) Commit(batch []byte) error {
	mustApply(m.State, batch)
	if m.State.LastBatch()%forgetEvery == 0 {
		m.State.ForgetChanges()
	}
	return nil
}

// mustApply applies a batch that this process has just encoded.
func mustApply(state *shard.State, batch []byte) {
	if err := state.Apply(batch); err != nil {
		panic("commit: a fresh batch does not apply: " + err.Error())
	}
}
