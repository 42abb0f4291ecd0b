// Package throttle keeps what happens again and again from flooding the log. A [Line] is
// the limit on one kind of line, by its caller's clock. [Logger] keeps one for each message.
package throttle

import "time"

// Pace is how often a line may be logged.
type Pace struct {
	// Burst lines may be logged in each Period. A Burst of zero means one.
	Period time.Duration
	Burst  int
	// A line with another subject than the last is news, and begins a new period once
	// the current one has lasted this long.
	News time.Duration
}

// Line is what has lately been logged of one kind. The zero Line is due at once. It is not
// safe for concurrent use.
type Line struct {
	start      time.Duration // of the period
	logged     int           // in the period
	subject    string
	suppressed int
}

// Due reports whether to log the line now, and if so counts it as logged. The subject is the
// part of it whose change is news, or empty. Any origin will do for now, if it is always the same.
func (l *Line) Due(pace Pace, now time.Duration, subject string) bool {
	lasted := now - l.start
	news := subject != l.subject && lasted >= pace.News
	over := lasted >= pace.Period || lasted < 0 // a clock that is set back silences nothing
	if l.logged == 0 || over || news {
		l.start, l.logged, l.subject = now, 0, subject
	}
	if l.logged >= max(pace.Burst, 1) {
		l.suppressed++
		return false
	}
	l.logged++
	return true
}

// Postpone begins a period as if a line with no subject had been logged.
func (l *Line) Postpone(now time.Duration) { *l = Line{start: now, logged: 1} }

// TakeSuppressed returns how often the line was not due since the last call.
func (l *Line) TakeSuppressed() int {
	suppressed := l.suppressed
	l.suppressed = 0
	return suppressed
}
