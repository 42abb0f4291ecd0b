package broker

import (
	"net"

	"github.com/holdfast-mqtt/holdfast/internal/app/admin"
	"github.com/holdfast-mqtt/holdfast/internal/base/config"
	"github.com/holdfast-mqtt/holdfast/internal/base/inspect"
	"github.com/holdfast-mqtt/holdfast/internal/mqtt/ops"
)

// What a broker's owner and its HTTP endpoint ask of it. Each is answered by one of its parts.

// Addrs returns the addresses on which the broker accepts MQTT clients.
func (b *Broker) Addrs() []net.Addr { return b.ports.addrs() }

// AdminAddr returns the address of the HTTP endpoint, or nil if it is off.
func (b *Broker) AdminAddr() net.Addr { return b.endpoint.addr }

// Ready reports whether the broker can serve clients. A drained node can, though it takes no new ones.
func (b *Broker) Ready() bool { return b.Running() && b.Unready() == "" }

// NeedsRestart is closed once storage has failed in a way that opening it again may mend.
// The broker's owner should then close it, and start another. A node whose store cannot be
// trusted asks for that only once its cluster can spare the store.
func (b *Broker) NeedsRestart() <-chan struct{} { return b.storage.needsRestart }

// GivesUpStore reports whether closing the broker sets its store aside, or has done so. Its
// owner should then start another, with [Broker.Layers], which the cluster refills.
func (b *Broker) GivesUpStore() bool { return b.backend.givesUpStore() }

// Layers returns the settings as they were last read or changed.
func (b *Broker) Layers() config.Layers { return *b.base.reloads.layers.Load() }

// Reload applies all the settings that can change while the broker runs, or on an
// error none. It returns the keys of the changed ones that need a restart.
func (b *Broker) Reload(cfg config.Config) (pending []string, err error) {
	return b.base.reloads.reload(cfg)
}

// Reread is Reload with what the sources of [Options.Layers] say now, which it returns.
func (b *Broker) Reread() (cfg config.Config, pending []string, err error) {
	return b.base.reloads.reread()
}

// Token implements [admin.Broker].
func (b *Broker) Token() string { return b.storage.token }

// Running implements [admin.Broker].
func (b *Broker) Running() bool { return b.running.Load() }

// Unready implements [admin.Broker].
func (b *Broker) Unready() string { return b.backend.unready() }

// PortsClosed implements [admin.Broker].
func (b *Broker) PortsClosed() string { return b.backend.portsClosed() }

// Cluster implements [admin.Broker].
func (b *Broker) Cluster() *inspect.Cluster { return b.backend.cluster() }

// BacklogAge implements [admin.Broker].
func (b *Broker) BacklogAge() ops.BacklogAge { return b.hub.Ops.BacklogAge() }

// Status implements [admin.Broker].
func (b *Broker) Status() admin.Status { return b.reporter.status() }
