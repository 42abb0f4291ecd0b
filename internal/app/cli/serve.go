package cli

import (
	"context"
	"errors"
	"io"
	"log/slog"
	"os"
	"os/signal"
	"runtime/debug"
	"strings"
	"syscall"
	"time"

	"github.com/spf13/cobra"

	"github.com/holdfast-mqtt/holdfast/internal/app/broker"
	"github.com/holdfast-mqtt/holdfast/internal/base/config"
)

func newServeCommand() *cobra.Command {
	var (
		file     string
		settings settingFlags
	)
	cmd := &cobra.Command{
		Use:   "serve",
		Short: "Run the broker",
		Long: `Run the broker.

Settings come from the file, then from changes made in the dashboard, then from
variables like HOLDFAST_PERSISTENCE__MODE, then from flags. To see them all:
holdfast config check /dev/null --print

SIGTERM or SIGINT stops the broker cleanly, and a second one at once. A node of a
cluster first sends its clients to the others, within cluster.shed_time. SIGHUP
reads the settings again, with certificates, passwords, ACLs and bridges, and names
those that need a restart.

If storage fails the exit status is 1, so run it under a supervisor that restarts it.`,
		Example: `  holdfast serve
  holdfast serve --config holdfast.yaml
  holdfast serve --listen :1883 --set auth.allow_anonymous=true
  holdfast serve --data-dir /var/lib/holdfast --set queues.max_age=24h`,
		Args:              noArgs,
		ValidArgsFunction: cobra.NoFileCompletions,
		RunE: func(cmd *cobra.Command, _ []string) error {
			if file == "" && cmd.Flags().Changed("config") {
				// An unset shell variable, most likely. The defaults would open another data directory.
				return usageErrorf("--config is empty; name a file, or leave the flag out")
			}
			src, err := settings.sources(cmd, file)
			if err != nil {
				return err
			}
			return serve(cmd.ErrOrStderr(), src)
		},
	}
	cmd.Flags().StringVar(&file, "config", "", "read settings from `FILE`, in YAML or JSON")
	must(cmd.MarkFlagFilename("config", settingsExtensions...))
	settings.register(cmd)
	return cmd
}

// A server is the broker's process: its settings, its log and its signals.
type server struct {
	layers config.Layers // as started
	level  slog.LevelVar
	log    *slog.Logger
}

func serve(logs io.Writer, src config.Sources) error {
	layers, err := config.ReadLayers(src)
	if err != nil {
		return usageError{err}
	}
	// A panic would exit with 2, which tells a supervisor that the settings are wrong and
	// that a restart is useless. This makes it end by SIGABRT.
	debug.SetTraceback("crash")

	s, cfg := &server{layers: layers}, layers.Config
	must(s.level.UnmarshalText([]byte(cfg.Log.Level))) // slog knows them all by name
	options := &slog.HandlerOptions{Level: &s.level}
	if cfg.Log.Format == "json" {
		s.log = slog.New(slog.NewJSONHandler(logs, options))
	} else {
		s.log = slog.New(slog.NewTextHandler(logs, options))
	}

	// Caught before the start, since recovering a large data directory takes a while.
	stops, reloads := make(chan os.Signal, 2), make(chan os.Signal, 1)
	signal.Notify(stops, os.Interrupt, syscall.SIGTERM)
	signal.Notify(reloads, syscall.SIGHUP)

	// The broker starts and stops on its own goroutine, so that a second signal
	// is heard even while either hangs. The process then exits under it.
	ctx, stop := context.WithCancel(context.Background())
	defer stop()
	done := make(chan error, 1)
	go func() { done <- s.run(ctx, reloads) }()
	for stopping := false; ; stopping = true {
		select {
		case err := <-done:
			return err
		case sig := <-stops:
			if stopping {
				return errors.New("stopped at once by a second signal; the next start will recover")
			}
			s.log.Info("signal received, stopping", "signal", sig.String())
			stop()
		}
	}
}

func (s *server) run(ctx context.Context, reloads <-chan os.Signal) error {
	broker.LimitHeap()
	for {
		err := s.runBroker(ctx, reloads)
		if !errors.Is(err, errSetAside) {
			return err
		}
	}
}

// errSetAside ends a node that is to be started again, and refilled by its cluster.
var errSetAside = errors.New("the store is set aside")

func (s *server) runBroker(ctx context.Context, reloads <-chan os.Signal) error {
	b, err := broker.Start(s.layers.Config, broker.Options{Layers: &s.layers, Logger: s.log, Level: &s.level, Version: buildVersion(), Context: ctx})
	if errors.Is(err, context.Canceled) {
		return nil
	}
	if err != nil {
		return err
	}
	for {
		select {
		case <-reloads:
			s.reload(b)
		case <-ctx.Done():
			return b.Close()
		case <-b.NeedsRestart():
			if b.GivesUpStore() {
				_ = b.Close() // it fails for the same cause, and may take long to delete a large store
			}
			if !b.GivesUpStore() {
				return closeFailed(b)
			}
			s.layers = b.Layers()
			return errSetAside
		}
	}
}

// failedPatience is how long a broker whose storage has failed may take to close.
const failedPatience = 10 * time.Second

// closeFailed returns the failure, so that the process ends and its supervisor starts
// another. A disk that hangs must not prevent that.
func closeFailed(b *broker.Broker) error {
	failure := errors.New(b.Unready())
	closed := make(chan struct{})
	go func() {
		_ = b.Close() // it fails for the same cause
		close(closed)
	}()
	select {
	case <-closed:
	case <-time.After(failedPatience):
	}
	return failure
}

func (s *server) reload(b *broker.Broker) {
	cfg, pending, err := b.Reread()
	if err != nil {
		s.log.Error("settings not reloaded, keeping the old ones", "error", err)
		return
	}
	s.log.Info("settings reloaded", "log_level", cfg.Log.Level, "max_queued_writes", cfg.Persistence.MaxQueuedWrites)
	if len(pending) > 0 {
		s.log.Warn("changed settings need a restart", "keys", strings.Join(pending, ","))
	}
}
