// Package admin is the broker's HTTP endpoint: health, readiness and metrics.
package admin

import (
	"errors"
	"io"
	"log/slog"
	"net"
	"net/http"
	"time"

	"github.com/prometheus/client_golang/prometheus"
	"github.com/prometheus/client_golang/prometheus/collectors"
	"github.com/prometheus/client_golang/prometheus/promhttp"
	"golang.org/x/net/netutil"

	"github.com/holdfast-mqtt/holdfast/internal/session"
)

// MaxConnections is the number of HTTP connections served at once. Others wait.
const MaxConnections = 16

// Status is what the endpoint reports.
type Status struct {
	session.Stats
	AcceptingWrites bool
	MemoryLimit     int64
	LoggedBytes     uint64
	Checkpoints     uint64
}

// Broker is the subject of the endpoint. It is called concurrently.
type Broker interface {
	// Ready reports whether it accepts clients.
	Ready() bool
	// Status is called only once it has been ready.
	Status() Status
}

// Server is a running endpoint.
type Server struct {
	http *http.Server
	done chan struct{}
}

// Serve answers requests from l in the background.
func Serve(l net.Listener, b Broker, version string, log *slog.Logger) *Server {
	registry := prometheus.NewRegistry()
	registry.MustRegister(
		collectors.NewGoCollector(),
		collectors.NewProcessCollector(collectors.ProcessCollectorOpts{}),
		collector{b, version},
	)
	mux := http.NewServeMux()
	mux.HandleFunc("GET /healthz", func(w http.ResponseWriter, _ *http.Request) { answer(w, http.StatusOK, "ok") })
	mux.HandleFunc("GET /readyz", func(w http.ResponseWriter, _ *http.Request) {
		if b.Ready() {
			answer(w, http.StatusOK, "ready")
		} else {
			answer(w, http.StatusServiceUnavailable, "starting or stopping")
		}
	})
	mux.Handle("GET /metrics", promhttp.HandlerFor(registry, promhttp.HandlerOpts{}))

	s := &Server{done: make(chan struct{}), http: &http.Server{
		Handler:        mux,
		ReadTimeout:    5 * time.Second,
		WriteTimeout:   30 * time.Second,
		MaxHeaderBytes: 16 << 10,
		ErrorLog:       slog.NewLogLogger(log.Handler(), slog.LevelDebug),
	}}
	go func() {
		defer close(s.done)
		if err := s.http.Serve(netutil.LimitListener(l, MaxConnections)); !errors.Is(err, http.ErrServerClosed) {
			log.Error("admin endpoint stopped", "error", err)
		}
	}()
	return s
}

func answer(w http.ResponseWriter, status int, text string) {
	w.Header().Set("Content-Type", "text/plain; charset=utf-8")
	w.WriteHeader(status)
	_, _ = io.WriteString(w, text+"\n") // a client that has left needs no answer
}

// Close stops the endpoint.
func (s *Server) Close() {
	s.http.Close()
	<-s.done
}
