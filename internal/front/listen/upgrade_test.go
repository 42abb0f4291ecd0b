package listen

import (
	"fmt"
	"io"
	"net/http"
	"strings"
	"testing"
	"testing/iotest"
)

// The key and its answer are the example of RFC 6455 section 1.3.
const opening = "GET /any HTTP/1.1\r\nHost: h\r\nUpgrade: WebSocket\r\nConnection: keep-alive, Upgrade\r\n" +
	"Origin: https://app.example.com\r\nSec-WebSocket-Key: dGhlIHNhbXBsZSBub25jZQ==\r\n" +
	"Sec-WebSocket-Protocol: mqttv3.1, mqtt\r\nSec-WebSocket-Version: 13\r\n\r\n"

func answerTo(request io.Reader) (string, error) {
	var answer strings.Builder
	err := upgrade(struct {
		io.Reader
		io.Writer
	}{request, &answer}, func(request *http.Request) error {
		if page := foreignPage(request, []string{"https://*.example.com"}); page != "" {
			return fmt.Errorf("%q is foreign", page)
		}
		return nil
	})
	return answer.String(), err
}

func TestUpgrade(t *testing.T) {
	for _, c := range []struct{ old, new, want string }{
		{"", "", "Accept: s3pPLMBiTxaQ9kYGzzhZRbK+xOo=\r\nSec-WebSocket-Protocol: mqtt\r\n\r\n"},
		{", mqtt", "", "Protocol: mqttv3.1\r\n"},
		{"Origin", "Other", " 101 "},
		{"app.example.com", "APP.example.com", " 101 "},
		{"app.example.com", "app.example.com.example.org", " 403 "},
		{"https", "http", " 403 "},
		{"mqttv3.1, mqtt", "chat", " 400 "},
		{"dGhl", "", " 400 "},
		{"Host: h", "Host", " 400 "},
		{"GET", "POST", " 426 "},
		{": 13", ": 8", " 426 "},
		{"Upgrade: WebSocket", "Accept: */*", " 426 "},
		{"Host", strings.Repeat("x", maxRequest), " 431 "},
	} {
		answer, err := answerTo(iotest.OneByteReader(strings.NewReader(strings.Replace(opening, c.old, c.new, 1))))
		if !strings.Contains(answer, c.want) || (err == nil) != strings.Contains(answer, " 101 ") {
			t.Errorf("with %.30q for %q: got %q, %v", c.new, c.old, answer, err)
		}
	}
}

// FuzzUpgrade checks that a client has no say in the headers of the answer.
func FuzzUpgrade(f *testing.F) {
	f.Add(opening)
	f.Fuzz(func(t *testing.T, request string) {
		answer, err := answerTo(strings.NewReader(request))
		if (err == nil) != strings.HasPrefix(answer, "HTTP/1.1 101 ") || strings.Count(answer, "\r\n\r\n") > 1 || strings.Count(answer, "\n") > 9 {
			t.Errorf("got %q, %v", answer, err)
		}
	})
}
