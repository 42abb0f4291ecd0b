package control

import (
	"bytes"

	"github.com/holdfast-mqtt/holdfast/internal/base/clock"
	"github.com/holdfast-mqtt/holdfast/internal/storage/shard"
	"github.com/holdfast-mqtt/holdfast/internal/storage/store"
)

// What a timekeeper stores, in the fields of package store.
//
//	record  = | recordTime | time |
//	'T'       | time |          which also ends a snapshot of the control group
//	time    = | era | reading | downtime, as in package shard |
//	reading = | broker time | wall time |
const (
	recordTime = 64 // among the records of package layout
	keyTime    = 'T'
)

// TimeOf returns what follows the type of a record of the time. It is false for any other.
func TimeOf(record []byte) ([]byte, bool) { return bytes.CutPrefix(record, []byte{recordTime}) }

// AppendTime appends nothing until a time has been committed.
func AppendTime(dst []byte, s clock.Shared) []byte {
	if s.Now == 0 {
		return dst
	}
	dst = AppendReading(store.AppendUint(dst, s.Epoch), s.Reading)
	return shard.Downtime{Downtime: s.Downtime}.AppendFields(dst)
}

// DecodeTime reads that.
func DecodeTime(d *store.Decoder) clock.Shared {
	if !d.More() {
		return clock.Shared{}
	}
	return clock.Shared{Epoch: d.Uint(), Reading: DecodeReading(d), Downtime: shard.DecodeDowntime(d).Downtime}
}

// AppendReading appends one.
func AppendReading(dst []byte, r clock.Reading) []byte {
	return store.AppendUint(dst, uint64(r.Now), uint64(r.Wall))
}

// DecodeReading reads that.
func DecodeReading(d *store.Decoder) clock.Reading {
	return clock.Reading{Now: clock.Time(d.Uint()), Wall: int64(d.Uint())}
}

// Load reads the committed time from the last checkpoint.
func (t *Timekeeper) Load(kv store.Reader) error {
	return store.Scan(kv, keyTime, func(_ []byte, d *store.Decoder) { t.agreed = DecodeTime(d) })
}

// Save adds that to a checkpoint, and returns the reading that the caller must store with it.
func (t *Timekeeper) Save(c *store.Checkpoint) clock.Reading {
	if t.agreed.Now != 0 {
		c.Set([]byte{keyTime}, AppendTime(nil, t.agreed), nil)
	}
	if t.known {
		t.saved = t.clock.Read()
	}
	return t.saved
}

// Saved returns the last reading that was stored.
func (t *Timekeeper) Saved() clock.Reading { return t.saved }

// SetSaved takes a reading that has been stored.
func (t *Timekeeper) SetSaved(r clock.Reading) { t.saved = r }

// savedSlack is how far the wall clock may stray from the last reading stored.
const savedSlack = 250 // milliseconds

// Unsaved returns the time if a restart could not tell it from the last reading. A wall
// clock that was set forward would pass for time spent down, and expire things early.
func (t *Timekeeper) Unsaved() (r clock.Reading, due bool) {
	r = t.clock.Read()
	jump := r.Wall - t.saved.Wall - int64(r.Now-t.saved.Now)
	return r, t.known && (t.saved.Now == 0 || max(jump, -jump) > savedSlack)
}
