package cli

import (
	"encoding/json"
	"strings"
	"testing"
	"time"

	"github.com/holdfast-mqtt/holdfast/internal/base/packet"
)

func TestLayout(t *testing.T) {
	now := time.Date(2026, 3, 4, 5, 6, 7, 8000, time.FixedZone("", 3600))
	for _, c := range []struct {
		format        string
		options       layoutOptions
		payload, want string
	}{
		{"", layoutOptions{newline: true}, "", ""},
		{"", layoutOptions{verbose: true}, "", "t (null)"},
		{"", layoutOptions{}, "\x1b[2J\xff", "\x1b[2J\xff"},
		{"", layoutOptions{terminal: true}, "é\n\x1b[2J\xff\u009b", "é\n" + `\x1b[2J\xff\u009b`},
		{`\e%p`, layoutOptions{terminal: true}, "\x1b", "\x1b" + `\x1b`},
		{"%I %U @Y-@m-@d @s @N", layoutOptions{}, "", "2026-03-04T05:06:07+0100 1772597167.000008000 2026-03-04 1772597167 000008000"},
		{"[%3E]%m", layoutOptions{newline: true}, "", "[   ]9\n"},
		{"%J", layoutOptions{}, "<not json>",
			`{"tst":"2026-03-04T05:06:07.000008+0100","topic":"t","qos":1,"retain":0,"payloadlen":10,"mid":9,"payload":"<not json>"}`},
	} {
		layout, err := newLayout(c.format, c.options)
		if err != nil {
			t.Fatal(err)
		}
		m := &packet.Publish{Topic: []byte("t"), QoS: 1, ID: 9, Payload: []byte(c.payload)}
		if got := string(layout(nil, m, now)); got != c.want {
			t.Errorf("%q, %+v: got %q, want %q", c.format, c.options, got, c.want)
		}
	}
}

func FuzzLayout(f *testing.F) {
	for _, format := range []string{"%j", "%J", `%-010.3t @H\n%P%C%E`, "%", "@", `\`, "%99999p"} {
		f.Add(format, []byte("{\"a\":\"\x1b\"}"))
	}
	f.Fuzz(func(t *testing.T, format string, payload []byte) {
		layout, err := newLayout(format, layoutOptions{terminal: !strings.EqualFold(format, "%j")})
		if err != nil {
			return
		}
		props := packet.Props{}.AddUser("k", "\x1b").AddString(packet.ContentType, "\x1b").AddInt(packet.MessageExpiry, 1)
		out := layout(nil, &packet.Publish{Topic: []byte("\x1b"), Props: props, Payload: payload}, time.Unix(0, 0))
		if strings.EqualFold(format, "%j") && !json.Valid(out) {
			t.Errorf("not JSON: %q", out)
		}
		if !strings.Contains(format, `\e`) && !strings.Contains(format, "\x1b") && strings.Contains(string(out), "\x1b") {
			t.Errorf("an escape reached the terminal: %q", out)
		}
	})
}
