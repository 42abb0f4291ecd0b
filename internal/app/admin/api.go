package admin

import (
	"cmp"
	"errors"
	"fmt"
	"log/slog"
	"net/http"
	"strings"
	"sync"
	"time"

	"github.com/holdfast-mqtt/holdfast/internal/base/inspect"
)

// api serves everything under [Prefix].
type api struct {
	broker    Broker
	log       *slog.Logger
	readToken string
	now       func() time.Time
	stall     time.Duration // how long a reader may take nothing
	passes    passes
	trends    trends

	exports, backups, tails chan struct{} // hold a slot for each that is running

	// running is held for reading by each request, so that close can wait.
	running sync.RWMutex
	closed  bool
}

// A refusal is an error with an HTTP status of its own.
type refusal struct {
	status int
	Failure
}

func (r *refusal) Error() string { return r.Message }

func refuse(status int, code, format string, args ...any) *refusal {
	return &refusal{status, Failure{code, fmt.Sprintf(format, args...)}}
}

func invalid(format string, args ...any) *refusal {
	return refuse(http.StatusBadRequest, "invalid", format, args...)
}

func (a *api) ServeHTTP(w http.ResponseWriter, r *http.Request) {
	a.running.RLock()
	defer a.running.RUnlock()

	c := newCall(a, w, r)
	defer c.extendDeadline() // for what net/http writes after us
	err := a.dispatch(c)
	if err == nil {
		return
	}
	answer := explain(err)
	if !c.logged && (c.begun || answer.status == http.StatusInternalServerError) {
		a.log.Warn("admin request failed", "path", r.URL.Path, "remote", r.RemoteAddr, "error", err)
	}
	if c.begun {
		// The status has gone. Closing without the last chunk is how HTTP/1.1 says
		// that a body is incomplete (RFC 9112, section 8).
		panic(http.ErrAbortHandler)
	}
	w.Header().Del(SizeHeader)
	w.Header().Del("Content-Disposition")
	_ = c.replyWith(answer.status, answer.Failure) // a client that has left needs no answer
}

func explain(err error) *refusal {
	if r, ok := errors.AsType[*refusal](err); ok {
		return r
	}
	switch {
	case errors.Is(err, inspect.ErrNotFound):
		return refuse(http.StatusNotFound, "not_found", "%v", err)
	case errors.Is(err, inspect.ErrInvalid):
		return invalid("%v", err)
	case errors.Is(err, inspect.ErrRefused):
		return refuse(http.StatusConflict, "refused", "%v", err)
	case errors.Is(err, inspect.ErrStrands):
		return refuse(http.StatusConflict, "would_strand", "%v", err)
	case errors.Is(err, inspect.ErrTooLarge):
		return refuse(http.StatusRequestEntityTooLarge, "too_large", "%v", err)
	case errors.Is(err, inspect.ErrUnavailable):
		return refuse(http.StatusServiceUnavailable, "unavailable", "%v", err)
	default:
		return refuse(http.StatusInternalServerError, "failed", "%v", err)
	}
}

func (a *api) dispatch(c *call) error {
	if a.closed || !a.broker.Running() {
		c.w.Header().Set("Retry-After", "1")
		return refuse(http.StatusServiceUnavailable, "unavailable", "the broker is starting or stopping; try again shortly")
	}
	if c.identify(); c.role == nobody {
		return c.unauthorized("missing, wrong or expired token; send the header Authorization: Bearer TOKEN")
	}
	var allowed []string
	for _, route := range routes {
		if Prefix+route.path != c.r.URL.Path {
			continue
		}
		if route.method != c.r.Method {
			allowed = append(allowed, route.method)
			continue
		}
		if c.role < route.needs {
			return refuse(http.StatusForbidden, "read_only", "this token is read-only; use the admin token")
		}
		if err := cmp.Or(c.readBody(), c.parse(route.parameters)); err != nil {
			return err
		}
		return route.serve(c)
	}
	if allowed == nil {
		return refuse(http.StatusNotFound, "no_route", "no such route; see %s/openapi.json", Prefix)
	}
	c.w.Header().Set("Allow", strings.Join(allowed, ", "))
	return refuse(http.StatusMethodNotAllowed, "wrong_method", "wrong method; use %s", strings.Join(allowed, " or "))
}

// close returns once the broker is no longer being called, nor will be.
func (a *api) close() {
	a.running.Lock()
	defer a.running.Unlock()
	a.closed = true
}
