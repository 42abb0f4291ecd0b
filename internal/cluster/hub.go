package cluster

import (
	"github.com/holdfast-mqtt/holdfast/internal/base/clock"
	"github.com/holdfast-mqtt/holdfast/internal/cluster/edge"
	"github.com/holdfast-mqtt/holdfast/internal/cluster/layout"
	"github.com/holdfast-mqtt/holdfast/internal/mqtt/hub"
	"github.com/holdfast-mqtt/holdfast/internal/mqtt/turn"
	"github.com/holdfast-mqtt/holdfast/internal/storage/shard"
)

// hubLink is the node's hub, with the turn in which it is called. All that a node tells it is here.
type hubLink struct {
	sessions *hub.Hub // nil until the node starts
	edge     *edge.Edge
	turn     *turn.Turn
}

func (h *hubLink) start(sessions *hub.Hub, node edge.Node) {
	h.sessions = sessions
	h.edge = edge.Start(sessions, node)
	h.turn = sessions.NewTurn()
}

// started is false while the log is being replayed.
func (h *hubLink) started() bool { return h.sessions != nil }

// begin and end enclose the other calls. end reports whether the hub has more to do.
func (h *hubLink) begin()    { h.turn.Begin() }
func (h *hubLink) end() bool { return h.turn.End() }
func (h *hubLink) tick()     { h.sessions.Tick(h.turn) }

// tickTimeless is tick for a node that lacks its cluster's time, and so has yet to serve.
func (h *hubLink) tickTimeless() { h.sessions.RunTimers(h.turn) }

func (h *hubLink) beginEpoch(epoch uint64) { h.edge.Join(h.turn, epoch) }
func (h *hubLink) endEpoch()               { h.edge.Leave(h.turn) }

func (h *hubLink) Serve(group int, term uint64)         { h.edge.Serve(h.turn, group, term) }
func (h *hubLink) Depose(group int)                     { h.edge.Depose(group) }
func (h *hubLink) Locate(group int, epoch, term uint64) { h.edge.Locate(group, epoch, term) }

// follow tells it of a layout, and the epochs that are live in that.
func (h *hubLink) follow(state *layout.State, live []uint64) {
	h.edge.Members(h.turn, live)
	var everywhere [shard.Count]bool
	for group := range everywhere {
		everywhere[group] = len(state.Placement[group]) == len(state.Members)
	}
	h.edge.Replicated(everywhere)
}

// read gives one of its readers a job that waits for the disk.
func (h *hubLink) read(job, then func()) { h.sessions.Router.Read(job, then) }

func (h *hubLink) learn(f *shard.Fact)             { h.edge.Learn(f) }
func (h *hubLink) lagging(group int, lagging bool) { h.edge.Lagging(group, lagging) }

func (h *hubLink) receive(from uint64, message []byte) error {
	return h.edge.Receive(h.turn, from, message)
}

func (h *hubLink) recallDowntime(agreed clock.Shared) { h.sessions.Time.Recall(agreed.Downtime) }
func (h *hubLink) setDowntime(agreed clock.Shared) {
	h.sessions.Time.Set(agreed.Downtime, agreed.Now)
}

func (h *hubLink) judgesByReplicas() bool { return h.edge.JudgesByReplicas() }

// held returns the messages that it holds.
func (h *hubLink) held() int64 {
	stats := h.sessions.Ops.Stats()
	return stats.Queued + stats.DeadLetters
}
