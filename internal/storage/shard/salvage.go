package shard

import (
	"cmp"
	"encoding/binary"
	"slices"

	"github.com/holdfast-mqtt/holdfast/internal/base/deque"
	"github.com/holdfast-mqtt/holdfast/internal/storage/store"
)

// BatchNumber returns the number of a batch of records, or 0 for any other.
func BatchNumber(batch []byte) uint64 {
	if len(batch) < BatchHeaderLen || batch[0] == store.MovedBatch {
		return 0
	}
	return binary.LittleEndian.Uint64(batch[1:])
}

// ApplyAfterGap is [State.Apply] for a batch that comes after some that are lost.
// It returns how many deliveries were for a queue that it does not know.
//
// Serials follow from replay, so past a gap one may name another message than
// it did. The records that retire messages by serial or by depth are therefore
// left out. So are purges, which could take what a lost record had moved out of their
// way. A message may be delivered again, but none is dropped in error.
func (s *State) ApplyAfterGap(batch []byte, end store.Position) (strays int64, err error) {
	number := BatchNumber(batch)
	if number <= s.batch {
		return 0, nil
	}
	if err := s.readFormat(uint64(batch[0])); err != nil {
		return 0, err
	}
	s.batch = number
	d := store.NewDecoder(batch[BatchHeaderLen:])
	for d.More() {
		record := d
		switch d.Uint() {
		case typeRelease:
			_, _ = d.Uint(), d.Uint()
		case typeComplete, typeEvict:
			_, _, _ = d.Uint(), d.Uint(), d.Uint()
		case typePurge, typePurgeDead:
			d.Uint()
		case typeSetAside:
			decodeSetAside(&d)
		case typeSetAsideAt:
			decodeSetAsideAt(&d)
		case typeDetach:
			r := decodeDetach(&d)
			r.Unsent = AllSent
			s.detach(r)
		case typePublish:
			s.applier.applyPublish(&d, end)
			s.applier.settle()
			for _, t := range s.applier.publish.Targets {
				if s.queue(t.Queue) == nil {
					strays++
				}
			}
		default:
			d = record
			s.applier.applyRecord(&d, end)
		}
	}
	return strays, cmp.Or(s.disk.Err(), d.Err())
}

// ForgetInbound forgets the QoS 2 packet ids that await PUBREL. If the record of
// a PUBREL is lost, the next message with its id would pass for a duplicate.
func (s *State) ForgetInbound() {
	for _, q := range s.allQueues() {
		if session := s.session(q.id); session != nil && len(session.inbound) > 0 {
			session.inbound = nil
			s.touch(session)
		}
	}
}

func (s *State) allQueues() []*Queue {
	var queues []*Queue
	for i := range Count {
		queues = s.Queues(i, queues)
	}
	slices.SortFunc(queues, func(a, b *Queue) int { return cmp.Compare(a.name, b.name) })
	return queues
}

// Audit has every queue checked, in order of name, and calls lost for each that
// has lost messages. Like Salvage, it is for a state that no broker serves.
func (s *State) Audit(a *store.Audit, lost func(q *Queue, messages int64)) {
	for _, q := range s.allQueues() {
		var n int64
		for _, f := range q.fifos {
			n += a.Queue(f.paged, f.gapPositions())
		}
		if session := s.session(q.id); session != nil {
			for i := range session.window.Len() {
				// A client that has sent PUBREC has the message.
				if d := session.window.At(i); a.InFlight(&d.Entry) && !d.Released {
					n++
				}
			}
		}
		if n > 0 {
			lost(q, n)
		}
	}
}

// AuditRetained has every retained message checked, and returns the topics of those that are lost.
func (s *State) AuditRetained(a *store.Audit) (lost []string) {
	var messages []*store.Retained
	for i := range s.shards {
		messages = slices.AppendSeq(messages, s.shards[i].retained.all)
	}
	return a.Retained(messages, func(topic string) []byte { return namedKey(keyRetained, topic) })
}

// Salvage saves every queue without the messages that are lost. The state is
// then spent.
func (s *State) Salvage(to *store.Salvage) {
	for _, q := range s.allQueues() {
		for _, f := range q.fifos {
			to.Sift(f.paged, f.gapPositions())
			f.gaps = nil
		}
		if session := s.session(q.id); session != nil {
			var kept deque.Deque[Delivery]
			for i := range session.window.Len() {
				// One that is released still owes its PUBREL, which needs no body.
				if d := session.window.At(i); to.Keep(&d.Entry) || d.Released {
					kept.PushBack(*d)
				}
			}
			session.window = kept
		}
		to.Save(s.queue(q.id).save)
	}
}
