package api

import (
	"fmt"
	"strings"
	"testing"

	"github.com/holdfast-mqtt/holdfast/internal/app/admin"
	"github.com/holdfast-mqtt/holdfast/internal/base/inspect"
	"github.com/holdfast-mqtt/holdfast/internal/base/packet"
	"github.com/holdfast-mqtt/holdfast/test/rig"
)

func TestPublishedSurvivesAKill(t *testing.T) {
	b := serve(t)
	b.Connect(rig.Persistent("away")).Subscribe("t", 2).Leave()
	properties := admin.Properties{
		PayloadFormat: new(uint32(0)), ContentType: new("c"), ResponseTopic: new("r"),
		CorrelationData: new("/g=="), CorrelationDataEncoding: admin.Base64, User: []admin.UserProperty{{Key: "k", Value: "2"}, {Key: "k", Value: "1"}},
	}
	for _, body := range []object{
		{"topic": "t", "payload": "é"},
		{"topic": "t", "qos": 2, "payload": "/wA=", "payload_encoding": "base64", "properties": properties},
		{"topic": "kept", "qos": 0, "payload": "zero", "retain": true},
	} {
		b.do("POST /publish", body)
		b.Crash()
	}
	queued := list[admin.Message](b, "/queue/messages?client_id=away")
	same(t, "the first", []any{len(queued), queued[0].QoS, queued[0].Payload}, []any{2, 1, "é"})
	same(t, "the second", []any{queued[1].QoS, queued[1].Payload, queued[1].Properties}, []any{2, "/wA=", properties})
	same(t, "the retained", list[admin.Message](b, "/retained?filter=kept")[0].Payload, "zero")
}

func TestPublishWaitsForRoom(t *testing.T) {
	t.Parallel()
	b := serve(t, "queues.max_messages=1")
	b.away("away", "t")
	b.do("POST /publish", object{"topic": "t"})
	b.refuses("POST /publish", object{"topic": "t"}, "^503.*may be full")
	same(t, "the depth", get[admin.Queue](b, "/queue?client_id=away").Messages, 1)
	b.awaitLog(`level=WARN msg="admin change" action=publish`)
}

func TestPublishRefuses(t *testing.T) {
	b := serve(t, "queues.max_messages=1", "queues.when_full=reject", "limits.max_packet_size=128Ki", "limits.max_topic_depth=3")
	b.away("away", "t")
	b.do("POST /publish", object{"topic": "t"})
	long := strings.Repeat("x", 1<<16)
	for body, want := range map[string]string{
		`{"topic": "t"}`:                 "^409 refused.*queue is full",
		`{"topic": "$SYS/x"}`:            "^409 refused.*broker's own",
		``:                               "^400.*empty",
		`[]`:                             "^400.*the body cannot be that array",
		`{}`:                             "^400.*topic",
		`{"topic": "a"} {}`:              "^400.*goes on",
		`{"topic": "a/#"}`:               "^400.*topic",
		`{"topic": "a/b/c/d", "qos": 0}`: "^400.*levels",
		`{"topic": "a\u0000"}`:           "^400.*topic",
		"{\"topic\": \"a\", \"payload\": \"\xff\"}":                      "^400.*not UTF-8",
		`{"topic": "` + long + `"}`:                                      "^400.*topic",
		`{"topic": "a", "qos": 3}`:                                       "^400.*use 0, 1 or 2",
		`{"topic": "a", "qos": "1"}`:                                     "^400.*qos cannot be that string",
		`{"topic": "a", "retained": true}`:                               `^400.*unknown field "retained"`,
		`{"topic": "a", "payload": "!", "payload_encoding": "base64"}`:   "^400.*not base64",
		`{"topic": "a", "payload_encoding": "hex"}`:                      "^400.*use text or base64",
		`{"topic": "a", "payload": "` + long + long + `"}`:               "^413.*limits.max_packet_size",
		`{"topic": "a", "properties": {"response_topic": "#"}}`:          "^400.*Response Topic",
		`{"topic": "a", "properties": {"content_type": "` + long + `"}}`: "^400.*content_type has 65536 bytes",
		`{"topic": "a", "properties": {"payload_format_indicator": 2}}`:  "^400.*use 0 or 1",
	} {
		b.refuses("POST /publish", []byte(body), want)
	}
}

func TestTailTakesNothingAndHoldsNothingBack(t *testing.T) {
	t.Parallel()
	// The flood is far more than QoS 0 may queue in this, so a tail that kept it would have drops.
	b := serve(t, "queues.memory_limit=64Mi")
	b.away("away", "$share/g/t")
	b.refuses(at("GET /tail", "filter", "$share/g/t"), nil, "^400.*would take messages")
	b.publish(1, func(int) *packet.Publish {
		return &packet.Publish{Topic: []byte("t"), Retain: true, QoS: 1, Payload: []byte("old")}
	})

	const flood = 30_000
	tail := b.tail("#")
	b.publish(flood, rig.Numbered("t", 1, 1000)) // which nobody reads meanwhile
	shown := 0
	for line := tail.next(); line.Kind != inspect.TailGap; line, shown = tail.next(), shown+1 {
		if !strings.HasPrefix(line.Message.Payload, fmt.Sprintf("#%d;", shown)) {
			t.Fatalf("message %d is %.20q", shown, line.Message.Payload)
		}
	}
	o := get[inspect.Overview](b, "/status")
	same(t, "queued, dropped and connected", []any{o.Queued, o.Dropped["slow_subscriber"], o.Connections}, []any{flood + 1, 0, 0})

	// It comes back after the gap.
	rig.Await(t, "the tail to subscribe again", func() bool { return b.Metric("holdfast_subscriptions") == 2 })
	b.do("POST /publish", object{"topic": "later"})
	for line := tail.next(); line.Message == nil || line.Message.Topic != "later"; line = tail.next() {
		shown++
	}
	if shown > flood/10 {
		t.Errorf("%d messages were shown", shown)
	}

	for range 7 {
		b.tail("quiet")
	}
	b.refuses("GET /tail?filter=t", nil, "^429")
	tail.Close()
	b.AwaitMetric("holdfast_subscriptions", 8)
	b.Stop()
}
