package writer

import (
	"bytes"
	"log/slog"
	"testing"
	"time"

	"github.com/holdfast-mqtt/holdfast/internal/base/clock"
	"github.com/holdfast-mqtt/holdfast/internal/base/packet"
	"github.com/holdfast-mqtt/holdfast/internal/mqtt/quota"
	"github.com/holdfast-mqtt/holdfast/internal/mqtt/timekeeper"
	"github.com/holdfast-mqtt/holdfast/internal/mqtt/turn"
	"github.com/holdfast-mqtt/holdfast/internal/storage/store"
)

// narrow is a transport that takes only so many bytes.
type narrow struct {
	Transport
	room int
	got  []byte
}

func (n *narrow) Send(p []byte) int {
	taken := min(len(p), n.room)
	n.room -= taken
	n.got = append(n.got, p[:taken]...)
	return taken
}

func TestALargePayloadIsCopiedOnlyIfItHasToWait(t *testing.T) {
	keeper := timekeeper.New(clock.Resume(clock.Reading{}, time.Now), slog.New(slog.DiscardHandler))
	now := turn.NewScheduler(keeper, nil).NewTurn()
	payload := bytes.Repeat([]byte("abcdefg"), LargePayload)
	want := (&packet.Publish{Topic: []byte("t"), Payload: payload}).Append(nil, packet.V311)
	for _, room := range []int{0, 3, len(want) - len(payload), 1000, len(want) - 1, len(want)} {
		memory, transport, w := new(store.Memory), &narrow{room: room}, new(Writer)
		w.Init(&Shared{Memory: memory, Connections: new(quota.Connections)}, nil, transport)
		w.Version = packet.V311

		borrowed := bytes.Clone(payload)
		m := Outgoing{Body: store.Body{Topic: []byte("t"), Payload: borrowed}}
		out := w.Lock()
		out.Send(now, &m, Unstored, new(Delivery))
		out.Unlock()
		m.Release(memory)
		clear(borrowed)
		if copied := memory.Used() > 0; copied != (room < len(want)) {
			t.Errorf("with room for %d of %d bytes, it is copied: %t", room, len(want), copied)
		}

		transport.room = len(want)
		w.Writable(now)
		if !bytes.Equal(transport.got, want) || memory.Used() != 0 {
			t.Errorf("with room for %d, %d bytes arrive, and %d are kept", room, len(transport.got), memory.Used())
		}
	}
}
