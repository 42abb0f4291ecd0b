package throttle

import (
	"testing"
	"time"
)

func TestLineIsDueAtItsPace(t *testing.T) {
	pace := Pace{Period: time.Minute, News: 5 * time.Second}
	var line Line
	for _, step := range []struct {
		second   time.Duration
		subject  string
		postpone bool
		want     bool
	}{
		{second: 0, subject: "a", want: true},
		{second: 4, subject: "b"},
		{second: 5, subject: "a"},
		{second: 5, subject: "b", want: true},
		{second: 64, subject: "b"},
		{second: 65, subject: "b", want: true},
		{second: 200, subject: "b", postpone: true},
		{second: 204, subject: "b"},
		{second: 205, subject: "b", want: true},
		{second: 100, subject: "b", want: true},
	} {
		now := step.second * time.Second
		if step.postpone {
			line.Postpone(now)
		}
		if got := line.Due(pace, now, step.subject); got != step.want {
			t.Errorf("%q at %v: due is %t, want %t", step.subject, now, got, step.want)
		}
	}
}
