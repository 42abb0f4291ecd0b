package proposal

import (
	"github.com/holdfast-mqtt/holdfast/internal/base/config"
	"github.com/holdfast-mqtt/holdfast/internal/cluster/clusterpb"
	"github.com/holdfast-mqtt/holdfast/internal/cluster/layout"
	"github.com/holdfast-mqtt/holdfast/internal/cluster/view"
	"github.com/holdfast-mqtt/holdfast/internal/storage/shard"
	"github.com/holdfast-mqtt/holdfast/internal/storage/store"
)

// Intake puts the batches of all nodes in the logs of the shards that this one leads, and answers
// for them once they are applied.
type Intake struct {
	opts  *Options
	local *Streams
	// appended is, for each shard and slot, the last batch that it has put in the log in this term.
	appended [shard.Count][config.MaxNodes]shard.Origin
	checked  shard.Publish // reused, for its targets
}

// NewTerm follows a change of a shard's term or leader.
func (in *Intake) NewTerm(group int) { in.appended[group] = [config.MaxNodes]shard.Origin{} }

// OnBatch takes an item of [transport.KindBatch].
func (in *Intake) OnBatch(from *view.Peer, item []byte) error {
	d := store.NewDecoder(item)
	group := d.Uint()
	entry := d.Rest()
	origin, err := shard.OriginOf(entry)
	if err != nil || group >= shard.Count {
		return store.ErrMalformed
	}
	if in.lacks(from, int(group), origin) {
		in.append(int(group), origin, entry)
	}
	return nil
}

// OnQuery says whether a batch must be sent again.
func (in *Intake) OnQuery(from *view.Peer, id *clusterpb.BatchID) error {
	if id.Shard >= shard.Count {
		return store.ErrMalformed
	}
	if in.lacks(from, int(id.Shard), shard.Origin{Slot: id.Slot, Epoch: id.Epoch, Number: id.Number}) {
		from.SendInLane(&clusterpb.Control{BatchMissing: id})
	}
	return nil
}

// lacks reports whether this node leads a shard, and would put a batch in its log. It answers
// for one that has been applied.
func (in *Intake) lacks(from *view.Peer, group int, batch shard.Origin) bool {
	v := in.opts.View
	status, m := v.Groups.Status(group), in.senderOf(batch)
	if !status.Leading || v.Groups.Stuck() || in.opts.Halted(group) || m == nil || m.Epoch != batch.Epoch {
		return false
	}
	if last := in.opts.State.LastFrom(group, batch.Slot); covers(last, batch) {
		if status.LeaderReady { // or it may lack its copies
			in.answer(from, group, last)
		}
		return false
	}
	return !covers(in.appended[group][m.Slot], batch)
}

// covers reports whether a batch is the same as another, or an earlier one of the same epoch.
func covers(last, batch shard.Origin) bool {
	return last.Epoch == batch.Epoch && last.Number >= batch.Number
}

func (in *Intake) senderOf(batch shard.Origin) *layout.Member {
	if batch.Slot >= config.MaxNodes {
		return nil
	}
	return in.opts.View.Layout.InSlot(int(batch.Slot))
}

func (in *Intake) append(group int, batch shard.Origin, entry []byte) {
	if err := shard.CheckEntry(entry, &in.checked); err != nil && batch.Version <= in.opts.View.Self.Settings.Version {
		in.opts.Logger.Warn("a batch is not proposed, since it cannot be read", "group", group, "slot", batch.Slot)
		return
	}
	if in.opts.Append(group, entry) {
		in.appended[group][batch.Slot] = batch
	}
}

// Applied follows each batch that a shard is given. last is the last that it has taken from
// the same sender.
func (in *Intake) Applied(group int, batch, last shard.Origin) {
	v, m := in.opts.View, in.senderOf(batch)
	if m == nil || !v.Groups.Status(group).Leading {
		return
	}
	if last.Number < batch.Number { // one before it was lost, and both will come again
		in.appended[group][m.Slot] = shard.Origin{}
	} else if p := v.Peers.ByID(m.ID); p != nil {
		in.answer(p, group, last)
	}
}

func (in *Intake) answer(to *view.Peer, group int, last shard.Origin) {
	applied := &clusterpb.BatchApplied{Shard: uint32(group), Epoch: last.Epoch, Number: last.Number, Seq: in.opts.State.Seq(group)}
	if in.opts.View.IsSelf(to) {
		in.local.OnApplied(applied, 0)
	} else {
		to.SendInLane(&clusterpb.Control{BatchApplied: applied})
	}
}
