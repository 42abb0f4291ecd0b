package shard

import (
	"math/bits"

	"github.com/holdfast-mqtt/holdfast/internal/storage/store"
)

// A lane is a part of a single broker's state that one goroutine at a time may change. Each
// shard is one, and there are two more.
const (
	versionLane = Count + iota // the numbering of retained messages
	headerLane                 // the number of the last batch, and the clock

	// LaneCount is the number of lanes.
	LaneCount
)

// Lanes is a set of lanes. Records that share none may be applied in either order, or at once.
type Lanes uint32

// AllLanes is the set of them all.
const AllLanes Lanes = 1<<LaneCount - 1

// Each yields the lanes of the set.
func (l Lanes) Each(yield func(lane int) bool) {
	for ; l != 0; l &= l - 1 {
		if !yield(bits.TrailingZeros32(uint32(l))) {
			return
		}
	}
}

func (id ID) lane() Lanes { return 1 << id.Shard() }

func laneOf(name []byte) Lanes { return 1 << Of(string(name)) }

// Reach is what some records may read or change, as far as they themselves tell.
type Reach struct {
	lanes Lanes
	// members are the shards of the sessions through which they may reach groups.
	members Lanes
	// joiners are the shards of the sessions that join a group, and joined those of the groups.
	joiners, joined Lanes
}

// ReachOf reads that from the records. One that it does not know reaches everything.
func ReachOf(records []byte) Reach {
	var r Reach
	d := store.NewDecoder(records)
	for d.More() {
		r.add(&d)
	}
	if d.Err() != nil {
		r.lanes = AllLanes
	}
	return r
}

// add reads one record.
func (r *Reach) add(d *store.Decoder) {
	switch d.Uint() {
	case typePublish:
		r.addPublishes(d)

	// These keep to one queue.
	case typePurge, typePurgeDead:
		r.addQueue(d, 0)
	case typeRelease, typeSkip, typeBypass, typeRetryAt, typeLimit, typeBar:
		r.addQueue(d, 1)
	case typeComplete, typeInbound, typeEvict, typeExpire:
		r.addQueue(d, 2)
	case typeUnanswered:
		r.addQueue(d, 3)
	case typeRetry:
		r.lanes |= decodeRetry(d).Queue.lane()
	case typeReplayed:
		r.addQueue(d, 1)
		d.Bytes()
		d.Bytes()

	// These may take a session out of its groups, or give back what it borrowed.
	case typeOpen:
		r.addMember(d, 3)
		d.Bytes()
	case typeDetach:
		r.addMember(d, 3)
	case typeEnd:
		r.addMember(d, 0)
	case typeUnsubscribe:
		r.addMember(d, 0)
		d.Bytes()
	case typeSetAside:
		r.addMember(d, 5)
		d.Bytes()
	case typeSetAsideAt:
		r.addMember(d, 2)
	case typePass, typePassOffline:
		r.addMember(d, 1)
		r.addQueue(d, 0)

	case typeTake:
		r.addQueue(d, 0)
		r.addQueue(d, 1)
	case typeSubscribe:
		r.addSubscribe(decodeSubscribe(d))

	// These belong to a client id.
	case typeOwn:
		r.lanes |= laneOf(d.Bytes())
		DecodeUser(d)
	case typeNote:
		r.lanes |= laneOf(d.Bytes())
		skipEvent(d)
	case typeSetWill:
		r.lanes |= laneOf(d.Bytes())
		d.Uint()
		new(store.Body).Decode(d)
	case typeScheduleWill:
		r.lanes |= laneOf(d.Bytes())
		d.Uint()
	case typeClearWill:
		r.lanes |= laneOf(d.Bytes())

	case typeRetain:
		var body store.Body
		d.Bytes()
		body.Decode(d)
		r.lanes |= laneOf(body.Topic) | 1<<versionLane
	case typeUnretain:
		r.lanes |= laneOf(d.Bytes()) | 1<<versionLane
		d.Uint()
	case typeClock:
		decodeClock(d)
		r.lanes |= 1 << headerLane
	case typeDowntime: // which any Expire reads
		DecodeDowntime(d)
		r.lanes = AllLanes
	default:
		d.Fail()
	}
}

// addQueue reads the id of a session or group, and passes some numbers behind it.
func (r *Reach) addQueue(d *store.Decoder, numbers int) Lanes {
	lane := ID(d.Uint()).lane()
	d.SkipUints(numbers)
	r.lanes |= lane
	return lane
}

func (r *Reach) addMember(d *store.Decoder, numbers int) { r.members |= r.addQueue(d, numbers) }

// addPublishes reads a Publish whose type has been read, and those right behind it.
func (r *Reach) addPublishes(d *store.Decoder) {
	for more := true; more; more = d.Take(typePublish) {
		d.SkipBlob()
		for range d.Count() {
			r.lanes |= skipTarget(d).lane()
		}
	}
}

func (r *Reach) addSubscribe(sub Subscribe) {
	r.lanes |= sub.Session.lane()
	if sub.Replay {
		r.lanes |= 1 << versionLane
	}
	if sub.Group != 0 {
		r.lanes |= sub.Group.lane()
		r.joiners |= sub.Session.lane()
		r.joined |= sub.Group.lane()
	}
}

// Planner says which lanes the records of a single broker need. If those that share a lane are
// applied in the order of the log, the state comes out as a replay would make it. The planner
// must be shown them in that order, by one goroutine at a time.
//
// A record about a session does not name the session's groups, and the state cannot be asked for
// them, as it lags behind the log. So the planner remembers in which shards the sessions of
// each shard have ever had groups.
type Planner struct {
	groups [Count]Lanes
	begun  bool
}

// NewPlanner returns one for the batches that follow. Nothing may be applied meanwhile.
func (s *State) NewPlanner() *Planner {
	p := new(Planner)
	for i := range s.shards {
		for _, session := range s.shards[i].sessions {
			p.groups[i] |= session.groupLanes()
		}
	}
	return p
}

// groupLanes returns the lanes of the session's groups, and of any that it has left with a loan.
func (s *Session) groupLanes() (lanes Lanes) {
	for _, g := range s.groups {
		lanes |= g.id.lane()
	}
	for i := range s.window.Len() {
		if d := s.window.At(i); d.Borrowed() {
			lanes |= d.group.lane()
		}
	}
	return lanes
}

// Header returns the lanes of the next batch's [State.Begin]. The first may raise the format,
// which every lane reads.
func (p *Planner) Header() Lanes {
	if p.begun {
		return 1 << headerLane
	}
	p.begun = true
	return AllLanes
}

// Records returns the lanes of the next records.
func (p *Planner) Records(r Reach) Lanes {
	for shard := range r.joiners.Each {
		p.groups[shard] |= r.joined
	}
	lanes := r.lanes
	for shard := range r.members.Each {
		lanes |= p.groups[shard]
	}
	return lanes
}
