package commit

import (
	"runtime"
	"slices"
	"sync"
	"sync/atomic"

	"github.com/holdfast-mqtt/holdfast/internal/storage/shard"
	"github.com/holdfast-mqtt/holdfast/internal/storage/store"
)

const (
	// helpBytes is how much must be ready for each goroutine that applies before another is woken.
	// Less is applied in about the time that waking one takes.
	helpBytes = 32 << 10

	// spareBatches is how many are kept for reuse.
	spareBatches = 3
)

// Appliers apply the batches of a single broker, on the goroutines of a [Pipeline]. Proposals that
// share no lane are applied at once. So a shard that waits for a read holds up only the proposals
// that need it, and those that share a lane with one of them. It is safe for concurrent use.
type Appliers struct {
	state *shard.State
	local *Local // nil without persistence
	cores int

	failure atomic.Pointer[error]
	wanted  chan struct{} // has a token while a goroutine should look for work
	pausing chan struct{} // a lock, held across a pause; taken before any other
	spare   chan *batch

	// pending is the bytes proposed and not yet applied. It is read for every publish.
	pending atomic.Int64
	_       store.CacheLinePad

	mu       sync.Mutex
	planner  *shard.Planner
	schedule schedule
	last     uint64   // the number of the last batch added
	open     []*batch // those that are not all applied, in order
	working  int      // goroutines
	idle     []*shard.Applier
}

// NewAppliers returns those of a state that has been recovered. local, unless nil, is what keeps
// that, and must not have been started.
func NewAppliers(state *shard.State, local *Local) *Appliers {
	a := &Appliers{
		state: state, local: local, cores: runtime.GOMAXPROCS(0), planner: state.NewPlanner(), last: state.LastBatch(),
		wanted: make(chan struct{}, 1), pausing: make(chan struct{}, 1), spare: make(chan *batch, spareBatches),
	}
	if local != nil {
		local.appliers = a
	}
	return a
}

func (a *Appliers) newBatch() *batch {
	select {
	case b := <-a.spare:
		return b
	default:
		b := new(batch)
		b.reset()
		return b
	}
}

// summon wakes one of the pipeline's goroutines.
func (a *Appliers) summon() {
	select {
	case a.wanted <- struct{}{}:
	default:
	}
}

// leave is for a goroutine that was summoned, and has something else to do first.
func (a *Appliers) leave() {
	a.mu.Lock()
	defer a.mu.Unlock()
	if a.schedule.ready.Len() > 0 { // whoever works may be waiting for a read
		a.summon()
	}
}

// add takes over the next batch, which ends at a position of the log. The caller must then work.
func (a *Appliers) add(b *batch, end store.Position) {
	b.end, b.unapplied = end, len(b.parts)
	a.mu.Lock()
	defer a.mu.Unlock()
	a.last++
	a.open = append(a.open, b)
	for i := range b.parts {
		p := &b.parts[i]
		if p.isHeader() {
			p.lanes = a.planner.Header()
		} else {
			p.lanes = a.planner.Records(p.reach)
		}
		a.schedule.add(p)
	}
}

// refuse takes over a batch that could not be committed.
func (a *Appliers) refuse(b *batch, err error) {
	for i := 1; i < len(b.parts); i++ {
		a.settle(&b.parts[i], err)
	}
	for _, who := range b.followers {
		who.Committed(err)
	}
}

// work applies what is ready, and reports whether nothing is left. It stops after as many parts as
// there were when it began, so that the caller gets to run what they have woken.
func (a *Appliers) work() (finished bool) {
	a.mu.Lock()
	defer a.mu.Unlock()
	s, applier, helped := &a.schedule, a.borrowApplier(), false
	for budget := s.parts; budget > 0 && s.ready.Len() > 0; budget-- {
		p := s.take()
		if !helped && a.working < a.cores && s.readyBytes > a.working*helpBytes {
			helped = true
			a.summon()
		}
		a.mu.Unlock()
		a.apply(applier, p)
		a.mu.Lock()
		s.remove(p)
		p.batch.unapplied--
		if p.batch.unapplied == 0 {
			a.retire(p.batch)
		}
	}
	a.working--
	a.idle = append(a.idle, applier)
	if s.ready.Len() > 0 {
		a.summon()
	}
	return s.parts == 0
}

func (a *Appliers) borrowApplier() *shard.Applier {
	a.working++
	n := len(a.idle)
	if n == 0 {
		return a.state.NewApplier()
	}
	applier := a.idle[n-1]
	a.idle = a.idle[:n-1]
	return applier
}

// apply applies a part that has its lanes.
func (a *Appliers) apply(applier *shard.Applier, p *part) {
	records := p.batch.bytes[p.from:p.to]
	err := a.err()
	switch {
	case err != nil:
	case p.isHeader():
		_, err = a.state.Begin(records)
	default:
		err = applier.Apply(records, p.lanes, p.end())
	}
	if err != nil {
		err = a.fail(err)
	}
	if !p.isHeader() {
		a.settle(p, err)
	}
}

func (a *Appliers) settle(p *part, err error) {
	a.pending.Add(-int64(p.size()))
	if p.who != nil {
		p.who.Committed(err)
	}
}

// retire ends a batch that is all applied. Its followers pass to the one before, if that is not.
func (a *Appliers) retire(b *batch) {
	i := slices.Index(a.open, b)
	a.open = slices.Delete(a.open, i, i+1)
	if i > 0 {
		a.open[i-1].followers = append(a.open[i-1].followers, b.followers...)
	} else {
		for _, who := range b.followers {
			who.Committed(a.err())
		}
	}
	b.reset()
	select {
	case a.spare <- b:
	default:
	}
}

// fail stops all applying for good, and returns the error of every proposal from now on.
func (a *Appliers) fail(cause error) error {
	if a.local == nil {
		panic("commit: a fresh batch does not apply: " + cause.Error())
	}
	a.failure.CompareAndSwap(nil, new(a.local.fail(cause)))
	return a.err()
}

func (a *Appliers) err() error {
	if err := a.failure.Load(); err != nil {
		return *err
	}
	return nil
}
