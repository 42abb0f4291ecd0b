package layout

import (
	"cmp"
	"slices"

	"github.com/holdfast-mqtt/holdfast/internal/base/config"
	"github.com/holdfast-mqtt/holdfast/internal/storage/shard"
)

// Plan returns where the shards should be, as few moves as it can find from where they
// are. Each has 2R − 1 voters, or every member that is not leaving. In order, it prefers
// members that are active, zones that the shard is not in, and an even spread.
//
// A member is given nothing new unless takes says so. Planning again changes nothing.
func (s *State) Plan(takes func(*Member) bool) Placement {
	p := planner{State: s, takes: takes}
	for group, slots := range s.Placement {
		p.next[group] = slices.Clone(slots)
		for _, slot := range slots {
			p.replicas[slot]++
		}
	}
	for _, m := range s.Members {
		if m.Desired != Leaving {
			p.size = min(p.size+1, 2*s.ReplicaCount-1)
		}
	}
	p.size = max(p.size, 1)
	for p.busy = shard.Count; p.busy > 0; p.busy = p.nextBusiest() {
		p.repeat(p.moveReplica)
	}
	for _, slots := range p.next {
		p.leads[slots[0]]++
	}
	p.repeat(p.moveLead)
	p.repeat(p.moveSuccessor)
	return p.next
}

type planner struct {
	*State
	takes func(*Member) bool
	size  int // of a group
	busy  int // only a member with so many gives one up to even things out; the busiest go first
	next  Placement

	replicas, leads [config.MaxNodes]int // by slot
}

// nextBusiest returns the most replicas that a member has, short of busy.
func (p *planner) nextBusiest() (most int) {
	for _, n := range p.replicas {
		if n < p.busy {
			most = max(most, n)
		}
	}
	return most
}

// repeat gives each shard a step in turn, until none takes it. Every step lowers a cost.
func (p *planner) repeat(step func(group int) bool) {
	for moved := true; moved; {
		moved = false
		for group := range p.next {
			moved = step(group) || moved
		}
	}
}

// reluctance ranks members by how little they should hold.
func (m *Member) reluctance() int {
	switch {
	case m.Desired == Leaving:
		return 3
	case m.Absent:
		return 2
	case m.Desired == Drained:
		return 1
	}
	return 0
}

// cost is that of a member's replica of a shard, beside some others.
type cost struct{ reluctance, sameZone, load int }

func (a cost) compare(b cost) int {
	return cmp.Or(a.reluctance-b.reluctance, a.sameZone-b.sameZone, a.load-b.load)
}

func (p *planner) costOf(m *Member, beside []int) cost {
	c := cost{reluctance: m.reluctance(), load: p.replicas[m.Slot]}
	for _, slot := range beside {
		if m.Zone != "" && p.InSlot(slot).Zone == m.Zone {
			c.sameZone++
		}
	}
	return c
}

// cheapest returns the member that is best added to some, or nil. Among equals the choice
// turns with the shard, so that each node shares its shards with several others.
func (p *planner) cheapest(group int, beside []int) (best *Member) {
	for i := range p.Members {
		m := &p.Members[(i+group+len(beside)*(group/len(p.Members)))%len(p.Members)]
		if m.Desired != Leaving && p.takes(m) && !slices.Contains(beside, m.Slot) &&
			(best == nil || p.costOf(m, beside).compare(p.costOf(best, beside)) < 0) {
			best = m
		}
	}
	return best
}

// moveReplica adds, drops or exchanges one of a shard's.
func (p *planner) moveReplica(group int) bool {
	slots := p.next[group]
	if len(slots) < p.size {
		if m := p.cheapest(group, slots); m != nil {
			p.next[group] = append(slots, m.Slot)
			p.replicas[m.Slot]++
			return true
		}
	}
	without := func(slot int) []int {
		return slices.DeleteFunc(slices.Clone(slots), func(s int) bool { return s == slot })
	}
	held := func(slot int) cost {
		c := p.costOf(p.InSlot(slot), without(slot))
		c.load--
		return c
	}
	dearest := slices.Clone(slots)
	slices.Reverse(dearest) // of equals, the leader goes last
	slices.SortStableFunc(dearest, func(a, b int) int { return held(b).compare(held(a)) })
	for _, slot := range dearest {
		rest := without(slot)
		if len(slots) <= p.size {
			m := p.cheapest(group, rest)
			if m == nil || m.Slot == slot {
				continue
			}
			now, then := held(slot), p.costOf(m, rest)
			if p.replicas[slot] < p.busy {
				now.load, then.load = 0, 0
			}
			if then.compare(now) >= 0 {
				continue
			}
			rest = slices.Insert(rest, slices.Index(slots, slot), m.Slot)
			p.replicas[m.Slot]++
		}
		p.next[group] = rest
		p.replicas[slot]--
		return true
	}
	return false
}

// moveLead puts first the voter of a shard that leads least, if that evens things out, at
// once or by letting that one pass another shard on.
func (p *planner) moveLead(group int) bool {
	from := p.InSlot(p.next[group][0])
	for _, slot := range p.next[group][1:] {
		to := p.InSlot(slot)
		if order := to.reluctance() - from.reluctance(); order < 0 || order == 0 && p.leads[slot] < p.leads[from.Slot]-1 {
			p.lead(group, slot)
			return true
		}
	}
	for _, via := range p.next[group][1:] {
		for other, slots := range p.next {
			for _, slot := range slots[1:] {
				if slots[0] == via && p.leads[slot] < p.leads[from.Slot]-1 &&
					p.InSlot(via).reluctance() == from.reluctance() && p.InSlot(slot).reluctance() == from.reluctance() {
					p.lead(other, slot)
					p.lead(group, via)
					return true
				}
			}
		}
	}
	return false
}

func (p *planner) lead(group, slot int) {
	slots := p.next[group]
	at := slices.Index(slots, slot)
	p.leads[slots[0]]--
	p.leads[slot]++
	slots[0], slots[at] = slots[at], slots[0]
}

// moveSuccessor puts second the voter of a shard that would inherit least from its leader, so
// that a dead node's shards go to several.
func (p *planner) moveSuccessor(group int) bool {
	slots := p.next[group]
	var inherits [config.MaxNodes]int
	for _, other := range p.next {
		if len(other) > 1 && other[0] == slots[0] {
			inherits[other[1]]++
		}
	}
	for at := 2; at < len(slots); at++ {
		if inherits[slots[at]] < inherits[slots[1]]-1 {
			slots[1], slots[at] = slots[at], slots[1]
			return true
		}
	}
	return false
}
