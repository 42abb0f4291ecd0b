package shard

import "math"

// Serial numbers the deliveries of one session, in the order they are sent.
//
// A session's packet ids are of three kinds, so that an answer to one is never taken for another's:
//
//   - An odd one follows from the serial that the state has given.
//   - A multiple of four is that of an early delivery, which its connection sends before, or
//     instead of, its being stored. The connection and its records call it by an [EarlySerial].
//   - The rest are left for deliveries that are not the session's own.
type Serial uint64

const (
	// AllSent is the [Detach.Unsent] of a connection whose progress is unknown.
	AllSent Serial = math.MaxUint64

	// Lap is the number of serials after which packet ids repeat.
	Lap = 1<<15 - 1
	// EarlyLap is that for early deliveries.
	EarlyLap = 1<<14 - 1

	firstEarly Serial = 1 << 61 // which no session will reach
)

// EarlySerial returns that of a connection's nth early delivery.
func EarlySerial(n uint64) Serial { return firstEarly + Serial(n%EarlyLap) }

// IsEarly reports whether it is an [EarlySerial].
func (s Serial) IsEarly() bool { return s-firstEarly < EarlyLap }

// Since returns how many early deliveries lie between another and this one.
func (s Serial) Since(earlier Serial) int { return int((s + EarlyLap - earlier) % EarlyLap) }

// PacketID returns the packet identifier of a delivery.
func (s Serial) PacketID() uint16 {
	if s.IsEarly() {
		return uint16(s-firstEarly+1) * 4
	}
	return uint16(s%Lap)*2 + 1
}

// Free returns the first serial from s on whose packet id is not in use. The n
// serials in use are given in order by at. Only those a whole lap behind can
// collide, so as a rule it looks at one.
func (s Serial) Free(n int, at func(int) Serial) Serial {
	for i := 0; i < n && at(i)+Lap <= s; i++ {
		if at(i)%Lap == s%Lap {
			s, i = s+1, -1
		}
	}
	return s
}
