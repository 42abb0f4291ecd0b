package browser

import (
	"fmt"
	"strings"
	"testing"

	"github.com/chromedp/chromedp/kb"

	"github.com/holdfast-mqtt/holdfast/internal/base/packet"
	"github.com/holdfast-mqtt/holdfast/test/rig"
)

func TestPublishing(t *testing.T) {
	t.Parallel()
	n := serve(t)
	subscriber := n.Connect(rig.Clean("screen")).Subscribe("hall/+", 1)
	b := logIn(t, n)
	b.visit("/topics/publish")
	b.fill("topic", "hall/sign")
	b.see("tr", "screen", "Sent")
	b.choose("Hex")
	b.fill("payload", "00 f")
	b.press("button", "Publish")
	b.see("[role=alert]", "pairs of the digits")

	b.fill("payload", "00 fF\n41")
	b.choose("Retain")
	b.press("summary", "MQTT 5 properties")
	b.fill("correlation", "ask-1")
	b.press("button", "Add a user property")
	b.fill("key", "from")
	b.fill("value", "desk")
	b.press("button", "Publish")
	b.see(".toast", "Published and acknowledged")
	got := rig.Expect[*packet.Publish](subscriber)
	if props := string(got.Props); string(got.Payload) != "\x00\xffA" || got.QoS != 1 || !strings.Contains(props, "ask-1") || !strings.Contains(props, "desk") {
		t.Errorf("the subscriber got %+v", got)
	}

	n.retain("yard/sign", "open")
	b.press("a", "Retained")
	b.search("hall/#")
	b.see(".message-list", "hall/sign", "00 ff 41")
	b.confirm("Delete all")
	b.see(".toast", "Deleted 1 retained message")
	n.AwaitMetric("holdfast_retained_messages", 1)
}

func TestTailStopsAndResumes(t *testing.T) {
	t.Parallel()
	n := serve(t)
	b := logIn(t, n)
	b.expectStatus(400, "tail")
	b.visit("/topics/tail", "filter", "a/#/b")
	b.see("[role=alert]")
	b.search("a/#")
	b.see(".badge", "Listening")
	n.retain("a/first", "1")
	b.see(".message", "a/first")

	b.expectOutage()
	n.kill()
	b.see("[role=alert]", "Resume to go on")
	n.start()
	b.press("main button", "Resume")
	b.see(".badge", "Listening")
	n.retain("a/second", "2")
	b.see(".message-list", "a/second", "a/first")
	b.see(".pager", "2 messages seen")
	b.press("button", "Stop")
	b.see(".badge", "Stopped")
}

func TestSearchingAndPagingClients(t *testing.T) {
	t.Parallel()
	n := serve(t)
	for i := range 60 {
		n.Connect(rig.Clean(fmt.Sprintf("meter-%02d", i)))
	}
	n.leaveSession("pump", "a")
	b := logIn(t, n)
	b.press("nav a", "Clients")
	b.press("button", "Next")
	b.see("tbody tr:first-child", "meter-50")
	b.press("button", "Previous")
	b.see("tbody tr:first-child", "meter-00")
	b.press("button", "Next")

	b.focus("nav a", "Clients")
	b.key("/")
	b.see("[name=search]:focus")
	b.fill("search", "R-07")
	b.see("tbody tr:only-child", "meter-07")
	b.choose("Offline")
	b.see(".empty", "No client matches")
	b.fill("search", "u")
	b.see("tbody tr:only-child", "pump")
}

