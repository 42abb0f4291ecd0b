package browser

import (
	"encoding/json"
	"fmt"
	"slices"
	"strings"
	"testing"

	"github.com/holdfast-mqtt/holdfast/internal/base/packet"
	"github.com/holdfast-mqtt/holdfast/test/rig"
)

const (
	markup = `<img src=x onerror="console.error('ran')"><b id=injected>`
	script = `</pre><script>console.error('ran')</script>`
)

// hostileIDs have each id, and how it must be shown if that differs.
var hostileIDs = []struct{ id, shown string }{
	{id: markup + script},
	{id: ".."},
	{id: "__proto__"},
	{id: `javascript:../a//100%2F%zz% b+c&id=x#y?z"'\/`},
	{id: " pump\u202egnp\u200b ", shown: " pumpU+202EgnpU+200B "},
	{id: strings.Repeat("lông", 500)},
}

// assertInert fails if any of that has become an element, or has widened the page.
func (b *tab) assertInert() {
	b.t.Helper()
	if made := b.texts("#injected, main img, body script"); len(made) > 0 {
		b.t.Errorf("a client's text became %d elements", len(made))
	}
	b.assertFits()
}

func TestHostileClientsCanBeOpenedAndManaged(t *testing.T) {
	t.Parallel()
	n := serve(t)
	n.leaveSession("bystander", "all")
	b := logIn(t, n)
	b.expectStatus(404, "client|queue/messages") // a poll can cross a deletion
	for _, c := range hostileIDs {
		shown := c.shown
		if shown == "" {
			shown = c.id
		}
		hello := rig.Persistent(c.id)
		hello.Username, hello.Will = []byte(markup), &packet.Will{Topic: []byte(script)}
		n.Connect(hello).Subscribe("to/"+markup, 1).Leave()
		n.publish(2, rig.Numbered("to/"+markup, 1, 0))

		b.press("nav a", "Queues")
		b.see("tbody tr:first-child", shown)
		b.assertInert()
		b.press("tbody tr:first-child a", "")
		b.see(".message", "to/"+markup, "#0;")
		b.confirm("Purge")
		b.see(".toast", "Purged 2 messages")

		client := n.Connect(hello)
		b.press("nav a", "Clients")
		b.search(c.id)
		b.seeNo("tbody tr", "bystander")
		b.see("tbody tr", shown, markup)
		b.assertInert()
		b.press("tbody a", "")
		b.see(".facts", markup, script)
		if title := b.texts("h1"); !slices.Equal(title, []string{shown}) {
			t.Errorf("the page of %q has the title %q", c.id, title)
		}
		b.see("tr", "to/"+markup)
		b.assertInert()
		b.confirm("Disconnect")
		client.ExpectDisconnect(packet.AdministrativeAction)
		b.see(".page-header", "Offline")
		b.confirm("Delete")
		b.see("tbody tr:only-child", "bystander")
	}
}

func TestHostileMessagesStayText(t *testing.T) {
	t.Parallel()
	const topic = "/" + markup + "/../100%2F//end"
	props := packet.Props{}.AddString(packet.ContentType, "text/html"+markup).AddString(packet.ResponseTopic, script).
		AddString(packet.CorrelationData, "\xff\x00<").AddUser(markup, script).AddUser("__proto__", "%s%n")
	inJSON, err := json.Marshal(map[string]string{"a": markup})
	rig.Must(t, err)
	payloads := []struct{ sent, shown, asText string }{
		{markup + script, markup + script, markup + script},
		{"\xff\xfe<b>\x00", "ff fe 3c 62 3e 00", "\ufffd\ufffd<b>U+0000"},
		{"\x1b[2J\u202eabc", "U+001B[2JU+202Eabc", "U+001B[2JU+202Eabc"},
		{string(inJSON), `"a": "\u003cimg`, string(inJSON)},
		{strings.Repeat("[", 5000) + strings.Repeat("]", 5000), "[\n  [\n", "[[[["},
		{strings.Repeat("€", 100_000), "€€€", "€€€"},
	}
	n := serve(t)
	n.leaveSession(markup, "#")
	b := logIn(t, n)
	seeMessage := func(shown string) {
		t.Helper()
		b.see(".message", topic, "text/html"+markup, script, "ff 00 3c", "__proto__", "%s%n")
		b.see(".payload", shown)
		b.assertInert()
	}

	b.visit("/topics/tail")
	b.search("/" + markup + "/#")
	b.see(".badge", "Listening")
	for _, p := range payloads {
		n.publish(1, func(int) *packet.Publish {
			return &packet.Publish{Topic: []byte(topic), QoS: 1, Retain: true, Props: props, Payload: []byte(p.sent)}
		})
		seeMessage(p.shown)
	}

	for i, p := range payloads {
		b.visit("/client", "id", markup)
		b.press(fmt.Sprintf(".message-list li:nth-child(%d) button", i+1), "")
		seeMessage(p.shown)
		b.choose("Text")
		seeMessage(p.asText)
		b.visit("/")
	}

	b.visit("/topics/receivers")
	b.search(topic)
	b.see("tr", markup, "Queued")
	b.assertInert()

	b.visit("/topics")
	for depth, level := range strings.Split(topic, "/") {
		if level == "" {
			level = "empty level"
		}
		b.press(".tree"+strings.Repeat(" > ul > li", depth+1)+" > button", level)
	}
	seeMessage("€€€")
	b.look("hostile")
	b.confirm("Delete")
	b.see(".empty", "Nothing is retained")
	n.AwaitMetric("holdfast_retained_messages", 0)
}

// This shows too that the other tests would notice a breach.
func TestPolicyStopsWhatGetsIntoThePage(t *testing.T) {
	t.Parallel()
	b := logIn(t, serve(t))
	for attempt, complaint := range map[string]string{
		`document.body.insertAdjacentHTML("beforeend", "<b id=injected>")`:                "TrustedHTML",
		`document.head.appendChild(document.createElement("script")).append("ran = 1")`:   "TrustedScript",
		`document.head.appendChild(document.createElement("style")).append("b {top: 0}")`: "style-src",
		`new Image().src = "data:image/gif;base64,"`:                                      "img-src",
	} {
		evaluate[bool](b, `try { `+attempt+` } catch {}; true`)
		rig.Await(t, "a complaint about "+complaint, func() bool { return strings.Contains(strings.Join(b.unexpected(), "\n"), complaint) })
	}
	if evaluate[bool](b, `"ran" in window`) {
		t.Error("an inline script ran")
	}
	b.assertInert()
}
