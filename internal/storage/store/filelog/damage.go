package filelog

import (
	"fmt"

	"github.com/holdfast-mqtt/holdfast/internal/storage/store"
)

const (
	causeHeader  = "the segment header is not valid"
	causeForeign = "the file belongs to another log, or was renamed"
	remedy       = "run holdfast data repair, or restore a backup"
)

// checkStart checks the segment in which Replay begins.
func (l *Log) checkStart(s *source, from int64) error {
	switch {
	case !s.headerOK:
		return l.damaged(s.base, 0, causeHeader)
	case s.header.base != s.base:
		return l.damaged(s.base, 0, causeForeign)
	case uint64(s.base+s.size) < uint64(from):
		cause := fmt.Sprintf("it ends before the checkpoint at position %d, so it was cut short or a later file is missing", from)
		return l.damaged(s.base, s.size, cause)
	}
	return nil
}

// diagnose explains why r stopped short of synced data in the first of bases.
func (l *Log) diagnose(r *reader, bases []int64) error {
	base := bases[0]
	switch {
	case len(bases) > 1 && bases[1] == r.pos:
		return l.damaged(r.pos, 0, causeHeader)
	case r.sealed:
		return l.damaged(base, r.pos-base, fmt.Sprintf("the next file, %s, is missing", segmentName(r.pos)))
	}
	return l.damaged(base, r.pos-base, "synced data is missing or fails its checksum")
}

func (l *Log) damaged(base, offset int64, cause string) error {
	return damageError(fmt.Sprintf("log file %q is damaged at offset %d: %s: %s", l.path(base), offset, cause, remedy))
}

// damageError is an error that is [store.ErrDamaged], in its own words.
type damageError string

func (e damageError) Error() string { return string(e) }
func (damageError) Unwrap() error   { return store.ErrDamaged }