func TestMovingToRedisIsTestedAndStrandsNothingSilently(t *testing.T) {
	t.Parallel()
	const uri, password = "persistence.redis_uri", "never-to-be-shown"
	redis := rig.Redis(t, "user holdfast on >"+password+" ~* &* +@all")
	n := serve(t, "persistence.max_queued_writes=5")
	n.leaveSession("printer-7", "jobs/#")
	b := logIn(t, n)
	b.press("nav a", "Settings")
	b.see(".part:has(input:disabled)", "Write window", "flag")

	address := func(password string) string { return strings.Replace(redis.URI(), "//", "//holdfast:"+password+"@", 1) }
	b.fill(uri, address("wrong"))
	b.press("button", "Test the connection")
	b.see(".part .notice.bad")
	b.fill(uri, address(password))
	b.press("button", "Test the connection")
	b.see(".part .notice.good")

	b.choose("Super-durable")
	b.seeNo(".part .notice")
	b.press("button", "Test the connection")
	b.see(".part .notice.bad", "appendfsync always")
	b.choose("Default")
	b.press("button", "Test the connection")
	b.see(".part .notice.good", "The mode would be durable")
	b.see(".review", "the broker moves all that is then in the data directory")
	b.look("persistence-redis")

	// Only saving finds out that this Redis holds another broker's store.
	rig.Serve(t, rig.OnRedis(redis)).Stop()
	b.expectStatus(409, "settings")
	b.press("button", "Save")
	b.see(".review", "holds a store already", "sessions 1")
	b.see("button:disabled", "Save")
	b.choose("Leave that data behind")
	b.press("button", "Save")
	b.see(".notice", "Restart the broker", uri)
	for _, page := range []struct{ path, ready string }{{"/settings", ".part"}, {"/settings/all", ".setting"}} {
		b.visit(page.path)
		b.see(page.ready, uri)
		all := evaluate[string](b, `document.body.outerHTML + [...document.querySelectorAll("input")].map((e) => e.value)`)
		if strings.Contains(all, password) || strings.Contains(all, adminToken) {
			t.Errorf("%s shows a secret", page.path)
		}
	}

	b.press("button", "Reset "+uri)
	b.press("button", "Save")
	b.seeNo(".notice", "Restart the broker")
	b.see(".review", "Nothing is changed")
	b.fill("queues.max_messages", "9")
	b.key(kb.Tab)
	b.press("button", "Save")
	b.see(".setting", "queues.max_messages", "Saved here")
}

func TestTurningPersistenceOnShowsWhatItDeletes(t *testing.T) {
	t.Parallel()
	n := serve(t)
	b := logIn(t, n)
	b.press("nav a", "Settings")
	b.choose("Off")
	b.choose("Leave that data behind")
	b.press("button", "Save")
	b.see(".notice", "Restart the broker")
	b.expectOutage()
	n.kill()
	n.start()
	n.leaveSession("printer-7", "jobs/#")
	rig.Must(t, n.Connect(rig.Clean("boss")).Publish(800, rig.Numbered("jobs/a", 1, 0)))
	b.seeNo(".notice", "Restart the broker")

	b.seeNo(".part", "In force now")
	b.choose("On")
	b.see(".review .notice.warn", "restart deletes", "queued messages 800")
	b.seeNo(".review .notice.good")
	b.see("button:disabled", "Save")
	b.look("persistence-consent")
	b.choose("Let them be deleted")
	b.press("button", "Save")
	b.see(".notice", "Restart the broker")
}

func TestHiddenTabAsksForNothing(t *testing.T) {
	t.Parallel()
	b := logIn(t, serve(t))
	b.see(".stats")
	// A headless browser hides no tab, so the page is told that it is hidden. Its own clock
	// then runs for two of its periods.
	const requestsWhile = `(async (hidden) => {
		const real = fetch;
		let requests = 0;
		Object.defineProperty(document, "hidden", {value: hidden, configurable: true});
		window.fetch = (...args) => (requests++, real(...args));
		document.dispatchEvent(new Event("visibilitychange"));
		if (hidden) await new Promise((done) => setTimeout(done, 4000));
		window.fetch = real;
		return requests;
	})(%s)`
	if requests := evaluate[int](b, requestsWhile, true); requests != 0 {
		t.Errorf("while hidden, the page made %d requests", requests)
	}
	b.until("the page to ask again", requestsWhile+`.then(Boolean)`, false)
}
