package broker

import (
	"log/slog"
	"time"

	"github.com/holdfast-mqtt/holdfast/internal/app/admin"
	"github.com/holdfast-mqtt/holdfast/internal/base/config"
	"github.com/holdfast-mqtt/holdfast/internal/base/inspect"
	"github.com/holdfast-mqtt/holdfast/internal/cluster"
	"github.com/holdfast-mqtt/holdfast/internal/front/listen"
)

// A backend is all that differs between a broker that runs alone and a node of a cluster.
// [newBackend] chooses, and nothing else in the package asks which it is.
type backend interface {
	// These are the steps of a start, in order.

	// links returns what a node needs of the real world.
	links() cluster.Options
	// recover makes the state in the storage's core.
	recover(*storage) error
	// limits fits those of the settings to the memory that the process may use.
	limits(memoryCap config.Size) config.Limits
	// start makes the core's hub, and runs what drives it.
	start(config.Limits) error
	// widen returns what an operator sees, given what this process serves.
	widen(*ownView) inspect.Broker
	// attend is given the server once that accepts clients.
	attend(*listen.Server)
	// announce logs the end of the start.
	announce(log *slog.Logger, took time.Duration)

	// These are the steps of a stop.

	// prepareStop does what must come while clients are still served.
	prepareStop()
	// abandon fails what cannot be committed, once a stop has waited long enough.
	abandon()

	// The rest may be called concurrently, once it has started.

	inspect.Maintainer
	// nodeName is empty outside a cluster.
	nodeName() string
	// cluster is nil outside one.
	cluster() *inspect.Cluster
	// unready returns why it cannot serve, or "".
	unready() string
	// portsClosed returns why it sends its clients elsewhere, or "".
	portsClosed() string
	// addStatus fills in AcceptingWrites, Faults and Cluster.
	addStatus(*admin.Status)
	// persistence names the mode of a store that is on.
	persistence() string
	// outlivesRestart reports whether what is queued would be there after a restart with some settings.
	outlivesRestart(config.Config) bool
	// givesUpStore is [Broker.GivesUpStore].
	givesUpStore() bool
}

// newBackend opens a node's port for its peers, too.
func newBackend(base *base) (backend, error) {
	if base.cfg.Cluster.Address == "" {
		return &single{base: base}, nil
	}
	return newMember(base)
}
