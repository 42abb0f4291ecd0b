package cli

import (
	"encoding/json"
	"fmt"
	"io"
	"net/http"
	"net/http/httptest"
	"strings"
	"testing"
	"time"
	"unicode"
	"unicode/utf8"

	"github.com/holdfast-mqtt/holdfast/internal/app/admin"
	"github.com/holdfast-mqtt/holdfast/internal/base/inspect"
)

// against runs a command on a server that answers as a real broker cannot be
// made to on cue.
func against(t *testing.T, command string, handler http.HandlerFunc) (status int, stdout, stderr string) {
	server := httptest.NewServer(handler)
	defer server.Close()
	var out, errs strings.Builder
	status = Run(append(strings.Fields(command), "--admin", server.URL, "--data-dir", t.TempDir()), strings.NewReader("y\n"), &out, &errs)
	return status, out.String(), errs.String()
}

func TestQueuesThatMoveBetweenPages(t *testing.T) {
	_, got, _ := against(t, "queues list --json", func(w http.ResponseWriter, r *http.Request) {
		if r.URL.Query().Has("offset") {
			fmt.Fprint(w, `{"items": [{"client_id": "a", "messages": 4}, {"client_id": "b", "messages": 9}], "next": null}`)
		} else {
			fmt.Fprint(w, `{"items": [{"client_id": "a", "messages": 5}], "next": "/api/v1/queues?offset=1"}`)
		}
	})
	const want = `[
  {"client_id":"b","messages":9,"bytes":0,"oldest_age_seconds":0,"connected":false,"in_flight":0,"full":false,"dead_letters":0,"dead_letter_bytes":0,"dead_letter_reasons":{}},
  {"client_id":"a","messages":5,"bytes":0,"oldest_age_seconds":0,"connected":false,"in_flight":0,"full":false,"dead_letters":0,"dead_letter_bytes":0,"dead_letter_reasons":{}}
]
`
	if got != want {
		t.Errorf("got %s", got)
	}
}

func TestBrokenExportFails(t *testing.T) {
	for sent, abort := range map[string]bool{"{}\n": true, "{}\n{": false} {
		status, stdout, stderr := against(t, "queues export a", func(w http.ResponseWriter, _ *http.Request) {
			fmt.Fprint(w, sent)
			if w.(http.Flusher).Flush(); abort {
				panic(http.ErrAbortHandler)
			}
		})
		if status != exitFailure || stdout != "{}\n" || !strings.Contains(stderr, "export incomplete after 1 message: ") {
			t.Errorf("%q: status %d, %q, %s", sent, status, stdout, stderr)
		}
	}
}

func TestAnotherServerIsNamedAsSuch(t *testing.T) {
	for _, code := range []int{http.StatusOK, http.StatusFound, http.StatusUnauthorized} {
		status, _, stderr := against(t, "clients list", func(w http.ResponseWriter, _ *http.Request) {
			w.Header().Set("Location", "/login")
			w.WriteHeader(code)
			fmt.Fprint(w, "<html>")
		})
		if status != exitFailure || !strings.Contains(stderr, "check that --admin is the admin.address of a Holdfast broker") {
			t.Errorf("after %d: status %d, %s", code, status, stderr)
		}
	}
}

func TestAPipeCannotConfirm(t *testing.T) {
	for _, command := range []string{"clients disconnect a", "clients delete a", "queues purge a", "queues purge a --dead", "retained delete a"} {
		status, _, stderr := against(t, command, func(http.ResponseWriter, *http.Request) { t.Errorf("%s called the broker", command) })
		if status != exitUsage || !strings.Contains(stderr, "add --yes") {
			t.Errorf("%s: status %d, %s", command, status, stderr)
		}
	}
}

func actsOnTerminal(r rune) bool { return r != '\n' && unicode.In(r, unicode.Cc, unicode.Bidi_Control) }

