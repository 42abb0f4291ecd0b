package redisstore

import (
	"bytes"
	"fmt"
	"log/slog"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/holdfast-mqtt/holdfast/internal/base/config"
	"github.com/holdfast-mqtt/holdfast/internal/storage/store"
	"github.com/holdfast-mqtt/holdfast/internal/storage/store/redistest"
	"github.com/holdfast-mqtt/holdfast/internal/storage/store/storetest"
)

func must(t testing.TB, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func parse(t testing.TB, uri string) config.Redis {
	t.Helper()
	at, err := config.ParseRedisURI(uri)
	must(t, err)
	return at
}

// open returns a store that ends with the test, as if its process had died.
func open(t testing.TB, uri string, opts Options) *Store {
	t.Helper()
	s, err := Open(t.Context(), parse(t, uri), opts)
	must(t, err)
	t.Cleanup(func() { kill(s) })
	return s
}

// openUnwatched returns a store that notices only what the test leads it to.
func openUnwatched(t testing.TB, uri string, opts Options) *Store {
	t.Helper()
	s, err := takeOver(t.Context(), parse(t, uri), opts)
	must(t, err)
	t.Cleanup(func() { kill(s) })
	return s
}

func kill(s *Store) {
	s.end(errClosed)
	s.workers.Wait()
}

func await(t testing.TB, what string, done func() bool) {
	t.Helper()
	for deadline := time.Now().Add(time.Minute); !done(); time.Sleep(5 * time.Millisecond) {
		if time.Now().After(deadline) {
			t.Fatal("waited in vain for " + what)
		}
	}
}

func wantError(t testing.TB, err error, parts ...string) {
	t.Helper()
	for _, part := range parts {
		if err == nil || !strings.Contains(err.Error(), part) || strings.Contains(err.Error(), "\n") {
			t.Fatalf("got error %v, want one line with %q", err, part)
		}
	}
}

type logs struct {
	mu   sync.Mutex
	text bytes.Buffer
}

func (l *logs) Write(p []byte) (int, error) {
	l.mu.Lock()
	defer l.mu.Unlock()
	return l.text.Write(p)
}

func (l *logs) has(text string) bool {
	l.mu.Lock()
	defer l.mu.Unlock()
	return strings.Contains(l.text.String(), text)
}

func (l *logs) logger() *slog.Logger { return slog.New(slog.NewTextHandler(l, nil)) }

type closingLog struct{ *Log }

func (l closingLog) Close() error { return l.s.Close() }

type closingKV struct{ *KV }

func (kv closingKV) Close() error { return kv.s.Close() }

// runSuites gives each case a prefix of its own in one server.
func runSuites(t *testing.T, uri string) {
	var cases atomic.Int64
	fresh := func(t *testing.T) func() (*Store, error) {
		at := parse(t, fmt.Sprintf("%s?prefix=holdfast:%d", uri, cases.Add(1)))
		return func() (*Store, error) { return Open(t.Context(), at, Options{SegmentSize: 2000}) }
	}
	storetest.TestLog(t, func(t *testing.T) storetest.OpenLog {
		open := fresh(t)
		return func() (store.Log, error) {
			s, err := open()
			if err != nil {
				return nil, err
			}
			return closingLog{s.Log}, nil
		}
	})
	storetest.TestKV(t, func(t *testing.T) storetest.OpenKV {
		open := fresh(t)
		return func() (store.KV, error) {
			s, err := open()
			if err != nil {
				return nil, err
			}
			return closingKV{s.KV}, nil
		}
	})
}

func TestSuites(t *testing.T) {
	t.Parallel()
	runSuites(t, redistest.Start(t, redistest.Options{}).URI())
}
