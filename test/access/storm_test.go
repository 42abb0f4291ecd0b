//go:build linux

package access

import (
	"context"
	"flag"
	"fmt"
	"net"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/holdfast-mqtt/holdfast/internal/base/packet"
	"github.com/holdfast-mqtt/holdfast/test/rig"
)

var (
	stormSize = flag.Int("storm", 300, "how many clients try wrong passwords at once")
	measure   = flag.Duration("measure", 0, "time a pair for this long with and without the storm, and fail if it loses half its rate")
)

const MiB = 1 << 20

// logIn makes one attempt from a loopback address.
func logIn(ctx context.Context, from net.IP, address string, hello *packet.Connect) (packet.Code, error) {
	conn, err := (&net.Dialer{LocalAddr: &net.TCPAddr{IP: from}}).DialContext(ctx, "tcp", address)
	if err != nil {
		return 0, err
	}
	defer conn.Close()
	defer context.AfterFunc(ctx, func() { conn.Close() })()
	if _, err := conn.Write(hello.Append(nil, packet.V5)); err != nil {
		return 0, err
	}
	answer, err := packet.NewReader(conn, packet.V5).Read()
	if err != nil {
		return 0, err
	}
	return answer.(*packet.Connack).Code, nil
}

// pairRate returns the messages a second that pass between two clients.
func pairRate(t *testing.T, pub, sub *rig.Client) float64 {
	const batch = 10_000
	began, message := time.Now(), rig.Numbered("pair", 1, 64)
	for n := batch; ; n += batch {
		published := rig.Background(t, func() error { return pub.Publish(batch, message) })
		rig.Must(t, sub.Receive(batch, message))
		if published(); time.Since(began) > *measure {
			return float64(n) / time.Since(began).Seconds()
		}
	}
}

func TestStormOfWrongPasswords(t *testing.T) {
	for _, scheme := range []string{"sha512-pbkdf2", "argon2id"} {
		t.Run(scheme, func(t *testing.T) {
			s := newSite(t, "pattern pair")
			s.passwd("alice", passwordOf("alice"), "--hash", scheme)
			b := rig.Serve(t, s.settings()...)
			pub, sub := b.Connect(as("alice", rig.Clean("pub"))), b.Connect(as("alice", rig.Persistent("sub"))).Subscribe("pair", 1)
			calm, before := pairRate(t, pub, sub), b.PeakResident()

			ctx, cancel := context.WithCancel(t.Context())
			var storm sync.WaitGroup
			defer storm.Wait()
			defer cancel()
			var refusals, admissions atomic.Int64
			for i := range *stormSize {
				hello := with([]string{"alice", "eve"}[i%2], "hunter2", rig.Clean(fmt.Sprint("storm", i)))
				storm.Go(func() {
					for ctx.Err() == nil {
						if code, err := logIn(ctx, nil, b.Address, hello); err == nil && code == packet.Success {
							admissions.Add(1)
						} else if err == nil {
							refusals.Add(1)
						}
					}
				})
			}
			rig.Await(t, "the storm to be refused", func() bool { return refusals.Load() > 0 })
			stormy := pairRate(t, pub, sub)
			rig.Await(t, "a good login from another host", func() bool {
				code, err := logIn(ctx, net.IPv4(127, 0, 0, 2), b.Address, as("alice", rig.Clean("late")))
				return err == nil && code == packet.Success
			})

			peak := b.PeakResident()
			t.Logf("%d clients, %d refusals: the pair went from %.0f to %.0f messages a second (%.0f%%), and peak memory from %d to %d MiB",
				*stormSize, refusals.Load(), calm, stormy, 100*stormy/calm, before/MiB, peak/MiB)
			if admissions.Load() > 0 {
				t.Errorf("%d got in", admissions.Load())
			}
			// Unbounded, Argon2 would take 46 MiB for each client. Four hashes may run at
			// once, and the collector needs room.
			if limit := 640 * MiB; peak-before > limit {
				t.Errorf("it rose by more than %d MiB", limit/MiB)
			}
			if *measure > 0 && stormy < calm/2 {
				t.Error("the pair lost over half its rate")
			}
		})
	}
}
