// Package redistest runs real Redis servers for tests, on loopback, and kills,
// freezes and restarts them. Each ends with its test.
//
// The server is redis-server from PATH, or the program that
// HOLDFAST_TEST_REDIS_SERVER names, such as valkey-server.
package redistest

import (
	"cmp"
	"context"
	"fmt"
	"net"
	"net/url"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"github.com/redis/go-redis/v9"
)

// patience is how long a server may take to reach a state that is waited for.
const patience = time.Minute

// Options configures a [Server]. The zero value is a server on a free TCP port
// with appendonly yes, appendfsync everysec and no snapshots.
type Options struct {
	// Config is lines of redis.conf, which override those defaults.
	Config []string
	// Password, unless empty, is required of the default user.
	Password string
	// Unix has it listen on a Unix socket, and no port.
	Unix bool
	// Dir holds its data. The default is a temporary directory.
	Dir string
}

// Server is a Redis process, or the place of one that has been killed. Its
// methods fail the test, so they belong on the test's goroutine.
type Server struct {
	// Addr is host:port, or the path of the socket.
	Addr string
	// Dir holds its data, its redis.conf and its redis.log.
	Dir string

	tb       testing.TB
	opts     Options
	sentinel bool
	client   *redis.Client
	cmd      *exec.Cmd // nil while it is not running
	exited   chan struct{}
}

// Start starts a server, and returns once it answers.
func Start(tb testing.TB, opts Options) *Server {
	tb.Helper()
	opts.Config = append([]string{"appendonly yes", "appendfsync everysec", `save ""`}, opts.Config...)
	return start(tb, opts, false)
}

func start(tb testing.TB, opts Options, sentinel bool) *Server {
	tb.Helper()
	s := &Server{Dir: opts.Dir, tb: tb, opts: opts, sentinel: sentinel}
	if s.Dir == "" {
		// Not tb.TempDir, whose long name would not fit in the address of a socket.
		dir, err := os.MkdirTemp("", "redis")
		s.must(err)
		s.Dir = dir
		tb.Cleanup(func() { os.RemoveAll(dir) })
	}
	tb.Cleanup(s.Kill)
	// Something else may take the port between our choosing it and Redis binding it.
	for attempt := 1; ; attempt++ {
		s.configure()
		err := s.launch()
		if err == nil {
			return s
		}
		if attempt == 3 {
			tb.Fatal(err)
		}
	}
}

// FreeAddr returns a loopback address on which nothing listens.
func FreeAddr(tb testing.TB) string {
	tb.Helper()
	l, err := net.Listen("tcp", "127.0.0.1:0")
	if err != nil {
		tb.Fatal(err)
	}
	defer l.Close()
	return l.Addr().String()
}

func (s *Server) configure() {
	lines := []string{"bind 127.0.0.1", fmt.Sprintf("dir %q", s.Dir), "logfile redis.log"}
	if s.opts.Unix {
		s.Addr = filepath.Join(s.Dir, "redis.sock")
		lines = append(lines, "port 0", fmt.Sprintf("unixsocket %q", s.Addr))
	} else {
		s.Addr = FreeAddr(s.tb)
		lines = append(lines, "port "+s.Port())
	}
	if s.opts.Password != "" {
		lines = append(lines, fmt.Sprintf("requirepass %q", s.opts.Password))
	}
	s.must(os.WriteFile(s.path("redis.conf"), []byte(strings.Join(append(lines, s.opts.Config...), "\n")+"\n"), 0o600))
}

func (s *Server) launch() error {
	program := cmp.Or(os.Getenv("HOLDFAST_TEST_REDIS_SERVER"), "redis-server")
	cmd := exec.Command(program, s.path("redis.conf"))
	if s.sentinel {
		cmd.Args = append(cmd.Args, "--sentinel")
	}
	var output strings.Builder
	cmd.Stdout, cmd.Stderr, cmd.WaitDelay = &output, &output, time.Second
	isolate(cmd)
	if err := cmd.Start(); err != nil {
		s.tb.Fatalf("%v: run make test, or put .tools/bin on PATH", err)
	}
	exited := make(chan struct{})
	go func() { _ = cmd.Wait(); close(exited) }()
	s.cmd, s.exited = cmd, exited

	network := "tcp"
	if s.opts.Unix {
		network = "unix"
	}
	s.client = redis.NewClient(&redis.Options{Network: network, Addr: s.Addr, Password: s.opts.Password, Protocol: 2, ReadTimeout: patience})
	for deadline := time.Now().Add(patience); time.Now().Before(deadline); {
		select {
		case <-exited:
			s.Kill()
			return fmt.Errorf("%s exited:\n%s%s", program, &output, s.Log())
		case <-time.After(5 * time.Millisecond):
		}
		if conn, err := net.Dial(network, s.Addr); err == nil { // the client would log each refusal
			conn.Close()
			if s.client.Ping(context.Background()).Err() == nil && s.Info("process_id") == fmt.Sprint(cmd.Process.Pid) {
				return nil
			}
		}
	}
	s.Kill()
	return fmt.Errorf("%s did not answer:\n%s", program, s.Log())
}

