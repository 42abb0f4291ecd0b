// Package admin is the broker's HTTP endpoint: health, readiness, metrics and the
// dashboard's files for anyone, and under /api/v1, for whoever has a token, all that an
// operator can see and do.
//
// Every answer of the API is either a page of bounded size or a stream. A stream
// lasts as long as its reader keeps reading, and one that fails never ends like
// one that succeeded. A [Server] is safe for concurrent use.
//
// There are no cookies, so another site has nothing to ride on. A login is an expiry signed with the
// configured token: it is stored nowhere, and ends when that token is replaced. Where a secret must
// be in a URL, it is a pass that works once, within a minute.
package admin

import (
	"cmp"
	"context"
	"crypto/tls"
	"errors"
	"log/slog"
	"net"
	"net/http"
	"time"

	"github.com/prometheus/client_golang/prometheus"
	"github.com/prometheus/client_golang/prometheus/collectors"
	"github.com/prometheus/client_golang/prometheus/promhttp"
	"golang.org/x/net/netutil"

	"github.com/holdfast-mqtt/holdfast/internal/app/dashboard"
	"github.com/holdfast-mqtt/holdfast/internal/base/inspect"
	"github.com/holdfast-mqtt/holdfast/internal/cluster"
	"github.com/holdfast-mqtt/holdfast/internal/cluster/peer"
	"github.com/holdfast-mqtt/holdfast/internal/mqtt/ops"
)

// MaxConnections is the number of HTTP connections served at once. Others wait.
// A browser keeps up to six open.
const MaxConnections = 64

// Status is what the endpoint reports.
type Status struct {
	ops.Stats
	AcceptingWrites             bool
	MemoryLimit                 int64
	StoreBytes, StoreCapacity   int64
	BufferBytes, BufferCapacity int64
	LoggedBytes                 uint64
	Checkpoints                 uint64
	Scrub                       *inspect.Scrub  // nil unless the store is on disk
	Faults                      []inspect.Fault // its own
	Redis                       *inspect.Redis  // nil unless the store is there
	Cluster                     *ClusterStatus  // nil unless it is in one
	Bridges                     []inspect.Bridge
}

// ClusterStatus is the figures of a cluster's node.
type ClusterStatus struct {
	cluster.Stats
	Members int
	Healthy bool
	Peers   peer.Stats
}

// Broker is the subject of the endpoint. It is called concurrently.
type Broker interface {
	// Running reports whether it has started, and is not stopping.
	Running() bool

	// The rest is called only once it has been running.

	// Unready returns why it accepts no clients, or "" if it does.
	Unready() string
	// PortsClosed returns why it sends its clients to other nodes, or "" if it does not.
	PortsClosed() string
	Status() Status
	BacklogAge() ops.BacklogAge
	// Cluster returns nil for a broker that is in none.
	Cluster() *inspect.Cluster
	// Token is what a caller of the API must present. An empty one admits nobody.
	Token() string
	// Browse's visit and Backup's writer wait for the network.
	inspect.Broker
	inspect.Maintainer
	inspect.Messenger
	inspect.Configurer
}

// Options is what an endpoint takes besides its broker. All of it is optional.
type Options struct {
	Version string
	// Logger gets a line for each change, so it should not be throttled.
	Logger *slog.Logger
	// ReadToken admits a caller that may change nothing.
	ReadToken string
	// Address and AllowedHosts are the settings. They have the names that it answers to without a token.
	Address      string
	AllowedHosts []string
	// Certificate turns TLS on, and is called for each handshake.
	Certificate func() *tls.Certificate

	stall time.Duration    // zero means stallTimeout
	now   func() time.Time // nil means the wall clock
}

const (
	// stallTimeout is how long a reader may take nothing before it is dropped.
	stallTimeout = 30 * time.Second
	// maxHeaderBytes fits a query of two MQTT strings with every byte escaped.
	maxHeaderBytes = 2*3*65535 + 16<<10
)

// Server is a running endpoint.
type Server struct {
	http   *http.Server
	api    *api
	cancel context.CancelFunc // of every request
	done   chan struct{}
}

// Serve answers requests from l in the background.
func Serve(l net.Listener, b Broker, opts Options) *Server {
	log := cmp.Or(opts.Logger, slog.New(slog.DiscardHandler))
	registry := prometheus.NewRegistry()
	registry.MustRegister(
		collectors.NewGoCollector(),
		collectors.NewProcessCollector(collectors.ProcessCollectorOpts{}),
		collector{b, opts.Version},
	)
	hosts := newHostGuard(opts.Address, opts.AllowedHosts, log)
	mux := http.NewServeMux()
	mux.Handle("GET /healthz", hosts.data(http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) { answer(w, true, "ok") })))
	mux.Handle("GET /readyz", hosts.data(probe(b, ready)))
	mux.Handle("GET /safe-to-stop", hosts.data(probe(b, safeToStop)))
	mux.Handle("GET /metrics", hosts.data(promhttp.HandlerFor(registry, promhttp.HandlerOpts{})))
	api := &api{
		broker: b, log: log, readToken: opts.ReadToken, now: opts.now,
		stall:   cmp.Or(opts.stall, stallTimeout),
		exports: make(chan struct{}, maxExports), backups: make(chan struct{}, maxBackups), tails: make(chan struct{}, maxTails),
	}
	if api.now == nil {
		api.now = time.Now
	}
	mux.Handle(Prefix+"/", api)
	mux.Handle("/", hosts.files(dashboard.Handler()))
	if l = netutil.LimitListener(l, MaxConnections); opts.Certificate != nil {
		l = tls.NewListener(l, &tls.Config{
			GetCertificate: func(*tls.ClientHelloInfo) (*tls.Certificate, error) { return opts.Certificate(), nil },
		})
	}

	ctx, cancel := context.WithCancel(context.Background())
	s := &Server{api: api, cancel: cancel, done: make(chan struct{}), http: &http.Server{
		Handler:        mux,
		ReadTimeout:    5 * time.Second,
		WriteTimeout:   api.stall,
		MaxHeaderBytes: maxHeaderBytes,
		BaseContext:    func(net.Listener) context.Context { return ctx },
		ErrorLog:       slog.NewLogLogger(log.Handler(), slog.LevelDebug),
	}}
	go func() {
		defer close(s.done)
		if err := s.http.Serve(l); !errors.Is(err, http.ErrServerClosed) {
			log.Error("admin endpoint stopped", "error", err)
		}
	}()
	return s
}

// Close stops the endpoint, cancels the API's requests and waits for them to end,
// so what they read may be closed next. It may be called again.
func (s *Server) Close() {
	s.http.Close()
	s.cancel()
	s.api.close()
	<-s.done
}
