package shard

import (
	"github.com/holdfast-mqtt/holdfast/internal/clock"
	"github.com/holdfast-mqtt/holdfast/internal/store"
)

// Clock ties broker time to the wall clock, and promises another Clock record
// by AliveUntil. After a crash, that bounds when the connections ended.
type Clock struct {
	clock.Reading
	AliveUntil clock.Time
}

// Append encodes the record.
func (r Clock) Append(dst []byte) []byte { return r.appendFields(append(dst, typeClock)) }

func (r Clock) appendFields(dst []byte) []byte {
	return store.AppendUint(dst, uint64(r.Now), uint64(r.Wall), uint64(r.AliveUntil))
}

func decodeClock(d *store.Decoder) Clock {
	return Clock{clock.Reading{Now: clock.Time(d.Uint()), Wall: int64(d.Uint())}, clock.Time(d.Uint())}
}
