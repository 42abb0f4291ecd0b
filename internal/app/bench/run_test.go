package bench

import (
	"context"
	"errors"
	"fmt"
	"net"
	"runtime"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/holdfast-mqtt/holdfast/internal/app/bench/launch"
	"github.com/holdfast-mqtt/holdfast/internal/base/packet"
)

// small starts a Mosquitto, and returns a short, narrow run of a scenario on it.
func small(t *testing.T, scenario string, settings ...string) Config {
	t.Helper()
	broker, err := launch.Start(t.Context(), launch.Mosquitto(settings...))
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() {
		if err := broker.Stop(); err != nil {
			t.Error(err)
		}
	})
	shape, err := Scenario(scenario)
	if err != nil {
		t.Fatal(err)
	}
	shape.Clients, shape.Depth = min(shape.Clients, 3), min(shape.Depth, 50)
	cfg := Config{Shape: shape, Addresses: []string{broker.Address}, Version: packet.V311, Duration: 200 * time.Millisecond, Timeout: 20 * time.Second}
	if runtime.GOOS == "linux" {
		cfg.PIDs = []int{broker.PID}
	}
	return cfg
}

func runClean(t *testing.T, cfg Config) *Result {
	t.Helper()
	r, err := Run(t.Context(), cfg)
	if err != nil {
		t.Fatal(err)
	}
	if r.Faults != (Faults{}) || r.Checked == 0 && r.Layout != Idle {
		t.Fatalf("checked %d messages, with faults %+v", r.Checked, r.Faults)
	}
	return r
}

func wantError(t *testing.T, err error, want string) {
	t.Helper()
	if err == nil || !strings.Contains(err.Error(), want) || strings.Contains(err.Error(), "\n") {
		t.Fatalf("got error %v, want one line with %q", err, want)
	}
}

// TestScenarios counts on the wire what each scenario says it checked.
func TestScenarios(t *testing.T) {
	for _, shape := range Scenarios() {
		t.Run(shape.Scenario, func(t *testing.T) {
			t.Parallel()
			cfg := small(t, shape.Scenario)
			var published, delivered, subscribed atomic.Uint64
			proxy(t, &cfg, func() (up, down filter) {
				count := func(n *atomic.Uint64) filter {
					return func(p packet.Packet) []packet.Packet {
						switch p := p.(type) {
						case *packet.Subscribe:
							subscribed.Add(1)
						case *packet.Publish:
							if n.Add(1); int(p.QoS) != cfg.QoS || len(p.Payload) != cfg.Payload {
								t.Errorf("a message has QoS %d and %d bytes", p.QoS, len(p.Payload))
							}
						}
						return pass(p)
					}
				}
				return count(&published), count(&delivered)
			})
			r := runClean(t, cfg)

			copies, subscribers := uint64(1), uint64(cfg.Clients)
			switch shape.Layout {
			case FanOut:
				copies = subscribers
			case FanIn:
				subscribers = 1
			}
			if r.Checked != delivered.Load() || r.Checked != copies*published.Load() || subscribed.Load() != subscribers {
				t.Errorf("checked %d of %d deliveries of %d messages to %d subscribers",
					r.Checked, delivered.Load(), published.Load(), subscribed.Load())
			}
			switch shape.Layout {
			case Idle:
				if r.Idle.Seconds < cfg.Duration.Seconds() {
					t.Errorf("idle for only %v s", r.Idle.Seconds)
				}
			case Backlog:
				if r.Fill.Messages != r.Checked || r.Delivery.Messages != r.Checked || r.Checked%uint64(cfg.Clients*cfg.Depth) != 0 {
					t.Errorf("filled %d and drained %d of %d", r.Fill.Messages, r.Delivery.Messages, r.Checked)
				}
			default:
				d, l := r.Delivery, r.Latency
				if d.Messages > r.Checked || d.Seconds < cfg.Duration.Seconds() || d.Messages > 0 && (l.P50 <= 0 || l.P50 > l.Max) {
					t.Errorf("of %d messages, measured %+v with latency %+v", r.Checked, d, l)
				}
			}
			if cfg.PIDs != nil && (r.Memory.Resident == 0 || r.Delivery != nil && r.Delivery.Messages > 0 && r.Delivery.PerCPUSecond == 0) {
				t.Errorf("the broker used memory %+v and time %+v", r.Memory, r.Delivery)
			}
		})
	}
}

