package edge

import (
	"slices"

	"github.com/holdfast-mqtt/holdfast/internal/base/packet"
	"github.com/holdfast-mqtt/holdfast/internal/base/topic"
	"github.com/holdfast-mqtt/holdfast/internal/cluster/edge/edgepb"
	"github.com/holdfast-mqtt/holdfast/internal/mqtt/delivery"
	"github.com/holdfast-mqtt/holdfast/internal/mqtt/registry"
	"github.com/holdfast-mqtt/holdfast/internal/mqtt/writer"
	"github.com/holdfast-mqtt/holdfast/internal/storage/shard"
)

// These turn the hub's types into those of the schema, and back.

// wellKnown are the errors that are told apart by identity.
var wellKnown = []*packet.Error{
	registry.ErrTakenOver, registry.ErrOperator, registry.ErrNotYours, registry.ErrLeft, delivery.ErrStorage, delivery.ErrUnreadable,
}

func reasonOf(err *packet.Error) *edgepb.Reason {
	return &edgepb.Reason{Code: uint32(err.Code), Text: []byte(err.Reason)}
}

func errorOf(r *edgepb.Reason) *packet.Error {
	err := packet.Errorf(packet.Code(r.GetCode()), "%s", r.GetText())
	if i := slices.IndexFunc(wellKnown, func(known *packet.Error) bool { return *known == *err }); i >= 0 {
		return wellKnown[i]
	}
	return err
}

func encodePeer(p *delivery.Peer) *edgepb.Peer {
	return &edgepb.Peer{
		Version: uint32(p.Version), MaxPacket: uint32(p.MaxPacket), Window: uint32(p.Window), KeepAlive: uint32(p.KeepAlive),
		Remote: []byte(p.Remote), Internal: p.Internal,
		User: []byte(p.User.Name), Member: []byte(p.User.Member), Named: p.User.Named, Proved: p.User.Proved,
	}
}

func peerOf(p *edgepb.Peer) *delivery.Peer {
	return &delivery.Peer{
		Limits: writer.Limits{Version: packet.Version(p.GetVersion()), MaxPacket: int(p.GetMaxPacket()), Window: int(p.GetWindow())},
		User:   shard.User{Name: string(p.GetUser()), Member: string(p.GetMember()), Named: p.GetNamed(), Proved: p.GetProved()},
		Remote: string(p.GetRemote()), KeepAlive: uint16(p.GetKeepAlive()), Internal: p.GetInternal(),
	}
}

func encodeRequest(r *registry.Request) *edgepb.Attach {
	return &edgepb.Attach{
		Peer: encodePeer(r.Peer), CleanStart: r.CleanStart, Expiry: r.Expiry, Will: r.Will, Node: []byte(r.Node),
	}
}

func requestOf(a *edgepb.Attach) *registry.Request {
	return &registry.Request{
		ClientID: string(a.GetName()), Peer: peerOf(a.GetPeer()), CleanStart: a.GetCleanStart(), Expiry: a.GetExpiry(), Will: a.GetWill(),
		Node: string(a.GetNode()),
	}
}

// validAttach reports whether the records that a request leads to could be applied.
func validAttach(a *edgepb.Attach) bool {
	name := string(a.GetName())
	isMember := shard.IsSeat(name) && topic.IsShared(shard.SeatFilter(name))
	return name != "" && a.GetPeer().GetWindow() <= shard.MaxWindow && a.GetPeer().GetMaxPacket() <= packet.MaxSize &&
		(a.GetMembership() == nil || isMember) && (a.GetWill() == nil || shard.IsWillOf(a.GetWill(), name))
}

func numbersOf(serials []shard.Serial) (numbers []uint64) {
	for _, serial := range serials {
		numbers = append(numbers, uint64(serial))
	}
	return numbers
}

func serialsOf(numbers []uint64) (serials []shard.Serial) {
	for _, n := range numbers {
		serials = append(serials, shard.Serial(n))
	}
	return serials
}

func encodeSnapshot(s *delivery.Snapshot) *edgepb.Snapshot {
	m := &edgepb.Snapshot{
		Session: uint64(s.Session), Present: s.Present, Barred: s.Barred, RetainedInFlight: s.RetainedInFlight,
		Released: numbersOf(s.Released), Begun: numbersOf(s.Begun),
	}
	for _, filter := range s.Subscriptions.Keys() {
		sub, _ := s.Subscriptions.Get(filter)
		m.Subscriptions = append(m.Subscriptions, &edgepb.Subscription{
			Filter: []byte(filter), Options: uint32(sub.Options), SubIds: sub.SubIDs, Replaying: sub.Replaying, Next: []byte(sub.Next), Since: sub.Since,
		})
	}
	for _, r := range s.Inbound {
		m.Inbound = append(m.Inbound, &edgepb.Inbound{PacketId: uint32(r.PacketID), Seat: r.Seat})
	}
	return m
}

func snapshotOf(m *edgepb.Snapshot) *delivery.Snapshot {
	s := &delivery.Snapshot{
		Session: shard.ID(m.GetSession()), Present: m.GetPresent(), Barred: m.GetBarred(), RetainedInFlight: m.GetRetainedInFlight(),
		Released: serialsOf(m.GetReleased()), Begun: serialsOf(m.GetBegun()),
	}
	for _, sub := range m.GetSubscriptions() {
		s.Subscriptions.Set(string(sub.GetFilter()), shard.Subscription{
			Options: packet.Options(sub.GetOptions()), SubIDs: sub.GetSubIds(), Replaying: sub.GetReplaying(), Next: string(sub.GetNext()), Since: sub.GetSince(),
		})
	}
	for _, r := range m.GetInbound() {
		s.Inbound = append(s.Inbound, shard.Inbound{Session: s.Session, PacketID: uint16(r.GetPacketId()), Awaiting: true, Seat: r.GetSeat()})
	}
	return s
}

func encodeProgress(number uint64, p delivery.Progress) *edgepb.Progress {
	return &edgepb.Progress{
		Number: number, Drained: p.Drained, RetainedRoom: uint32(p.RetainedRoom), FirstRetained: uint64(p.FirstRetained),
		Next: uint64(p.Next), Depth: p.Depth, Bypassed: p.Bypassed,
	}
}

func progressOf(m *edgepb.Progress) delivery.Progress {
	return delivery.Progress{
		Drained: m.GetDrained(), RetainedRoom: int(m.GetRetainedRoom()), FirstRetained: shard.Serial(m.GetFirstRetained()),
		Next: shard.Serial(m.GetNext()), Depth: m.GetDepth(), Bypassed: m.GetBypassed(),
	}
}
