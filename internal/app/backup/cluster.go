package backup

import (
	"context"
	"io"

	"github.com/holdfast-mqtt/holdfast/internal/base/clock"
	"github.com/holdfast-mqtt/holdfast/internal/storage/shard"
	"github.com/holdfast-mqtt/holdfast/internal/storage/store"
)

// Cut yields the images of all of a cluster's shards, as of one moment. It calls begin
// once, and then chunk for each.
type Cut func(ctx context.Context, begin func(shard.Share) error, chunk func(shard.Chunk) error) error

// WriteCluster is [Write] for a cluster. It first tells size about how large the backup
// will be.
func WriteCluster(ctx context.Context, to io.Writer, size func(int64), cut Cut) error {
	w := newWriter(ctx, to, versionCluster)
	err := cut(ctx, func(all shard.Share) error {
		size(all.Bytes)
		fields := store.AppendUint(nil, uint64(all.Time.Now), uint64(all.Time.Wall))
		if !all.Downtime.Equal(&clock.Downtime{}) {
			fields = shard.Downtime{Downtime: all.Downtime}.AppendFields(fields)
		}
		return w.record(kindTime, fields, nil)
	}, func(c shard.Chunk) error {
		w.Bodies += int64(c.Bodies)
		w.fields = store.AppendUint(w.fields[:0], uint64(c.Shard), store.Bit(c.Last), uint64(c.Bodies))
		return w.record(kindChunk, w.fields, c.Bytes)
	})
	if err != nil {
		return err
	}
	return w.finish()
}

// eachChunk lends visit the chunks, and returns nil only if every shard's are whole and the
// end vouches for them.
func (r *reader) eachChunk(visit func(shard.Chunk) error) error {
	var whole [shard.Count]bool
	for left := shard.Count; ; {
		kind, payload, err := r.next()
		if err != nil {
			return err
		}
		if kind == kindEnd && left == 0 {
			return r.finish(payload)
		}
		d := store.NewDecoder(payload)
		part, last, bodies := d.Uint(), d.Bool(), d.Uint()
		if kind != kindChunk || d.Err() != nil || part >= shard.Count || whole[part] || bodies > uint64(d.Len()) {
			return r.damaged("is malformed, or out of place")
		}
		if r.Bodies += int64(bodies); last {
			whole[part], left = true, left-1
		}
		if err := visit(shard.Chunk{Shard: int(part), Last: last, Bodies: int(bodies), Bytes: d.Rest()}); err != nil {
			return err
		}
	}
}
