package bridge

import (
	"math"
	"strings"

	"github.com/holdfast-mqtt/holdfast/internal/base/config"
	"github.com/holdfast-mqtt/holdfast/internal/base/packet"
	"github.com/holdfast-mqtt/holdfast/internal/base/topic"
)

type options = packet.Options

// What a bridge must remember, it keeps as notes: subscriptions of its local session to
// topics on which nobody can publish. So they are as durable as its queue, and go with
// that into backups and to other nodes. Their names are a stored format.
const (
	notePrefix   = "$SYS/bridge-notes/"
	clientIDNote = notePrefix + "client-id/" // then the one that it made for itself
	filterNote   = notePrefix + "filter/"    // then one that the remote may have
	settingsNote = notePrefix + "settings/"  // then a digest of those that it last ran with

	noteOptions = packet.RetainedNever
)

func isNote(filter string) bool { return strings.HasPrefix(filter, notePrefix) }

// A rule takes the topics that match a filter to the other side, under another prefix.
type rule struct {
	filter   string
	qos      byte
	from, to string
}

// rules are those of one direction. The first that matches a topic applies.
type rules []rule

func splitRules(topics []config.BridgeTopic) (out, in rules) {
	for _, t := range topics {
		if t.Direction != config.In {
			out = append(out, rule{t.LocalPrefix + t.Filter, byte(t.QoS), t.LocalPrefix, t.RemotePrefix})
		}
		if t.Direction != config.Out {
			in = append(in, rule{t.RemotePrefix + t.Filter, byte(t.QoS), t.RemotePrefix, t.LocalPrefix})
		}
	}
	return out, in
}

// subscriptions returns what to ask of the side that the messages come from. No Local
// is what keeps a message from going back the way it came.
func (rs rules) subscriptions(maxQoS byte) map[string]options {
	subs := map[string]options{}
	for _, r := range rs {
		qos := max(min(r.qos, maxQoS), subs[r.filter].QoS())
		subs[r.filter] = options(qos) | packet.NoLocal | packet.RetainAsPublished | packet.RetainedIfNew
	}
	return subs
}

func (rs rules) maxQoS() (qos byte) {
	for _, r := range rs {
		qos = max(qos, r.qos)
	}
	return qos
}

// translate returns a topic's name on the other side, or nil if it has none.
func (rs rules) translate(name []byte) []byte {
	text := string(name)
	for _, r := range rs {
		if !topic.Match(r.filter, text) {
			continue
		}
		if r.from == r.to {
			return name
		}
		rest, ok := strings.CutPrefix(text, r.from)
		to := r.to
		if !ok { // a/# matches a as well
			rest, to = "", strings.TrimSuffix(to, "/")
		}
		if n := len(to) + len(rest); n > 0 && n <= math.MaxUint16 {
			return append(append(make([]byte, 0, n), to...), rest...)
		}
	}
	return nil
}
