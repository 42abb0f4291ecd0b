package transport

import (
	"time"

	"github.com/holdfast-mqtt/holdfast/internal/base/guard"
)

// Pace keeps steps short. A lease is renewed in five hops between nodes, and each waits for the
// step that is under way. So a step reads, sends and proposes only so many bytes, or one large
// thing, and the one after a full step does only what is urgent.
type Pace struct {
	left   int           // bytes, in this step
	given  bool          // it began with some
	fullAt time.Duration // when the last one that used them up was over
	// reserved says that a large batch of the node's own has the next step's bytes to itself.
	reserved bool
}

// Spend counts some bytes against the step.
func (p *Pace) Spend(bytes int) { p.left -= bytes }

// Spent reports whether the step should take on no more data.
func (p *Pace) Spent() bool { return p.left <= 0 && guard.Lanes.On() }

// Reserve keeps other nodes' data out of the next step.
func (p *Pace) Reserve() { p.reserved = true }

// wasFull reports whether the last step used up its bytes.
func (p *Pace) wasFull() bool { return p.given && p.Spent() }

// begin gives a step its bytes, and returns how many may go to other nodes' data. A step gets
// none until a rest has passed since the last that was full.
func (p *Pace) begin(now time.Duration, bytes int, rest time.Duration) (share int) {
	wasFull := p.wasFull()
	if wasFull {
		p.fullAt = now
	}
	resting := p.fullAt != 0 && now-p.fullAt < rest
	p.given = !wasFull && !resting
	p.left = 0
	if !p.given {
		return 0
	}
	p.left = bytes
	if p.reserved {
		p.reserved = false
		return 0
	}
	return p.left
}
