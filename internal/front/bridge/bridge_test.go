package bridge

import (
	"bytes"
	"math"
	"reflect"
	"strings"
	"testing"
	"time"

	"github.com/holdfast-mqtt/holdfast/internal/base/config"
	"github.com/holdfast-mqtt/holdfast/internal/base/packet"
)

func TestTranslate(t *testing.T) {
	out, in := splitRules([]config.BridgeTopic{
		{Filter: "special", Direction: config.Out, LocalPrefix: "L/", RemotePrefix: "S/"},
		{Filter: "#", Direction: config.Both, LocalPrefix: "L/", RemotePrefix: "R/"},
		{Filter: "#", Direction: config.Out, LocalPrefix: "bare/"},
		{Filter: "a/+", Direction: config.In, RemotePrefix: "site-"},
		{Direction: config.Out, LocalPrefix: "whole", RemotePrefix: "other/name"},
		{Filter: "#", Direction: config.Out, LocalPrefix: "x/", RemotePrefix: "longer/"},
	})
	for _, c := range []struct {
		rules    rules
		from, to string
	}{
		{out, "L/x/y", "R/x/y"}, {in, "R/x/y", "L/x/y"}, {out, "L/special", "S/special"},
		{out, "L", "R"}, {out, "L/", "R/"}, {out, "bare/x", "x"}, {out, "bare", ""},
		{in, "site-a/b", "a/b"}, {out, "a/b", ""}, {out, "whole", "other/name"}, {out, "whole/x", ""},
		{out, "R/x", ""}, {out, "x/" + strings.Repeat("y", math.MaxUint16-2), ""},
	} {
		if got := c.rules.translate([]byte(c.from)); string(got) != c.to || c.to == "" && got != nil {
			t.Errorf("%.20s becomes %.20q, want %q", c.from, got, c.to)
		}
	}
}

func TestNotesKeepTheirNames(t *testing.T) {
	if clientIDNote != "$SYS/bridge-notes/client-id/" || filterNote != "$SYS/bridge-notes/filter/" ||
		settingsNote != "$SYS/bridge-notes/settings/" || keptPrefix != "$SYS/bridge-incoming/" {
		t.Error("stored sessions have the old names")
	}
}

func TestEchoes(t *testing.T) {
	var e echoes
	now := time.Unix(0, 0)
	sent := &packet.Publish{Topic: []byte("a"), Payload: []byte("bc")}
	again := &packet.Publish{Topic: sent.Topic, Payload: sent.Payload, Dup: true}
	for _, p := range []*packet.Publish{sent, sent, again} {
		e.expect(p, now)
	}
	e.age(now.Add(echoPatience + 1))
	if e.take(&packet.Publish{Topic: []byte("ab"), Payload: []byte("c")}) || !e.take(sent) || !e.take(sent) || e.take(sent) {
		t.Error("it should await two echoes, and nothing else")
	}
	e.expect(sent, now)
	e.age(now.Add(3 * echoPatience))
	if e.age(now.Add(5 * echoPatience)); e.take(sent) {
		t.Error("it awaits an echo for ever")
	}
	for i := range 3 * maxEchoes {
		e.expect(&packet.Publish{Payload: []byte{byte(i), byte(i >> 8), byte(i >> 16)}}, now)
	}
	if n := len(e.young) + len(e.old); n > 2*maxEchoes {
		t.Errorf("it holds %d", n)
	}
}

// FuzzReader holds the reader to the one that has no limit.
func FuzzReader(f *testing.F) {
	const limit = 32
	var stream []byte
	for _, p := range []packet.Packet{
		&packet.Publish{Topic: []byte("a"), QoS: 1, ID: 7, Payload: make([]byte, limit)},
		&packet.Ack{Type: packet.PUBREL, ID: 1},
		&packet.Publish{Topic: bytes.Repeat([]byte("t"), limit)},
		&packet.Publish{Topic: []byte("b"), QoS: 2, ID: 9},
	} {
		stream = p.Append(stream, packet.V5)
	}
	f.Add(stream)
	f.Fuzz(func(t *testing.T, data []byte) {
		limited, whole := newReader(bytes.NewReader(data), packet.V5, limit), packet.NewReader(bytes.NewReader(data), packet.V5)
		for {
			ready := limited.ready()
			got, err := limited.next()
			want, wantErr := whole.Read()
			p, isPublish := want.(*packet.Publish)
			switch big, skipped := got.(*oversized); {
			case wantErr != nil, err != nil && !isPublish && len(data) > limit:
				return
			case err != nil:
				t.Fatalf("%v in place of %+v, though ready is %v", err, want, ready)
			case skipped:
				if big.size <= limit || big.ID != p.ID || big.QoS != p.QoS || !bytes.Equal(big.Topic, p.Topic) {
					t.Fatalf("skipped %+v as %+v", p, big)
				}
			case !reflect.DeepEqual(got, want) || isPublish && p.Size(packet.V5) > limit:
				t.Fatalf("got %+v, want %+v", got, want)
			}
		}
	})
}
