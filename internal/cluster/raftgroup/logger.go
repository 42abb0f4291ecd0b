package raftgroup

import (
	"fmt"
	"log/slog"
)

// raftLogger passes Raft's warnings and errors on, and drops the rest of its lines: the host
// reports elections and changes of members itself.
type raftLogger struct {
	log   *slog.Logger // throttled, since most such lines come from every group at once
	group int
}

func (raftLogger) Debug(...any)          {}
func (raftLogger) Debugf(string, ...any) {}
func (raftLogger) Info(...any)           {}
func (raftLogger) Infof(string, ...any)  {}

func (l raftLogger) Warning(v ...any) {
	l.log.Warn("warning from Raft", "group", l.group, "detail", fmt.Sprint(v...))
}

func (l raftLogger) Error(v ...any) {
	l.log.Error("error from Raft", "group", l.group, "detail", fmt.Sprint(v...))
}

func (l raftLogger) Panic(v ...any) {
	panic(fmt.Sprintf("Raft group %d: %s", l.group, fmt.Sprint(v...)))
}

func (l raftLogger) Warningf(format string, v ...any) { l.Warning(fmt.Sprintf(format, v...)) }
func (l raftLogger) Errorf(format string, v ...any)   { l.Error(fmt.Sprintf(format, v...)) }
func (l raftLogger) Panicf(format string, v ...any)   { l.Panic(fmt.Sprintf(format, v...)) }
func (l raftLogger) Fatal(v ...any)                   { l.Panic(v...) }
func (l raftLogger) Fatalf(format string, v ...any)   { l.Panicf(format, v...) }
