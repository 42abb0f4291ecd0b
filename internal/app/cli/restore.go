package cli

import (
	"cmp"
	"context"
	"fmt"
	"io"
	"log/slog"
	"os"
	"strconv"

	"github.com/cockroachdb/pebble/v2/vfs"
	"github.com/spf13/cobra"

	"github.com/holdfast-mqtt/holdfast/internal/app/backup"
	"github.com/holdfast-mqtt/holdfast/internal/base/config"
)

const redisURIVariable = "HOLDFAST_PERSISTENCE__REDIS_URI"

func newRestoreCommand() *cobra.Command {
	var dir, uri string
	cmd := &cobra.Command{
		Use:   "restore FILE {--data-dir DIR | --redis-uri URI}",
		Short: "Make a new data directory, or keys in Redis, out of a backup",
		Long: `Make a new data directory, or keys in Redis, out of a backup.

DIR must be empty or not exist, and the keys that URI names must be unused. A
backup that is cut short or altered is refused, and nothing is left behind. Run
this as the user that the broker runs as.

Other users can see a command's arguments. To keep a password from them, put the
URI in ` + redisURIVariable + ` and write --redis-uri env.`,
		Example: `  holdfast restore monday.holdfast --data-dir /var/lib/holdfast
  holdfast restore monday.holdfast --redis-uri redis://localhost:6379`,
		Args: oneArg("file"),
		RunE: func(cmd *cobra.Command, args []string) error {
			ctx, stop := untilInterrupted(cmd.Context())
			defer stop()
			switch {
			case dir != "" && uri != "":
				return usageErrorf("two places to restore to; give --data-dir or --redis-uri")
			case dir != "":
				return restoreBackup(ctx, cmd, args[0], strconv.Quote(dir), func(from io.Reader) (backup.Summary, error) {
					return backup.Restore(vfs.Default, dir, from)
				})
			case uri == "":
				return usageErrorf("no data directory; name one with --data-dir, or a Redis with --redis-uri")
			}
			source := "--redis-uri"
			if uri == "env" {
				source, uri = redisURIVariable, os.Getenv(redisURIVariable)
			}
			at, err := config.ParseRedisURI(uri)
			if err != nil {
				return usageErrorf("%s: %v", source, err)
			}
			warnings := slog.New(slog.NewTextHandler(cmd.ErrOrStderr(), &slog.HandlerOptions{Level: slog.LevelWarn}))
			return restoreBackup(ctx, cmd, args[0], "Redis at "+at.String(), func(from io.Reader) (backup.Summary, error) {
				return backup.RestoreRedis(ctx, at, warnings, from)
			})
		},
	}
	cmd.Flags().StringVar(&dir, "data-dir", "", "make the data directory `DIR`")
	cmd.Flags().StringVar(&uri, "redis-uri", "", "make the keys that `URI` names, as persistence.redis_uri does")
	must(cmd.MarkFlagDirname("data-dir"))
	return cmd
}

func restoreBackup(ctx context.Context, cmd *cobra.Command, path, place string, restore func(io.Reader) (backup.Summary, error)) error {
	file, err := os.Open(path)
	if err != nil {
		return fmt.Errorf("cannot read %q: %w; name a file that holdfast backup wrote", path, bareCause(err))
	}
	defer file.Close()
	defer context.AfterFunc(ctx, func() { file.Close() })()
	meter := newProgress(cmd.ErrOrStderr(), "restored", 0, humanSize)
	if info, err := file.Stat(); err == nil {
		meter.total = info.Size()
	}
	summary, err := restore(backup.File{Reader: io.TeeReader(file, meter), Size: meter.total})
	if meter.clear(); err != nil {
		return fmt.Errorf("cannot restore %q: %w", path, cmp.Or(context.Cause(ctx), err))
	}
	_, err = fmt.Fprintf(cmd.OutOrStdout(), "restored %s to %s\n", counted(summary.Bodies, "stored message"), place)
	return err
}
