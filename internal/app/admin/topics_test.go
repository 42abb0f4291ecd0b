package admin

import (
	"bytes"
	"testing"

	"github.com/holdfast-mqtt/holdfast/internal/base/packet"
)

// Whatever is accepted must reach the broker as the message that was meant.
func FuzzPublication(f *testing.F) {
	f.Add([]byte(`{"topic": "a", "qos": 2, "payload": "/w==", "payload_encoding": "base64"}`))
	f.Add([]byte(`{"topic": "é", "properties": {"message_expiry_interval": 1, "correlation_data": "", "user_properties": [{"key": "", "value": "v"}]}}`))
	f.Fuzz(func(t *testing.T, text []byte) {
		var body Publication
		if (&call{body: text}).decode(&body) != nil {
			return
		}
		meant, err := body.packet()
		if err != nil {
			return
		}
		meant.ID = uint16(meant.QoS)
		sent := meant.Append(nil, packet.V5)
		got, err := packet.NewReader(bytes.NewReader(sent), packet.V5).Read()
		if err != nil || string(got.(*packet.Publish).Topic) != body.Topic || !bytes.Equal(got.(*packet.Publish).Payload, meant.Payload) {
			t.Errorf("%s is read as %+v: %v", text, got, err)
		}
	})
}
