package shard

import (
	"github.com/holdfast-mqtt/holdfast/internal/base/clock"
	"github.com/holdfast-mqtt/holdfast/internal/storage/store"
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

// Downtime replaces what a single broker knows of the outages that broker time leaves
// out. It goes with the [Clock] record whose reading led to it. In a cluster it holds only
// for the [Expire] records behind it in its entry.
//
//	| behind | unmeasured | n | (at | length | doubted) … |
type Downtime struct {
	clock.Downtime
}

// Append encodes the record.
func (r Downtime) Append(dst []byte) []byte { return r.AppendFields(append(dst, typeDowntime)) }

// AppendFields encodes all but the record's type.
func (r Downtime) AppendFields(dst []byte) []byte {
	dst = store.AppendUint(dst, uint64(r.Behind), uint64(r.Unmeasured), uint64(len(r.Outages)))
	for _, o := range r.Outages {
		dst = store.AppendUint(dst, uint64(o.At), uint64(o.Length), uint64(o.Doubted))
	}
	return dst
}

// DecodeDowntime reads what AppendFields wrote.
func DecodeDowntime(d *store.Decoder) (r Downtime) {
	r.Behind, r.Unmeasured = clock.Time(d.Uint()), clock.Time(d.Uint())
	for range d.Count() {
		r.Outages = append(r.Outages, clock.Outage{At: clock.Time(d.Uint()), Length: clock.Time(d.Uint()), Doubted: clock.Time(d.Uint())})
	}
	return r
}

// downtimeInForce returns the downtime of the record that is being applied.
func (s *State) downtimeInForce() *Downtime {
	if s.replicated() {
		return &s.entry.downtime
	}
	return &s.downtime
}

// appendTime encodes the end of a checkpoint's head. A downtime that is empty is left out.
func (s *State) appendTime(dst []byte) []byte {
	dst = s.time.appendFields(dst)
	if s.downtime.Equal(&clock.Downtime{}) {
		return dst
	}
	return s.downtime.AppendFields(dst)
}

func (s *State) loadTime(d *store.Decoder) {
	s.time = decodeClock(d)
	if d.More() {
		s.downtime = DecodeDowntime(d)
	}
}

// LastDowntime returns the last that was applied. It is for use before the broker serves.
func (s *State) LastDowntime() clock.Downtime { return s.downtime.Downtime }
