package cluster

import "time"

// pace keeps steps short. A lease is renewed in five hops between nodes, and each waits for the
// step that is under way. So a step reads, sends and proposes only so many bytes, or one large
// thing, and the one after a full step does only what is urgent.
type pace struct {
	left   int           // bytes, in this step
	given  bool          // it began with some
	fullAt time.Duration // when the last one that used them up was over

	// A large batch of the node's own has found none left, and so has the next step's to itself.
	batchWaits bool
}

// beginPace returns the bytes that the step may give to other nodes' data.
func (n *Node) beginPace() (share int) {
	p := &n.pace
	wasFull := p.given && p.left <= 0 && n.hasLanes()
	if wasFull {
		p.fullAt = n.now
	}
	// If the hops have been slow all the same, it rests until its lease is renewed.
	rests := n.serving && p.fullAt != 0 && n.now-p.fullAt < n.opts.Lease/4 && n.leasedUntil-n.now < n.opts.Lease/2
	p.given, p.left = !wasFull && !rests, 0
	if wasFull {
		n.opts.Wake()
	}
	if !p.given {
		return 0
	}
	p.left = n.opts.Bounds.Step
	if p.batchWaits {
		p.batchWaits = false
		return 0
	}
	return p.left
}

func (p *pace) spend(bytes int) { p.left -= bytes }

func (p *pace) spent() bool { return p.left <= 0 }

// takeInbox starts a step. What is parked goes first, as that gives memory back.
func (n *Node) takeInbox() []frame {
	share := n.beginPace()
	if share > 0 && n.takesPart() {
		n.unpark()
		share = n.pace.left
	}
	n.mu.Lock()
	defer n.mu.Unlock()
	frames, bytes := n.inbox.take(share)
	n.pace.spend(bytes)
	return frames
}

// endPace asks for another step if this one has left something that it could have done.
func (n *Node) endPace() {
	if !n.pace.given {
		return // it has asked already, or rests
	}
	n.mu.Lock()
	more := n.inbox.lanes.Len() > 0 || n.pace.spent()
	n.mu.Unlock()
	for _, c := range n.all {
		more = more || c.lane.waiting.Len() > 0 && !n.laneFull(c) && n.takesPart()
	}
	if more {
		n.opts.Wake()
	}
}

// hugeBatch is more than small messages make of one. A checkpoint saves each entry that is not
// applied yet, which for these takes several times their memory, and writes them three times.
const hugeBatch = 1 << 20

// Burdened implements [commit.Burdened].
func (n *Node) Burdened() bool { return n.raft.Awaits(hugeBatch) }

// awaitsCheckpoint reports whether a batch must leave some node a lull for its checkpoint.
func (n *Node) awaitsCheckpoint(b *parcel) bool {
	return b.size() >= hugeBatch && n.storage != nil && n.Behind()
}
