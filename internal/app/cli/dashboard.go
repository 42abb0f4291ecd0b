package cli

import (
	"context"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"runtime"
	"time"

	"github.com/spf13/cobra"

	"github.com/holdfast-mqtt/holdfast/internal/app/admin"
)

func newDashboardCommand() *cobra.Command {
	var onlyPrint bool
	cmd := remoteCommand(&cobra.Command{
		Use:   "dashboard",
		Short: "Open a running broker's dashboard, logged in",
		Long: `Open a running broker's dashboard in the browser, logged in.

The link holds a code that works once, within a minute, and not the token. If no
browser can be opened, the link is printed. BROWSER names the program to use.`,
		Example: `  holdfast dashboard
  holdfast dashboard --print    # for a browser at the other end of an SSH tunnel`,
		Args:              noArgs,
		ValidArgsFunction: cobra.NoFileCompletions,
	}, func(ctx context.Context, r *remote, _ []string) error {
		var login admin.LoginCode
		if err := r.Post(ctx, "/login/code", &login); err != nil {
			return err
		}
		link, notes := r.Dashboard(login.Code), r.cmd.ErrOrStderr()
		if r.json {
			return printJSON(r.out, map[string]any{"url": link, "expires_in_seconds": login.ExpiresInSeconds})
		}
		if !onlyPrint {
			err := openBrowser(link)
			if err == nil {
				fmt.Fprintln(notes, "opened the dashboard in your browser; if it does not appear, use --print")
				return nil
			}
			fmt.Fprintf(notes, "cannot open a browser (%s); open this link within a minute:\n", oneLine(err.Error()))
		}
		_, err := fmt.Fprintln(r.out, link)
		return err
	})
	cmd.Flags().BoolVar(&onlyPrint, "print", false, "print the link, and open no browser")
	return cmd
}

// launchPatience is how long a launcher has to fail. One that runs on is the browser itself.
const launchPatience = 2 * time.Second

func openBrowser(link string) error {
	var launcher *exec.Cmd
	switch program := os.Getenv("BROWSER"); {
	case program != "":
		launcher = exec.Command(program, link)
	case runtime.GOOS == "darwin":
		launcher = exec.Command("open", link)
	case runtime.GOOS == "windows":
		launcher = exec.Command("rundll32", "url.dll,FileProtocolHandler", link)
	case os.Getenv("DISPLAY") == "" && os.Getenv("WAYLAND_DISPLAY") == "":
		return errors.New("there is no display")
	default:
		launcher = exec.Command("xdg-open", link)
	}
	if err := launcher.Start(); err != nil {
		return err
	}
	ended := make(chan error, 1)
	go func() { ended <- launcher.Wait() }()
	select {
	case err := <-ended:
		return err
	case <-time.After(launchPatience):
		return nil
	}
}
