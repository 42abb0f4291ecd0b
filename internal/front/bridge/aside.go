package bridge

import (
	"bytes"
	"context"
	"fmt"
	"math"

	"github.com/holdfast-mqtt/holdfast/internal/base/packet"
	"github.com/holdfast-mqtt/holdfast/internal/mqtt/resident"
	"github.com/holdfast-mqtt/holdfast/internal/storage/shard"
)

// What cannot cross is set aside in the bridge's queue, whichever way it was going.
//
// An incoming message is put there under keptPrefix and its topic at the remote. The hub
// then delivers it to the bridge like any other. If it can still not be published here it
// becomes a dead letter, and each retry of that is another chance. The prefix is a stored
// format.
const keptPrefix = "$SYS/bridge-incoming/"

// unwrap returns the topic at the remote of a message that was kept so.
func unwrap(name []byte) (remoteName []byte, kept bool) {
	return bytes.CutPrefix(name, []byte(keptPrefix))
}

// covers reports whether a topic of the bridge covers a message in its queue.
func (b *bridge) covers(name []byte) bool {
	if remoteName, kept := unwrap(name); kept {
		return b.in.translate(remoteName) != nil
	}
	return b.out.translate(name) != nil
}

// decline answers the source of a message that cannot cross.
func (l *lane) decline(m *message, why *refusal) {
	l.forget(m)
	what := "message set aside"
	switch {
	case m.source.QoS == 0:
		what = "message dropped"
	case m.from == l.local:
		l.local.Refuse(m.ID, m.source.QoS, why.reason, why.detail)
		if m.kept {
			return // it was counted as it came
		}
		l.freeIfBegun(m)
	case l.remote.version == packet.V5:
		what = "message refused"
		l.remote.refuse(m.ID, m.source.QoS)
		if m.source.QoS == 2 {
			l.refusedAtQoS2++
		}
	default: // its only answer would say success, so it stays with the remote
		what = "message left at the remote"
	}
	l.report(what, m, why)
}

func (l *lane) report(what string, m *message, why *refusal) {
	l.traffic.refused.Add(1)
	l.bridge.trouble(what, fmt.Errorf("%.100q cannot go to %s: %s", m.source.Topic, l.to.name(), why.detail))
}

// mayKeep reports whether a message that cannot cross is an incoming one for the queue.
func (l *lane) mayKeep(m *message) bool {
	return m.from != l.local && m.source.QoS > 0 && m.refusal.reason != shard.TooLarge &&
		len(keptPrefix)+len(m.source.Topic) <= math.MaxUint16 && resident.VetProperties(m.source.Props) == nil
}

// keep stores such a message, and then acknowledges it.
func (l *lane) keep(ctx context.Context, m *message) error {
	if m.source.QoS == 2 && m.source.Dup && l.releases.stale[m.ID] { // it had been published, on an earlier link
		l.acknowledge(m)
		return nil
	}
	// By the time that it is retried, a newer value may be retained.
	p := packet.Publish{Topic: append([]byte(keptPrefix), m.source.Topic...), QoS: 1, Props: withoutSubscriptionIDs(m.source.Props), Payload: m.source.Payload}
	if err := l.bridge.hub.Residents.Enqueue(ctx, l.bridge.id, &p); err != nil {
		return fmt.Errorf("%.100q can neither go to %s nor be set aside: %w", m.source.Topic, l.to.name(), err)
	}
	l.acknowledge(m)
	l.report("message set aside", m, m.refusal)
	return nil
}
