package inspect

import (
	"cmp"
	"slices"
	"time"
)

const (
	// SampleEvery is the step of a history. Each sample's time is a multiple of it.
	SampleEvery = 2 * time.Second
	// MaxSamples is the length of one.
	MaxSamples = 300
)

// Sample is a broker's levels at a time, and its rates since the sample before.
type Sample struct {
	Time          int64              `json:"time_ms"` // Unix
	Received      float64            `json:"received_per_second"`
	Sent          float64            `json:"sent_per_second"`
	ReceivedBytes float64            `json:"received_bytes_per_second"`
	SentBytes     float64            `json:"sent_bytes_per_second"`
	Dropped       map[string]float64 `json:"dropped_per_second"` // by reason, where it is not 0
	Connections   int64              `json:"connections"`
	Sessions      int64              `json:"sessions"`
	Queued        int64              `json:"queued_messages"`
	Retained      int64              `json:"retained_messages"`
	MemoryBytes   int64              `json:"memory_bytes"`
	StoreBytes    int64              `json:"store_bytes"`
}

// Since returns the samples that are later than a time.
func Since(samples []Sample, after int64) []Sample {
	i, _ := slices.BinarySearchFunc(samples, after+1, func(s Sample, t int64) int { return cmp.Compare(s.Time, t) })
	return samples[i:]
}

// Plus adds another node's sample of the same time. Every node has all that is retained.
func (s Sample) Plus(o Sample) Sample {
	s.Received, s.Sent = s.Received+o.Received, s.Sent+o.Sent
	s.ReceivedBytes, s.SentBytes = s.ReceivedBytes+o.ReceivedBytes, s.SentBytes+o.SentBytes
	s.Connections, s.Sessions, s.Queued = s.Connections+o.Connections, s.Sessions+o.Sessions, s.Queued+o.Queued
	s.Retained = max(s.Retained, o.Retained)
	s.MemoryBytes, s.StoreBytes = s.MemoryBytes+o.MemoryBytes, s.StoreBytes+o.StoreBytes
	dropped := map[string]float64{}
	for _, rates := range []map[string]float64{s.Dropped, o.Dropped} {
		for reason, rate := range rates {
			dropped[reason] += rate
		}
	}
	s.Dropped = dropped
	return s
}
