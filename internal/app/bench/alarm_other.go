//go:build !linux

package bench

import "time"

// alarm sleeps as exactly as Go's timers do. What they add shows in [Result.Lag].
type alarm struct{}

func newAlarm() (alarm, error) { return alarm{}, nil }

func (alarm) sleep(d time.Duration) error {
	time.Sleep(d)
	return nil
}

func (alarm) close() {}
