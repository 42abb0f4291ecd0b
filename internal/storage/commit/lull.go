package commit

import "time"

// Burdened is a [Machine] that at times holds large things which a checkpoint would have to copy
// into the KV, and which it is about to be rid of.
type Burdened interface {
	// Burdened reports whether it does now. The journal is locked.
	Burdened() bool
}

const (
	longestWaitForLull = 3 * time.Second
	lookForLullEvery   = 10 * time.Millisecond
)

// awaitLull puts a checkpoint off until the machine has no such burden. One comes soon, as large
// things wait once checkpoints are [Local.Behind].
func (l *Local) awaitLull() {
	m, ok := l.state.(Burdened)
	if !ok {
		return
	}
	burdened := func() bool {
		l.mu.Lock()
		defer l.mu.Unlock()
		return m.Burdened()
	}
	for giveUp := time.Now().Add(longestWaitForLull); !l.tight() && burdened() && time.Now().Before(giveUp); {
		select {
		case <-time.After(lookForLullEvery):
		case <-l.stop:
			return
		}
	}
}
