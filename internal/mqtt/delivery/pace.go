package delivery

import (
	"sync/atomic"
	"time"

	"github.com/holdfast-mqtt/holdfast/internal/base/clock"
)

const (
	// answerSlack is how much longer than a commit a quick answer may take. It covers what the
	// clock cannot tell apart, and the answer's own wait to be read.
	answerSlack = 2 * time.Millisecond

	// longestSample keeps one stall from outweighing all else.
	longestSample = 250 * time.Millisecond
)

// average is a moving average of the time that something takes. The clock has whole milliseconds,
// but the mean of its readings is finer. It is safe for concurrent use, at the risk of a sample.
type average struct{ micros atomic.Int32 }

func (a *average) get() time.Duration { return time.Duration(a.micros.Load()) * time.Microsecond }

func (a *average) set(d time.Duration) { a.micros.Store(int32(d / time.Microsecond)) }

func (a *average) add(sample time.Duration) {
	old := a.get()
	a.set(old + (sample-old)/8)
}

func sampleOf(from, to clock.Time) time.Duration {
	return min(time.Duration(max(to-from, 0))*time.Millisecond, longestSample)
}

// Pace is how long commits have been taking, as publishers see them. A subscriber that answers
// within that is quick: its publishers lose nothing by waiting for it instead.
type Pace struct {
	commit    average
	sampledAt atomic.Int64
}

// Committed notes a commit that began at some time. One in each millisecond is enough.
func (p *Pace) Committed(began, now clock.Time) {
	if p.sampledAt.Load() != int64(now) {
		p.sampledAt.Store(int64(now))
		p.commit.add(sampleOf(began, now))
	}
}

// tick halves the figure in about a second. Otherwise one stall of the disk could make slow
// subscribers pass for quick for ever, since no commit would be made that could correct it.
func (p *Pace) tick() {
	old := p.commit.get()
	p.commit.set(old - old/64)
}

// allowance returns the longest that a quick answer takes.
func (p *Pace) allowance() time.Duration { return p.commit.get() + answerSlack }
