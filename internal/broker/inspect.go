package broker

import (
	"slices"

	"github.com/holdfast-mqtt/holdfast/internal/admin"
	"github.com/holdfast-mqtt/holdfast/internal/inspect"
	"github.com/holdfast-mqtt/holdfast/internal/session"
)

// Token implements [admin.Broker].
func (b *Broker) Token() string { return b.token }

// Running implements [admin.Broker].
func (b *Broker) Running() bool { return b.ready.Load() }

// Unready implements [admin.Broker].
func (b *Broker) Unready() string {
	if err := b.storageFailure(); err != nil {
		return err.Error()
	}
	if b.member == nil || b.member.node.Ready() {
		return ""
	}
	return b.member.node.Problem()
}

// PortsClosed implements [admin.Broker].
func (b *Broker) PortsClosed() string {
	if b.member == nil || b.member.shedder.Load() == nil {
		return ""
	}
	return b.member.shedder.Load().whyClosed()
}

// Cluster implements [admin.Broker].
func (b *Broker) Cluster() *inspect.Cluster {
	if b.member == nil {
		return nil
	}
	c, _ := b.member.node.Status()
	c.Problems = append(slices.Clip(c.Problems), b.member.mesh.Refusals()...) // never nil, which JSON would call null
	return &c
}

// BacklogAge implements [admin.Broker].
func (b *Broker) BacklogAge() session.BacklogAge { return b.hub.BacklogAge() }

// Status implements [admin.Broker].
func (b *Broker) Status() admin.Status {
	s := admin.Status{Stats: b.hub.Stats(), MemoryLimit: b.mem.Limit, Bridges: b.bridgeSet.Status()}
	if b.member != nil {
		c, stats := b.member.node.Status()
		s.AcceptingWrites, s.Faults = c.Ready, c.FaultsOf(c.Node)
		s.Cluster = &admin.ClusterStatus{Stats: stats, Members: len(c.Members), Healthy: c.Healthy, Peers: b.member.mesh.Stats()}
	} else {
		s.AcceptingWrites = !b.hub.Pipeline.Stopped()
	}
	if b.local != nil {
		free, _ := b.local.Room()
		s.AcceptingWrites = s.AcceptingWrites && b.local.Err() == nil && free > 0
		s.LoggedBytes, s.Checkpoints = b.local.Logged(), b.local.Checkpoints()
		s.StoreBytes, s.StoreCapacity = b.local.Usage()
	}
	if b.core.Mender != nil {
		report := b.core.Mender.Report()
		s.Scrub = &report.Scrub
		if b.member == nil {
			for _, f := range report.Faults {
				f.Node = "the broker"
				s.Faults = append(s.Faults, f)
			}
		}
	}
	if s.Redis = b.redisStatus(); s.Redis != nil && !s.Redis.Available {
		s.AcceptingWrites = false
	}
	if buffer := b.mem.Buffer; buffer != nil {
		s.BufferBytes, s.BufferCapacity = buffer.Used(), buffer.Capacity()
	}
	return s
}
