package admin

import (
	"cmp"
	"encoding/base64"
	"math"
	"net/http"
	"strings"
	"time"
	"unicode/utf8"

	"github.com/holdfast-mqtt/holdfast/internal/base/inspect"
	"github.com/holdfast-mqtt/holdfast/internal/base/packet"
	"github.com/holdfast-mqtt/holdfast/internal/base/topic"
)

var (
	prefix    = parameter{name: "prefix"}
	topicName = parameter{name: "topic", required: true}
)

func (c *call) listBranches() error {
	if text := c.text(prefix); text != "" && !strings.HasSuffix(text, "/") {
		return invalid("prefix %.80q does not end with a slash; write one like sensors/, or none for the top", text)
	}
	p := c.newPager()
	var last string
	err := c.broker.Branches(c.r.Context(), c.text(prefix), c.text(after), func(b inspect.Branch, next string) bool {
		if !p.add(b) {
			return false
		}
		last = next
		return true
	})
	if err != nil {
		return err
	}
	return p.reply(after, last)
}

func (c *call) listReceivers() error {
	p := c.newPager()
	receivers, total, err := c.broker.Receivers(c.r.Context(), c.text(topicName), p.limit)
	if err != nil {
		return err
	}
	for _, r := range receivers {
		r.Filters = notNull(r.Filters)
		p.add(r)
	}
	p.page.Total = &total
	return cmp.Or(p.err, c.reply(p.page))
}

// maxTails is apart from maxExports, so that open pages cannot keep an export out.
const maxTails = 8

func (c *call) tail() error {
	if err := cmp.Or(checkString(filter.name, c.text(filter)), c.checkFilter()); err != nil {
		return err
	}
	select {
	case c.tails <- struct{}{}:
		defer func() { <-c.tails }()
	default:
		return refuse(http.StatusTooManyRequests, "busy", "%d tails are running; try again when one has ended", maxTails)
	}
	c.w.Header().Set("Content-Type", "application/x-ndjson")
	c.w.Header().Set("X-Accel-Buffering", "no") // or nginx keeps the lines back
	enc, control := newEncoder(c), http.NewResponseController(c.w)
	err := c.broker.Tail(c.r.Context(), c.text(filter), func(kind string, m *inspect.Message) bool {
		line := TailLine{Kind: kind}
		if m != nil {
			line.Time, line.Message = time.Now().UnixMilli(), new(newMessage(m, c.preview()))
		}
		if c.identify(); c.role == nobody { // its login has expired
			return false
		}
		return enc.Encode(line) == nil && control.Flush() == nil
	})
	if c.begun && c.r.Context().Err() != nil {
		return nil // leaving is how a tail ends
	}
	return err
}

func (c *call) publish() error {
	var body Publication
	if err := c.decode(&body); err != nil {
		return err
	}
	p, err := body.packet()
	if err != nil {
		return err
	}
	if err := c.record("publish", []any{"topic", body.Topic, "retain", p.Retain}, 1, c.broker.Publish(c.r.Context(), p)); err != nil {
		return err
	}
	return c.reply(Change{1})
}

func (b *Publication) packet() (p *packet.Publish, err error) {
	p = &packet.Publish{Topic: []byte(b.Topic), QoS: 1, Retain: b.Retain}
	if b.QoS != nil {
		if *b.QoS < 0 || *b.QoS > 2 {
			return nil, invalid("qos cannot be %d; use 0, 1 or 2", *b.QoS)
		}
		p.QoS = byte(*b.QoS)
	}
	if err := topic.CheckName(p.Topic, math.MaxInt); err != nil {
		return nil, invalid("topic %.80q: %v; write one like sensors/hall", b.Topic, err)
	}
	if err := checkString("topic", b.Topic); err != nil {
		return nil, err
	}
	if p.Payload, err = decodeData("payload", b.Payload, b.PayloadEncoding); err != nil {
		return nil, err
	}
	if b.Properties != nil {
		p.Props, err = b.Properties.encode()
	}
	return p, err
}

// encode leaves to the broker all that it would check of a client's.
func (p *Properties) encode() (props packet.Props, err error) {
	if p.SubscriptionIDs != nil || p.UserTruncated {
		return nil, invalid("subscription_identifiers and user_properties_truncated cannot be published; leave them out")
	}
	if format := p.PayloadFormat; format != nil {
		if *format > 1 {
			return nil, invalid("payload_format_indicator cannot be %d; use 0 or 1", *format)
		}
		props = props.AddInt(packet.PayloadFormat, *format)
	}
	if p.MessageExpiry != nil {
		props = props.AddInt(packet.MessageExpiry, *p.MessageExpiry)
	}
	addText := func(id packet.PropID, field string, value *string) {
		if value != nil && err == nil {
			if err = checkString(field, *value); err == nil {
				props = props.AddString(id, *value)
			}
		}
	}
	addText(packet.ContentType, "content_type", p.ContentType)
	if addText(packet.ResponseTopic, "response_topic", p.ResponseTopic); err != nil {
		return nil, err
	}
	if p.CorrelationData != nil {
		data, err := decodeData("correlation_data", *p.CorrelationData, p.CorrelationDataEncoding)
		if err := cmp.Or(err, checkLength("correlation_data", len(data))); err != nil {
			return nil, err
		}
		props = props.AddString(packet.CorrelationData, string(data))
	}
	for _, u := range p.User {
		if err := cmp.Or(checkString("a user property's key", u.Key), checkString("a user property's value", u.Value)); err != nil {
			return nil, err
		}
		props = props.AddUser(u.Key, u.Value)
	}
	return props, nil
}

// checkString refuses what MQTT cannot carry as a string (1.5.4). The encoder trusts its input.
func checkString(field, text string) error {
	if !utf8.ValidString(text) || strings.ContainsRune(text, 0) {
		return invalid("%s is not valid UTF-8, or holds a null character; MQTT allows neither", field)
	}
	return checkLength(field, len(text))
}

func checkLength(field string, bytes int) error {
	if bytes > math.MaxUint16 {
		return invalid("%s has %d bytes; MQTT allows %d", field, bytes, math.MaxUint16)
	}
	return nil
}

// decodeData is the inverse of encode.
func decodeData(field, text, encoding string) ([]byte, error) {
	switch encoding {
	case "", Text:
		return []byte(text), nil
	case Base64:
		data, err := base64.StdEncoding.DecodeString(text)
		if err != nil {
			return nil, invalid("%s is not base64: %v; use the standard alphabet, with padding", field, err)
		}
		return data, nil
	}
	return nil, invalid("%s_encoding cannot be %.80q; use %s or %s", field, encoding, Text, Base64)
}
