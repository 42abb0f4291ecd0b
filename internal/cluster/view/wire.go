package view

import (
	"strings"
	"time"

	"github.com/holdfast-mqtt/holdfast/internal/base/clock"
	"github.com/holdfast-mqtt/holdfast/internal/base/inspect"
	"github.com/holdfast-mqtt/holdfast/internal/cluster/clusterpb"
	"github.com/holdfast-mqtt/holdfast/internal/cluster/layout"
	"github.com/holdfast-mqtt/holdfast/internal/cluster/transport"
	"github.com/holdfast-mqtt/holdfast/internal/storage/shard"
	"github.com/holdfast-mqtt/holdfast/internal/storage/store"
)

// The bounds of what a node says of itself.
const (
	maxFaults    = 32
	maxFaultText = 512
	maxWriters   = 1 << 10
	maxStrangers = 1 << 10
)

// Proto returns the heartbeat as it is sent.
func (h *Heartbeat) Proto() *clusterpb.Heartbeat {
	m := &clusterpb.Heartbeat{
		Nonce:       h.Nonce,
		SentNanos:   int64(h.Sent),
		Epoch:       h.Epoch,
		GaveUp:      h.GaveUp,
		AsksToJoin:  h.AsksToJoin,
		Joins:       h.Joins,
		Settings:    settingsProto(h.Settings),
		LastEpoch:   h.LastEpoch,
		Generation:  h.Generation,
		Replanning:  h.Replanning,
		Serving:     h.Serving,
		Stopping:    h.Stopping,
		WantsTicket: h.WantsTicket,
		OwedBytes:   h.OwedBytes,
		Surplus:     uint64(h.Surplus),
		Whole:       h.Whole,
		Replicas:    make([]*clusterpb.Replica, layout.Groups),
		Facts:       h.Facts.Proto(),
		Health:      h.Health.proto(),
		Clocks:      h.Clocks.proto(),
		Faults:      FaultsProto(h.Faults),
	}
	for group := range h.Replicas {
		m.Replicas[group] = h.Replicas[group].proto()
	}
	return m
}

// ReadHeartbeat returns [store.ErrMalformed] for one that no node could have sent.
func ReadHeartbeat(m *clusterpb.Heartbeat) (Heartbeat, error) {
	facts, err := ReadVector(m.Facts)
	h := Heartbeat{
		Nonce:       m.Nonce,
		Sent:        time.Duration(m.SentNanos),
		Epoch:       m.Epoch,
		GaveUp:      m.GaveUp,
		AsksToJoin:  m.AsksToJoin,
		Joins:       m.Joins,
		Settings:    readSettings(m.Settings),
		LastEpoch:   m.LastEpoch,
		Generation:  m.Generation,
		Replanning:  m.Replanning,
		Serving:     m.Serving,
		Stopping:    m.Stopping,
		WantsTicket: m.WantsTicket,
		OwedBytes:   m.OwedBytes,
		Surplus:     Shards(m.Surplus),
		Whole:       m.Whole,
		Facts:       facts,
		Health:      readHealth(m.Health),
		Clocks:      readClocks(m.Clocks),
		Faults:      ReadFaults(m.Faults),
	}
	sized := h.Health.Sizes == nil || len(h.Health.Sizes) == shard.Count
	if err != nil || !sized || !h.Settings.Valid() || len(m.Replicas) != layout.Groups {
		return Heartbeat{}, store.ErrMalformed
	}
	for group, r := range m.Replicas {
		if Role(r.Role) > Serving || r.Strangers > maxStrangers {
			return Heartbeat{}, store.ErrMalformed
		}
		h.Replicas[group] = readReplica(r)
	}
	return h, nil
}

// Proto returns the hello as it is sent.
func (h *Hello) Proto() *clusterpb.Hello {
	return &clusterpb.Hello{
		Name:          h.Name,
		Settings:      settingsProto(h.Settings),
		OldestVersion: h.OldestVersion,
		Persistent:    h.Persistent,
		LeaseNanos:    int64(h.Lease),
		Founders:      h.Founders,
		Applied:       h.Applied,
	}
}

// ReadHello returns [store.ErrMalformed] for one that no node could have sent.
func ReadHello(from transport.Header, m *clusterpb.Hello) (Hello, error) {
	h := Hello{
		Cluster:       from.Cluster,
		ID:            from.Sender,
		Name:          m.Name,
		Settings:      readSettings(m.Settings),
		OldestVersion: m.OldestVersion,
		Persistent:    m.Persistent,
		Lease:         time.Duration(m.LeaseNanos),
		Founders:      m.Founders,
		Applied:       m.Applied,
	}
	if !h.Valid() {
		return Hello{}, store.ErrMalformed
	}
	return h, nil
}

