package packet

import (
	"bytes"
	"encoding/hex"
	"errors"
	"io"
	"reflect"
	"runtime"
	"strings"
	"testing"
	"testing/iotest"
)

func unhex(t testing.TB, s string) []byte {
	t.Helper()
	b, err := hex.DecodeString(strings.ReplaceAll(s, " ", ""))
	if err != nil {
		t.Fatal(err)
	}
	return b
}

func decodeWhole(b []byte, v Version) (Packet, error) {
	h, err := ParseHeader(b)
	if err != nil {
		return nil, err
	}
	if h.Size == 0 || h.Size > len(b) {
		return nil, io.ErrUnexpectedEOF
	}
	return Decode(h, b[h.Len:h.Size], v)
}

// The bytes are laid out from the specifications' figures, not by the encoder.
var samples = []struct {
	version Version
	packet  Packet
	wire    string
}{
	{V31, &Connect{Version: V31, KeepAlive: 10, ClientID: "a"}, "10 0f 0006 4d5149736470 03 00 000a 000161"},
	{V311, &Connect{Version: V311, Bridge: true, CleanStart: true}, "10 0c 0004 4d515454 84 02 0000 0000"},
	{V5, &Connect{
		Version: V5, CleanStart: true, KeepAlive: 10, Props: Props{}.AddInt(SessionExpiry, 10), ClientID: "a",
		Will:     &Will{QoS: 1, Retain: true, Props: Props{}.AddInt(WillDelay, 1), Topic: []byte("w"), Payload: []byte{0}},
		Username: []byte("u"), Password: []byte{},
	}, "10 24 0004 4d515454 05 ee 000a 05 110000000a 000161 05 1800000001 000177 000100 000175 0000"},
	{V311, &Connack{SessionPresent: true}, "20 02 01 00"},
	{V311, &Connack{Code: NotAuthorized}, "20 02 00 05"},
	{V5, &Connack{Props: Props{}.AddInt(ReceiveMaximum, 5)}, "20 06 00 00 03 210005"},
	{V311, &Publish{Topic: []byte("a/b"), Payload: []byte("x")}, "30 06 0003612f62 78"},
	{V5, &Publish{Dup: true, QoS: 2, Retain: true, ID: 10, Topic: []byte("a"), Props: Props{}.AddUser("k", "v"), Payload: []byte{}},
		"3d 0d 000161 000a 07 26 00016b 000176"},
	{V311, &Publish{Topic: []byte("a"), Payload: make([]byte, 125)}, "30 8001 000161" + strings.Repeat("00", 125)},
	{V5, &Ack{Type: PUBACK, ID: 258}, "40 02 0102"},
	{V5, &Ack{Type: PUBREL, ID: 1, Code: PacketIDNotFound}, "62 03 0001 92"},
	{V5, &Ack{Type: PUBREC, ID: 1, Code: QuotaExceeded, Props: Props{}.AddString(ReasonString, strings.Repeat("a", 130))},
		"50 8a01 0001 97 8501 1f 0082" + strings.Repeat("61", 130)},
	{V5, &Subscribe{ID: 1, Props: Props{}.AddInt(SubscriptionID, 128), Subscriptions: []Subscription{{"#", 2 | NoLocal | RetainedNever}}},
		"82 0a 0001 03 0b8001 000123 26"},
	{V311, &Unsubscribe{ID: 1, Filters: []string{"a", "b"}}, "a2 08 0001 000161 000162"},
	{V311, &Suback{Type: SUBACK, ID: 1, Codes: []Code{GrantedQoS1, UnspecifiedError}}, "90 04 0001 01 80"},
	{V311, &Suback{Type: UNSUBACK, ID: 1}, "b0 02 0001"},
	{V5, &Suback{Type: UNSUBACK, ID: 1, Codes: []Code{NoSubscriptionExisted}}, "b0 04 0001 00 11"},
	{V311, &Ping{Type: PINGREQ}, "c0 00"},
	{V5, &Disconnect{}, "e0 00"},
	{V5, &Disconnect{Code: SessionTakenOver}, "e0 01 8e"},
	{V5, &Auth{Code: Reauthenticate}, "f0 01 19"},
}

func TestSamples(t *testing.T) {
	for _, s := range samples {
		wire := unhex(t, s.wire)
		if got := s.packet.Append([]byte{0xAA}, s.version); !bytes.Equal(got[1:], wire) {
			t.Errorf("%+v encodes as %x, want %x", s.packet, got[1:], wire)
		}
		if got, err := decodeWhole(wire, s.version); err != nil || !reflect.DeepEqual(got, s.packet) {
			t.Errorf("%x decodes as %+v, %v; want %+v", wire, got, err, s.packet)
		}
	}
}

