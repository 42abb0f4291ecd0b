// Package process reads how much CPU time, memory and disk a process uses. It works
// on Linux only, keeps no state, and is safe for concurrent use.
package process

import "time"

// Usage is what a process has used so far.
type Usage struct {
	// CPU is user plus system time, over all its threads, living and ended.
	CPU time.Duration
	// Resident is the size of its resident set, in bytes.
	Resident int64
	// Written is the bytes of files that it has given the disk to write, in whole pages,
	// and again if a page changes after a sync. A file system in memory counts none.
	Written int64
	// Private says that Written is unknown, as it is for another user's process.
	Private bool
}

// Sum returns what several processes have used between them.
func Sum(pids []int) (total Usage, err error) {
	for _, pid := range pids {
		u, err := Read(pid)
		if err != nil {
			return Usage{}, err
		}
		total.CPU += u.CPU
		total.Resident += u.Resident
		total.Written += u.Written
		total.Private = total.Private || u.Private
	}
	return total, nil
}
