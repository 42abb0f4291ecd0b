package admin

import (
	"bytes"
	"encoding/base64"
	"errors"
	"fmt"
	"net/http"
	"net/url"
	"regexp"
	"slices"
	"strings"
	"testing"
	"unicode/utf8"

	"github.com/holdfast-mqtt/holdfast/internal/base/inspect"
	"github.com/holdfast-mqtt/holdfast/internal/base/packet"
)

// exampleBodies go with each request to the routes that take one.
var exampleBodies = map[string]string{
	"POST /publish":             `{"topic": "a"}`,
	"PATCH /settings":           `{"changes": {"log.level": "a"}}`,
	"POST /settings/preview":    `{"changes": {}}`,
	"POST /settings/redis-test": `{}`,
}

// example is a route's path with what it requires.
func example(path string, parameters []parameter) string {
	query := url.Values{}
	for _, p := range parameters {
		switch {
		case p.required && p.max > 0:
			query.Set(p.name, "0")
		case p.required:
			query.Set(p.name, "a")
		}
	}
	return Prefix + path + "?" + query.Encode()
}

func TestEveryRouteNeedsTheToken(t *testing.T) {
	tokenless := newFakeBroker()
	tokenless.token = ""
	for _, b := range []*fakeBroker{newFakeBroker(), tokenless} {
		e := serve(t, b, Options{})
		for _, e.authorization = range []string{"", "Bearer", "Bearer sesam", "Bearer sesame2", "Basic sesame", "sesame"} {
			for _, route := range routes {
				status, body := e.do(route.method, example(route.path, route.parameters))
				if status != http.StatusUnauthorized || decode[Failure](t, body).Code != "unauthorized" {
					t.Errorf("%s %s with %q: %d %s", route.method, route.path, e.authorization, status, body)
				}
			}
		}
		if e.logged() != "" {
			t.Errorf("logged %s", e.logged())
		}
	}
}

func TestMistakes(t *testing.T) {
	e := serve(t, newFakeBroker(), Options{})
	for request, want := range map[string]string{
		"GET /nothing":                                         "404 no_route",
		"PUT /client":                                          "405 wrong_method: wrong method; use GET or DELETE",
		"GET /client/disconnect?client_id=a":                   "405 wrong_method",
		"GET /client?client_id=b":                              `404 not_found: client "b"`,
		"GET /queue/export?client_id=b":                        "404 not_found",
		"DELETE /queue/messages?client_id=b":                   "404 not_found",
		"DELETE /client":                                       "400 invalid: client_id is missing",
		"DELETE /client?client_id=a&client_id=b":               "400 invalid: client_id is given twice",
		"DELETE /client?client_id=a;b":                         "400 invalid: malformed query",
		"DELETE /client?client_id=100%":                        "400 invalid: malformed query",
		"DELETE /queue/messages?client_id=a&limit=1":           `400 invalid: unknown parameter "limit"`,
		"DELETE /retained?filter=":                             "400 invalid: filter is missing",
		"DELETE /retained?filter=a/%23/b":                      "400 invalid: filter",
		"POST /queue/set-aside?client_id=a":                    "400 invalid: position is missing",
		"POST /queue/set-aside?client_id=a&position=-1":        "400 invalid: position cannot be",
		"POST /queue/dead-letters/retry?client_id=a&position=": "400 invalid: position cannot be",
		"POST /queue/dead-letters/retry?client_id=b":           "404 not_found",
		"DELETE /queue/dead-letters?client_id=a&position=1":    `400 invalid: unknown parameter "position"`,
		"GET /clients?limit=0":                                 "use 1 to 10000",
		"GET /clients?limit=10001":                             "use 1 to 10000",
		"GET /queues?offset=-1":                                "400 invalid: offset cannot be",
		"GET /queue/messages?client_id=a&max_payload=1k":       "400 invalid: max_payload cannot be",
	} {
		method, path, _ := strings.Cut(request, " ")
		status, body := e.do(method, Prefix+path)
		failure := decode[Failure](t, body)
		if got := fmt.Sprintf("%d %s: %s", status, failure.Code, failure.Message); !strings.Contains(got, want) {
			t.Errorf("%s:\n got %s\nwant %s", request, got, want)
		}
	}
	if e.logged() != "" {
		t.Errorf("nothing changed, but it logged %s", e.logged())
	}
}

func TestAnyClientID(t *testing.T) {
	b := newFakeBroker()
	b.ids = []string{".", "..", "/", "a//b/../c", "100%", "%2F", "a b+c", "?x=1&y#z;", "\x1b[2J\n", "$share/g/+/#", strings.Repeat("é", 65535/2)}
	slices.Sort(b.ids)
	e := serve(t, b, Options{})
	for _, id := range b.ids {
		if _, body := e.do(http.MethodGet, Prefix+"/client?client_id="+url.QueryEscape(id)); decode[inspect.Client](t, body).ClientID != id {
			t.Errorf("%.20q: %.200s", id, body)
		}
	}
	for _, list := range []string{"/clients", "/queues"} {
		for _, limit := range []int{1, 4, len(b.ids)} {
			items, count := pages[inspect.Queue](e, fmt.Sprint(list, "?limit=", limit))
			if !slices.EqualFunc(items, b.ids, func(q inspect.Queue, id string) bool { return q.ClientID == id }) || count != (len(b.ids)+limit-1)/limit {
				t.Errorf("%s by %d: %d items in %d pages", list, limit, len(items), count)
			}
		}
	}
}

