package commit

import "github.com/holdfast-mqtt/holdfast/internal/storage/shard"

// pause stops [Appliers] between two batches, so that its holder has the state to itself.
type pause struct {
	appliers *Appliers
	part     part
}

// signal is a [Proposer] that can be waited for.
type signal chan struct{}

func (s signal) Committed(error) { close(s) }

// preparePause returns one that must be begun, waited for and ended. It first waits for what has
// been committed so far to be applied. A pause behind a slow read would hold up every shard.
func (a *Appliers) preparePause() *pause {
	a.pausing <- struct{}{}
	applied := make(signal)
	a.mu.Lock()
	if n := len(a.open); n > 0 {
		a.open[n-1].followers = append(a.open[n-1].followers, applied)
	} else {
		close(applied)
	}
	a.mu.Unlock()
	<-applied
	return &pause{appliers: a, part: part{lanes: shard.AllLanes, paused: make(chan struct{})}}
}

// begin puts the pause in line, and returns the number of the batch that it follows.
func (p *pause) begin() (after uint64) {
	a := p.appliers
	a.mu.Lock()
	defer a.mu.Unlock()
	a.schedule.add(&p.part)
	return a.last
}

// wait returns once that batch, and all before it, have been applied.
func (p *pause) wait() { <-p.part.paused }

func (p *pause) end() {
	a := p.appliers
	a.mu.Lock()
	defer a.mu.Unlock()
	a.schedule.remove(&p.part)
	if a.schedule.ready.Len() > 0 {
		a.summon()
	}
	<-a.pausing
}
