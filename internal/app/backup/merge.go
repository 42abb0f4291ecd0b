package backup

import (
	"fmt"
	"math"

	"github.com/holdfast-mqtt/holdfast/internal/base/packet"
	"github.com/holdfast-mqtt/holdfast/internal/base/topic"
	"github.com/holdfast-mqtt/holdfast/internal/mqtt/router"
	"github.com/holdfast-mqtt/holdfast/internal/storage/shard"
	"github.com/holdfast-mqtt/holdfast/internal/storage/store"
)

// A merge writes a checkpoint when it has logged or queued this much since the last.
const (
	mergeBytes   = 32 << 20
	mergeEntries = 256 << 10
)

// merge builds a single broker's store from a cluster's images, as a replica would take
// them: each chunk is logged, and its bodies stay there.
type merge struct {
	state shard.Merger
	disk  *store.Disk
	log   store.Log
	end   store.Position
	batch []byte
}

func (r *reader) mergeInto(log store.Log, kv store.KV) error {
	_, err := log.Replay(0, func([]byte, store.Position) error { return fmt.Errorf("%w: the log is not new", store.ErrMalformed) })
	if err != nil {
		return err
	}
	m := &merge{log: log}
	if m.disk, err = store.OpenDisk(new(store.Memory), log, kv, false); err != nil {
		return err
	}
	m.state = shard.NewMerger(m.disk)
	if err := r.eachChunk(m.add); err != nil {
		return err
	}
	m.state.Unseat()
	if err := m.forward(); err != nil {
		return err
	}
	if err := m.commit(shard.Clock{Reading: r.time, AliveUntil: r.time.Now}.Append(r.downtime.Append(nil))); err != nil {
		return err
	}
	return m.checkpoint()
}

func (m *merge) add(c shard.Chunk) error {
	m.batch = append(append(m.batch[:0], store.MovedBatch), c.Bytes...)
	return m.apply(func() error { return m.state.ApplyImage(c.Shard, c.Bytes, m.end) })
}

func (m *merge) commit(records []byte) error {
	m.batch = append(append(m.batch[:0], make([]byte, shard.BatchHeaderLen)...), records...)
	shard.SetBatchHeader(m.batch, m.state.LastBatch()+1)
	return m.apply(func() error { return m.state.Apply(m.batch, m.end) })
}

// apply logs the batch, and then has it take effect.
func (m *merge) apply(effect func() error) (err error) {
	if m.end, err = m.log.Append(m.batch); err == nil {
		err = effect()
	}
	if err != nil || m.end-m.disk.Saved() < mergeBytes && m.disk.Resident() < mergeEntries && m.disk.RetainedBodies().Unwritten() < mergeBytes/2 {
		return err
	}
	return m.checkpoint()
}

func (m *merge) checkpoint() error {
	if err := m.disk.Write(m.state.Checkpoint(m.end)); err != nil {
		return err
	}
	m.state.PageOut()
	return nil
}

// forward queues the messages of each outbox in the shards that had yet to get them.
func (m *merge) forward() error {
	var routes router.Router[shard.ID]
	for part := range shard.Count {
		for _, f := range m.state.Facts(part) {
			if f.Route != nil {
				_, filter, _ := topic.SplitShared(f.Name)
				routes.Add(filter, router.Route[shard.ID]{Subscriber: f.Subscriber, ID: uint64(f.Subscriber), Options: f.Route.Options, SubIDs: f.Route.SubIDs})
			}
		}
	}
	var matches router.Matches[shard.ID]
	for part := range shard.Count {
		items, _, _ := m.state.Outbox(part, 0, math.MaxInt64, nil)
		for _, item := range items {
			if item.Msg == nil { // the end of a seat, and all have ended
				continue
			}
			var r shard.Publish
			item.Msg.View(&r.Body)
			routes.Match(r.Body.Topic, uint64(item.Publisher), &matches)
			for _, route := range matches.Routes {
				qos, retain := min(r.Body.QoS, route.Options.QoS()), r.Body.Retain && route.Options.Has(packet.RetainAsPublished)
				if qos > 0 && !m.state.Seen(route.Subscriber.Shard(), shard.Once{Source: part, Number: item.Number}) {
					r.Targets = append(r.Targets, shard.Target{Queue: route.Subscriber, QoS: qos, Retain: retain, SubIDs: route.SubIDs})
				}
			}
			if err := m.commit(r.Append(nil)); err != nil {
				return err
			}
		}
	}
	return nil
}
