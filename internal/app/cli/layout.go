package cli

import (
	"bytes"
	"encoding/json"
	"fmt"
	"regexp"
	"strconv"
	"strings"
	"time"
	"unicode/utf8"

	"github.com/lestrrat-go/strftime"

	"github.com/holdfast-mqtt/holdfast/internal/base/packet"
)

const formatHelp = `In a FORMAT:
  %t topic     %p payload   %x %X payload in hex    %l its length
  %q QoS       %r retain    %m packet id            %% a percent sign
  %j the message as JSON    %J the same, with a JSON payload embedded
  %I ISO 8601 time          %U Unix time            @H, @M… as in strftime
  %C content type           %R response topic       %D correlation data
  %E message expiry         %F payload format       %P user properties
  %S subscription id        %A topic alias          \n \t \r \e \0 \a \v \\
Widths are written as in printf: %-20t, %.10t, %05l.`

// A layout appends a message, or a part of one, as sub prints it.
type layout func(dst []byte, m *packet.Publish, now time.Time) []byte

type layoutOptions struct {
	verbose, newline, pretty bool
	// terminal has control characters in messages shown, not obeyed.
	terminal bool
}

// formatToken matches a field, a time, an escape or plain text. Widths have at
// most four digits, which bounds the padding.
var formatToken = regexp.MustCompile(`(?s)^(?:%(-?)(0?)(\d{0,4})(?:\.(\d{1,4}))?(.?)|[@\\].?|[^%@\\]+)`)

// newLayout compiles mosquitto_sub's -F language. An empty format gives its
// usual output.
func newLayout(format string, o layoutOptions) (layout, error) {
	if format == "" {
		return o.usual, nil
	}
	var parts []layout
	for format != "" {
		token := formatToken.FindStringSubmatch(format)
		format = format[len(token[0]):]
		part := o.compile(token)
		if part == nil {
			return nil, fmt.Errorf(`-F does not know %s; see 'holdfast sub --help', or double the %c to print it`, token[0], token[0][0])
		}
		parts = append(parts, part)
	}
	if o.newline {
		parts = append(parts, literal("\n"))
	}
	return func(dst []byte, m *packet.Publish, now time.Time) []byte {
		for _, part := range parts {
			dst = part(dst, m, now)
		}
		return dst
	}, nil
}

func (o layoutOptions) usual(dst []byte, m *packet.Publish, _ time.Time) []byte {
	if o.verbose {
		dst = o.appendText(dst, m.Topic)
		if dst = append(dst, ' '); len(m.Payload) == 0 {
			dst = append(dst, "(null)"...)
		}
	}
	dst = o.appendText(dst, m.Payload)
	if o.newline && (o.verbose || len(m.Payload) > 0) {
		dst = append(dst, '\n')
	}
	return dst
}

func (o layoutOptions) appendText(dst, text []byte) []byte {
	if o.terminal {
		return append(dst, escapeControls(string(text), "\n\t")...)
	}
	return append(dst, text...)
}

func literal(text string) layout {
	return func(dst []byte, _ *packet.Publish, _ time.Time) []byte { return append(dst, text...) }
}

