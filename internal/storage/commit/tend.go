package commit

import "github.com/holdfast-mqtt/holdfast/internal/storage/store"

// Tend runs a job that needs the index to itself, between checkpoints and compactions.
func (l *Local) Tend(job func() error) error {
	l.upkeep <- struct{}{}
	defer func() { <-l.upkeep }()
	if err := l.Err(); err != nil {
		return err
	}
	return job()
}

// AppendMoved adds a batch of moved bodies to the log, in turn with those of records.
func (l *Local) AppendMoved(batch []byte) (store.Position, error) {
	l.mu.Lock()
	defer l.mu.Unlock()
	return l.append(batch)
}

// Fail stops the Local for good, and returns the error that it gives from now on.
func (l *Local) Fail(cause error) error { return l.fail(cause) }
