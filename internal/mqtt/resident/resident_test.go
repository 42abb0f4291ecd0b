package resident_test

import (
	"errors"
	"maps"
	"slices"
	"testing"

	"github.com/holdfast-mqtt/holdfast/internal/base/config"
	"github.com/holdfast-mqtt/holdfast/internal/base/packet"
	"github.com/holdfast-mqtt/holdfast/internal/mqtt/delivery"
	"github.com/holdfast-mqtt/holdfast/internal/mqtt/hubtest"
	"github.com/holdfast-mqtt/holdfast/internal/mqtt/session"
	"github.com/holdfast-mqtt/holdfast/internal/storage/shard"
)

const name = delivery.BridgePrefix + "cloud"

type filters = map[string]packet.Options

func resubscribe(t *testing.T, h *hubtest.Hub, want filters) {
	t.Helper()
	if err := h.Residents.Resubscribe(t.Context(), name, want); err != nil {
		t.Fatal(err)
	}
	if got := h.Residents.Get(name).Subscriptions; !maps.Equal(got, want) {
		t.Fatalf("it has the subscriptions %v, want %v", got, want)
	}
}

func expectBacklog(t *testing.T, h *hubtest.Hub, want int64) {
	t.Helper()
	if got, _ := h.Residents.Backlog(name); got != want {
		t.Fatalf("%d messages wait, want %d", got, want)
	}
}

func message(topic, payload string) packet.Publish {
	return packet.Publish{Topic: []byte(topic), Payload: []byte(payload), QoS: 1}
}

func TestAResidentQueuesWhatItsLatestSubscriptionsMatch(t *testing.T) {
	h := hubtest.Start(t, config.Default())
	pub := h.Connect(packet.Connect{ClientID: "pub"})
	resubscribe(t, h, filters{"a": 1, "b": 1})
	pub.Publish(message("a", "kept"))
	pub.Publish(message("c", "too early"))
	expectBacklog(t, h, 1)

	resubscribe(t, h, filters{"b": 2, "c": 1})
	for _, topic := range []string{"a", "b", "c"} {
		pub.Publish(message(topic, "later"))
	}
	expectBacklog(t, h, 3)
}

func TestOnlyResidentsAreListed(t *testing.T) {
	h := hubtest.Start(t, config.Default())
	h.Connect(packet.Connect{ClientID: "device", Props: packet.Props{}.AddInt(packet.SessionExpiry, 60)})
	resubscribe(t, h, filters{})
	var listed []string
	for part := range shard.Count {
		listed = append(listed, h.Residents.In(part)...)
	}
	if !slices.Equal(listed, []string{name}) {
		t.Errorf("the residents are %q", listed)
	}
}

func TestEnqueueFillsOneQueueUpToItsLimit(t *testing.T) {
	cfg := config.Default()
	cfg.Queues.MaxMessages = 2
	h := hubtest.Start(t, cfg)
	enqueue := func(want error) {
		t.Helper()
		if err := h.Residents.Enqueue(t.Context(), name, new(message("t", "queued"))); !errors.Is(err, want) {
			t.Fatalf("got %v, want %v", err, want)
		}
	}
	enqueue(delivery.ErrDeposed) // it has no session yet
	resubscribe(t, h, filters{})
	other := h.Connect(packet.Connect{ClientID: "other"})
	other.Subscribe("t")
	enqueue(nil)
	enqueue(nil)
	enqueue(session.ErrQueueFull)
	expectBacklog(t, h, 2)

	h.Connect(packet.Connect{ClientID: "pub"}).Publish(message("t", "published"))
	if got := hubtest.Expect[*packet.Publish](other).Payload; string(got) != "published" {
		t.Errorf("a subscriber of the topic gets %q", got)
	}
}

func TestVetRefusesWhatAClientCouldNotPublish(t *testing.T) {
	h := hubtest.Start(t, config.Default())
	for topic, allowed := range map[string]bool{"a/b": true, "a/+": false, "": false, "$SYS/uptime": false} {
		if err := h.Residents.Vet(new(message(topic, "x"))); (err == nil) != allowed {
			t.Errorf("the topic %q: %v", topic, err)
		}
	}
}

func TestStillRetainsFollowsTheTopic(t *testing.T) {
	h := hubtest.Start(t, config.Default())
	pub := h.Connect(packet.Connect{ClientID: "pub"})
	payloads := []string{"on", "off", ""} // the last clears the topic
	for _, latest := range payloads {
		p := message("lamp", latest)
		p.Retain = true
		pub.Publish(p)
		for _, payload := range payloads {
			if got, err := h.Residents.StillRetains(new(message("lamp", payload))); err != nil || got != (payload == latest) {
				t.Errorf("after %q, that %q is still retained is %t (%v)", latest, payload, got, err)
			}
		}
	}
}
