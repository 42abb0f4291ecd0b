package bridge

import (
	"hash/maphash"
	"time"

	"github.com/holdfast-mqtt/holdfast/internal/base/packet"
)

// An echo is awaited for at least echoPatience, unless maxEchoes more are sent first.
const (
	echoPatience = 30 * time.Second
	maxEchoes    = 1 << 16
)

var echoSeed = maphash.MakeSeed()

// echoes counts the messages that a remote without No Local is about to send back, by a
// hash of topic and payload. One that is missed reaches local subscribers twice, but
// goes no further.
type echoes struct {
	young, old map[uint64]int
	agesAt     time.Time
}

func fingerprint(p *packet.Publish) uint64 {
	var h maphash.Hash
	h.SetSeed(echoSeed)
	h.Write(p.Topic)
	h.WriteByte(0) // no topic holds one
	h.Write(p.Payload)
	return h.Sum64()
}

func (e *echoes) age(now time.Time) {
	if e.young == nil || len(e.young) >= maxEchoes || now.After(e.agesAt) {
		e.young, e.old, e.agesAt = map[uint64]int{}, e.young, now.Add(echoPatience)
	}
}

// expect notes a message that is sent. Of one that is sent again, the first copy may
// never have arrived; and to swallow another's message is worse than to pass an echo.
func (e *echoes) expect(p *packet.Publish, now time.Time) {
	e.age(now)
	if key := fingerprint(p); !p.Dup || e.young[key]+e.old[key] == 0 {
		e.young[key]++
	}
}

// take reports whether a message is awaited, and then awaits one fewer.
func (e *echoes) take(p *packet.Publish) bool {
	key := fingerprint(p)
	for _, counts := range []map[uint64]int{e.old, e.young} {
		if n := counts[key]; n > 0 {
			if counts[key]--; n == 1 {
				delete(counts, key)
			}
			return true
		}
	}
	return false
}
