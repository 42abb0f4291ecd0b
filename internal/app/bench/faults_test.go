package bench

import (
	"fmt"
	"testing"
	"time"

	"github.com/holdfast-mqtt/holdfast/internal/base/packet"
)

// TestFaultsAreCaught spoils one delivery of the first window, which every run
// sends however slow the machine is.
func TestFaultsAreCaught(t *testing.T) {
	type change = func(n int, p *packet.Publish) []packet.Packet
	third := func(do func(*packet.Publish) []packet.Packet) func() change {
		return func() change {
			return func(n int, p *packet.Publish) []packet.Packet {
				if n == 3 {
					return do(p)
				}
				return pass(p)
			}
		}
	}
	alter := func(do func(*packet.Publish)) func() change {
		return third(func(p *packet.Publish) []packet.Packet { do(p); return pass(p) })
	}
	swap := func() change {
		var held *packet.Publish
		return func(n int, p *packet.Publish) []packet.Packet {
			switch n {
			case 3:
				held = p
				return nil
			case 4:
				return []packet.Packet{p, held}
			}
			return pass(p)
		}
	}
	const allowed = ""
	always := func(s string) [3]string { return [3]string{s, s, s} }
	for _, c := range []struct {
		name   string
		change func() change
		want   Faults
		errors [3]string // by QoS
	}{
		{"loss", third(func(*packet.Publish) []packet.Packet { return nil }),
			Faults{Lost: 1}, [3]string{allowed, "lost 1 message", "lost 1 message"}},
		{"duplicate", third(func(p *packet.Publish) []packet.Packet { return []packet.Packet{p, p} }),
			Faults{Duplicated: 1}, [3]string{"duplicated 1 message", allowed, "duplicated 1 message"}},
		{"swap", swap, Faults{Reordered: 1}, always("reordered 1 message")},
		{"flipped bit", alter(func(p *packet.Publish) { p.Payload[len(p.Payload)-1] ^= 1 }),
			Faults{Lost: 1, Corrupted: 1}, always("corrupted 1 message")},
		{"wrong topic", alter(func(p *packet.Publish) { p.Topic[0]++ }),
			Faults{Lost: 1, Corrupted: 1}, always("corrupted 1 message")},
	} {
		for qos, wantErr := range c.errors {
			t.Run(fmt.Sprint(c.name, " at QoS ", qos), func(t *testing.T) {
				t.Parallel()
				cfg := small(t, "pairs1")
				cfg.Clients, cfg.QoS, cfg.Duration = 1, qos, 20*time.Millisecond
				change := c.change()
				// The broker must not see what is done to its deliveries, so it gets no
				// answer to them. Without an in-flight limit it needs none.
				proxy(t, &cfg, func() (up, down filter) {
					n := 0
					up = func(p packet.Packet) []packet.Packet {
						if ack, ok := p.(*packet.Ack); ok && ack.Type != packet.PUBREL {
							return nil
						}
						return pass(p)
					}
					return up, func(p packet.Packet) []packet.Packet {
						if publish, ok := p.(*packet.Publish); ok {
							n++
							return change(n, publish)
						}
						return pass(p)
					}
				})
				r, err := Run(t.Context(), cfg)
				if wantErr != allowed {
					wantError(t, err, wantErr)
				} else if err != nil {
					t.Fatal(err)
				}
				if r.Faults != c.want || (r.Error != "") != (err != nil) {
					t.Errorf("got faults %+v and error %q, want %+v", r.Faults, r.Error, c.want)
				}
			})
		}
	}
}

// No later message reveals the loss of the last ones.
func TestLossAtTheEnd(t *testing.T) {
	for qos := range 2 {
		t.Run(fmt.Sprint("QoS ", qos), func(t *testing.T) {
			t.Parallel()
			cfg := small(t, "pairs1")
			cfg.Clients, cfg.QoS, cfg.Duration, cfg.Timeout = 1, qos, time.Millisecond, time.Second
			tamper(t, &cfg, func(int, *packet.Publish) []packet.Packet { return nil })
			r, err := Run(t.Context(), cfg)
			if qos > 0 {
				wantError(t, err, "lost 16 messages")
			} else if err != nil {
				t.Fatal(err)
			}
			if r.Faults != (Faults{Lost: 16}) {
				t.Errorf("got faults %+v, want a window lost", r.Faults)
			}
		})
	}
}

func TestBacklogPastTheQueueLimit(t *testing.T) {
	t.Parallel()
	cfg := small(t, "backlog", "max_queued_messages 30", "max_inflight_messages 10")
	cfg.Clients, cfg.Timeout = 1, time.Second
	_, err := Run(t.Context(), cfg)
	wantError(t, err, "lost 20 messages")
}

func TestDroppedConnection(t *testing.T) {
	for want, ending := range map[string]packet.Packet{
		"the broker closed the connection": nil,
		`"no\nroom"`:                       &packet.Disconnect{Code: packet.QuotaExceeded, Props: packet.Props{}.AddString(packet.ReasonString, "no\nroom")},
	} {
		cfg := small(t, "pairs1")
		cfg.Version, cfg.Duration = packet.V5, time.Hour
		tamper(t, &cfg, func(n int, p *packet.Publish) []packet.Packet {
			if n == 20 {
				return pass(ending)
			}
			return pass(p)
		})
		_, err := Run(t.Context(), cfg)
		wantError(t, err, want)
	}
}
