package browser

import (
	"flag"
	"fmt"
	"io"
	"math"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"github.com/chromedp/cdproto/emulation"
	"github.com/chromedp/chromedp"

	"github.com/holdfast-mqtt/holdfast/internal/base/packet"
	"github.com/holdfast-mqtt/holdfast/test/rig"
)

var screenshots = flag.String("screenshots", "", "write a picture of every page to this directory")

// warmUp is how long the charts get to fill, for pictures.
const warmUp = 90 * time.Second

// assertFits fails if the page must be scrolled sideways.
func (b *tab) assertFits() {
	b.t.Helper()
	if excess := evaluate[int](b, `document.documentElement.scrollWidth - document.documentElement.clientWidth`); excess > 0 {
		b.t.Errorf("%.80s is %d pixels too wide", evaluate[string](b, `location.hash`), excess)
	}
}

// look checks that the page fits a phone and a desktop, and takes its pictures if asked to.
func (b *tab) look(name string) {
	b.t.Helper()
	b.seeNo(".loading")
	for _, view := range []struct {
		name, theme   string
		width, height int64
	}{{"narrow", "light", 390, 800}, {"dark", "dark", 1360, 860}, {"light", "light", 1360, 860}} {
		if *screenshots == "" && view.theme == "dark" {
			continue
		}
		run(b, chromedp.EmulateViewport(view.width, view.height))
		features := []*emulation.MediaFeature{{Name: "prefers-color-scheme", Value: view.theme}}
		_, err := chromedp.Call(b.ctx, emulation.SetEmulatedMedia, emulation.SetEmulatedMediaParams{Features: features})
		rig.Must(b.t, err)
		b.see("html[data-theme=" + view.theme + "]")
		b.until("the charts to be resized", `[...document.querySelectorAll(".u-wrap")].every((e) => e.clientWidth === e.closest(".chart").clientWidth)`)
		b.assertFits()
		if *screenshots != "" {
			evaluate[bool](b, `document.activeElement.blur(), scrollTo(0, 0), new Promise((done) => setTimeout(done, 300, true))`)
			rig.Must(b.t, os.MkdirAll(*screenshots, 0o750))
			rig.Must(b.t, os.WriteFile(filepath.Join(*screenshots, name+"-"+view.name+".png"), run(b, chromedp.FullScreenshot(100)), 0o600))
		}
	}
}

// A view is a page, and something that it shows once it has loaded.
type view struct {
	name, path     string
	query          []string
	selector, text string
}

func (b *tab) tour(prefix string, views []view) {
	b.t.Helper()
	for _, v := range views {
		b.visit(v.path, v.query...)
		b.see(v.selector, v.text)
		b.look(prefix + v.name)
	}
}

func TestEveryPageWhenEmpty(t *testing.T) {
	t.Parallel()
	n := serve(t)
	b := logIn(t, n)
	b.expectStatus(404, "client|queue")
	b.tour("empty-", []view{
		{"overview", "/", nil, ".empty", "Nobody is behind"},
		{"clients", "/clients", nil, ".empty", "No clients yet"},
		{"client", "/client", []string{"id", "gone"}, ".empty", "no such client"},
		{"queues", "/queues", nil, ".empty", "No queues yet"},
		{"queue", "/queue", []string{"id", "gone"}, ".empty", "no such queue"},
		{"retained", "/topics", nil, ".empty", "Nothing is retained"},
		{"tail", "/topics/tail", nil, ".empty", "Watch messages"},
		{"publish", "/topics/publish", nil, ".empty", "Enter a topic"},
		{"receivers", "/topics/receivers", []string{"topic", "a/b"}, ".empty", "Nobody would receive it"},
		{"cluster", "/cluster", nil, ".empty", "not in a cluster"},
		{"bridges", "/bridges", nil, ".empty", "No bridges"},
		{"persistence", "/settings", nil, ".review", "Nothing is changed"},
		{"unknown", "/nowhere", nil, ".empty", "no such page"},
	})
	b.expectOutage()
	b.visit("/queues")
	b.see(".empty")
	n.kill()
	b.see("[role=alert]", "What follows is from")
	b.look("unreachable")
	b.press("button", "Log out")
	b.see("h1", "Log in")
	b.look("login")
}

const plantSettings = `
queues:
  policies:
    - {client_id: "wall-display", max_messages: 10, when_full: drop-oldest}
bridges:
  - {name: head-office, url: "mqtt://%s", topics: [{filter: "plant/line-1/#"}]}
  - {name: supplier, url: "mqtt://%s", topics: [{filter: "orders/#"}]}
`

