package broker

import (
	"crypto/tls"
	"fmt"
	"log/slog"
	"net"
	"sync"
	"sync/atomic"

	"github.com/holdfast-mqtt/holdfast/internal/app/admin"
	"github.com/holdfast-mqtt/holdfast/internal/base/config"
	"github.com/holdfast-mqtt/holdfast/internal/base/textfile"
	"github.com/holdfast-mqtt/holdfast/internal/front/listen"
)

// endpoint is the HTTP endpoint's socket.
type endpoint struct {
	addr   net.Addr // nil if it is off
	scheme string
	close  func()
}

func openEndpoint(base *base, subject admin.Broker) (*endpoint, error) {
	settings := &base.cfg.Admin
	e := &endpoint{scheme: "http", close: func() {}}
	if settings.Address == "" {
		return e, nil
	}
	opts := admin.Options{
		Version: base.opts.Version, Logger: base.opts.Logger, ReadToken: settings.ReadToken,
		Address: settings.Address, AllowedHosts: settings.AllowedHosts,
	}
	if settings.TLS() {
		current, err := keepAdminCertificate(base)
		if err != nil {
			return nil, err
		}
		e.scheme = "https"
		opts.Certificate = current.Load
	}
	l, err := listen.Listen(settings.Address, "--admin-listen")
	if err != nil {
		return nil, err
	}
	e.addr = l.Addr()
	e.close = sync.OnceFunc(admin.Serve(l, subject, opts).Close)
	base.life.onStop(e.close)
	return e, nil
}

func (e *endpoint) announce(log *slog.Logger) {
	if e.addr != nil {
		log.Info("listening", "protocol", e.scheme, "address", e.addr.String())
	}
}

// keepAdminCertificate reads it now, and at each reload that leaves TLS on.
func keepAdminCertificate(base *base) (*atomic.Pointer[tls.Certificate], error) {
	current := new(atomic.Pointer[tls.Certificate])
	base.reloads.add(reloader{
		covers: func(key string, cfg config.Config) bool {
			return cfg.Admin.TLS() && (key == "admin.cert_file" || key == "admin.key_file")
		},
		prepare: func(cfg config.Config) (func(), error) {
			cert, err := loadAdminCertificate(cfg.Admin)
			if cert == nil {
				return func() {}, err
			}
			return func() { current.Store(cert) }, nil
		},
	})
	cert, err := loadAdminCertificate(base.cfg.Admin)
	current.Store(cert)
	return current, err
}

// loadAdminCertificate returns nil without TLS.
func loadAdminCertificate(settings config.Admin) (*tls.Certificate, error) {
	if !settings.TLS() {
		return nil, nil
	}
	cert, err := textfile.LoadKeyPair(settings.CertFile, settings.KeyFile)
	if err != nil {
		return nil, fmt.Errorf("cannot use admin.cert_file and admin.key_file: %w; name a certificate and its unencrypted key, in PEM form", err)
	}
	return &cert, nil
}
