package cli

import (
	"bufio"
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"net/url"
	"os"
	"path/filepath"
	"strings"

	"github.com/cockroachdb/pebble/v2/vfs"
	"github.com/spf13/cobra"
	"golang.org/x/term"

	"github.com/holdfast-mqtt/holdfast/internal/app/admin"
	"github.com/holdfast-mqtt/holdfast/internal/app/admin/apiclient"
	"github.com/holdfast-mqtt/holdfast/internal/base/config"
)

// A remote is a running broker, as one command sees it.
type remote struct {
	*apiclient.Client
	cmd  *cobra.Command
	out  io.Writer
	json bool // --json
	yes  bool // --yes
}

// remoteCommand gives cmd the flags that find a broker, and has it call run with
// a client for that broker. The context ends at SIGINT or SIGTERM.
func remoteCommand(cmd *cobra.Command, run func(ctx context.Context, r *remote, args []string) error) *cobra.Command {
	var address, certFile, dataDir string
	r, flags, defaults := &remote{cmd: cmd}, cmd.Flags(), config.Default()
	flags.StringVar(&address, "admin", "", "call the broker whose admin.address is `ADDR` (default "+defaults.Admin.Address+")")
	flags.StringVar(&certFile, "admin-cert", "", "use HTTPS, and trust `FILE`: the broker's admin.cert_file, or its authority")
	flags.StringVar(&dataDir, "data-dir", "", "read the token from `DIR`, unless "+config.TokenVariable+" is set (default "+defaults.DataDir+")")
	flags.BoolVar(&r.json, "json", false, "print JSON")
	must(cmd.MarkFlagDirname("data-dir"))
	must(cmd.MarkFlagFilename("admin-cert"))

	cmd.RunE = func(cmd *cobra.Command, args []string) (err error) {
		for _, name := range []string{"admin", "admin-cert", "data-dir"} {
			if flag := flags.Lookup(name); flag.Changed && flag.Value.String() == "" {
				// An unset shell variable, most likely. The default may be another broker.
				return usageErrorf("--%s is empty; give it a value, or leave the flag out", name)
			}
		}
		address = cmp.Or(address, os.Getenv(config.Variable("admin.address")), defaults.Admin.Address)
		token, ifRefused := findToken(cmp.Or(dataDir, os.Getenv(config.Variable("data_dir")), defaults.DataDir))
		if r.Client, err = apiclient.New(address, token); err != nil {
			return usageErrorf("--admin: %w", err)
		}
		if certFile = cmp.Or(certFile, os.Getenv(config.Variable("admin.cert_file"))); certFile != "" {
			if err := r.Trust(certFile); err != nil {
				return usageErrorf("--admin-cert: %w", err)
			}
		}
		r.out = cmd.OutOrStdout()
		r.yes, _ = flags.GetBool("yes")

		ctx, stop := untilInterrupted(cmd.Context())
		defer stop()
		if err = run(ctx, r, args); errors.Is(err, apiclient.ErrUnauthorized) {
			return ifRefused
		}
		return err
	}
	return cmd
}

// findToken also returns what to say if the broker refuses it. Having none is
// not an error yet: that the broker is not running would be the better news.
func findToken(dataDir string) (token string, ifRefused error) {
	const remedy = "name the broker's data directory with --data-dir, or set " + config.TokenVariable
	if token = strings.TrimSpace(os.Getenv(config.TokenVariable)); token != "" {
		if !config.ValidToken(token) {
			token = ""
		}
		return token, fmt.Errorf("the broker refused the token in %s; set it to the broker's admin.token, or unset it and use --data-dir", config.TokenVariable)
	}
	token, err := admin.ReadToken(vfs.Default, dataDir)
	switch {
	case errors.Is(err, os.ErrPermission):
		return "", fmt.Errorf("no admin token: %w; run this as the broker's user, or set %s", err, config.TokenVariable)
	case err != nil:
		return "", fmt.Errorf("no admin token: %w; %s", err, remedy)
	}
	return token, fmt.Errorf("the broker refused the token in %s; %s", filepath.Join(dataDir, admin.TokenFile), remedy)
}

// oneArg accepts exactly one argument, which its error calls what.
func oneArg(what string) cobra.PositionalArgs {
	return func(cmd *cobra.Command, args []string) error {
		if len(args) == 0 || args[0] == "" {
			return errors.New("no " + what)
		}
		return noArgs(cmd, args[1:])
	}
}

// destructive gives cmd the flag that stands in for [remote.confirm].
func destructive(cmd *cobra.Command) *cobra.Command {
	cmd.Flags().BoolP("yes", "y", false, "do not ask first")
	return cmd
}

// canAsk is true only of a terminal: a pipe may hold a "y" that was meant for something else.
func (r *remote) canAsk() bool {
	in, ok := r.cmd.InOrStdin().(*os.File)
	return ok && term.IsTerminal(int(in.Fd()))
}

// confirm asks before an action, like `delete the session of "a"`.
func (r *remote) confirm(ctx context.Context, action string) error {
	if r.yes {
		return nil
	}
	if !r.canAsk() {
		return usageErrorf("this would %s, and there is no terminal to ask on; add --yes", action)
	}
	fmt.Fprintf(r.cmd.ErrOrStderr(), "This will %s. Go on? [y/N] ", oneLine(action))
	answers := make(chan string, 1)
	go func() { // a read of a terminal cannot be cancelled; it ends with the process
		line, _ := bufio.NewReader(r.cmd.InOrStdin()).ReadString('\n')
		answers <- strings.ToLower(strings.TrimSpace(line))
	}()
	select {
	case answer := <-answers:
		if answer == "y" || answer == "yes" {
			return nil
		}
	case <-ctx.Done():
		fmt.Fprintln(r.cmd.ErrOrStderr())
	}
	return errors.New("not confirmed; nothing was changed")
}

// change confirms an action, asks the broker for it, and prints what done makes
// of the number of things affected.
func (r *remote) change(ctx context.Context, action, method, path string, query url.Values, done func(count int64) string) error {
	if err := r.confirm(ctx, action); err != nil {
		return err
	}
	change, err := r.Change(ctx, method, path, query)
	switch {
	case errors.Is(err, errInterrupted):
		return fmt.Errorf("%w, so the change may have been made in part; run the command again to finish it", err)
	case err != nil:
		return err
	}
	return r.report(change, done(change.Count))
}

// report prints a change that was made, as JSON or in words.
func (r *remote) report(change admin.Change, words string) error {
	if r.json {
		return printJSON(r.out, change)
	}
	_, err := fmt.Fprintln(r.out, oneLine(words))
	return err
}
