//go:build unix

package launch

import "syscall"

// raiseFileLimit lets children open as many files as this process may. Go raises
// its own limit at start-up, but gives children the old one unless a program has
// set the limit itself.
func raiseFileLimit() error {
	var limit syscall.Rlimit
	if err := syscall.Getrlimit(syscall.RLIMIT_NOFILE, &limit); err != nil {
		return err
	}
	return syscall.Setrlimit(syscall.RLIMIT_NOFILE, &limit)
}
