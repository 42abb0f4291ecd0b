package filelog

import "fmt"

const (
	causeHeader  = "the segment header is not valid"
	causeForeign = "the file belongs to another log, or was renamed"
	restoreCopy  = "restore the data directory from a copy"
)

// checkStart checks the segment in which Replay begins.
func (l *Log) checkStart(s *source, from int64) error {
	switch {
	case !s.headerOK:
		return l.damaged(s.base, 0, causeHeader, l.resetByHand(from))
	case s.header.base != s.base:
		return l.damaged(s.base, 0, causeForeign, l.resetByHand(from))
	case uint64(s.base+s.size) < uint64(from):
		cause := fmt.Sprintf("it ends before the checkpoint at position %d, so it was cut short or a later file is missing", from)
		return l.damaged(s.base, s.size, cause, l.resetByHand(from))
	}
	return nil
}

// diagnose explains why r stopped short of synced data in segment last.
func (l *Log) diagnose(r *reader, last int) error {
	base := l.bases[last]
	remedy := l.cutByHand(base, r.pos)
	switch {
	case last+1 < len(l.bases) && l.bases[last+1] == r.pos:
		return l.damaged(r.pos, 0, causeHeader, remedy)
	case r.sealed:
		return l.damaged(base, r.pos-base, fmt.Sprintf("the next file, %s, is missing", segmentName(r.pos)), remedy)
	}
	return l.damaged(base, r.pos-base, "synced data is missing or fails its checksum", remedy)
}

func (l *Log) damaged(base, offset int64, cause, byHand string) error {
	return fmt.Errorf("log file %q is damaged at offset %d: %s: %s, or %s", l.path(base), offset, cause, restoreCopy, byHand)
}

// cutByHand tells an operator how to end the log at pos, in the segment at base.
func (l *Log) cutByHand(base, pos int64) string {
	return fmt.Sprintf("give up everything from there on: copy the directory aside, delete the log files whose names sort after %s, and run: truncate -s %d %q",
		segmentName(base), pos-base, l.path(base))
}

// resetByHand tells an operator how to start an empty log at from.
func (l *Log) resetByHand(from int64) string {
	return fmt.Sprintf("give up everything since the last checkpoint: copy the directory aside, delete every file in %q, and run: touch %q",
		l.dir, l.path(from))
}
