package broker

import (
	"crypto/tls"
	"fmt"
	"sync"
	"sync/atomic"

	"github.com/holdfast-mqtt/holdfast/internal/admin"
	"github.com/holdfast-mqtt/holdfast/internal/config"
	"github.com/holdfast-mqtt/holdfast/internal/listen"
	"github.com/holdfast-mqtt/holdfast/internal/textfile"
)

// bindAdmin opens the HTTP endpoint.
func (b *Broker) bindAdmin() error {
	opts := admin.Options{
		Version: b.opts.Version, Logger: b.opts.Logger, ReadToken: b.cfg.Admin.ReadToken,
		Address: b.cfg.Admin.Address, AllowedHosts: b.cfg.Admin.AllowedHosts,
	}
	if b.cfg.Admin.TLS() {
		current, err := b.keepAdminCertificate()
		if err != nil {
			return err
		}
		opts.Certificate = current.Load
	}
	l, err := listen.Listen(b.cfg.Admin.Address, "--admin-listen")
	if err != nil {
		return err
	}
	b.adminAddr = l.Addr()
	b.closeAdmin = sync.OnceFunc(admin.Serve(l, b, opts).Close)
	b.onStop(b.closeAdmin)
	return nil
}

// keepAdminCertificate reads it now, and at each reload that leaves TLS on.
func (b *Broker) keepAdminCertificate() (*atomic.Pointer[tls.Certificate], error) {
	current := new(atomic.Pointer[tls.Certificate])
	b.onReload(reloader{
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
	cert, err := loadAdminCertificate(b.cfg.Admin)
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
