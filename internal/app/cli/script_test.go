package cli

import (
	"fmt"
	"net"
	"os"
	"os/exec"
	"regexp"
	"strconv"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/rogpeppe/go-internal/testscript"

	"github.com/holdfast-mqtt/holdfast/internal/storage/store/redistest"
)

func TestMain(m *testing.M) {
	testscript.Main(m, map[string]func(){
		"holdfast": func() { os.Exit(Run(os.Args[1:], os.Stdin, os.Stdout, os.Stderr)) },
	})
}

func TestCommands(t *testing.T) { runScripts(t, "testdata/commands", nil) }

func TestRedis(t *testing.T) {
	server := redistest.Start(t, redistest.Options{Password: "hunter2"})
	runScripts(t, "testdata/redis", nil, "REDIS="+server.URI(), "REDIS_ADDR="+server.Addr)
}

// TestClients runs the same scripts against each broker.
func TestClients(t *testing.T) {
	t.Run("holdfast", func(t *testing.T) {
		runScripts(t, "testdata/brokers", func(_ *testscript.TestScript, port string) []string {
			return []string{"holdfast", "serve", "--listen", "127.0.0.1:" + port, "--admin-listen", ""}
		})
	})
	t.Run("mosquitto", func(t *testing.T) {
		runScripts(t, "testdata/brokers", func(ts *testscript.TestScript, port string) []string {
			conf := "listener " + port + " 127.0.0.1\nallow_anonymous true\nmax_queued_messages 0\nset_tcp_nodelay true\n"
			ts.Check(os.WriteFile(ts.MkAbs("mosquitto.conf"), []byte(conf), 0o600))
			return []string{"mosquitto", "-c", "mosquitto.conf"}
		})
	})
}

const scriptPatience = time.Minute

type brokerCommand func(ts *testscript.TestScript, port string) []string

// runScripts adds these commands to testscript's own:
//
//	status N PROGRAM ARG...     exec, and want exit status N with one line of error
//	eventually PROGRAM ARG...   exec until it succeeds
//	freeport VARIABLE           find a port that nothing listens on
//	start NAME PROGRAM ARG...   run in the background, into NAME.out and NAME.err
//	await FILE REGEXP           wait until the file matches
//	signal NAME SIGNAL          send HUP, INT, TERM or KILL
//	reap NAME N                 wait for exit status N, or -1 for death by a signal
//	broker                      start the broker under test, as "broker", on $PORT
//	count N FILE                write the lines 1 to N
func runScripts(t *testing.T, dir string, broker brokerCommand, vars ...string) {
	testscript.Run(t, testscript.Params{
		Dir:                 dir,
		RequireExplicitExec: true,
		Setup: func(env *testscript.Env) error {
			env.Setenv("GORACE", "atexit_sleep_ms=0")
			env.Vars = append(env.Vars, vars...)
			env.Values[processes{}] = map[string]*process{}
			return nil
		},
		Cmds: map[string]func(*testscript.TestScript, bool, []string){
			"status": scriptStatus, "freeport": scriptFreePort, "start": scriptStart, "await": scriptAwait,
			"signal": scriptSignal, "reap": scriptReap, "count": scriptCount, "eventually": scriptEventually,
			"broker": func(ts *testscript.TestScript, _ bool, _ []string) { startBroker(ts, broker) },
		},
	})
}

func scriptStatus(ts *testscript.TestScript, _ bool, args []string) {
	err := ts.Exec(args[1], args[2:]...)
	if err == nil || err.Error() != "exit status "+args[0] {
		ts.Fatalf("got %v, want exit status %s", err, args[0])
	}
	if stderr := ts.ReadFile("stderr"); strings.Count(stderr, "\n") != 1 || !strings.HasPrefix(stderr, "holdfast: ") {
		ts.Fatalf("want one line of error")
	}
}

