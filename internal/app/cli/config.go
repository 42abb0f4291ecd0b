package cli

import (
	"cmp"
	"fmt"
	"os"
	"strings"

	"github.com/spf13/cobra"

	"github.com/holdfast-mqtt/holdfast/internal/app/broker"
	"github.com/holdfast-mqtt/holdfast/internal/app/mosquitto"
	"github.com/holdfast-mqtt/holdfast/internal/base/config"
	"github.com/holdfast-mqtt/holdfast/internal/front/bridge"
	"github.com/holdfast-mqtt/holdfast/internal/mqtt/auth"
)

var settingsExtensions = []string{"yaml", "yml", "json"}

// settingFlags are the flags that override the file and the environment.
type settingFlags struct {
	dataDir, admin string
	listen, set    []string
}

func (f *settingFlags) register(cmd *cobra.Command) {
	flags, defaults := cmd.Flags(), config.Default()
	flags.StringVar(&f.dataDir, "data-dir", "", "keep sessions and messages in `DIR` (default "+defaults.DataDir+")")
	flags.StringArrayVar(&f.listen, "listen", nil, "accept clients on `ADDR`; may be repeated (default "+defaults.Listeners[0].Address+")")
	flags.StringVar(&f.admin, "admin-listen", "", "serve health, metrics and the API on `ADDR`, or '' for nowhere (default "+defaults.Admin.Address+")")
	flags.StringArrayVar(&f.set, "set", nil, "set any setting, as `KEY=VALUE`; may be repeated")
	flags.SortFlags = false
	must(cmd.MarkFlagDirname("data-dir"))
	must(cmd.RegisterFlagCompletionFunc("set", completeSetting))
}

func completeSetting(_ *cobra.Command, _ []string, typed string) ([]string, cobra.ShellCompDirective) {
	var offers []string
	if key, _, ok := strings.Cut(typed, "="); ok {
		for _, value := range config.Choices(key) {
			offers = append(offers, key+"="+value)
		}
		return offers, cobra.ShellCompDirectiveNoFileComp
	}
	for _, key := range config.Keys() {
		offers = append(offers, key+"=")
	}
	return offers, cobra.ShellCompDirectiveNoFileComp | cobra.ShellCompDirectiveNoSpace
}

// sources says where the settings are. A flag with a name of its own beats --set.
func (f *settingFlags) sources(cmd *cobra.Command, file string) (config.Sources, error) {
	src := config.Sources{File: file, Environ: os.Environ()}
	for _, pair := range f.set {
		key, value, ok := strings.Cut(pair, "=")
		if strings.Contains(key, "://") { // it may hold a password
			return src, usageErrorf("--set has a URI for its key; write persistence.redis_uri=URI")
		}
		if !ok {
			return src, usageErrorf("--set %q has no value; write KEY=VALUE, like log.level=debug", pair)
		}
		src.Flags = append(src.Flags, config.Flag{Name: "--set", Key: strings.TrimSpace(key), Value: value})
	}
	for _, flag := range []config.Flag{
		{Name: "--data-dir", Key: "data_dir", Value: f.dataDir},
		{Name: "--listen", Key: "listeners", Value: strings.Join(f.listen, ",")},
		{Name: "--admin-listen", Key: "admin.address", Value: f.admin},
	} {
		if cmd.Flags().Changed(strings.TrimPrefix(flag.Name, "--")) {
			src.Flags = append(src.Flags, flag)
		}
	}
	return src, nil
}

func newConfigCommand() *cobra.Command {
	cmd := &cobra.Command{Use: "config", Short: "Work with settings files"}
	cmd.AddCommand(newConfigCheckCommand(), newImportMosquittoCommand())
	return cmd
}

func newConfigCheckCommand() *cobra.Command {
	var (
		settings settingFlags
		show     bool
	)
	cmd := &cobra.Command{
		Use:   "check FILE",
		Short: "Check a settings file without starting the broker",
		Long: `Check a YAML or JSON settings file without starting the broker.

HOLDFAST_ variables and flags apply over the file, as they do for serve. The
password, ACL, key and certificate files that the settings name are read too. No
port is opened and the data directory is not touched.`,
		Example: `  holdfast config check holdfast.yaml
  holdfast config check holdfast.yaml --print
  holdfast config check /dev/null --print > holdfast.yaml    # start from the defaults`,
		Args:              oneFileTo("check"),
		ValidArgsFunction: cobra.FixedCompletions(settingsExtensions, cobra.ShellCompDirectiveFilterFileExt),
		RunE: func(cmd *cobra.Command, args []string) error {
			src, err := settings.sources(cmd, args[0])
			if err != nil {
				return err
			}
			cfg, err := config.Load(src)
			if err != nil {
				return usageError{err}
			}
			if err := checkFiles(cfg); err != nil {
				return usageError{err}
			}
			if show {
				return cfg.WriteYAML(cmd.OutOrStdout())
			}
			_, err = fmt.Fprintf(cmd.OutOrStdout(), "%s: ok\n", oneLine(args[0]))
			return err
		},
	}
	cmd.Flags().BoolVar(&show, "print", false, "print every setting in effect, as YAML")
	settings.register(cmd)
	return cmd
}

func oneFileTo(verb string) cobra.PositionalArgs {
	return func(cmd *cobra.Command, args []string) error {
		if len(args) == 0 || args[0] == "" {
			return fmt.Errorf("no file to %s", verb)
		}
		return noArgs(cmd, args[1:])
	}
}

// checkFiles reads the files that the settings name, as a start would.
func checkFiles(cfg config.Config) error {
	_, bridges := bridge.Prepare(cfg.Bridges)
	return cmp.Or(auth.Check(cfg.Auth), broker.CheckListeners(cfg), bridges)
}

func newImportMosquittoCommand() *cobra.Command {
	return &cobra.Command{
		Use:   "import-mosquitto FILE",
		Short: "Turn a mosquitto.conf into a settings file",
		Long: `Turn a mosquitto.conf, with the files that it includes, into YAML settings on
standard output. Each line that is not carried over is listed on standard error.

The result is never more open than the original. A listener or a bridge with a
restriction that Holdfast lacks is left out, and the exit status is then 1.
Bridges' passwords are copied into the output.`,
		Example: `  holdfast config import-mosquitto /etc/mosquitto/mosquitto.conf > holdfast.yaml
  holdfast config check holdfast.yaml`,
		Args:              oneFileTo("import"),
		ValidArgsFunction: cobra.FixedCompletions([]string{"conf"}, cobra.ShellCompDirectiveFilterFileExt),
		RunE: func(cmd *cobra.Command, args []string) error {
			result, err := mosquitto.Import(args[0])
			if err != nil {
				return usageError{err}
			}
			if _, err := cmd.OutOrStdout().Write(result.YAML); err != nil {
				return err
			}
			for _, note := range result.Notes {
				fmt.Fprintln(cmd.ErrOrStderr(), note)
			}
			if result.LeftOut > 0 {
				return fmt.Errorf("the settings lack %d of the listeners and bridges; deal with the lines that say \"left out\", and import again", result.LeftOut)
			}
			return nil
		},
	}
}