func TestEveryAcknowledgementIsLateAndHoldsNoWindow(t *testing.T) {
	cfg := small(t, "latency")
	cfg.AckDelay, cfg.Rate = 100*time.Millisecond, 1000
	var mu sync.Mutex
	delivered, most := map[uint16]time.Time{}, 0
	proxy(t, &cfg, func() (up, down filter) {
		up = func(p packet.Packet) []packet.Packet {
			mu.Lock()
			defer mu.Unlock()
			if ack, ok := p.(*packet.Ack); ok {
				if took := time.Since(delivered[ack.ID]); took < cfg.AckDelay {
					t.Errorf("packet %d was acknowledged after only %v", ack.ID, took)
				}
				delete(delivered, ack.ID)
			}
			return pass(p)
		}
		down = func(p packet.Packet) []packet.Packet {
			mu.Lock()
			defer mu.Unlock()
			if publish, ok := p.(*packet.Publish); ok {
				delivered[publish.ID] = time.Now()
				most = max(most, len(delivered))
			}
			return pass(p)
		}
		return up, down
	})
	runClean(t, cfg)
	mu.Lock()
	defer mu.Unlock()
	if len(delivered) > 0 || most <= cfg.InFlight {
		t.Errorf("%d were never acknowledged, and at most %d waited at once", len(delivered), most)
	}
}

func TestVersionsAndQoS(t *testing.T) {
	for _, version := range []packet.Version{packet.V31, packet.V311, packet.V5} {
		for _, scenario := range []string{"durable", "backlog"} {
			t.Run(fmt.Sprint(version, " ", scenario), func(t *testing.T) {
				t.Parallel()
				cfg := small(t, scenario)
				cfg.Version, cfg.Duration = version, 50*time.Millisecond
				for cfg.QoS = 1; cfg.QoS <= 2; cfg.QoS++ {
					runClean(t, cfg)
				}
			})
		}
	}
}

// Such a window overflows the sockets, and such a packet the read buffer.
func TestLargePayloads(t *testing.T) {
	cfg := small(t, "pairs1")
	cfg.Clients, cfg.Payload, cfg.InFlight = 1, 3*maxReadBuffer, 6
	runClean(t, cfg)
}

func TestWindowBoundsWhatIsInFlight(t *testing.T) {
	isAck := func(p packet.Packet) bool { _, ok := p.(*packet.Ack); return ok }
	isPublish := func(p packet.Packet) bool { _, ok := p.(*packet.Publish); return ok }
	for _, c := range []struct {
		name, scenario string
		version        packet.Version
		withhold       func(connection int, p packet.Packet) bool
		want           int64
		complaint      string
	}{
		{"no deliveries", "pairs0", packet.V311, func(_ int, p packet.Packet) bool { return isPublish(p) }, 64, "64 messages undelivered"},
		{"one subscriber of many", "fanout", packet.V311, func(i int, p packet.Packet) bool { return i == 1 && isPublish(p) }, 64, "64 messages undelivered"},
		{"no acknowledgements", "pairs1", packet.V311, func(_ int, p packet.Packet) bool { return isAck(p) }, 16, "16 messages unacknowledged"},
		{"Receive Maximum", "pairs1", packet.V5, func(_ int, p packet.Packet) bool { return isAck(p) }, 5, "5 messages unacknowledged"},
	} {
		t.Run(c.name, func(t *testing.T) {
			t.Parallel()
			cfg := small(t, c.scenario, "max_inflight_messages 5")
			cfg.Version, cfg.Duration, cfg.Timeout = c.version, time.Hour, time.Second
			if cfg.Layout == Pairs {
				cfg.Clients = 1
			}
			var published atomic.Int64
			connections := 0
			proxy(t, &cfg, func() (up, down filter) {
				i := connections
				connections++
				up = func(p packet.Packet) []packet.Packet {
					if isPublish(p) {
						published.Add(1)
					}
					return pass(p)
				}
				return up, func(p packet.Packet) []packet.Packet {
					if c.withhold(i, p) {
						return nil
					}
					return pass(p)
				}
			})
			_, err := Run(t.Context(), cfg)
			wantError(t, err, c.complaint)
			if published.Load() != c.want {
				t.Errorf("published %d messages, want %d", published.Load(), c.want)
			}
		})
	}
}

