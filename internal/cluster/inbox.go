package cluster

import (
	"github.com/holdfast-mqtt/holdfast/internal/deque"
	"github.com/holdfast-mqtt/holdfast/internal/store"
)

// The most bytes of frames that wait for a step. More are dropped. Those who send in a lane
// wait for room long before that.
const (
	maxInbox     = 64 << 20
	maxLaneInbox = 8 * maxInbox
)

type frame struct {
	from  string
	bytes []byte
}

// inLane reports whether a frame starts with a mark.
func (f frame) inLane() bool {
	d := store.NewDecoder(f.bytes)
	d.Uint()
	d.Uint()
	d.Uint()
	return d.Take(itemMark)
}

// inbox is the frames that have come. A step takes all that are urgent, and then a share of
// the rest. The node's lock guards it.
type inbox struct {
	urgent      []frame
	urgentBytes int
	lanes       deque.Deque[frame]
	laneBytes   int
}

func (in *inbox) add(f frame) {
	switch inLane := f.inLane(); {
	case inLane && in.laneBytes < maxLaneInbox:
		in.lanes.PushBack(f)
		in.laneBytes += len(f.bytes)
	case !inLane && in.urgentBytes < maxInbox:
		in.urgent = append(in.urgent, f)
		in.urgentBytes += len(f.bytes)
	}
}

// take returns the frames for a step, with about share bytes of the lanes', and how many
// that came to.
func (in *inbox) take(share int) (frames []frame, taken int) {
	frames = in.urgent
	in.urgent, in.urgentBytes = nil, 0
	for in.lanes.Len() > 0 && taken < share {
		f := in.lanes.PopFront()
		frames = append(frames, f)
		in.laneBytes -= len(f.bytes)
		taken += len(f.bytes)
	}
	return frames, taken
}
