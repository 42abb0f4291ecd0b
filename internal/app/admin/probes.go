package admin

import (
	"cmp"
	"io"
	"net/http"

	"github.com/holdfast-mqtt/holdfast/internal/base/inspect"
)

// The probes need no token. Each answers with a line of text.

func answer(w http.ResponseWriter, yes bool, text string) {
	w.Header().Set("Content-Type", "text/plain; charset=utf-8")
	if !yes {
		w.WriteHeader(http.StatusServiceUnavailable)
	}
	_, _ = io.WriteString(w, text+"\n") // a client that has left needs no answer
}

func probe(b Broker, ask func(Broker) (yes bool, text string)) http.HandlerFunc {
	return func(w http.ResponseWriter, _ *http.Request) {
		yes, text := false, "starting or stopping"
		if b.Running() {
			yes, text = ask(b)
		}
		answer(w, yes, text)
	}
}

// ready says no for a node that is drained or stopping, so that load balancers send its clients elsewhere.
func ready(b Broker) (bool, string) {
	if why := cmp.Or(b.Unready(), b.PortsClosed()); why != "" {
		return false, "not ready: " + why
	}
	if c := b.Cluster(); c != nil {
		if m := c.Member(c.Node); m != nil && m.Duty != inspect.DutyActive {
			return false, "not ready: it is " + m.Duty
		}
	}
	return true, "ready"
}

func safeToStop(b Broker) (bool, string) {
	v := b.SafeToStop()
	return v.Safe, v.String()
}

var (
	node    = parameter{name: "node", required: true}
	anyNode = parameter{name: "node"}
	plan    = parameter{name: "plan", required: true}
)