// Port returns the server's TCP port.
func (s *Server) Port() string { return s.Addr[strings.LastIndexByte(s.Addr, ':')+1:] }

// URI returns a value for persistence.redis_uri.
func (s *Server) URI() string {
	u := url.URL{Scheme: "redis", Host: s.Addr}
	if s.opts.Unix {
		u = url.URL{Scheme: "unix", Path: s.Addr}
	}
	if s.opts.Password != "" {
		u.User = url.UserPassword("", s.opts.Password)
	}
	return u.String()
}

// Pid returns the id of the running process.
func (s *Server) Pid() int { return s.cmd.Process.Pid }

// Do runs a command, and returns its reply: a string, an int64, a []any or nil.
func (s *Server) Do(args ...any) any {
	s.tb.Helper()
	reply, err := s.client.Do(context.Background(), args...).Result()
	if err != nil && err != redis.Nil { //nolint:errorlint // it is never wrapped
		s.tb.Fatalf("%.100v: %v", args, err)
	}
	return reply
}

// Info returns a field of INFO, or nothing if there is no such field or no answer.
func (s *Server) Info(field string) string {
	for line := range strings.Lines(s.client.Info(context.Background()).Val()) {
		if value, ok := strings.CutPrefix(line, field+":"); ok {
			return strings.TrimSpace(value)
		}
	}
	return ""
}

// Log returns what the server has logged.
func (s *Server) Log() string {
	text, _ := os.ReadFile(s.path("redis.log"))
	return string(text)
}

// Kill ends the server as kill -9 does, if it is running, and waits for that.
func (s *Server) Kill() {
	if s.cmd != nil {
		kill(s.cmd.Process)
		<-s.exited
		s.client.Close()
		s.cmd = nil
	}
}

// Restart kills the server if it is running, and starts it again at the same
// address, with the data in Dir. It returns once that is loaded.
func (s *Server) Restart() {
	s.tb.Helper()
	s.Kill()
	// An outgoing connection may hold the port for a moment.
	err := s.launch()
	for attempt := 0; err != nil && attempt < 20; attempt++ {
		time.Sleep(100 * time.Millisecond)
		err = s.launch()
	}
	s.must(err)
}

// Freeze stops the process, as SIGSTOP does, with its connections open.
func (s *Server) Freeze() { s.tb.Helper(); s.must(freeze(s.cmd.Process, true)) }

// Thaw lets a frozen process go on.
func (s *Server) Thaw() { s.tb.Helper(); s.must(freeze(s.cmd.Process, false)) }

// Mark copies the append-only files as they are, while nothing is writing. The
// function that it returns restarts the server with that copy, as if a power cut
// had cost it everything since.
func (s *Server) Mark() (rewind func()) {
	s.tb.Helper()
	files, saved := s.path("appendonlydir"), filepath.Join(s.tb.TempDir(), "saved")
	s.await("its append-only file to be written", func() bool {
		return s.Info("aof_buffer_length") == "0" && s.Info("aof_rewrite_in_progress") == "0"
	})
	s.must(os.CopyFS(saved, os.DirFS(files)))
	return func() {
		s.tb.Helper()
		s.Kill()
		s.must(os.RemoveAll(files))
		s.must(os.CopyFS(files, os.DirFS(saved)))
		s.Restart()
	}
}

func (s *Server) await(what string, done func() bool) {
	s.tb.Helper()
	for deadline := time.Now().Add(patience); !done(); time.Sleep(10 * time.Millisecond) {
		if time.Now().After(deadline) {
			s.tb.Fatalf("Redis at %s waited in vain for %s:\n%s", s.Addr, what, s.Log())
		}
	}
}

func (s *Server) path(name string) string { return filepath.Join(s.Dir, name) }

func (s *Server) must(err error) {
	s.tb.Helper()
	if err != nil {
		s.tb.Fatal(err)
	}
}
