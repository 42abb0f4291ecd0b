package tally

import (
	"context"
	"log/slog"
	"sync/atomic"
	"time"

	"github.com/holdfast-mqtt/holdfast/internal/base/clock"
	"github.com/holdfast-mqtt/holdfast/internal/base/throttle"
	"github.com/holdfast-mqtt/holdfast/internal/storage/shard"
)

// dropPace is that of the log lines about one kind of drop.
var dropPace = throttle.Pace{Period: 10 * time.Second}

// dropLog turns the counts of messages that are dropped or set aside into log lines, each of which
// names one of the queues that lost them.
type dropLog struct {
	example [numCounters]atomic.Pointer[string]

	// The ticking goroutine's.
	logged [numCounters]uint64
	lines  [numCounters]throttle.Line
}

// Cite offers a name for the next log line about a counter. The first is taken.
func (y *Tally) Cite(reason Counter, name string) {
	if y.log.example[reason].Load() == nil {
		example := name
		y.log.example[reason].Store(&example)
	}
}

// Log writes the lines that are due. It has one caller.
func (y *Tally) Log(log *slog.Logger, now clock.Time) {
	l := &y.log
	for reason := firstDrop; reason < numCounters; reason++ {
		count := y.Get(reason)
		if count == l.logged[reason] || !l.lines[reason].Due(dropPace, time.Duration(now)*time.Millisecond, "") {
			continue
		}
		message, name := "messages dropped", dropReasons[reason]
		if reason >= firstSetAside {
			message, name = "messages set aside as dead letters", shard.Reason(reason-firstSetAside).String()
		}
		attrs := []any{"reason", name, "count", count - l.logged[reason]}
		if example := l.example[reason].Swap(nil); example != nil {
			attrs = append(attrs, "such_as", *example)
		}
		log.Log(context.Background(), dropLevel(reason), message, attrs...)
		l.logged[reason] = count
	}
}

// dropLevel tells the drops that MQTT or the operator asked for from the rest.
func dropLevel(reason Counter) slog.Level {
	switch reason {
	case DroppedOffline, DroppedExpired, DroppedSessionEnded, DroppedPurged:
		return slog.LevelInfo
	default:
		return slog.LevelWarn
	}
}
