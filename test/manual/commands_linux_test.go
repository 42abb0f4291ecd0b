package manual

import (
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/holdfast-mqtt/holdfast/test/rig"
)

func TestQuickStart(t *testing.T) {
	rig.Isolate(t, rig.Binary, func(holdfast string) {
		shell := Shell{Dir: t.TempDir(), Prelude: "PATH=" + filepath.Dir(holdfast) + ":$PATH"}
		shell.Follow(t, Read(t, root+"docs/quickstart.md").Blocks...)
	})
}

func TestDeadLetterExample(t *testing.T) {
	rig.Isolate(t, rig.Binary, func(holdfast string) {
		shell := Shell{Dir: t.TempDir(), Prelude: "PATH=" + filepath.Dir(holdfast) + ":$PATH"}
		shell.Follow(t, Read(t, root+"docs/dead-letters.md").Under(t, "An example")...)
	})
}

// checkout stands for one that is built, to spare a second compilation of everything.
// test/dist builds a real clone.
func checkout(t *testing.T, holdfast string) Shell {
	source, err := filepath.Abs(root)
	rig.Must(t, err)
	shell := Shell{Dir: t.TempDir(), Prelude: `make() { command make -o build "$@"; }`}
	shell.Type(t, "mkdir bin; ln -s "+holdfast+" bin; cp -R '"+source+"'/{Makefile,scripts} .")
	return shell
}

// Each test of the README takes the blocks under one heading.
const (
	setUp     = "Holdfast"
	killOne   = "Kill it and see"
	killThree = "Kill a node of three"
)

func TestEveryCommandOfTheReadmeIsRun(t *testing.T) {
	for _, block := range Read(t, root+"README.md").Blocks {
		if block.Language == "sh" && !slices.Contains([]string{setUp, killOne, killThree}, block.Heading) {
			t.Errorf("no test runs the commands under %q", block.Heading)
		}
	}
}

func TestReadmeSetUp(t *testing.T) {
	rig.Isolate(t, rig.Binary, func(holdfast string) {
		commands := slices.Collect(strings.Lines(Read(t, root+"README.md").Under(t, setUp)[0].Text))
		if len(commands) != 2 || !strings.HasPrefix(commands[1], "make test ") {
			t.Fatalf("this test knows a command that serves, and make test, which is what runs it; the page has %q", commands)
		}
		checkout(t, holdfast).Type(t, "{\n"+commands[0]+"} &\nbin/holdfast ready --wait\nbin/holdfast pub -t demo -q 1 -m hello")
	})
}

func TestReadmeKillOne(t *testing.T) {
	rig.Isolate(t, rig.Binary, func(holdfast string) {
		shell := checkout(t, holdfast)
		shell.MayFail = `^wait `
		shell.Follow(t, Read(t, root+"README.md").Under(t, killOne)...)
	})
}

func TestReadmeKillThree(t *testing.T) {
	rig.Isolate(t, rig.Binary, func(holdfast string) {
		shell := checkout(t, holdfast)
		shell.Type(t, "mkfifo keyboard; make cluster <>keyboard >screen 2>&1 &")
		rig.Await(t, "the first terminal's prompt", func() bool {
			screen, _ := os.ReadFile(filepath.Join(shell.Dir, "screen")) // made a moment later
			return strings.HasSuffix(string(screen), "> ")
		})
		const status = "bin/holdfast cluster status --data-dir holdfast-cluster --admin 127.0.0.1:18831"
		shell.Type(t, status+" --wait --timeout 2m")

		degraded := shell
		degraded.MayFail = `cluster status`
		degraded.Follow(t, Read(t, root+"README.md").Under(t, killThree)...)
		rig.Await(t, "the status to name the dead node", func() bool { return strings.Contains(degraded.Type(t, status), "n1 is down") })
		shell.Type(t, "echo start 1 >keyboard\n"+status+" --wait --timeout 2m")
	})
}