func TestRateCap(t *testing.T) {
	cfg := small(t, "durable")
	cfg.Rate, cfg.Duration = 200, 500*time.Millisecond
	began := time.Now()
	r := runClean(t, cfg)
	if most := time.Since(began).Seconds() * float64(cfg.Rate); float64(r.Checked) > most {
		t.Errorf("sent %d messages when the cap allowed %.0f", r.Checked, most)
	}
}

func TestSessionsAreRemoved(t *testing.T) {
	for _, interrupt := range []bool{false, true} {
		t.Run(fmt.Sprint("interrupted ", interrupt), func(t *testing.T) {
			t.Parallel()
			cfg := small(t, "durable")
			direct := cfg
			ctx, cancel := context.WithCancel(t.Context())
			defer cancel()
			var ids sync.Map
			proxy(t, &cfg, func() (up, down filter) {
				return func(p packet.Packet) []packet.Packet {
					if connect, ok := p.(*packet.Connect); ok && !connect.CleanStart {
						ids.Store(connect.ClientID, true)
					} else if _, ok := p.(*packet.Publish); ok && interrupt {
						cancel()
					}
					return pass(p)
				}, pass
			})
			if _, err := Run(ctx, cfg); errors.Is(err, context.Canceled) != interrupt || !interrupt && err != nil {
				t.Fatalf("the run ended with %v", err)
			}
			n := 0
			for id := range ids.Range {
				n++
				c, err := open(t.Context(), &direct, cfg.Addresses[0], 0)
				if err != nil {
					t.Fatal(err)
				}
				if err := c.connect(&direct, id.(string), true); err != nil || c.connack.SessionPresent {
					t.Errorf("session %s: present %v, error %v", id, c.connack.SessionPresent, err)
				}
				c.close()
			}
			if n != 2*cfg.Clients {
				t.Errorf("%d clients had persistent sessions, want %d", n, 2*cfg.Clients)
			}
		})
	}
}

func TestPingsAtTheBrokersKeepAlive(t *testing.T) {
	t.Parallel()
	cfg := small(t, "idle")
	cfg.Version, cfg.Duration = packet.V5, keepAlive*time.Second/3
	pinged := errors.New("pinged twice")
	ctx, cancel := context.WithCancelCause(t.Context())
	defer cancel(nil)
	proxy(t, &cfg, func() (up, down filter) {
		pings := 0
		return pass, func(p packet.Packet) []packet.Packet {
			switch p := p.(type) {
			case *packet.Connack:
				p.Props = p.Props.AddInt(packet.ServerKeepAlive, 1)
			case *packet.Ping:
				if pings++; pings == 2 {
					cancel(pinged)
				}
			}
			return pass(p)
		}
	})
	if _, err := Run(ctx, cfg); !errors.Is(err, pinged) {
		t.Fatalf("the run ended with %v", err)
	}
}

func TestRefusals(t *testing.T) {
	for _, c := range []struct {
		setting string
		version packet.Version
		want    string
	}{
		{"allow_anonymous false", packet.V311, "refused the connection"},
		{"max_qos 0", packet.V311, "granted QoS 0"},
		{"max_qos 0", packet.V5, "no QoS above 0"},
		{"max_packet_size 80", packet.V5, "no packet above 80 bytes"},
	} {
		t.Run(fmt.Sprint(c.setting, " ", c.version), func(t *testing.T) {
			t.Parallel()
			cfg := small(t, "durable", c.setting)
			cfg.Version, cfg.Timeout = c.version, time.Second
			_, err := Run(t.Context(), cfg)
			wantError(t, err, c.want)
		})
	}
}

func TestSilentOrAbsentBroker(t *testing.T) {
	l, err := net.Listen("tcp", "127.0.0.1:0")
	if err != nil {
		t.Fatal(err)
	}
	cfg := Config{Shape: Scenarios()[0], Addresses: []string{l.Addr().String()}, Version: packet.V311, Duration: time.Hour, Timeout: 300 * time.Millisecond}
	cfg.Clients = 1
	_, err = Run(t.Context(), cfg)
	l.Close()
	wantError(t, err, "waiting for CONNACK: the broker did not answer")
	_, err = Run(t.Context(), cfg)
	wantError(t, err, "cannot reach "+cfg.Addresses[0])
}
