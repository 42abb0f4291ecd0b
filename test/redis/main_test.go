//go:build linux

// Package redis runs the real broker on a real Redis: frozen, shared with a second
// broker, and holding deep queues. Package crash kills the two.
package redis

import (
	"strconv"
	"testing"

	"github.com/holdfast-mqtt/holdfast/internal/base/packet"
	"github.com/holdfast-mqtt/holdfast/internal/storage/store/redistest"
	"github.com/holdfast-mqtt/holdfast/test/rig"
)

const (
	mebibyte = 1 << 20

	accepting = "holdfast_accepting_writes"
	queued    = "holdfast_queued_messages"
)

func TestMain(m *testing.M) {
	rig.RunAtOnce(4)
	rig.Main(m)
}

type series = func(i int) *packet.Publish

func from(first int, s series) series { return func(i int) *packet.Publish { return s(first + i) } }

// abandon leaves an offline session, subscribed to the topic of its name.
func abandon(b *rig.Broker, id string) { b.Connect(rig.Persistent(id)).Subscribe(id, 1).Leave() }

func publish(t *testing.T, b *rig.Broker, n int, s series) {
	t.Helper()
	c := b.Connect(rig.Clean(""))
	rig.Must(t, c.Publish(n, s))
	c.Leave()
}

// drain checks that a session has those messages, and no more.
func drain(t *testing.T, b *rig.Broker, id string, n int, s series) {
	t.Helper()
	c := b.Connect(rig.Persistent(id))
	rig.Must(t, c.Receive(n, s))
	end := &packet.Publish{Topic: []byte(id), QoS: 1, Payload: []byte("end")}
	last := func(int) *packet.Publish { return end }
	publish(t, b, 1, last)
	rig.Must(t, c.Receive(1, last))
	c.Leave()
}

// move is kill -9, and a start with nothing but Redis.
func move(b *rig.Broker) {
	b.Kill()
	b.Wipe()
	b.Start()
}

func usedMemory(t *testing.T, redis *redistest.Server) int {
	t.Helper()
	n, err := strconv.Atoi(redis.Info("used_memory_dataset"))
	rig.Must(t, err)
	return n
}