func scriptEventually(ts *testscript.TestScript, _ bool, args []string) {
	poll(ts, "stderr", func() bool { return ts.Exec(args[0], args[1:]...) == nil })
}

func scriptFreePort(ts *testscript.TestScript, _ bool, args []string) {
	l, err := net.Listen("tcp", "127.0.0.1:0")
	ts.Check(err)
	ts.Setenv(args[0], strconv.Itoa(l.Addr().(*net.TCPAddr).Port))
	ts.Check(l.Close())
}

func scriptCount(ts *testscript.TestScript, _ bool, args []string) {
	n, err := strconv.Atoi(args[0])
	ts.Check(err)
	var lines []byte
	for i := range n {
		lines = fmt.Appendln(lines, i+1)
	}
	ts.Check(os.WriteFile(ts.MkAbs(args[1]), lines, 0o600))
}

type processes struct{}

type process struct {
	*exec.Cmd
	exited chan struct{}
}

func started(ts *testscript.TestScript) map[string]*process {
	return ts.Value(processes{}).(map[string]*process)
}

func scriptStart(ts *testscript.TestScript, _ bool, args []string) {
	create := func(suffix string) *os.File {
		f, err := os.Create(ts.MkAbs(args[0] + suffix))
		ts.Check(err)
		ts.Defer(func() { f.Close() })
		return f
	}
	p := &process{exec.Command(args[1], args[2:]...), make(chan struct{})}
	p.Dir, p.Stdout, p.Stderr = ts.MkAbs("."), create(".out"), create(".err")
	p.Env = []string{"PATH=" + ts.Getenv("PATH"), "GORACE=" + ts.Getenv("GORACE")}
	ts.Check(p.Start())
	go func() {
		_ = p.Wait() // reap looks at the status
		close(p.exited)
	}()
	started(ts)[args[0]] = p
	ts.Defer(func() {
		_ = p.Process.Kill()
		<-p.exited
	})
}

func scriptSignal(ts *testscript.TestScript, _ bool, args []string) {
	signals := map[string]os.Signal{"HUP": syscall.SIGHUP, "INT": syscall.SIGINT, "TERM": syscall.SIGTERM, "KILL": syscall.SIGKILL}
	ts.Check(started(ts)[args[0]].Process.Signal(signals[args[1]]))
}

func scriptReap(ts *testscript.TestScript, _ bool, args []string) {
	p := started(ts)[args[0]]
	select {
	case <-p.exited:
	case <-time.After(scriptPatience):
		ts.Fatalf("still running:\n%s", ts.ReadFile(args[0]+".err"))
	}
	if got := strconv.Itoa(p.ProcessState.ExitCode()); got != args[1] {
		ts.Fatalf("exit status %s:\n%s", got, ts.ReadFile(args[0]+".err"))
	}
}

func scriptAwait(ts *testscript.TestScript, _ bool, args []string) {
	pattern := regexp.MustCompile("(?m)" + args[1])
	poll(ts, args[0], func() bool { return pattern.MatchString(ts.ReadFile(args[0])) })
}

// poll shows the named file if done never comes true.
func poll(ts *testscript.TestScript, file string, done func() bool) {
	for deadline := time.Now().Add(scriptPatience); !done(); time.Sleep(10 * time.Millisecond) {
		if time.Now().After(deadline) {
			ts.Fatalf("gave up waiting; %s holds:\n%s", file, ts.ReadFile(file))
		}
	}
}

func startBroker(ts *testscript.TestScript, command brokerCommand) {
	if ts.Getenv("PORT") == "" {
		scriptFreePort(ts, false, []string{"PORT"})
	}
	port := ts.Getenv("PORT")
	scriptStart(ts, false, append([]string{"broker"}, command(ts, port)...))
	poll(ts, "broker.err", func() bool {
		c, err := net.Dial("tcp", "127.0.0.1:"+port)
		if err == nil {
			c.Close()
		}
		return err == nil
	})
}
