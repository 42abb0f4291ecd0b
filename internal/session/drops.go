package session

import (
	"context"
	"log/slog"
	"sync/atomic"
	"time"

	"github.com/holdfast-mqtt/holdfast/internal/shard"
	"github.com/holdfast-mqtt/holdfast/internal/throttle"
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

func (l *dropLog) note(reason counter, name string) {
	if l.example[reason].Load() == nil {
		example := name
		l.example[reason].Store(&example)
	}
}

// drop counts a message that will not reach a queue, or leave a publisher.
func (t *Turn) drop(reason counter, name string) {
	t.counts[reason]++
	t.hub.drops.note(reason, name)
	t.lose(reason, name)
}

func (l *dropLog) tick(t *Turn) {
	now := time.Duration(t.now) * time.Millisecond
	for reason := firstDrop; reason < numCounters; reason++ {
		count := t.hub.counts[reason].Load()
		if count == l.logged[reason] || !l.lines[reason].Due(dropPace, now, "") {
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
		t.hub.Logger.Log(context.Background(), dropLevel(reason), message, attrs...)
		l.logged[reason] = count
	}
}

// dropLevel tells the drops that MQTT or the operator asked for from the rest.
func dropLevel(reason counter) slog.Level {
	switch reason {
	case droppedOffline, droppedExpired, droppedSessionEnded, droppedPurged:
		return slog.LevelInfo
	default:
		return slog.LevelWarn
	}
}
