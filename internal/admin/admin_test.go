package admin

import (
	"io"
	"log/slog"
	"net"
	"net/http"
	"os"
	"regexp"
	"slices"
	"strings"
	"sync/atomic"
	"testing"

	"github.com/holdfast-mqtt/holdfast/internal/session"
)

type fakeBroker struct{ ready atomic.Bool }

func (b *fakeBroker) Ready() bool { return b.ready.Load() }

func (b *fakeBroker) Status() Status {
	return Status{Stats: session.Stats{MessagesSent: 7, Dropped: map[string]uint64{"expired": 3}}}
}

func serve(t *testing.T, b Broker) (get func(path string) (int, string)) {
	l, err := net.Listen("tcp", "127.0.0.1:0")
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(Serve(l, b, "v1", slog.New(slog.DiscardHandler)).Close)
	return func(path string) (int, string) {
		response, err := http.Get("http://" + l.Addr().String() + path)
		if err != nil {
			t.Fatal(err)
		}
		defer response.Body.Close()
		body, _ := io.ReadAll(response.Body)
		return response.StatusCode, string(body)
	}
}

func TestAliveBeforeReady(t *testing.T) {
	var b fakeBroker
	get := serve(t, &b)
	for _, readyz := range []int{http.StatusServiceUnavailable, http.StatusOK} {
		for path, want := range map[string]int{"/healthz": http.StatusOK, "/readyz": readyz, "/metrics": http.StatusOK, "/x": http.StatusNotFound} {
			if got, _ := get(path); got != want {
				t.Errorf("%s answers %d, want %d", path, got, want)
			}
		}
		b.ready.Store(true)
	}
}

func TestManualListsEveryMetric(t *testing.T) {
	var b fakeBroker
	b.ready.Store(true)
	_, page := serve(t, &b)("/metrics")
	for _, line := range []string{"holdfast_messages_sent_total 7", `holdfast_messages_dropped_total{reason="expired"} 3`, "holdfast_accepting_writes 0"} {
		if !strings.Contains(page, "\n"+line+"\n") {
			t.Errorf("no line %q", line)
		}
	}
	manual, err := os.ReadFile("../../docs/monitoring.md")
	if err != nil {
		t.Fatal(err)
	}
	names := func(pattern, text string) (found []string) {
		for _, match := range regexp.MustCompile(pattern).FindAllStringSubmatch(text, -1) {
			found = append(found, match[1])
		}
		slices.Sort(found)
		return found
	}
	if served, listed := names(`# TYPE (holdfast_\w+)`, page), names("(?m)^\\|`(holdfast_\\w+)`", string(manual)); !slices.Equal(served, listed) {
		t.Errorf("served %q\nlisted %q", served, listed)
	}
}
