package raftgroup

import (
	"time"

	"go.etcd.io/raft/v3"
	"go.etcd.io/raft/v3/tracker"
)

// Backlog is what a node owes to replicas that are catching up. A batch is an entry of a
// log, or a chunk of a snapshot. Replicas that keep up are owed nothing.
type Backlog struct {
	Queued, Sent int64 // batches that wait, and that are not yet confirmed
	Bytes        int64 // of snapshots that wait, roughly
}

// chunkBytes is about the size of a snapshot's chunk.
const chunkBytes = 256 << 10

// estimate is the size of a group's snapshot, which is too dear to ask for at each tick.
type estimate struct {
	bytes int64
	until time.Duration
}

// Backlog returns what the node owes to the peers that are running.
func (d *Driver) Backlog(now time.Duration) (b Backlog) {
	for _, g := range d.groups {
		if g == nil || g.leader != d.id {
			continue
		}
		g.node.WithProgress(func(id uint64, _ raft.ProgressType, pr tracker.Progress) {
			progress, offered := d.offers.Progress(id, uint64(g.number))
			switch {
			case id == d.id || g.keepsUp(pr) || !d.links.Hears(id):
			case pr.Next > g.base:
				b.Queued += int64(g.last() - min(pr.Next-1, g.last()))
				if pr.State == tracker.StateReplicate {
					b.Sent += int64(pr.Next - 1 - pr.Match)
				}
			case !offered:
				b.await(d.snapshotSize(now, g))
			default:
				b.Sent++
				if !progress.Done {
					b.await(d.snapshotSize(now, g) - progress.Sent)
				}
			}
		})
	}
	return b
}

func (b *Backlog) await(bytes int64) {
	b.Bytes += max(bytes, 0)
	b.Queued += 1 + max(bytes, 0)/chunkBytes
}

func (d *Driver) snapshotSize(now time.Duration, g *group) int64 {
	if now >= g.size.until {
		g.size = estimate{bytes: d.host.SnapshotSize(g.number), until: now + 15*time.Second}
	}
	return g.size.bytes
}
