package commit

import (
	"github.com/holdfast-mqtt/holdfast/internal/base/deque"
	"github.com/holdfast-mqtt/holdfast/internal/storage/shard"
)

// schedule orders parts. Each waits in line in all of its lanes, and is ready once it is first in
// all of them. They join the lines in the order of the log, so the oldest is always ready or taken.
type schedule struct {
	lines      [shard.LaneCount]deque.Deque[*part]
	ready      deque.Deque[*part]
	readyBytes int
	parts      int // that are in line
}

func (s *schedule) add(p *part) {
	s.parts++
	for lane := range p.lanes.Each {
		if s.lines[lane].Len() > 0 {
			p.behind++
		}
		s.lines[lane].PushBack(p)
	}
	if p.behind == 0 {
		s.admit(p)
	}
}

func (s *schedule) admit(p *part) {
	if p.paused != nil {
		close(p.paused)
		return
	}
	s.ready.PushBack(p)
	s.readyBytes += p.size()
}

// take returns a part that is ready, which must exist.
func (s *schedule) take() *part {
	p := s.ready.PopFront()
	s.readyBytes -= p.size()
	return p
}

// remove ends a part that had its lanes.
func (s *schedule) remove(p *part) {
	s.parts--
	for lane := range p.lanes.Each {
		line := &s.lines[lane]
		line.PopFront()
		if line.Len() == 0 {
			continue
		}
		next := *line.At(0)
		next.behind--
		if next.behind == 0 {
			s.admit(next)
		}
	}
}
