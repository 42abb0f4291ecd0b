package transport

import (
	"sync"

	"github.com/holdfast-mqtt/holdfast/internal/base/deque"
	"github.com/holdfast-mqtt/holdfast/internal/storage/store"
)

// The most bytes of frames that wait for a step. More are dropped. Those who send in a lane
// wait for room long before that.
const (
	maxUrgentInbox = 64 << 20
	maxLaneInbox   = 8 * maxUrgentInbox
)

// Incoming is a frame that has yet to be read.
type Incoming struct {
	From  string // an address
	Bytes []byte
}

// inLane reports whether it starts with a mark.
func (in Incoming) inLane() bool {
	d := store.NewDecoder(in.Bytes)
	decodeHeader(&d)
	return d.Take(byte(KindMark))
}

// inbox is the frames that have come. It is safe for concurrent use.
type inbox struct {
	mu          sync.Mutex
	urgent      []Incoming
	urgentBytes int
	lanes       deque.Deque[Incoming]
	laneBytes   int
}

func (b *inbox) add(in Incoming) {
	b.mu.Lock()
	defer b.mu.Unlock()
	inLane := in.inLane()
	switch {
	case inLane && b.laneBytes < maxLaneInbox:
		b.lanes.PushBack(in)
		b.laneBytes += len(in.Bytes)
	case !inLane && b.urgentBytes < maxUrgentInbox:
		b.urgent = append(b.urgent, in)
		b.urgentBytes += len(in.Bytes)
	}
}

// take returns all frames that are urgent, and then about share bytes of the rest, and how
// many bytes that came to.
func (b *inbox) take(share int) (frames []Incoming, taken int) {
	b.mu.Lock()
	defer b.mu.Unlock()
	frames = b.urgent
	b.urgent = nil
	b.urgentBytes = 0
	for b.lanes.Len() > 0 && taken < share {
		in := b.lanes.PopFront()
		frames = append(frames, in)
		b.laneBytes -= len(in.Bytes)
		taken += len(in.Bytes)
	}
	return frames, taken
}

func (b *inbox) hasData() bool {
	b.mu.Lock()
	defer b.mu.Unlock()
	return b.lanes.Len() > 0
}
