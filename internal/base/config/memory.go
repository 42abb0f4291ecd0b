package config

import "cmp"

// AmpleMemory stands in for that of a process whose own is not known.
const AmpleMemory Size = 32 << 30

// The limits in bytes that are left at auto are shares of the memory that the process may
// use. Together they come to about three fifths of it. The rest is for checkpoints, packets
// on their way through, and the garbage collector.

// Within returns the limits of a process that has so much memory. A node of a cluster
// takes more for each retained message than is counted, since it keeps a fact about it too.
func (l Limits) Within(memory Size, clustered bool) Limits {
	retained := memory / 10
	if clustered {
		retained = memory / 16
	}
	l.MaxRetainedBytes = cmp.Or(l.MaxRetainedBytes, retained)
	l.MaxPartialBytes = cmp.Or(l.MaxPartialBytes, min(memory/32, 64<<20)) // publishes that wait have as much again
	l.MaxWillBytes = cmp.Or(l.MaxWillBytes, min(memory/32, 128<<20))
	l.MaxRouteBytes = cmp.Or(l.MaxRouteBytes, memory/16)
	l.MaxSessionBytes = cmp.Or(l.MaxSessionBytes, memory/16) // their windows have half as much again
	l.MaxConnectionBytes = cmp.Or(l.MaxConnectionBytes, memory/6)
	return l
}

// Within returns the settings for queues of a process that has so much memory.
func (q Queues) Within(memory Size) Queues {
	q.MemoryLimit = cmp.Or(q.MemoryLimit, min(memory/8, 256<<20))
	return q
}
