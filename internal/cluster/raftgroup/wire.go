package raftgroup

import (
	"errors"
	"fmt"
	"slices"
	"time"

	"go.etcd.io/raft/v3"
	pb "go.etcd.io/raft/v3/raftpb"

	"github.com/holdfast-mqtt/holdfast/internal/cluster/pull"
	"github.com/holdfast-mqtt/holdfast/internal/storage/store"
)

// The messages between drivers, in the fields of package store.
//
//	| 1 | group | type | term | log term | index | commit | reject | hint | context | n | entry … | members, for a snapshot |
//	| 2 | group | a request of package pull |
//	| 3 | group | a chunk of package pull |
const (
	kindRaft = iota + 1
	kindRequest
	kindChunk
)

func (d *Driver) send(g *group, m *pb.Message) {
	switch m.GetType() {
	case pb.MsgHeartbeatResp:
		if g.resting { // or it would be sent its entries again and again
			return
		}
	case pb.MsgSnap:
		g.dirty = true
		g.node.ReportSnapshot(m.GetTo(), raft.SnapshotFailure) // so it is told again, until it has pulled one
	case pb.MsgApp:
		g.notices = slices.DeleteFunc(g.notices, func(old *pb.Message) bool { return old.GetTo() == m.GetTo() })
		if len(m.Entries) == 0 && !g.probing && g.leaderReady {
			g.notices = append(g.notices, m)
			return
		}
	}
	d.post(g, m)
}

// Notify tells a group's followers what is committed. Otherwise they learn it with the
// next entries or heartbeat, which under load saves half of all messages.
func (d *Driver) Notify(number int) {
	if g := d.groups[number]; g != nil {
		for _, m := range g.notices {
			d.post(g, m)
		}
		g.notices = g.notices[:0]
	}
}

func appendMessage(dst []byte, group int, m *pb.Message) []byte {
	logTerm, index := m.GetLogTerm(), m.GetIndex()
	start := m.GetSnapshot().GetMetadata()
	if start != nil {
		logTerm, index = start.GetTerm(), start.GetIndex()
	}
	dst = store.AppendUint(dst, kindRaft, uint64(group), uint64(m.GetType()), m.GetTerm(), logTerm, index,
		m.GetCommit(), store.Bit(m.GetReject()), m.GetRejectHint())
	dst = store.AppendUint(store.AppendBytes(dst, m.Context), uint64(len(m.Entries)))
	for _, e := range m.Entries {
		dst = appendEntry(dst, e)
	}
	if start != nil {
		dst = appendConf(dst, start.GetConfState())
	}
	return dst
}

func decodeMessage(d *store.Decoder, from, to uint64) *pb.Message {
	m := &struct { // one allocation for all that the fields point to
		pb.Message
		kind                                         pb.MessageType
		from, to, term, logTerm, index, commit, hint uint64
		reject                                       bool
	}{
		from: from, to: to, kind: pb.MessageType(d.Uint()), term: d.Uint(), logTerm: d.Uint(), index: d.Uint(),
		commit: d.Uint(), reject: d.Bool(), hint: d.Uint(),
	}
	m.Type, m.From, m.To, m.Term, m.LogTerm, m.Index = &m.kind, &m.from, &m.to, &m.term, &m.logTerm, &m.index
	m.Commit, m.Reject, m.RejectHint = &m.commit, &m.reject, &m.hint
	if context := d.Bytes(); len(context) > 0 {
		m.Context = context
	}
	for i := range uint64(d.Count()) {
		m.Entries = append(m.Entries, decodeEntry(d, m.index+1+i))
	}
	if m.term == 0 || len(m.Context) != 0 && len(m.Context) < 8 { // Raft trusts both
		d.Fail()
	}
	switch m.kind {
	case pb.MsgSnap:
		m.Snapshot = snapshotAt(m.index, m.logTerm, decodeConf(d))
	case pb.MsgApp, pb.MsgAppResp, pb.MsgVote, pb.MsgVoteResp, pb.MsgPreVote, pb.MsgPreVoteResp,
		pb.MsgHeartbeat, pb.MsgHeartbeatResp, pb.MsgTimeoutNow:
	default:
		d.Fail()
	}
	return &m.Message
}

// Receive takes a message from the node with a Raft id, and keeps its bytes. It
// returns [store.ErrMalformed] for one that it cannot read, and after any other error
// the driver is unusable.
func (d *Driver) Receive(now time.Duration, from uint64, message []byte) error {
	in := store.NewDecoder(message)
	kind, number := in.Uint(), in.Uint()
	if number >= uint64(len(d.groups)) {
		return store.ErrMalformed
	}
	g := d.groups[number]
	switch {
	case g == nil || d.Stuck():
	case kind == kindRaft:
		m := decodeMessage(&in, from, d.id)
		if in.Err() != nil {
			break
		}
		if g.forgot(m) {
			return fmt.Errorf("group %d %w", number, ErrForgotten)
		}
		d.step(now, g, m)
	case kind == kindRequest:
		return d.answer(g, from, in.Rest())
	case kind == kindChunk:
		return d.takeChunk(now, g, from, in.Rest())
	default:
		in.Fail()
	}
	return in.Err()
}

// ErrForgotten is wrapped by the error for a replica that has lost the end of its log.
var ErrForgotten = errors.New("lacks entries that it has answered for")

// forgot reports whether a message counts on an entry that the replica once had and now
// lacks, at which Raft would panic. A heartbeat commits only what its receiver has confirmed,
// and an answer to a leader confirms only what that has sent.
func (g *group) forgot(m *pb.Message) bool {
	var counted uint64
	switch m.GetType() {
	case pb.MsgHeartbeat:
		counted = m.GetCommit()
	case pb.MsgAppResp:
		if !m.GetReject() && g.leads() {
			counted = m.GetIndex()
		}
	}
	return counted > g.last() && m.GetTerm() >= g.node.BasicStatus().GetTerm()
}

func (d *Driver) step(now time.Duration, g *group, m *pb.Message) {
	switch kind := m.GetType(); {
	case g.ignores(m):
		return
	case g.stateless && kind == pb.MsgApp:
		// It could not apply entries, so it must not count as holding them. By saying that it
		// has none, it is sent no more.
		d.post(g, &pb.Message{Type: new(pb.MsgAppResp), To: m.From, Term: m.Term, Index: m.Index, Reject: new(true)})
		return
	case g.stateless && (kind == pb.MsgSnap || kind == pb.MsgTimeoutNow):
		return
	case g.stateless && kind == pb.MsgHeartbeat && m.GetTerm() >= g.hard.term:
		g.behindUntil = now + pull.GiveUp
	case kind == pb.MsgSnap && m.GetIndex() > g.hard.commit && !g.has(m.GetIndex(), m.GetLogTerm()):
		if m.GetTerm() >= g.hard.term {
			g.behindUntil = now + pull.GiveUp
		}
		return
	case kind == pb.MsgApp && g.behindUntil != 0 && g.has(m.GetIndex(), m.GetLogTerm()):
		d.endPull(g) // it can follow after all, and may be the copy that a commit counts on
	}
	if acceptsEntries(m) {
		if until := d.host.Witnessed(); !d.hasSynced(until) {
			g.withhold(m, until)
			return
		}
	}
	g.probing = g.probing || m.GetType() == pb.MsgHeartbeatResp || m.GetReject()
	g.step(m)
}

func (g *group) step(m *pb.Message) {
	g.dirty = true
	_ = g.node.Step(m) // it fails only for an answer from a node that is no longer a member
}
