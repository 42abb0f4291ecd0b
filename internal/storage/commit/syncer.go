package commit

import "sync"

// Syncer is group sync, for a committer that does not sync each batch: those who
// must not go on before a sync wait for it here, and hold up neither commits nor an
// event loop. It is safe for concurrent use.
type Syncer struct {
	sync       func() error
	wake, stop chan struct{}
	done       sync.WaitGroup

	mu      sync.Mutex
	waiting []Proposer
}

// NewSyncer returns a syncer that calls sync, whose errors must be for good.
func NewSyncer(sync func() error) *Syncer {
	return &Syncer{sync: sync, wake: make(chan struct{}, 1), stop: make(chan struct{})}
}

// Start starts the syncer's goroutine, which calls after following each sync.
func (s *Syncer) Start(after func()) {
	s.done.Go(func() {
		var covered []Proposer
		for {
			select {
			case <-s.wake:
			case <-s.stop:
				return
			}
			s.mu.Lock()
			covered, s.waiting = s.waiting, covered[:0]
			s.mu.Unlock()
			if len(covered) == 0 {
				continue
			}
			err := s.sync()
			for _, who := range covered {
				who.Committed(err)
			}
			clear(covered)
			after()
		}
	})
}

// Await tells who once all that has been applied so far is synced. It does not block.
func (s *Syncer) Await(who Proposer) {
	s.mu.Lock()
	s.waiting = append(s.waiting, who)
	s.mu.Unlock()
	select {
	case s.wake <- struct{}{}:
	default:
	}
}

// Close stops the goroutine. Those that still wait are told nothing.
func (s *Syncer) Close() {
	close(s.stop)
	s.done.Wait()
}