var formatEscapes = map[string]string{
	`%%`: "%", `@@`: "@", `\\`: `\`,
	`\0`: "\x00", `\a`: "\a", `\e`: "\x1b", `\n`: "\n", `\r`: "\r", `\t`: "\t", `\v`: "\v",
}

// compile returns nil for a token that means nothing.
func (o layoutOptions) compile(token []string) layout {
	text := token[0]
	if escape, ok := formatEscapes[text]; ok {
		return literal(escape)
	}
	switch text[0] {
	case '%':
		return o.compileField(token[1] == "-", token[2] == "0", token[3], token[4], token[5])
	case '@':
		return compileTime(text[1:])
	case '\\':
		return nil
	default:
		return literal(text)
	}
}

func compileTime(letter string) layout {
	switch letter {
	case "s":
		return func(dst []byte, _ *packet.Publish, now time.Time) []byte {
			return strconv.AppendInt(dst, now.Unix(), 10)
		}
	case "N":
		return func(dst []byte, _ *packet.Publish, now time.Time) []byte {
			return fmt.Appendf(dst, "%09d", now.Nanosecond())
		}
	}
	pattern, err := strftime.New("%" + letter)
	if err != nil {
		return nil
	}
	return func(dst []byte, _ *packet.Publish, now time.Time) []byte { return pattern.FormatBuffer(dst, now) }
}

func (o layoutOptions) compileField(left, zeros bool, widthDigits, precisionDigits, letter string) layout {
	value := o.field(letter)
	if value == nil {
		return nil
	}
	width, _ := strconv.Atoi(widthDigits)
	limit, err := strconv.Atoi(precisionDigits)
	isText := strings.ContainsAny(letter, "tCRI")
	limited := err == nil && isText
	if width > 0 && strings.ContainsAny(letter, "pxX") { // a payload is cut to its width
		if limit, limited = width, true; letter != "p" {
			limit -= limit % 2
		}
	}
	pad := " "
	if zeros && !left && !isText {
		pad = "0"
	}
	return func(dst []byte, m *packet.Publish, now time.Time) []byte {
		text := value(m, now)
		if limited && len(text) > limit {
			text = text[:limit]
		}
		padding := strings.Repeat(pad, max(0, width-len(text)))
		if left {
			return append(o.appendText(dst, text), padding...)
		}
		return o.appendText(append(dst, padding...), text)
	}
}

type field func(m *packet.Publish, now time.Time) []byte

var propertyFields = map[string]packet.PropID{
	"A": packet.TopicAlias, "C": packet.ContentType, "D": packet.CorrelationData, "E": packet.MessageExpiry,
	"F": packet.PayloadFormat, "R": packet.ResponseTopic, "S": packet.SubscriptionID,
}

var messageFields = map[string]field{
	"t": func(m *packet.Publish, _ time.Time) []byte { return m.Topic },
	"p": func(m *packet.Publish, _ time.Time) []byte { return m.Payload },
	"x": func(m *packet.Publish, _ time.Time) []byte { return fmt.Appendf(nil, "%x", m.Payload) },
	"X": func(m *packet.Publish, _ time.Time) []byte { return fmt.Appendf(nil, "%X", m.Payload) },
	"l": func(m *packet.Publish, _ time.Time) []byte { return fmt.Append(nil, len(m.Payload)) },
	"m": func(m *packet.Publish, _ time.Time) []byte { return fmt.Append(nil, m.ID) },
	"q": func(m *packet.Publish, _ time.Time) []byte { return fmt.Append(nil, m.QoS) },
	"r": func(m *packet.Publish, _ time.Time) []byte { return fmt.Append(nil, retainBit(m)) },
	"I": func(_ *packet.Publish, now time.Time) []byte {
		return now.AppendFormat(nil, "2006-01-02T15:04:05-0700")
	},
	"U": func(_ *packet.Publish, now time.Time) []byte {
		return fmt.Appendf(nil, "%d.%09d", now.Unix(), now.Nanosecond())
	},
	"P": func(m *packet.Publish, _ time.Time) []byte {
		var pairs []byte
		for p := range m.Props.All() {
			if p.ID == packet.UserProperty {
				pairs = fmt.Appendf(pairs, " %s:%s", p.Key, p.Bytes)
			}
		}
		return bytes.TrimPrefix(pairs, []byte(" "))
	},
}

func (o layoutOptions) field(letter string) field {
	if letter == "j" || letter == "J" {
		return func(m *packet.Publish, now time.Time) []byte { return o.asJSON(m, now, letter == "J") }
	}
	id, ok := propertyFields[letter]
	if !ok {
		return messageFields[letter]
	}
	return func(m *packet.Publish, _ time.Time) []byte {
		if p, ok := m.Props.Find(id); ok {
			return fmt.Append(nil, propertyValue(p))
		}
		return nil
	}
}

func retainBit(m *packet.Publish) int {
	if m.Retain {
		return 1
	}
	return 0
}

func propertyValue(p packet.Prop) any {
	if propertyByID(p.ID).max > 0 {
		return p.Int
	}
	return string(p.Bytes)
}

// asJSON uses mosquitto_sub's keys. A payload that cannot be embedded is
// printed as a string, since a message that is not printed would be lost.
func (o layoutOptions) asJSON(m *packet.Publish, now time.Time, embed bool) []byte {
	doc := struct {
		Time       string         `json:"tst"`
		Topic      string         `json:"topic"`
		QoS        byte           `json:"qos"`
		Retain     int            `json:"retain"`
		Length     int            `json:"payloadlen"`
		ID         uint16         `json:"mid,omitempty"`
		Properties map[string]any `json:"properties,omitempty"`
		Payload    any            `json:"payload"`
	}{now.Format("2006-01-02T15:04:05.000000-0700"), string(m.Topic), m.QoS, retainBit(m), len(m.Payload), m.ID, map[string]any{}, nil}

	user := map[string]string{}
	for p := range m.Props.All() {
		if p.ID == packet.UserProperty {
			user[string(p.Key)] = string(p.Bytes)
			doc.Properties["user-properties"] = user
		} else {
			doc.Properties[propertyByID(p.ID).name] = propertyValue(p)
		}
	}
	if embed && json.Valid(m.Payload) && utf8.Valid(m.Payload) {
		doc.Payload = json.RawMessage(m.Payload)
	} else if len(m.Payload) > 0 {
		doc.Payload = string(m.Payload)
	}

	var compact, indented bytes.Buffer
	enc := json.NewEncoder(&compact)
	enc.SetEscapeHTML(false)
	_ = enc.Encode(doc) // of strings, numbers and valid JSON, into memory
	line := bytes.TrimSuffix(compact.Bytes(), []byte("\n"))
	if o.pretty && json.Indent(&indented, line, "", "\t") == nil {
		return indented.Bytes()
	}
	return line
}
