package inspect

import (
	"cmp"
	"slices"
)

// The states of a bridge.
const (
	BridgeUp      = "up"
	BridgeDown    = "down"    // it is trying to connect
	BridgeStandby = "standby" // it is another node's to run
	BridgeRemoved = "removed" // it has left the settings, and its queue remains
)

// Bridge is a connection to another broker.
type Bridge struct {
	Name  string `json:"name"`
	URL   string `json:"url"` // without its query, which may hold a secret
	State string `json:"state"`
	// StateSeconds is how long it has been in that state.
	StateSeconds int64  `json:"state_seconds"`
	Node         string `json:"node,omitempty"` // the one that runs it, in a cluster
	// Queued is the messages that the remote has yet to acknowledge.
	Queued      int64         `json:"queued_messages"`
	QueuedBytes int64         `json:"queued_bytes"`
	DeadLetters int64         `json:"dead_letters"` // of either direction
	Connections uint64        `json:"connections"`  // that the remote has accepted
	Out         BridgeTraffic `json:"out"`
	In          BridgeTraffic `json:"in"`
	// LastError is the latest thing to go wrong, which may since have come right.
	LastError           string `json:"last_error,omitempty"`
	LastErrorAgeSeconds int64  `json:"last_error_age_seconds,omitempty"`
}

// BridgeTraffic counts the messages that have come to a bridge from one side.
type BridgeTraffic struct {
	Forwarded uint64 `json:"forwarded"`
	// Refused counts the times that one could not cross. At QoS 1 or 2 that sets it aside.
	Refused uint64 `json:"refused"`
	// Lost counts those of QoS 0 that it was holding when a connection ended.
	Lost uint64 `json:"lost"`
}

func (t BridgeTraffic) plus(u BridgeTraffic) BridgeTraffic {
	return BridgeTraffic{t.Forwarded + u.Forwarded, t.Refused + u.Refused, t.Lost + u.Lost}
}

// MergeBridges adds what one node says of bridges to what others have said, in order of
// name. Counts are summed, and the rest comes from the node that runs the bridge.
func MergeBridges(sum, more []Bridge, node string) []Bridge {
	sum = append([]Bridge{}, sum...)
	for _, b := range more {
		if b.State != BridgeStandby {
			b.Node = node
		}
		i, found := slices.BinarySearchFunc(sum, b, func(x, y Bridge) int { return cmp.Compare(x.Name, y.Name) })
		if !found {
			sum = slices.Insert(sum, i, b)
			continue
		}
		other := sum[i]
		if b.State == BridgeStandby {
			b, other = other, b
		}
		b.Connections, b.Out, b.In = b.Connections+other.Connections, b.Out.plus(other.Out), b.In.plus(other.In)
		sum[i] = b
	}
	return sum
}