// Proto returns the vector as it is sent.
func (v Vector) Proto() *clusterpb.Vector {
	m := &clusterpb.Vector{Writers: v.Writers(), Seqs: make([]uint64, len(v))}
	for i, w := range m.Writers {
		m.Seqs[i] = v[w]
	}
	return m
}

// ReadVector returns [store.ErrMalformed] for one that no node could have sent.
func ReadVector(m *clusterpb.Vector) (Vector, error) {
	writers, seqs := m.GetWriters(), m.GetSeqs()
	if len(writers) != len(seqs) || len(writers) > maxWriters {
		return nil, store.ErrMalformed
	}
	v := make(Vector, len(writers))
	for i, w := range writers {
		v[w] = seqs[i]
	}
	return v, nil
}

// FaultsProto returns some faults as they are sent, cut to size.
func FaultsProto(faults []inspect.Fault) (sent []*clusterpb.Fault) {
	for _, f := range faults[:min(len(faults), maxFaults)] {
		sent = append(sent, &clusterpb.Fault{Kind: shorten(f.Kind), Cause: shorten(f.Cause), Remedy: shorten(f.Remedy)})
	}
	return sent
}

// ReadFaults cuts them to size too.
func ReadFaults(sent []*clusterpb.Fault) (faults []inspect.Fault) {
	for _, f := range sent[:min(len(sent), maxFaults)] {
		faults = append(faults, inspect.Fault{Kind: shorten(f.Kind), Cause: shorten(f.Cause), Remedy: shorten(f.Remedy)})
	}
	return faults
}

func shorten(text string) string { return strings.ToValidUTF8(text[:min(len(text), maxFaultText)], "") }

func settingsProto(s layout.Settings) *clusterpb.Settings {
	return &clusterpb.Settings{Zone: s.Zone, Version: s.Version, ReplicaCount: uint32(s.ReplicaCount)}
}

func readSettings(m *clusterpb.Settings) layout.Settings {
	return layout.Settings{Zone: m.GetZone(), Version: m.GetVersion(), ReplicaCount: int(m.GetReplicaCount())}
}

func (r *Replica) proto() *clusterpb.Replica {
	return &clusterpb.Replica{
		Term:      r.Term,
		Role:      uint32(r.Role),
		Cleared:   r.Cleared,
		Applied:   r.Applied,
		Last:      r.Last,
		LastTerm:  r.LastTerm,
		Voters:    uint64(r.Voters),
		Learners:  uint64(r.Learners),
		Strangers: uint32(r.Strangers),
		Following: uint64(r.Following),
	}
}

func readReplica(m *clusterpb.Replica) Replica {
	return Replica{
		Term:      m.Term,
		Role:      Role(m.Role),
		Cleared:   m.Cleared,
		Applied:   m.Applied,
		Last:      m.Last,
		LastTerm:  m.LastTerm,
		Voters:    layout.Set(m.Voters),
		Learners:  layout.Set(m.Learners),
		Strangers: int(m.Strangers),
		Following: layout.Set(m.Following),
	}
}

func (h *Health) proto() *clusterpb.Health {
	return &clusterpb.Health{
		FreeBytes:    h.Room.Free,
		ReserveBytes: h.Room.Reserve,
		Behind:       h.Behind,
		Short:        h.Short,
		Slow:         h.Slow,
		Resting:      uint64(h.Resting),
		Halted:       uint64(h.Halted),
		Sizes:        h.Sizes,
	}
}

func readHealth(m *clusterpb.Health) Health {
	return Health{
		Room:    Room{Free: m.GetFreeBytes(), Reserve: m.GetReserveBytes()},
		Behind:  m.GetBehind(),
		Short:   m.GetShort(),
		Slow:    m.GetSlow(),
		Resting: Shards(m.GetResting()),
		Halted:  Shards(m.GetHalted()),
		Sizes:   m.GetSizes(),
	}
}

func (c Clocks) proto() *clusterpb.Clocks {
	return &clusterpb.Clocks{Time: int64(c.Time), Wall: c.Wall, Follows: c.Follows, Era: c.Era, WantsCommit: c.WantsCommit}
}

func readClocks(m *clusterpb.Clocks) Clocks {
	return Clocks{
		Time:        clock.Time(m.GetTime()),
		Wall:        m.GetWall(),
		Follows:     m.GetFollows(),
		Era:         m.GetEra(),
		WantsCommit: m.GetWantsCommit(),
	}
}
