//go:build linux

package main

import (
	"bytes"
	"fmt"
	"strings"
	"testing"
	"time"

	"github.com/holdfast-mqtt/holdfast/internal/base/packet"
)

// There are more clients for each shard than may arrive at once.
func TestAFleetIsServed(t *testing.T) {
	var out strings.Builder
	o := options{clients: 6000, nodes: 1, steady: 100 * time.Millisecond, patience: time.Minute, resubscribe: true}
	if err := measure(t.Context(), o, &out); err != nil {
		t.Fatalf("%v\n%s", err, &out)
	}
	if want := "6,010 messages checked, none lost"; !strings.Contains(out.String(), want) {
		t.Errorf("%q is missing from:\n%s", want, &out)
	}
}

func TestWrongMessagesAreNoticed(t *testing.T) {
	f := &fleet{clients: make([]client, 4)}
	receive := func(topicOf, payloadOf int32, number uint16) error {
		return f.receive(1, &packet.Publish{QoS: 1, Topic: bytes.Clone(f.topic(topicOf)), Payload: bytes.Clone(f.message(payloadOf, number))})
	}
	f.clients[3].sent = 2
	for _, step := range []struct {
		got  error
		want string
	}{
		{got: receive(2, 1, 1), want: "not its own"},
		{got: receive(1, 2, 1), want: "not its own"},
		{got: receive(1, 1, 2), want: "message 2 after 0"},
		{got: receive(1, 1, 1), want: "<nil>"},
		{got: receive(1, 1, 1), want: "<nil>"},
		{got: f.audit(), want: "client 1 has 1 of the 2"},
		{got: receive(1, 1, 2), want: "<nil>"},
		{got: f.audit(), want: "<nil>"},
	} {
		if !strings.Contains(fmt.Sprint(step.got), step.want) {
			t.Errorf("got %v, want %s", step.got, step.want)
		}
	}
}
