package delivery

import (
	"slices"

	"github.com/holdfast-mqtt/holdfast/internal/base/packet"
	"github.com/holdfast-mqtt/holdfast/internal/mqtt/quota"
	"github.com/holdfast-mqtt/holdfast/internal/mqtt/turn"
	"github.com/holdfast-mqtt/holdfast/internal/storage/shard"
	"github.com/holdfast-mqtt/holdfast/internal/storage/store"
)

var errNoRoomToRetain = packet.Errorf(packet.QuotaExceeded, "the broker's store has no room for more retained messages")

// TakeRoomToRetain promises what a client's message adds to those retained, or says why not.
func (r *Router) TakeRoomToRetain(promised *quota.Promises, clientID string, msg *store.Message) *packet.Error {
	var body store.Body
	msg.View(&body)
	if len(body.Payload) == 0 {
		return nil
	}
	name := string(body.Topic)
	growth, held := r.Retained.Growth(name, clientID, r.Disk.RetainedBodies().SizeOf(clientID, &body))
	if growth.Disk > 0 && !r.Room.mayRetain(r.Retained.OnDisk(), growth.Disk) {
		return errNoRoomToRetain
	}
	refusal := promised.Take(r.Quotas, quota.Retained, held+promised[quota.Retained], growth.Memory)
	if refusal != nil && isNoLarger(clientID, &body, r.Retained.Get(name)) {
		return nil
	}
	return refusal
}

// ordinaryID is the longest client id that does not make a retained message larger than another.
const ordinaryID = 128

// isNoLarger reports whether a message is no larger than one, which may be nil, that it replaces. It
// may still take a little more memory, as a small body stays there, and so does its client id.
func isNoLarger(clientID string, body *store.Body, old *store.Retained) bool {
	return old != nil && body.Len() <= old.Len() && len(clientID) <= max(len(old.Origin()), ordinaryID)
}

// fewRetainedBytes are never refused for want of room. If the disk itself is full, they wait as
// other records do.
const fewRetainedBytes = 4 << 20

// mayRetain reports whether the bodies of retained messages may take more of the store. Together
// they get the share that one queue would. However full that is, they may have a little of its reserve.
func (r *Room) mayRetain(held, more int64) bool {
	free, reserve := r.storage.Room()
	return held+more <= max(reserve/store.ShareOfFree, fewRetainedBytes) || !store.OverShare(held, more, free-reserve-r.Uncommitted())
}

// AddUnretain has a proposal delete a retained message, unless another has replaced it.
func (r *Router) AddUnretain(p *Proposal, msg *store.Retained) {
	name := msg.Topic()
	r.Backend.Add(p, shard.Of(name), shard.Unretain{Topic: name, Version: msg.Version}.Append(nil))
}

// RetainedFetch is the bodies that have been read back for the next retained messages that one
// connection is owed. The zero value has none. It belongs to that connection.
type RetainedFetch struct {
	job      *fetch
	messages []*store.Retained // that it is for
}

// Idle reports whether it neither has nor awaits any body.
func (f *RetainedFetch) Idle() bool { return f.job == nil }

// Pending reports whether it is being read. Its task runs once that is done.
func (f *RetainedFetch) Pending() bool { return f.job != nil && !f.job.finished.Load() }

// Start reads some bodies in place of those that it has. It reports false if memory is short.
// A body that is too large for what is free may overdraw it, so that no replay waits for ever.
func (f *RetainedFetch) Start(t *turn.Turn, r *Router, task *turn.Task, messages []*store.Retained) bool {
	f.End(r)
	var size int64
	for _, m := range messages {
		size += int64(m.Len())
	}
	job := new(fetch)
	fill := func() { job.entries = r.Disk.RetainedBodies().Fetch(messages, job.fail) }
	switch {
	case r.Room.Reserve(&r.fetches.size, size):
		r.startFetch(t, task, job, size, fill)
	case len(messages) == 1 && r.Memory.TakeOverdraft():
		r.fetches.size.Add(size)
		r.startFetch(t, task, job, size, func() {
			fill()
			r.Memory.SpendOverdraft(job.entries[0].Msg)
		})
	default:
		return false
	}
	f.job, f.messages = job, messages
	return true
}

// Body lends that of a message until Pass or End is called, and gives up those before it. It
// returns neither a body nor an error if the message has yet to be read.
func (f *RetainedFetch) Body(r *Router, m *store.Retained) (*store.Message, error) {
	if f.Idle() || f.Pending() {
		return nil, nil
	}
	at := slices.Index(f.messages[f.job.next:], m)
	if at < 0 {
		f.End(r)
		return nil, nil
	}
	for range at {
		f.Pass(r)
	}
	return f.job.entries[f.job.next].Msg, f.job.errs[f.job.next]
}

// Pass gives up the body that was last lent.
func (f *RetainedFetch) Pass(r *Router) {
	r.Memory.Release(f.job.entries[f.job.next].Msg)
	f.job.next++
	if f.job.next == len(f.messages) {
		*f = RetainedFetch{}
	}
}

// End gives up all that it has or awaits.
func (f *RetainedFetch) End(r *Router) {
	f.job.end(r.Memory)
	*f = RetainedFetch{}
}
