package repair

import (
	"context"
	"errors"

	"github.com/cockroachdb/pebble/v2/vfs"

	"github.com/holdfast-mqtt/holdfast/internal/app/backup"
	"github.com/holdfast-mqtt/holdfast/internal/storage/store"
	"github.com/holdfast-mqtt/holdfast/internal/storage/store/datadir"
)

// Options configures a [Repair]. Both parts are optional.
type Options struct {
	// Confirm is shown the report before anything changes. Its error ends the repair.
	Confirm func(Report) error
	// Progress is told how many bytes have been checked, and then how many copied.
	Progress func(done, total int64)
}

// Repair makes the data directory at dir one that passes [Verify], and returns
// what was wrong and where the old files now are. It leaves a sound directory
// alone, and aside is then empty. It needs room for a copy of all that is readable.
//
// A repair that was interrupted while it moved files is finished, with an empty
// report.
func Repair(ctx context.Context, fs vfs.FS, dir string, opts Options) (report Report, aside string, err error) {
	d, err := datadir.OpenExisting(fs, dir)
	if errors.Is(err, datadir.ErrRepairUnfinished) {
		aside, err = datadir.FinishRepair(fs, dir)
		return Report{}, aside, err
	}
	if err != nil {
		return Report{}, "", err
	}
	defer d.Close()
	progress := watch(ctx, opts.Progress)
	c, err := examine(fs, d, progress)
	if err != nil {
		return Report{}, "", err
	}
	defer c.close()
	if len(c.Problems) == 0 {
		return c.Report, "", nil
	}
	if opts.Confirm != nil {
		if err := opts.Confirm(c.Report); err != nil {
			return c.Report, "", err
		}
	}
	aside, err = d.Replace(backup.Import(fs, c.audit.NextID(), func(to store.Sink) error {
		defer c.close() // before its files move
		salvage := c.audit.Salvage(to)
		c.state.Salvage(salvage)
		return salvage.Finish(progress)
	}))
	return c.Report, aside, err
}
