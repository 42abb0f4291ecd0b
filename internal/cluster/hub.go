package cluster

import (
	"github.com/holdfast-mqtt/holdfast/internal/clock"
	"github.com/holdfast-mqtt/holdfast/internal/cluster/layout"
	"github.com/holdfast-mqtt/holdfast/internal/session"
	"github.com/holdfast-mqtt/holdfast/internal/shard"
)

// hub is the node's, with the turn in which the node calls it. All that a node tells it is here.
type hub struct {
	sessions *session.Hub // nil until the node starts
	turn     *session.Turn
}

func (h *hub) start(sessions *session.Hub) {
	h.sessions = sessions
	h.turn = sessions.NewTurn()
}

// started is false while the log is being replayed.
func (h *hub) started() bool { return h.sessions != nil }

// begin and end enclose the other calls. end reports whether the hub has more to do.
func (h *hub) begin()    { h.turn.Begin() }
func (h *hub) end() bool { return h.turn.End() }
func (h *hub) tick()     { h.sessions.Tick(h.turn) }

func (h *hub) beginEpoch(epoch uint64) { h.sessions.Join(h.turn, epoch) }
func (h *hub) endEpoch()               { h.sessions.Leave(h.turn) }

func (h *hub) Serve(group int, term uint64)   { h.sessions.Serve(h.turn, group, term) }
func (h *hub) Depose(group int)               { h.sessions.Depose(h.turn, group) }
func (h *hub) Locate(group int, epoch uint64) { h.sessions.Locate(h.turn, group, epoch) }

// follow tells it of a layout, and the epochs that are live in that.
func (h *hub) follow(state *layout.State, live []uint64) {
	h.sessions.Members(h.turn, live)
	var everywhere [shard.Count]bool
	for group := range everywhere {
		everywhere[group] = len(state.Placement[group]) == len(state.Members)
	}
	h.sessions.Agree(state.Version, everywhere)
}

func (h *hub) learn(f *shard.Fact)             { h.sessions.Learn(f) }
func (h *hub) lagging(group int, lagging bool) { h.sessions.Lagging(group, lagging) }

func (h *hub) receive(from uint64, message []byte) error {
	return h.sessions.Receive(h.turn, from, message)
}

func (h *hub) recallDowntime(agreed clock.Shared) { h.sessions.RecallDowntime(agreed.Downtime) }
func (h *hub) setDowntime(agreed clock.Shared)    { h.sessions.SetDowntime(agreed.Downtime, agreed.Now) }

func (h *hub) judgesByReplicas() bool { return h.sessions.JudgesByReplicas() }

// held returns the messages that it holds.
func (h *hub) held() int64 {
	stats := h.sessions.Stats()
	return stats.Queued + stats.DeadLetters
}