func TestFaults(t *testing.T) {
	for _, tc := range []struct {
		name    string
		version Version
		wire    string
		want    Code
	}{
		{"five length bytes", V5, "30 ffffffff01", MalformedPacket},
		{"padded length", V5, "c0 8000", MalformedPacket},
		{"type 0", V5, "00 00", MalformedPacket},
		{"AUTH before MQTT 5", V311, "f0 00", MalformedPacket},
		{"PUBREL flags", V311, "60 02 0001", MalformedPacket},
		{"bytes after a 3.1.1 PUBACK", V311, "40 03 0001 00", MalformedPacket},
		{"packet id 0", V5, "32 06 000161 0000 00", ProtocolError},
		{"surrogate", V311, "30 05 0003 eda080", MalformedPacket},
		{"NUL in a short string", V311, "30 04 0002 6100", MalformedPacket},
		{"NUL in a long string", V311, "30 0e 000c 616161006161616161616161", MalformedPacket},
		{"NUL after a non-ASCII letter", V311, "30 05 0003 c3a900", MalformedPacket},
		{"properties past the end", V5, "30 05 000161 05 01", MalformedPacket},
		{"property twice", V5, "30 08 000161 04 0100 0100", ProtocolError},
		{"property of another packet", V5, "30 07 000161 03 210001", MalformedPacket},
		{"reason code of another packet", V5, "40 03 0001 8e", ProtocolError},
		{"no filter", V311, "82 02 0001", ProtocolError},
		{"level 6", V5, "10 0c 0004 4d515454 06 02 0000 0000", UnsupportedProtocolVersion},
		{"the 3.1 name at level 4", V5, "10 0e 0006 4d5149736470 04 02 0000 0000", UnsupportedProtocolVersion},
	} {
		_, err := decodeWhole(unhex(t, tc.wire), tc.version)
		if got, ok := errors.AsType[*Error](err); !ok || got.Code != tc.want {
			t.Errorf("%s: got %v, want %v", tc.name, err, tc.want)
		}
	}
}

func TestTooManyFilters(t *testing.T) {
	for n, ok := range map[int]bool{MaxFilters: true, MaxFilters + 1: false} {
		p := Unsubscribe{ID: 1, Filters: make([]string, n)}
		if _, err := decodeWhole(p.Append(nil, V5), V5); (err == nil) != ok {
			t.Errorf("%d filters: %v", n, err)
		}
	}
}

func TestReaderTakesAnySplit(t *testing.T) {
	want := []Packet{
		&Ping{Type: PINGRESP},
		&Publish{Topic: []byte("a"), Payload: bytes.Repeat([]byte{1}, 100_000)},
		&Ack{Type: PUBACK, ID: 1},
	}
	var stream []byte
	for _, p := range want {
		stream = p.Append(stream, V5)
	}
	r := NewReader(iotest.OneByteReader(bytes.NewReader(stream)), V5)
	for i, p := range want {
		if got, err := r.Read(); err != nil || !reflect.DeepEqual(got, p) {
			t.Fatalf("packet %d differs, or %v", i, err)
		}
	}
	if _, err := r.Read(); !errors.Is(err, io.EOF) {
		t.Errorf("at the end: %v", err)
	}
}

func TestReaderDoesNotAllocateADeclaredLength(t *testing.T) {
	var before, after runtime.MemStats
	runtime.ReadMemStats(&before)
	_, err := NewReader(bytes.NewReader(unhex(t, "30 ffffff7f 000161")), V5).Read()
	runtime.ReadMemStats(&after)
	if took := after.TotalAlloc - before.TotalAlloc; !errors.Is(err, io.ErrUnexpectedEOF) || took > 1<<20 {
		t.Errorf("took %d bytes, and %v", took, err)
	}
}

// FuzzDecode checks that any input is refused with a reason code, or means a
// packet that survives being encoded and decoded again.
func FuzzDecode(f *testing.F) {
	for _, s := range samples {
		f.Add(unhex(f, s.wire), byte(s.version))
	}
	f.Fuzz(func(t *testing.T, wire []byte, level byte) {
		v := V31 + Version(level%3)
		p, err := decodeWhole(wire, v)
		if err != nil {
			if fault, ok := errors.AsType[*Error](err); ok && fault.Code.Failed() || errors.Is(err, io.ErrUnexpectedEOF) {
				return
			}
			t.Fatalf("error without a reason code: %v", err)
		}
		encoded := p.Append(nil, v)
		if again, err := decodeWhole(encoded, v); err != nil || !reflect.DeepEqual(again, p) {
			t.Fatalf("%+v came back as %+v, %v", p, again, err)
		}
		if pub, ok := p.(*Publish); ok && pub.Size(v) != len(encoded) {
			t.Fatalf("Size is %d for %d bytes", pub.Size(v), len(encoded))
		}
	})
}
