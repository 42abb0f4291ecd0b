package admin

import (
	"net/http"
	"os"
	"regexp"
	"slices"
	"strings"
	"testing"
)

func TestAliveBeforeReady(t *testing.T) {
	b := newFakeBroker()
	b.ready.Store(false)
	e := serve(t, b, Options{})
	for _, readyz := range []int{http.StatusServiceUnavailable, http.StatusOK} {
		for path, want := range map[string]int{"/healthz": http.StatusOK, "/readyz": readyz, Prefix + "/status": readyz, "/metrics": http.StatusOK, "/x": http.StatusNotFound} {
			if got, _ := e.do(http.MethodGet, path); got != want {
				t.Errorf("%s answers %d, want %d", path, got, want)
			}
		}
		b.ready.Store(true)
	}
}

func TestManualListsEveryMetric(t *testing.T) {
	_, page := serve(t, newFakeBroker(), Options{}).do(http.MethodGet, "/metrics")
	for _, line := range []string{"holdfast_messages_sent_total 7", `holdfast_messages_dropped_total{reason="expired"} 3`, "holdfast_accepting_writes 0"} {
		if !strings.Contains(page, "\n"+line+"\n") {
			t.Errorf("no line %q", line)
		}
	}
	manual, err := os.ReadFile("../../../docs/monitoring.md")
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