func TestNoOutputActsOnTheTerminal(t *testing.T) {
	text := "<\x1b[2J\u009b\u202e\x7f\r\t\n>"
	queue := inspect.Queue{ClientID: text}
	client := inspect.Client{Queue: queue}
	message := admin.Message{Topic: text, Payload: text, Properties: admin.Properties{ContentType: &text, User: []admin.UserProperty{{Key: text}}}}
	messages := admin.Page[admin.Message]{Items: []admin.Message{message, {Payload: "/xs=", PayloadEncoding: admin.Base64}}}
	for command, answer := range map[string]any{
		"status":               inspect.Overview{Largest: []inspect.Queue{queue}, Warnings: []string{text}},
		"clients list":         admin.Page[inspect.Client]{Items: []inspect.Client{client}},
		"clients show a":       inspect.ClientDetail{Client: client, WillTopic: text, Filters: []inspect.Subscription{{Filter: text}}},
		"queues list":          admin.Page[inspect.Queue]{Items: []inspect.Queue{queue}},
		"queues peek a":        messages,
		"queues peek a --dead": admin.Page[admin.Message]{Items: []admin.Message{{DeadLetter: &inspect.DeadLetter{Detail: text}}}},
		"queues export a":      message,
		"retained list a":      messages,
	} {
		for _, flag := range []string{"", " --json"} {
			status, stdout, stderr := against(t, command+flag, func(w http.ResponseWriter, _ *http.Request) {
				if err := json.NewEncoder(w).Encode(answer); err != nil {
					t.Error(err)
				}
			})
			if status != exitOK || !utf8.ValidString(stdout) || strings.ContainsFunc(stdout, actsOnTerminal) || !strings.Contains(stdout, `[2J\u009b\u202e`) {
				t.Errorf("%s%s: status %d, %q, %s", command, flag, status, stdout, stderr)
			}
		}
	}
}

func FuzzEscapeJSON(f *testing.F) {
	f.Add("plain")
	f.Add("\\\u009b\"\u202eé\x7f")
	f.Fuzz(func(t *testing.T, value string) {
		value = strings.ToValidUTF8(value, "")
		var again string
		text, err := marshal(value, "")
		if err != nil || json.Unmarshal(text, &again) != nil || again != value || strings.ContainsFunc(string(text), actsOnTerminal) {
			t.Errorf("%q became %q, %v", value, text, err)
		}
	})
}

func TestHumanUnits(t *testing.T) {
	for want, got := range map[string]string{
		"1023 B": humanSize(1023), "1.0 KiB": humanSize(1024), "1.0 MiB": humanSize(1<<20 - 1), "8.0 EiB": humanSize(1<<63 - 1),
		"999": humanCount(999), "10,000,001": humanCount(10_000_001),
		"59s": humanAge(59.9), "1m00s": humanAge(60), "1h01m": humanAge(3660), "2d03h": humanAge(51 * 3600),
		"hex:ff1b": showData("/xs=", admin.Base64),
	} {
		if got != want {
			t.Errorf("got %s, want %s", got, want)
		}
	}
}

func TestProgress(t *testing.T) {
	for terminal, want := range map[bool]string{
		false: "copied: 2.0 KiB of about 4.0 KiB (50%)\ncopied: 6.0 KiB\n",
		true:  clearLine + "copied: 2.0 KiB of about 4.0 KiB (50%)" + clearLine + "copied: 6.0 KiB" + clearLine,
	} {
		var got strings.Builder
		p := newProgress(&got, "copied", 4<<10, humanSize)
		p.terminal = terminal
		for _, kib := range []int{2, 4} {
			p.shown = time.Now().Add(time.Hour) // not due
			p.add(1)
			p.shown = time.Time{}
			if _, err := io.WriteString(p, strings.Repeat("x", kib<<10-1)); err != nil {
				t.Fatal(err)
			}
		}
		if p.clear(); got.String() != want {
			t.Errorf("got %q, want %q", &got, want)
		}
	}
}
