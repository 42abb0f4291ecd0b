package broker

import (
	"log/slog"
	"net"
	"time"

	"github.com/holdfast-mqtt/holdfast/internal/admin"
	"github.com/holdfast-mqtt/holdfast/internal/clock"
	"github.com/holdfast-mqtt/holdfast/internal/config"
	"github.com/holdfast-mqtt/holdfast/internal/listen"
	"github.com/holdfast-mqtt/holdfast/internal/session"
)

// network is a broker's ports.
type network struct {
	listeners  []*listen.Port
	adminAddr  net.Addr
	closeAdmin func() // nil if it is off
}

// bind opens the ports. The HTTP endpoint answers at once, so that a supervisor
// can tell a long recovery from a dead process.
func (b *Broker) bind() error {
	if err := b.bindListeners(); err != nil {
		return err
	}
	if b.cfg.Cluster.Address != "" {
		if err := b.bindPeers(); err != nil {
			return err
		}
	}
	if b.cfg.Admin.Address == "" {
		return nil
	}
	return b.bindAdmin()
}

// stopPatience is how long a stop goes on retrying commits, as on a full disk.
const stopPatience = 5 * time.Second

// serve starts accepting clients.
func (b *Broker) serve(maxSockets int) error {
	epoll := listen.HasEpoll && b.cfg.Network.Driver != config.DriverGoroutine
	server, err := listen.NewServer(b.hub, listen.Options{
		Epoll: epoll, MaxSockets: maxSockets, HandshakeTimeout: b.cfg.Limits.ConnectTimeout, Logger: b.log,
	})
	if err != nil {
		return err
	}
	b.onStop(func() {
		server.StopAccepting()
		var wait func()
		b.hub.Do(func(t *session.Turn) { wait = b.hub.Shutdown(t) })
		patience := time.AfterFunc(stopPatience, func() {
			if b.member != nil {
				b.member.node.Leave()
			} else {
				b.hub.Pipeline.Abandon()
			}
			if b.volume != nil {
				b.volume.Stop()
			}
		})
		defer patience.Stop()
		wait()
		server.Close()
		if b.closeAdmin != nil {
			b.closeAdmin() // its requests use the hub and the store
		}
	})
	b.ready.Store(true)
	for _, l := range b.listeners {
		server.Serve(l)
		b.opts.Logger.Info("listening", "protocol", l.Rules().Scheme(), "address", l.Addr().String())
	}
	if b.member != nil {
		s := &shedder{server: server, status: b.member.status, within: b.cfg.Cluster.ShedTime, log: b.log}
		b.member.shedder.Store(s)
		b.repeat(clock.Tick, func() { s.step() })
	}
	if b.adminAddr != nil {
		scheme := "http"
		if b.cfg.Admin.TLS() {
			scheme = "https"
		}
		b.opts.Logger.Info("listening", "protocol", scheme, "address", b.adminAddr.String())
	}
	return nil
}

const (
	// reservedFiles are the descriptors that clients never get, so that storage
	// and the HTTP endpoint cannot run out.
	reservedFiles = 160 + admin.MaxConnections

	// spareSockets are for connections that have yet to send CONNECT, or are
	// being refused, while the broker is at limits.max_connections.
	spareSockets = 1024
)

// fitToFiles lowers the limit on connections to what the process can open.
func fitToFiles(limits config.Limits, files int, log *slog.Logger) (_ config.Limits, maxSockets int) {
	room := max(files-reservedFiles, 8)
	if fit := room - min(spareSockets, room/8); fit < limits.MaxConnections {
		log.Info("connections are capped by the limit on open files (ulimit -n)", "max_connections", fit, "open_files", files)
		limits.MaxConnections = fit
	}
	return limits, min(room, limits.MaxConnections+spareSockets)
}
