package bridge

import (
	"strings"
	"sync"
	"sync/atomic"
	"time"
	"unicode"

	"github.com/holdfast-mqtt/holdfast/internal/base/inspect"
)

// maxErrorText bounds an error in a status, since a remote chooses some of its words.
const maxErrorText = 400

// record is what an operator is told of a bridge. It is safe for concurrent use.
type record struct {
	connections atomic.Uint64
	out, in     traffic

	mu       sync.Mutex
	state    string
	since    time.Time
	failure  string
	failedAt time.Time
}

type traffic struct {
	forwarded, refused, lost atomic.Uint64
}

func (t *traffic) describe() inspect.BridgeTraffic {
	return inspect.BridgeTraffic{Forwarded: t.forwarded.Load(), Refused: t.refused.Load(), Lost: t.lost.Load()}
}

// settled is a count that rises whenever the queue gets shorter.
func (r *record) settled() uint64 { return r.out.forwarded.Load() + r.out.refused.Load() }

func (r *record) enter(state string) (left string) {
	r.mu.Lock()
	defer r.mu.Unlock()
	if left = r.state; left != state {
		r.state, r.since = state, time.Now()
	}
	return left
}

// printable returns an error as one short line.
func printable(err error) string {
	text := err.Error()
	return strings.Map(func(c rune) rune {
		if !unicode.IsPrint(c) {
			return ' '
		}
		return c
	}, text[:min(len(text), maxErrorText)])
}

func (r *record) fail(err error) {
	text := printable(err)
	r.mu.Lock()
	defer r.mu.Unlock()
	r.failure, r.failedAt = text, time.Now()
}

func (r *record) describe() inspect.Bridge {
	r.mu.Lock()
	defer r.mu.Unlock()
	s := inspect.Bridge{
		State: r.state, StateSeconds: secondsSince(r.since), Connections: r.connections.Load(),
		Out: r.out.describe(), In: r.in.describe(), LastError: r.failure,
	}
	if r.failure != "" {
		s.LastErrorAgeSeconds = secondsSince(r.failedAt)
	}
	return s
}

func secondsSince(t time.Time) int64 { return int64(time.Since(t) / time.Second) }
