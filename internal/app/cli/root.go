// Package cli is the holdfast command line.
//
// Results go to standard output; logs, progress and errors go to standard
// error. An error is one line. The exit status is 0 for success, 1 for failure
// and 2 for bad usage or configuration.
//
// Commands handle the process's signals, so a process calls [Run] once.
package cli

import (
	"fmt"
	"io"
	"strings"

	"github.com/spf13/cobra"
	"github.com/spf13/pflag"
)

// Run executes the command that args name and returns its exit status.
func Run(args []string, stdin io.Reader, stdout, stderr io.Writer) int {
	root := newRootCommand()
	named, _, _ := root.Find(args) // ExecuteC finds it again, and reports any error
	root.SetArgs(joinPropertyWords(named, args))
	root.SetIn(stdin)
	root.SetOut(stdout)
	root.SetErr(stderr)
	root.InitDefaultCompletionCmd()

	started := false
	prepare(root, &started)

	cmd, err := root.ExecuteC()
	if err == nil {
		return exitOK
	}
	if !started {
		// Cobra turned the command line down, and its errors have no type.
		err = usageErrorf("%w; see '%s --help'", err, cmd.CommandPath())
	}
	if quiet, _ := cmd.Flags().GetBool("quiet"); !quiet || exitStatus(err) == exitUsage {
		printError(stderr, err)
	}
	return exitStatus(err)
}

func newRootCommand() *cobra.Command {
	root := &cobra.Command{
		Use:   "holdfast",
		Short: "An MQTT broker that keeps every message it acknowledges",
		Example: `  holdfast serve
  holdfast sub -t 'sensors/#' -v
  holdfast pub -t sensors/hall -m 21.5 -q 1`,
		SilenceErrors:              true,
		SilenceUsage:               true,
		SuggestionsMinimumDistance: 2,
	}
	root.AddCommand(
		newServeCommand(),
		newPubCommand(),
		newSubCommand(),
		newBenchCommand(),
		newStatusCommand(),
		newReadyCommand(),
		newDashboardCommand(),
		newClientsCommand(),
		newQueuesCommand(),
		newRetainedCommand(),
		newClusterCommand(),
		newHookCommand(),
		newBackupCommand(),
		newRestoreCommand(),
		newDataCommand(),
		newPasswdCommand(),
		newConfigCommand(),
		newVersionCommand(),
	)
	return root
}

// prepare makes every command under cmd set *started once its command line has
// been accepted, and makes every group of commands reject an unknown member,
// where cobra would print help and succeed.
func prepare(cmd *cobra.Command, started *bool) {
	if cmd.HasSubCommands() && !cmd.Runnable() {
		cmd.Args = knownSubcommand
		cmd.RunE = func(cmd *cobra.Command, _ []string) error { return cmd.Help() }
	}
	if run := cmd.RunE; run != nil {
		cmd.RunE = func(cmd *cobra.Command, args []string) error {
			*started = true
			return run(cmd, args)
		}
	}
	// Shells offer file names unless told not to, and few flags take one.
	cmd.Flags().VisitAll(func(f *pflag.Flag) {
		if _, has := cmd.GetFlagCompletionFunc(f.Name); !has && f.Annotations == nil && f.NoOptDefVal == "" {
			completeFlag(cmd, f.Name)
		}
	})
	for _, sub := range cmd.Commands() {
		prepare(sub, started)
	}
}

func knownSubcommand(cmd *cobra.Command, args []string) error {
	if len(args) == 0 {
		return nil
	}
	cmd.SuggestionsMinimumDistance = 2
	if near := cmd.SuggestionsFor(args[0]); len(near) > 0 {
		return fmt.Errorf("unknown command %q (did you mean %s?)", args[0], strings.Join(near, " or "))
	}
	return fmt.Errorf("unknown command %q", args[0])
}

// noArgs is cobra.NoArgs with a message that suits a command without
// subcommands, where a stray word is usually a missing pair of quotes.
func noArgs(_ *cobra.Command, args []string) error {
	if len(args) > 0 {
		return fmt.Errorf("unexpected argument %q", args[0])
	}
	return nil
}

// completeFlag has the shell offer values, and no file names, after a flag.
func completeFlag(cmd *cobra.Command, flag string, values ...string) {
	must(cmd.RegisterFlagCompletionFunc(flag, cobra.FixedCompletions(values, cobra.ShellCompDirectiveNoFileComp)))
}

// must panics on a mistake in how a command is declared.
func must(err error) {
	if err != nil {
		panic(err)
	}
}
