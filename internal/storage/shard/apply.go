package shard

import (
	"encoding/binary"
	"fmt"

	"github.com/holdfast-mqtt/holdfast/internal/base/clock"
	"github.com/holdfast-mqtt/holdfast/internal/base/invariant"
	"github.com/holdfast-mqtt/holdfast/internal/storage/store"
)

// Apply changes the state as a batch says, borrowing it. end is where the batch
// ends in the log, if the state has a disk. A record about a session or group
// that no longer exists changes nothing.
//
// An error means that the batch is not one this build wrote, or that a queue
// could not be read. The state is then unusable.
func (s *State) Apply(batch []byte, end store.Position) error {
	if len(batch) > 0 && batch[0] == store.MovedBatch {
		return nil
	}
	if len(batch) > 0 && batch[0] == ReplicatedBatch {
		return ErrReplicated
	}
	isNew, err := s.Begin(batch)
	if !isNew {
		return err
	}
	return s.applier.Apply(batch[BatchHeaderLen:], AllLanes, end)
}

// Begin applies the header of a batch, and reports whether its records are yet to be applied.
func (s *State) Begin(batch []byte) (isNew bool, err error) {
	if len(batch) < BatchHeaderLen {
		return false, store.ErrMalformed
	}
	version := uint64(batch[0])
	if err := s.readFormat(version); err != nil {
		return false, err
	}
	switch number := binary.LittleEndian.Uint64(batch[1:]); {
	case number <= s.batch:
		return false, nil
	case number > s.batch+1:
		return false, fmt.Errorf("batch %d follows batch %d: those between are missing", number, s.batch)
	}
	s.batch++
	if s.entry.version != version { // other lanes may be reading it
		s.entry = entry{version: version}
	}
	return true, nil
}

// Applier reads records, and has a state changed by them. It belongs to one goroutine.
type Applier struct {
	state   *State
	publish Publish // reused, for its targets
	run     arrivals
	memory  store.Tab // of that run
}

// NewApplier returns one that can work beside others, in the lanes that a [Planner] gives it.
func (s *State) NewApplier() *Applier { return &Applier{state: s, memory: s.mem.Tab()} }

// Apply is [State.Apply] for some of a batch's records, which end at a position of the log. The
// caller has their lanes to itself.
func (a *Applier) Apply(records []byte, lanes Lanes, end store.Position) error {
	d := store.NewDecoder(records)
	for d.More() {
		a.applyRecord(&d, end)
	}
	return a.state.outcome(&d, lanes)
}

func (s *State) outcome(d *store.Decoder, lanes Lanes) error {
	if s.disk != nil && s.disk.Err() != nil {
		return s.disk.Err()
	}
	if invariant.Enabled && d.Err() == nil {
		s.checkInvariants(lanes)
	}
	return d.Err()
}

// readFormat checks the format of a batch, a checkpoint or an image that is about to be read.
func (s *State) readFormat(version uint64) error {
	if version < 1 || version > format {
		return fmt.Errorf("records are in format %d, and this build reads formats 1 to %d; run the version of Holdfast that wrote them", version, format)
	}
	s.needFormat(version)
	return nil
}

// needFormat says that the state may now hold what only a format can. Until then it is
// written in an older one, so that a cluster which is half upgraded can still go back.
func (s *State) needFormat(version uint64) {
	if version > s.format { // other lanes may be reading it
		s.format = version
	}
}

// applyRecord applies one. Its type needs a case in [Reach.add] too, or it takes every lane.
func (a *Applier) applyRecord(d *store.Decoder, end store.Position) {
	s := a.state
	switch kind := d.Uint(); kind {
	case typePublish:
		a.applyPublishes(d, end)
	case typeComplete:
		s.complete(Complete{ID(d.Uint()), Serial(d.Uint()), uint16(d.Uint())})
	case typeRelease:
		s.release(Release{ID(d.Uint()), Serial(d.Uint())})
	case typeSkip:
		s.skip(Skip{ID(d.Uint()), Serial(d.Uint())})
	case typeInbound:
		s.inbound(inboundOf(ID(d.Uint()), d.Uint(), d.Bool()))
	case typeTake:
		s.take(Take{ID(d.Uint()), ID(d.Uint()), int(d.Uint())})
	case typePass, typePassOffline:
		s.pass(Pass{From: ID(d.Uint()), Serial: Serial(d.Uint()), To: ID(d.Uint()), Offline: kind == typePassOffline})
	case typeOwn:
		s.own(Own{d.Text(), DecodeUser(d)})
	case typeNote:
		if r := (Note{d.Text(), decodeEvent(d)}); d.Err() == nil {
			s.note(r)
		}
	case typeOpen:
		if r := decodeOpen(d); d.Err() == nil && s.group(r.Session) == nil {
			s.open(r)
		}
	case typeDetach:
		s.detach(decodeDetach(d))
	case typeEnd:
		s.end(ID(d.Uint()))
	case typeSubscribe:
		if r := decodeSubscribe(d); d.Err() == nil && s.mayFound(r.Group, r.Filter) {
			s.subscribe(r)
		}
	case typeUnsubscribe:
		s.unsubscribe(Unsubscribe{ID(d.Uint()), d.Text()})
	case typeReplayed:
		s.replayed(Replayed{ID(d.Uint()), d.Bool(), d.Text(), d.Text()})
	case typeRetain:
		s.retain(s.nextVersion(), d)
	case typeSetWill:
		s.setWill(d.Text(), &Will{Delay: uint32(d.Uint()), Due: clock.Never, Msg: decodeMessage(d)})
	case typeScheduleWill:
		s.scheduleWill(ScheduleWill{d.Text(), clock.Time(d.Uint())})
	case typeClearWill:
		s.setWill(d.Text(), nil)
	case typeClock:
		s.time = decodeClock(d)
	case typeDowntime:
		*s.downtimeInForce() = DecodeDowntime(d)
	case typeEvict:
		s.evict(Evict{ID(d.Uint()), store.Depth{Messages: int64(d.Uint()), Bytes: int64(d.Uint())}})
	case typeExpire:
		s.expire(Expire{ID(d.Uint()), clock.Time(d.Uint()), clock.Time(d.Uint())})
	case typePurge:
		s.purge(ID(d.Uint()))
	case typeUnretain:
		s.unretain(Unretain{d.Text(), d.Uint()})
	case typeUnanswered, typeBypass, typeSetAside, typeSetAsideAt, typeRetry, typeRetryAt, typePurgeDead:
		s.applyDead(kind, d)
	case typeLimit, typeBar:
		s.applyGate(kind, d)
	default:
		if s.replicated() {
			s.applyReplicated(kind, d)
		} else {
			d.Fail()
		}
	}
}

func decodeMessage(d *store.Decoder) *store.Message {
	var body store.Body
	body.Decode(d)
	return store.Copy(&body)
}