func reading(i int) *packet.Publish {
	return &packet.Publish{
		Topic:   fmt.Appendf(nil, "plant/line-%d/%s/reading", i%3+1, []string{"oven", "press", "mixer", "packer"}[i%4]),
		QoS:     1,
		Props:   packet.Props{}.AddString(packet.ContentType, "application/json").AddUser("batch", "B-2291"),
		Payload: fmt.Appendf(nil, `{"celsius":%.1f,"bar":%.2f,"sequence":%d,"alarms":[]}`, 180+9*math.Sin(float64(i)), 4+math.Cos(float64(i)), i),
	}
}

// startPlant returns a broker with something of everything, and traffic until the test ends.
// For pictures it is one node of a cluster.
func startPlant(t *testing.T) (n *node) {
	nowhere := rig.Relay(t, func() string { return "" })
	settings := fmt.Sprintf(plantSettings, serve(t).Address, nowhere)
	if *screenshots != "" {
		n = startCluster(t, settings)[0]
	} else {
		n = newNode(t, settings)
		n.start()
	}
	n.leaveSession("historian", "plant/#")
	n.leaveSession("wall-display", "plant/+/oven/#")
	n.leaveSession("quality-1", "$share/quality/plant/+/press/#")
	n.publish(60, reading)
	n.publish(84, rig.Numbered("orders/flour", 1, 80))
	for i := range 12 {
		topic := string(reading(i).Topic)
		n.retain(topic, string(reading(i).Payload))
		hello := rig.Persistent(strings.ReplaceAll(strings.TrimSuffix(strings.TrimPrefix(topic, "plant/"), "/reading"), "/", "-"))
		n.Connect(hello).Subscribe("commands/"+hello.ClientID, 1)
	}
	n.retain("firmware/latest", "\x7fELF\x02\x01\x01\x00\xff\xfe")
	n.retain("plant/shift", "night")

	scada := n.Connect(rig.Clean("scada")).Subscribe("plant/#", 0)
	go io.Copy(io.Discard, scada.TCPConn) //nolint:errcheck // it ends with the test
	gateway := n.Connect(rig.Clean("gateway"))
	go func() {
		for tick, sent := 0.0, 60; t.Context().Err() == nil; tick++ {
			burst := int(12 + 5*math.Sin(tick/55) + 3*math.Sin(tick/17))
			if gateway.Publish(burst, func(i int) *packet.Publish { return reading(sent + i) }) != nil {
				return
			}
			sent += burst
			time.Sleep(100 * time.Millisecond)
		}
	}()
	return n
}

func TestEveryPageWhenFull(t *testing.T) {
	t.Parallel()
	n := startPlant(t)
	if *screenshots != "" {
		time.Sleep(warmUp)
	}
	b := logIn(t, n)
	b.expectStatus(503, ".*") // a busy machine can cost a node its lease
	b.tour("", []view{
		{"overview", "/", nil, "tr", "drop_oldest"},
		{"clients", "/clients", nil, "tr", "line-1-oven"},
		{"queues", "/queues", nil, "tr:has(.toned)", "historian"},
		{"client", "/client", []string{"id", "wall-display"}, "main:has(.payload)", "messages dropped"},
		{"queue", "/queue", []string{"id", "$share/quality/plant/+/press/#"}, "main:has(.toned) .payload", "celsius"},
		{"retained", "/topics", []string{"topic", "plant/line-1/oven/reading"}, ".payload", "celsius"},
		{"matches", "/topics", []string{"filter", "#", "topic", "firmware/latest"}, ".payload", "7f 45 4c 46"},
		{"tail", "/topics/tail", []string{"filter", "plant/+/oven/#"}, ".message-list li:nth-child(9)", "celsius"},
		{"receivers", "/topics/receivers", []string{"topic", "plant/line-1/press/reading"}, "tr", "$share/quality"},
		{"bridges", "/bridges", nil, "[aria-label=supplier]", "84 messages"},
		{"settings", "/settings/all", nil, ".setting", "queues.max_age"},
	})

	b.visit("/topics/publish")
	b.fill("topic", "plant/line-2/oven/setpoint")
	b.fill("payload", `{"celsius": 185}`)
	b.press("summary", "MQTT 5 properties")
	b.press("button", "Add a user property")
	b.see("tr", "historian")
	b.look("publish")

	b.visit("/settings")
	b.see(".part")
	b.look("persistence")

	b.visit("/queue", "id", "historian")
	b.press("main button", "Purge")
	b.see("dialog")
	b.look("question")
}
