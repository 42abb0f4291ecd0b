package listen

import (
	"net/http"
	"testing"
)

func TestForeignPages(t *testing.T) {
	const browser = "Mozilla/5.0 (X11; Linux x86_64)"
	app := []string{"https://app.example.com"}
	for name, c := range map[string]struct {
		origin, host, forwarded, agent string
		allowed                        []string
		foreign                        bool
	}{
		"no origin":                       {host: "broker:8080"},
		"another site":                    {origin: "https://other.example", host: "127.0.0.1:8080", agent: browser, foreign: true},
		"another site, with no agent":     {origin: "https://other.example", host: "127.0.0.1:8080", foreign: true},
		"another port":                    {origin: "http://localhost:3000", host: "localhost:8080", agent: browser, foreign: true},
		"a sandbox":                       {origin: "null", host: "localhost:8080", agent: browser, foreign: true},
		"a saved page":                    {origin: "file://", host: "localhost:8080", agent: browser, foreign: true},
		"a name that was rebound":         {origin: "http://other.example:8080", host: "other.example:8080", agent: browser, foreign: true},
		"its own page, by address":        {origin: "http://[::1]:8080", host: "[::1]:8080", agent: browser},
		"its own page, under TLS":         {origin: "https://broker.example", host: "broker.example", agent: browser},
		"its own page, not in the list":   {origin: "https://broker.example", host: "broker.example", agent: browser, allowed: app, foreign: true},
		"a page in the list":              {origin: app[0], host: "broker.example", agent: browser, allowed: app},
		"any page":                        {origin: "null", host: "broker.example", agent: browser, allowed: []string{"*"}},
		"Paho":                            {origin: "http://broker.example:8080", host: "broker.example:8080"},
		"Paho, beside a list":             {origin: "http://broker.example:8080", host: "broker.example:8080", allowed: app},
		"Paho, when a proxy cuts a port":  {origin: "https://broker.example:443", host: "broker.example"},
		"Paho, when a proxy names itself": {origin: "https://broker.example", host: "127.0.0.1:8080", forwarded: "broker.example"},
		"Arduino":                         {origin: "file://", host: "broker:8080", agent: "arduino-WebSocket-Client"},
	} {
		request := &http.Request{Host: c.host, Header: http.Header{"Origin": {c.origin}, "User-Agent": {c.agent}, "X-Forwarded-Host": {c.forwarded}}}
		if got := foreignPage(request, c.allowed); (got != "") != c.foreign {
			t.Errorf("%s: got %q", name, got)
		}
	}
}
