package admin

import (
	"net/http"
	"strings"
	"testing"
	"time"

	"github.com/holdfast-mqtt/holdfast/internal/base/inspect"
)

func brokerWithDeadLetters() *fakeBroker {
	b := newFakeBroker()
	why := &inspect.DeadLetter{Reason: "refused", Detail: "no", Time: time.Unix(1e9, 0).UTC()}
	b.dead = nil
	for range 3 {
		b.dead = append(b.dead, inspect.Message{State: inspect.SetAside, Topic: []byte("dead"), Tries: 2, DeadLetter: why})
	}
	return b
}

func TestDeadLetterJSON(t *testing.T) {
	e := serve(t, brokerWithDeadLetters(), Options{})
	items, count := pages[Message](e, "/queue/dead-letters?client_id=a&limit=2")
	if len(items) != 3 || count != 2 || *items[2].Position != 2 {
		t.Errorf("%d pages of %+v", count, items)
	}
	const want = `{"position":2,"state":"set-aside","topic":"dead","qos":0,"retain":false,"age_seconds":0,"properties":{},` +
		`"payload_bytes":0,"payload_encoding":"text","payload_truncated":false,"payload":"",` +
		`"tries":2,"dead_letter":{"reason":"refused","detail":"no","time":"2001-09-09T01:46:40Z"}}` + "\n"
	if _, got := e.do(http.MethodGet, Prefix+"/queue/dead-letters/export?client_id=a&from=2"); got != want {
		t.Errorf("got  %swant %s", got, want)
	}
}

func TestRetryOfPositionZeroIsNotOfAll(t *testing.T) {
	e := serve(t, brokerWithDeadLetters(), Options{})
	for query, want := range map[string]int64{"": 3, "&position=0": 1} {
		_, body := e.do(http.MethodPost, Prefix+"/queue/dead-letters/retry?client_id=a"+query)
		if decode[Change](t, body).Count != want {
			t.Errorf("%q: %s", query, body)
		}
	}
	for _, want := range []string{`"retry dead letters" client_id=a remote=`, `"retry dead letters" client_id=a position=0 remote=`} {
		if !strings.Contains(e.logged(), want) {
			t.Errorf("no %s in\n%s", want, e.logged())
		}
	}
}

func TestATicketIsForOneExport(t *testing.T) {
	e := serve(t, brokerWithDeadLetters(), Options{})
	link := func(path string) string {
		e.authorization = "Bearer sesame"
		_, body := e.do(http.MethodPost, Prefix+path+"/ticket?client_id=a")
		e.authorization = ""
		return decode[Ticket](t, body).URL
	}
	url := link(deadLetterExport)
	if status, body := e.do(http.MethodGet, url); status != http.StatusOK || strings.Count(body, `"dead_letter"`) != 3 {
		t.Errorf("%d %s", status, body)
	}
	for name, url := range map[string]string{
		"used":             url,
		"for the messages": strings.Replace(link(queueExport), queueExport, deadLetterExport, 1),
		"for dead letters": strings.Replace(link(deadLetterExport), deadLetterExport, queueExport, 1),
		"for another id":   strings.Replace(link(deadLetterExport), "client_id=a", "client_id=b", 1),
	} {
		if status, _ := e.do(http.MethodGet, url); status != http.StatusUnauthorized {
			t.Errorf("a ticket that is %s gets %d", name, status)
		}
	}
}
