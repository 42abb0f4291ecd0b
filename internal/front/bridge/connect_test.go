package bridge

import (
	"context"
	"net"
	"testing"
	"testing/synctest"
	"time"

	"github.com/holdfast-mqtt/holdfast/internal/base/packet"
)

func TestStoppingAwaitsTheConnack(t *testing.T) {
	for delay, wantAnswer := range map[time.Duration]bool{farewell / 2: true, 2 * farewell: false} {
		synctest.Test(t, func(t *testing.T) {
			ctx, stop := context.WithCancel(t.Context())
			near, far := net.Pipe()
			go func() {
				defer far.Close()
				_, _ = packet.NewReader(far, packet.V5).Read()
				stop()
				time.Sleep(delay)
				_, _ = far.Write(new(packet.Connack).Append(nil, packet.V5)) // greet reports its loss
			}()
			_, err := newWire(near, packet.V5, packet.MaxSize).greet(ctx, &packet.Connect{Version: packet.V5, ClientID: "b"})
			if (err == nil) != wantAnswer {
				t.Errorf("a CONNACK %v after the stop: error %v", delay, err)
			}
			time.Sleep(delay)
		})
	}
}