func TestListsAreBoundedInBytesAndExportIsWhole(t *testing.T) {
	b := newFakeBroker()
	b.messages = nil
	payload := bytes.Repeat([]byte("x"), MaxPayloadShown+1)
	long := strings.Repeat("v", 40<<10)
	for i := range 5 {
		b.messages = append(b.messages, inspect.Message{Topic: fmt.Append(nil, i), Payload: payload, Props: packet.Props{}.AddUser("k", long).AddUser("k", long)})
	}
	e := serve(t, b, Options{})
	for _, list := range []string{"/queue/messages?client_id=a", "/retained?filter=%23"} {
		items, count := pages[Message](e, fmt.Sprint(list, "&max_payload=", MaxPayloadShown))
		if len(items) != len(b.messages) || count != 2 {
			t.Errorf("%s: %d items in %d pages", list, len(items), count)
		}
		for i, m := range items {
			if m.Topic != fmt.Sprint(i) || !m.PayloadTruncated || m.PayloadBytes != len(payload) || len(m.Payload) != MaxPayloadShown ||
				!m.Properties.UserTruncated || len(m.Properties.User) != 1 {
				t.Errorf("%s: item %d has topic %s and %d bytes", list, i, m.Topic, len(m.Payload))
			}
		}
	}
	_, body := e.do(http.MethodGet, Prefix+"/queue/export?client_id=a&from=4")
	if m := decode[Message](t, body); *m.Position != 4 || m.PayloadTruncated || m.Payload != string(payload) || len(m.Properties.User) != 2 {
		t.Errorf("exported %.200s", body)
	}
}

func TestMessageJSON(t *testing.T) {
	b := newFakeBroker()
	b.messages = []inspect.Message{{
		State: inspect.InFlight, PacketID: 7, Topic: []byte("a/<b>"), QoS: 2, Retain: true, AgeSeconds: 1.5, Payload: []byte{0xff, 0},
		Props: packet.Props{}.AddInt(packet.PayloadFormat, 0).AddInt(packet.MessageExpiry, 60).AddString(packet.ContentType, "").
			AddString(packet.ResponseTopic, "r").AddString(packet.CorrelationData, "\xfe").AddInt(packet.SubscriptionID, 9).
			AddUser("k", "2").AddUser("k", "1"),
	}}
	const want = `{"position":0,"state":"in-flight","packet_id":7,"topic":"a/<b>","qos":2,"retain":true,"age_seconds":1.5,` +
		`"properties":{"payload_format_indicator":0,"message_expiry_interval":60,"content_type":"","response_topic":"r",` +
		`"correlation_data":"/g==","correlation_data_encoding":"base64","subscription_identifiers":[9],` +
		`"user_properties":[{"key":"k","value":"2"},{"key":"k","value":"1"}]},` +
		`"payload_bytes":2,"payload_encoding":"base64","payload_truncated":false,"payload":"/wA="}` + "\n"
	if _, got := serve(t, b, Options{}).do(http.MethodGet, Prefix+"/queue/export?client_id=a"); got != want {
		t.Errorf("got  %swant %s", got, want)
	}
}

func FuzzEncode(f *testing.F) {
	for limit := range uint8(6) {
		f.Add([]byte("é😀"), limit)
		f.Add([]byte("ab\xff"), limit)
	}
	f.Fuzz(func(t *testing.T, data []byte, limit uint8) {
		text, encoding := encode(data, int(limit))
		shown := []byte(text)
		if encoding == Base64 {
			shown, _ = base64.StdEncoding.DecodeString(text)
		}
		most := min(len(data), int(limit))
		if !utf8.ValidString(text) || (encoding == Text) != utf8.Valid(data) || !bytes.HasPrefix(data[:most], shown) || len(shown) <= most-utf8.UTFMax {
			t.Errorf("%q cut at %d is %q in %s", data, limit, text, encoding)
		}
	})
}

func TestOneAuditLinePerChange(t *testing.T) {
	subjectAndRemote := regexp.MustCompile(`=a"? .*remote=127\.0\.0\.1:`)
	for _, fault := range []error{nil, errors.New("disk on fire")} {
		b := newFakeBroker()
		b.fault = fault
		e := serve(t, b, Options{})
		changes := 0
		for _, route := range routes {
			if route.method == http.MethodGet || route.needs == reader || strings.HasPrefix(route.path, "/settings/") ||
				route.path == "/cluster/turn" { // which is polled, and lapses
				continue
			}
			changes++
			status, _ := e.do(route.method, example(route.path, route.parameters))
			lines := strings.Split(strings.TrimSpace(e.logged()), "\n")
			line := lines[len(lines)-1]
			if len(lines) != changes || !strings.Contains(line, `msg="admin change"`) || !subjectAndRemote.MatchString(line) ||
				strings.Contains(line, b.token) || strings.Contains(line, "on fire") != (fault != nil) || (status == http.StatusOK) != (fault == nil) {
				t.Errorf("%s %s: status %d, and the log is\n%s", route.method, route.path, status, e.logged())
			}
		}
	}
}
