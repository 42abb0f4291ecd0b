package broker

import "golang.org/x/sys/unix"

// dataLimit returns ulimit -d, which on Linux covers all the memory that Go maps.
func dataLimit() (uint64, error) {
	var limit unix.Rlimit
	err := unix.Getrlimit(unix.RLIMIT_DATA, &limit)
	return limit.Cur, err
}
