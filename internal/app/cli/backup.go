package cli

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"os"
	"path/filepath"

	"github.com/cockroachdb/pebble/v2/vfs"
	"github.com/spf13/cobra"

	"github.com/holdfast-mqtt/holdfast/internal/app/backup"
	"github.com/holdfast-mqtt/holdfast/internal/storage/store/datadir"
	"github.com/holdfast-mqtt/holdfast/internal/storage/store/space"
)

func newBackupCommand() *cobra.Command {
	var force bool
	cmd := remoteCommand(&cobra.Command{
		Use:   "backup FILE",
		Short: "Copy a running broker's sessions and messages to one file",
		Long: `Copy a running broker's sessions and messages to one file.

The file holds all that was acknowledged before the command began. It appears
only once it is whole, checked and synced. It is not encrypted.`,
		Example: `  holdfast backup monday.holdfast --data-dir /var/lib/holdfast`,
		Args:    oneArg("file"),
	}, func(ctx context.Context, r *remote, args []string) error { return takeBackup(ctx, r, args[0], force) })
	cmd.Flags().BoolVar(&force, "force", false, "replace FILE if it exists")
	return cmd
}

func takeBackup(ctx context.Context, r *remote, path string, force bool) error {
	if err := checkReplaceable(path, force); err != nil {
		return err
	}
	unwritable := func(err error) error {
		return fmt.Errorf("cannot write %q: %w; check its directory and the free space there", path, bareCause(err))
	}
	temp, err := os.CreateTemp(filepath.Dir(path), ".holdfast-backup-*.tmp") // for its owner alone
	if err != nil {
		return unwritable(err)
	}
	defer os.Remove(temp.Name())
	defer temp.Close()

	body, err := r.Open(ctx, "/backup", nil)
	if err != nil {
		return err
	}
	defer body.Close()
	if err := space.Require(vfs.Default, filepath.Dir(path), body.Size); err != nil {
		return fmt.Errorf("no backup was made: %w", err)
	}
	meter := newProgress(r.cmd.ErrOrStderr(), "backed up", body.Size, humanSize)
	summary, err := backup.Check(io.TeeReader(body, io.MultiWriter(temp, meter)))
	meter.clear()
	if _, ours := errors.AsType[*os.PathError](err); ours {
		return unwritable(err)
	}
	if err != nil {
		return fmt.Errorf("no backup was made: %w", err)
	}
	if err := cmp.Or(temp.Sync(), temp.Close()); err != nil {
		return unwritable(err)
	}
	// A link cannot replace a file that has appeared meanwhile, but not every file
	// system has links.
	if force || os.Link(temp.Name(), path) != nil {
		if err := checkReplaceable(path, force); err != nil {
			return err
		}
		err = os.Rename(temp.Name(), path)
	} else {
		err = os.Remove(temp.Name())
	}
	if err := cmp.Or(err, datadir.SyncDir(vfs.Default, filepath.Dir(path))); err != nil {
		return unwritable(err)
	}

	if r.json {
		return printJSON(r.out, map[string]any{"file": path, "bytes": summary.Size, "stored_messages": summary.Bodies})
	}
	_, err = fmt.Fprintf(r.out, "wrote %q: %s, %s\n", path, humanSize(summary.Size), counted(summary.Bodies, "stored message"))
	return err
}

func checkReplaceable(path string, force bool) error {
	info, _ := os.Lstat(path) // creating the file will meet any error but its absence
	switch {
	case path == "-":
		return usageErrorf("a backup goes to a file, not to standard output; name one, or call GET /api/v1/backup")
	case info == nil:
		return nil
	case !info.Mode().IsRegular():
		return fmt.Errorf("%q exists and is not a regular file; name a file", path)
	case !force:
		return fmt.Errorf("%q exists; choose another name, or add --force to replace it", path)
	}
	return nil
}

// bareCause drops the operation and the path, which the caller words better.
func bareCause(err error) error {
	if pathErr, ok := errors.AsType[*os.PathError](err); ok {
		return pathErr.Err
	}
	return err
}
