package shard

import (
	"bytes"
	"encoding/binary"
	"fmt"

	"github.com/holdfast-mqtt/holdfast/internal/clock"
	"github.com/holdfast-mqtt/holdfast/internal/store"
)

// Apply changes the state as a batch says, borrowing it. A record about a
// session or group that no longer exists changes nothing. After an error, which
// only a batch that this build did not write can cause, the state is unusable.
func (s *State) Apply(batch []byte) error {
	if len(batch) < BatchHeaderLen {
		return store.ErrMalformed
	}
	if err := checkFormat(uint64(batch[0])); err != nil {
		return err
	}
	switch number := binary.LittleEndian.Uint64(batch[1:]); {
	case number <= s.batch:
		return nil
	case number > s.batch+1:
		return fmt.Errorf("batch %d follows batch %d: those between are missing", number, s.batch)
	}
	s.batch++
	d := store.NewDecoder(batch[BatchHeaderLen:])
	for d.More() {
		s.applyRecord(&d)
	}
	return d.Err()
}

func checkFormat(version uint64) error {
	if version != format {
		return fmt.Errorf("records are in format %d, and this build reads format %d; run the version of Holdfast that wrote them", version, format)
	}
	return nil
}

func (s *State) applyRecord(d *store.Decoder) {
	switch d.Uint() {
	case typePublish:
		if s.publish.decode(d); d.Err() == nil {
			s.enqueue(&s.publish)
		}
		s.publish.Body = store.Body{}
	case typeComplete:
		s.complete(Complete{ID(d.Uint()), Serial(d.Uint()), uint16(d.Uint())})
	case typeRelease:
		s.release(Release{ID(d.Uint()), Serial(d.Uint())})
	case typeInbound:
		s.inbound(Inbound{ID(d.Uint()), uint16(d.Uint()), d.Bool()})
	case typeTake:
		s.take(Take{ID(d.Uint()), ID(d.Uint()), int(d.Uint())})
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
		s.version++
		s.retain(&Retained{Version: s.version, Origin: d.Text(), Msg: decodeMessage(d)})
	case typeSetWill:
		s.setWill(d.Text(), &Will{Delay: uint32(d.Uint()), Due: clock.Never, Msg: decodeMessage(d)})
	case typeScheduleWill:
		s.scheduleWill(ScheduleWill{d.Text(), clock.Time(d.Uint())})
	case typeClearWill:
		s.setWill(d.Text(), nil)
	case typeClock:
		s.time = decodeClock(d)
	default:
		d.Fail()
	}
}

func decodeMessage(d *store.Decoder) *store.Message {
	var body store.Body
	body.Decode(d)
	return store.Copy(&body)
}

func (s *State) enqueue(r *Publish) {
	if len(r.Targets) == 0 {
		return
	}
	msg := s.mem.New(&r.Body, len(r.Targets))
	for i := range r.Targets {
		t := &r.Targets[i]
		e := store.Entry{Msg: msg, QoS: t.QoS, Retain: t.Retain}
		sh := s.byID(t.Queue)
		if session := sh.sessions[t.Queue]; session != nil {
			if len(t.SubIDs) > 0 {
				if !bytes.Equal(t.SubIDs, session.lastSubIDs) {
					session.lastSubIDs = bytes.Clone(t.SubIDs)
				}
				e.SubIDs = session.lastSubIDs
			}
			s.grow(&session.queue, &e)
			sh.mu.Lock()
			session.waiting.Push(e)
			admitted := session.refill()
			sh.mu.Unlock()
			s.touch(session)
			if admitted {
				session.watcher.Wake()
			}
		} else if g := sh.groups[t.Queue]; g != nil {
			s.grow(&g.queue, &e)
			sh.mu.Lock()
			g.waiting.Push(e)
			sh.mu.Unlock()
			s.touch(g)
			g.watcher.Wake()
		} else {
			s.mem.Release(msg)
			s.feed.Discarded(1)
		}
	}
}
