package conformance

import (
	"slices"
	"testing"
	"testing/synctest"

	"github.com/holdfast-mqtt/holdfast/internal/base/packet"
	"github.com/holdfast-mqtt/holdfast/internal/front/listen"
)

// setup is a way to run a broker, and to stop it for a restart.
type setup struct {
	name     string
	settings []string
	driver   string // of real sockets on real time; empty for pipes on fake time

	cluster bool // of three nodes, which take the connections in turn
	variant bool // of another cluster set-up, so it runs in a script's newest version only

	unreliable      bool // commits are delayed and fail
	checkpointBytes int64

	stop  stop
	twice bool // it is stopped again as soon as it has recovered
}

type stop int

const (
	sigterm  stop = iota // Broker.Close
	kill                 // the disk is copied as it is, under the running broker
	powerCut             // the same, less whatever was not synced
	killOne              // of a cluster: the node that serves the script's first client
)

var (
	durable  = []string{"persistence.mode=durable"}
	inMemory = []string{"persistence.enabled=false"}
	windowed = []string{"persistence.max_queued_writes=100"}

	setups = []setup{
		{name: "durable", settings: durable},
		{name: "super-durable"},
		{name: "memory", settings: inMemory},
		{name: "unreliable", unreliable: true},
		{name: "window", settings: windowed},
		{name: "epoll", settings: durable, driver: "epoll"},
		{name: "goroutine", driver: "goroutine"},
		{name: "cluster", cluster: true},
		{name: "cluster-memory", cluster: true, variant: true, settings: inMemory},
	}

	restartSetups = []setup{
		{name: "durable-sigterm", settings: durable},
		{name: "durable-kill", settings: durable, stop: kill},
		{name: "durable-kill-twice", settings: durable, stop: kill, twice: true},
		{name: "super-durable-power-cut", stop: powerCut},
		{name: "checkpoints-kill", checkpointBytes: 100, stop: kill},
		{name: "checkpoints-power-cut", checkpointBytes: 1, stop: powerCut},
		{name: "unreliable-sigterm", unreliable: true},
		{name: "unreliable-kill", unreliable: true, stop: kill},
		{name: "window-sigterm", settings: windowed},
		{name: "epoll-sigterm", driver: "epoll"},
		{name: "goroutine-kill", driver: "goroutine", stop: kill},
		{name: "cluster-sigterm", cluster: true, variant: true},
		{name: "cluster-power-cut", cluster: true, checkpointBytes: 4 << 10, stop: powerCut},
		{name: "cluster-kill-one", cluster: true, stop: killOne},
		{name: "cluster-memory-kill-one", cluster: true, variant: true, settings: inMemory, stop: killOne},
	}
)

// suite says where a script runs: in each of the set-ups, for each version.
type suite struct {
	versions []packet.Version
	setups   []setup
	settings []string
	heavy    bool
	pinned   bool
}

var (
	mqtt311    = suite{versions: []packet.Version{packet.V311}, setups: setups}
	mqtt5      = suite{versions: []packet.Version{packet.V5}, setups: setups}
	mqtt3      = suite{versions: []packet.Version{packet.V31, packet.V311}, setups: setups}
	both       = suite{versions: []packet.Version{packet.V311, packet.V5}, setups: setups}
	everyLevel = suite{versions: []packet.Version{packet.V31, packet.V311, packet.V5}, setups: setups}
)

// with adds settings, written as for --set.
func (s suite) with(settings ...string) suite {
	s.settings = slices.Concat(s.settings, settings)
	return s
}

// restarting is for a script that restarts the broker. It comes first.
func (s suite) restarting() suite {
	s.setups = restartSetups
	return s
}

// timed is for a script that needs fake time, or pipes of a known size.
func (s suite) timed() suite {
	s.setups = slices.DeleteFunc(slices.Clone(s.setups), func(s setup) bool { return s.driver != "" || s.stop == killOne })
	return s
}

// bulky is for a script with tens of thousands of messages.
func (s suite) bulky() suite {
	s.heavy = true
	return s.only("durable", "unreliable", "cluster")
}

// except is for a script that does not apply to a set-up.
func (s suite) except(name string) suite {
	s.setups = slices.DeleteFunc(slices.Clone(s.setups), func(s setup) bool { return s.name == name })
	return s
}

// perNode is for a script about a limit that each node of a cluster has to itself. Its
// connections all go to one.
func (s suite) perNode() suite {
	s.pinned = true
	return s
}

// only is for a script that means something, or is affordable, in few set-ups.
func (s suite) only(names ...string) suite {
	all := s.setups
	s.setups = nil
	for _, name := range names {
		s.setups = append(s.setups, all[slices.IndexFunc(all, func(s setup) bool { return s.name == name })])
	}
	return s
}

// affords leaves out the runs on a cluster that add least, as each costs three brokers.
// Under the race detector, one version of the protocol stands for all.
func (s suite) affords(version packet.Version, setup setup) bool {
	newest := version == slices.Max(s.versions)
	if raceDetector {
		return newest && (!setup.cluster || !setup.variant && !s.heavy)
	}
	return newest || !setup.variant
}

func (s suite) run(t *testing.T, script func(*world)) { s.runPrepared(t, func(*world) {}, script) }

// runPrepared lets prepare change the world before its broker starts.
func (s suite) runPrepared(t *testing.T, prepare, script func(*world)) {
	t.Parallel()
	for _, version := range s.versions {
		for _, setup := range s.setups {
			if setup.driver == "epoll" && !listen.HasEpoll || !s.affords(version, setup) {
				continue
			}
			play := func(t *testing.T) {
				w := newWorld(t, version, setup, s.settings)
				prepare(w)
				w.start()
				defer w.end()
				if s.pinned && setup.cluster {
					w.cluster.only = w.cluster.nodes[0]
				}
				script(w)
			}
			t.Run(version.String()+"/"+setup.name, func(t *testing.T) {
				if setup.driver == "" {
					synctest.Test(t, play)
				} else {
					play(t)
				}
			})
		}
	}
}
