package broker

import (
	"log/slog"
	"sync"
	"sync/atomic"
	"time"

	"github.com/holdfast-mqtt/holdfast/internal/base/clock"
	"github.com/holdfast-mqtt/holdfast/internal/base/inspect"
	"github.com/holdfast-mqtt/holdfast/internal/front/listen"
)

// longestShedGap is the most time between two clients that are shed. A few clients are no
// burden on the other nodes, so they do not take all of cluster.shed_time.
const longestShedGap = 50 * time.Millisecond

// A shedder sends a node's clients to the other nodes while it is drained, leaving or stopping.
// It fails readiness, closes the ports, and then disconnects the clients at an even pace.
//
// A closed port is the one refusal that every load balancer and client takes as "try another".
// Some clients, MQTT.js among them, never come back after a CONNACK that refuses them.
type shedder struct {
	server *listen.Server
	status func() inspect.Cluster
	within time.Duration // cluster.shed_time
	log    *slog.Logger

	stopping  atomic.Bool
	closedFor atomic.Value // a string: why the ports are closed, or ""

	mu   sync.Mutex
	duty string    // as last known; a node that has been removed has none in the status
	pace *shedPace // nil unless clients are being shed
}

// shedPace spreads the clients that a node had over a time.
type shedPace struct {
	began         time.Time
	lasts         time.Duration
	clients, shed int
}

func newShedPace(clients int, within time.Duration, now time.Time) *shedPace {
	return &shedPace{began: now, lasts: min(within, time.Duration(clients-1)*longestShedGap), clients: clients}
}

// take returns how many more of those that are left must go by now. The first goes at once.
// Any whose handshake was under way at the start go with the last.
func (p *shedPace) take(left int, now time.Time) int {
	elapsed := now.Sub(p.began)
	if elapsed >= p.lasts {
		return left
	}
	due := 1 + int(float64(p.clients-1)*float64(elapsed)/float64(p.lasts))
	more := due - p.shed
	p.shed = due
	return more
}

// whyClosed returns why the node takes no new clients, or "" if it does.
func (s *shedder) whyClosed() string {
	why, _ := s.closedFor.Load().(string)
	return why
}

// step follows the node's duty. It reports whether there are clients that a later step will shed.
func (s *shedder) step() (more bool) {
	s.mu.Lock()
	defer s.mu.Unlock()
	cluster := s.status()
	if self := cluster.Member(cluster.Node); self != nil {
		s.duty = self.Duty
	}
	switch {
	case s.stopping.Load():
		s.closePorts("it is stopping")
	case s.duty != "" && s.duty != inspect.DutyActive:
		s.closePorts("it is " + s.duty)
	default:
		s.openPorts()
		s.pace = nil
		return false
	}

	left := s.server.Clients()
	if left == 0 || !cluster.Ready || !anotherTakesClients(&cluster) {
		s.pace = nil
		return false
	}
	now := time.Now()
	if s.pace == nil {
		s.pace = newShedPace(left, s.within, now)
		s.log.Info("shedding clients", "clients", left, "duration_ms", s.pace.lasts.Milliseconds())
	}
	s.server.Shed(s.pace.take(left, now))
	return s.server.Clients() > 0
}

func anotherTakesClients(c *inspect.Cluster) bool {
	for _, m := range c.Members {
		if m.Name != c.Node && m.State == inspect.MemberUp && m.Duty == inspect.DutyActive {
			return true
		}
	}
	return false
}

func (s *shedder) closePorts(why string) {
	if s.whyClosed() == why {
		return
	}
	s.closedFor.Store(why)
	s.server.ClosePorts()
	s.log.Info("the ports for clients are closed", "reason", why)
}

func (s *shedder) openPorts() {
	if s.whyClosed() == "" {
		return
	}
	if err := s.server.OpenPorts(); err != nil {
		s.closedFor.Store(err.Error())
		s.log.Error("cannot open a port for clients again; retrying", "error", err)
		return
	}
	s.closedFor.Store("")
	s.log.Info("the ports for clients are open again")
}

// beginStop closes the ports for good.
func (s *shedder) beginStop() {
	s.stopping.Store(true)
	s.step()
}

// await returns once the clients have gone, or those that are left have nowhere to go.
func (s *shedder) await() {
	for s.step() {
		time.Sleep(clock.Tick)
	}
}
