package survey

import (
	"context"
	"errors"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/holdfast-mqtt/holdfast/internal/base/inspect"
	"github.com/holdfast-mqtt/holdfast/internal/storage/shard"
)

// Export gives two chunks for each shard, whose bytes say how long it was asked to hold.
func (n *node) Export(ctx context.Context, hold time.Duration, to shard.Copier) error {
	if err := n.before(ctx, "Export"); err != nil {
		return err
	}
	to.Held(shard.Share{Shards: n.shards, Bytes: 1})
	to.Confirmed()
	for _, last := range []bool{false, true} {
		for _, part := range n.shards {
			if err := errors.Join(n.before(ctx, "Copy"), to.Copy(shard.Chunk{Shard: part, Last: last, Bytes: []byte(hold.String())})); err != nil {
				return err
			}
		}
	}
	return nil
}

func TestExportAll(t *testing.T) {
	lags := func(by time.Duration, in string) func(context.Context, string) error {
		return func(_ context.Context, method string) error {
			if method == in {
				time.Sleep(by)
			}
			return nil
		}
	}
	for name, tc := range map[string]struct {
		prepare  func(b *node)
		hold     time.Duration
		complain string
	}{
		"at once":           {prepare: func(*node) {}, hold: holds.First},
		"a node is late":    {prepare: func(b *node) { b.before = lags(2*holds.First, "Export") }, hold: 4 * holds.First},
		"a node is slow":    {prepare: func(b *node) { b.before = lags(time.Second, "Copy") }, hold: holds.First},
		"always too late":   {prepare: func(b *node) { b.before = lags(holds.Longest, "Export") }, complain: `node "b" took over 900ms`},
		"a shard has none":  {prepare: func(b *node) { b.shards = b.shards[1:] }, complain: "not every shard has one leader"},
		"a shard has two":   {prepare: func(b *node) { b.shards = append(b.shards, 0) }, complain: "not every shard has one leader"},
		"a node fails late": {prepare: func(b *node) { b.before = failing("Copy") }, complain: `node "b": it has moved`},
	} {
		t.Run(name, func(t *testing.T) {
			onCluster(t, func(t *testing.T, c *cluster) {
				for part := range shard.Count {
					n := c.nodes[names[part%len(names)]]
					n.shards = append(n.shards, part)
				}
				tc.prepare(c.nodes["b"])
				var chunks []shard.Chunk
				err := c.ExportAll(t.Context(), func(shard.Share) error { return nil }, func(c shard.Chunk) error {
					chunks = append(chunks, c)
					return nil
				})
				if tc.complain != "" {
					if !errors.Is(err, inspect.ErrUnavailable) || !strings.Contains(err.Error(), tc.complain) {
						t.Errorf("got %v, want %q", err, tc.complain)
					}
				} else if err != nil || len(chunks) != 2*shard.Count || slices.ContainsFunc(chunks, func(c shard.Chunk) bool { return string(c.Bytes) != tc.hold.String() }) {
					t.Errorf("got %+v: %v", chunks, err)
				}
			})
		})
	}
}

func failing(in string) func(context.Context, string) error {
	return func(_ context.Context, method string) error {
		if method == in {
			return &failure{"unavailable", "it has moved"}
		}
		return nil
	}
}
