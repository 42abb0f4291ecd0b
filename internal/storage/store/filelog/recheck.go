package filelog

import (
	"errors"
	"os"

	"github.com/holdfast-mqtt/holdfast/internal/storage/store"
)

var _ store.Rechecker = (*Log)(nil)

// Recheck implements [store.Rechecker]. A file that is deleted while it is open can still be
// read and written, so nothing else would notice before a restart.
func (l *Log) Recheck(from store.Position) (lacking bool) {
	segments := l.Segments()
	for i, s := range segments {
		base := int64(s.Base)
		if _, err := l.fs.Stat(l.path(base)); !errors.Is(err, os.ErrNotExist) {
			continue
		}
		l.readers.Forget(base)
		l.finish(base)
		lacking = lacking || i == len(segments)-1 || segments[i+1].Base >= from
	}
	return lacking
}

// finish has a segment take no more frames.
func (l *Log) finish(base int64) {
	l.mu.Lock()
	defer l.mu.Unlock()
	if l.err == nil && l.active().base == base {
		l.active().finished = true
	}
}
