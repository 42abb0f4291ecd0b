package redisstore

import (
	"context"
	"errors"
	"io"
	"math/rand/v2"
	"net"
	"os"
	"path/filepath"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"github.com/holdfast-mqtt/holdfast/internal/storage/store/redistest"
)

// lossyProxy passes every request on, but for some it hangs up in place of the
// reply. It returns its URI and the count of those.
func lossyProxy(t *testing.T, to string) (string, *atomic.Int64) {
	l, err := net.Listen("tcp", "127.0.0.1:0")
	must(t, err)
	t.Cleanup(func() { l.Close() })
	lost := new(atomic.Int64)
	relay := func(client net.Conn, replies int) {
		defer client.Close()
		server, err := net.Dial("tcp", to)
		if err != nil {
			return
		}
		defer server.Close()
		go func() { _, _ = io.Copy(server, client); server.Close() }()
		for buf := make([]byte, 1<<20); ; replies-- {
			n, err := server.Read(buf)
			if err != nil {
				return
			}
			if replies == 0 {
				lost.Add(1)
				return
			}
			_, _ = client.Write(buf[:n])
		}
	}
	go func() {
		for rng := rand.New(rand.NewPCG(3, 4)); ; {
			client, err := l.Accept()
			if err != nil {
				return
			}
			go relay(client, 1+rng.IntN(12))
		}
	}()
	return "redis://" + l.Addr().String(), lost
}

func TestLostRepliesDoubleNothing(t *testing.T) {
	t.Parallel()
	server, m := redistest.Start(t, redistest.Options{}), newModel()
	uri, lost := lossyProxy(t, server.Addr)
	for range 5 {
		s := open(t, uri, small)
		must(t, errors.Join(m.work(s, 40), m.update(s, 2*partKeys)))
		m.check(t, s)
		kill(s)
	}
	if m.check(t, open(t, server.URI(), small)); lost.Load() < 20 {
		t.Errorf("only %d replies were lost", lost.Load())
	}
}

// send gives the server a command, and does not wait for its reply.
func send(t *testing.T, s *redistest.Server, command string) {
	conn, err := net.Dial("tcp", s.Addr)
	must(t, err)
	t.Cleanup(func() { conn.Close() })
	_, _ = io.WriteString(conn, command+"\r\n")
}

func TestCallsWaitOutAnOutage(t *testing.T) {
	t.Parallel()
	type server = *redistest.Server
	command := func(args ...any) func(server) { return func(s server) { s.Do(args...) } }
	for _, c := range []struct {
		trouble    string
		begin, end func(server)
	}{
		{"does not answer", server.Freeze, server.Thaw},
		{"connection refused", server.Kill, server.Restart},
		{"READONLY", func(s server) {
			s.Do("REPLICAOF", "127.0.0.1", s.Port()) // of itself, which never gives it data
		}, command("REPLICAOF", "NO", "ONE")},
		{"NOREPLICAS", command("CONFIG", "SET", "min-replicas-to-write", 1), command("CONFIG", "SET", "min-replicas-to-write", 0)},
		{"LOADING", func(s server) {
			s.Do("EVAL", "for i = 1, 3000 do redis.call('SET', i, string.rep(i, 300)) end", 0)
			s.Do("CONFIG", "SET", "key-load-delay", 100_000)
			send(t, s, "DEBUG RELOAD")
			await(t, "the load to begin", func() bool { return s.Info("loading") == "1" })
		}, command("CONFIG", "SET", "key-load-delay", 0)},
		{"MISCONF", func(s server) {
			must(t, os.Mkdir(filepath.Join(s.Dir, "dump.rdb"), 0o700)) // so that saving fails
			s.Do("CONFIG", "SET", "save", "3600 1")
			s.Do("BGSAVE")
			await(t, "the save to fail", func() bool { return s.Info("rdb_last_bgsave_status") == "err" })
		}, command("CONFIG", "SET", "save", "")},
		{"BUSY", func(s server) {
			s.Do("CONFIG", "SET", "busy-reply-threshold", 200)
			send(t, s, "EVAL 'while true do end' 0")
			await(t, "the script to run", func() bool { return s.Info("role") == "" })
		}, command("SCRIPT", "KILL")},
		// This one fails in the middle of a script, after its first change.
		{"hset", command("ACL", "SETUSER", "default", "-hset"), command("ACL", "SETUSER", "default", "+hset")},
	} {
		t.Run(c.trouble, func(t *testing.T) {
			t.Parallel()
			config := []string{"enable-debug-command local", "rdbcompression no", "loading-process-events-interval-bytes 1024"}
			server, m, opts, log := redistest.Start(t, redistest.Options{Config: config}), newModel(), small, new(logs)
			opts.Logger = log.logger()
			s := open(t, server.URI(), opts)
			must(t, m.work(s, 20))
			c.begin(server)
			done := make(chan error, 1)
			go func() { done <- m.work(s, 20) }()
			await(t, "the outage", func() bool {
				trouble := s.Trouble()
				return log.has("Redis is unavailable") && (strings.Contains(trouble, c.trouble) || c.trouble == "hset" && trouble != "")
			})
			// These must not wait.
			if len(done) > 0 || len(s.Log.Segments()) == 0 || s.KV.Size() == 0 || s.Check(0) <= 0 || s.Log.Sync() != nil {
				t.Error("the store does not wait for Redis, or has forgotten its state")
			}
			c.end(server)
			must(t, <-done)
			await(t, "its end", func() bool { return s.Trouble() == "" && log.has("available again") })
			m.check(t, open(t, server.URI(), small))
		})
	}
}

func TestLimitedPatienceEndsAWait(t *testing.T) {
	t.Parallel()
	server := redistest.Start(t, redistest.Options{})
	s := open(t, server.URI(), small)
	s.LimitPatience(100 * time.Millisecond)
	server.Freeze()
	_, err := s.Log.Append([]byte("never"))
	wantError(t, err, "gave up waiting", "does not answer")
}

func TestOpenWaitsForRedis(t *testing.T) {
	t.Parallel()
	server := redistest.Start(t, redistest.Options{})
	server.Kill()
	at := parse(t, server.URI())
	begin := func(ctx context.Context) <-chan error {
		done, log := make(chan error, 1), new(logs)
		go func() {
			s, err := Open(ctx, at, Options{Logger: log.logger()})
			if err == nil {
				err = s.Close()
			}
			done <- err
		}()
		await(t, "a warning", func() bool { return log.has("connection refused") && log.has("retrying") })
		return done
	}
	ctx, cancel := context.WithCancel(t.Context())
	impatient, patient := begin(ctx), begin(t.Context())
	cancel()
	if err := <-impatient; !errors.Is(err, context.Canceled) {
		t.Errorf("a cancelled Open returned %v", err)
	}
	server.Restart()
	must(t, <-patient)
}

func TestSentinelFailoverToAReplicaThatIsBehind(t *testing.T) {
	t.Parallel()
	group, m := redistest.StartGroup(t, redistest.Options{Password: "secret"}), newModel()
	s := open(t, group.URI(), small)
	must(t, m.work(s, 50))
	master, replica := group.Servers[0], group.Servers[1]
	replica.Do("CONFIG", "SET", "masterauth", "wrong")
	master.Do("CLIENT", "KILL", "TYPE", "replica")
	must(t, m.work(s, 50))
	master.Kill()
	must(t, m.work(s, 50))
	if m.check(t, open(t, replica.URI(), small)); s.Rewritten() == 0 {
		t.Error("nothing was written again")
	}
}
