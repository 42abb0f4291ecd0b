package browser

import (
	"strings"
	"testing"

	"github.com/chromedp/chromedp/kb"

	"github.com/holdfast-mqtt/holdfast/internal/base/packet"
	"github.com/holdfast-mqtt/holdfast/test/rig"
)

const (
	deadCard    = `[aria-label="Dead letters"]`
	waitingCard = `[aria-label=Messages]`
	jammed      = "<img src=x onerror=alert(1)> paper jam"
)

// refuseJobs has a printer answer its first jobs with an error, and go away.
func (n *node) refuseJobs(id string, refused, waiting int) {
	n.t.Helper()
	printer := n.Connect(rig.Persistent(id)).Subscribe("jobs/#", 1)
	n.publish(refused, job)
	for range refused {
		p := rig.Expect[*packet.Publish](printer)
		printer.Send(&packet.Ack{Type: packet.PUBACK, ID: p.ID, Code: packet.UnspecifiedError, Props: packet.Props{}.AddString(packet.ReasonString, jammed)})
	}
	printer.Leave()
	n.publish(waiting, func(i int) *packet.Publish { return job(refused + i) })
	n.AwaitMetric("holdfast_dead_letters", refused)
}

func TestNoticeDeadLettersReadRetryAndPurgeThem(t *testing.T) {
	t.Parallel()
	n := serve(t)
	n.leaveSession("archive", "jobs/#")
	n.refuseJobs("printer-7", 30, 3)
	b := logIn(t, n)
	b.see(".notice.warn", "printer-7", "30 refused")
	b.see(deadCard+" tr", "printer-7", "30 refused", "answered with an error")
	b.seeNo(".notice.good")
	b.see("nav a:has(.attention)", "Queues")
	b.look("dead-letters-overview")

	b.press("nav a", "Queues")
	b.see("tbody tr:first-child", "archive")
	b.choose("Dead letters")
	b.see("tbody tr:first-child", "printer-7", "30")
	b.look("dead-letters-queues")
	b.press("tbody a", "printer-7")
	b.see(deadCard+" .message", "Position 0", "refused", jammed, "Set aside at", "Tries1", `"job": 0`)
	b.look("dead-letters-queue")
	if file := b.export(deadCard); strings.Count(file, "\n") != 30 || strings.Count(file, `"reason":"refused"`) != 30 {
		t.Errorf("the export is %.300s", file)
	}

	// The page and the commands agree on positions.
	b.fill("position", "27")
	b.key(kb.Enter)
	b.see(deadCard+" .message", "Position 27", `"job": 27`)
	if shown := n.Command("queues", "peek", "printer-7", "--dead", "--from", "27", "-n", "1"); !strings.Contains(shown, `"job":27,`) {
		t.Errorf("the command shows %s", shown)
	}
	b.press("button", "Retry this one")
	b.see(waitingCard+" li:last-child", "#3", `"job":27,`)

	b.focus(waitingCard+" .message-list button", "")
	b.key(kb.ArrowDown)
	b.see(waitingCard+" .message", "Position 1", `"job": 31`)
	b.press("button", "Set aside")
	b.see(deadCard, "29 refused", "1 operator")
	b.see(deadCard+" li:last-child", "operator · #29", `"job":31,`)

	// The page shows job 32 at a position that job 27 has taken since.
	b.see(waitingCard+" .message", "Position 1", `"job": 32`)
	n.Command("queues", "set-aside", "printer-7", "--position", "0")
	b.press("button", "Set aside")
	b.see(".toast", "has left position 1")
	n.AwaitMetric("holdfast_dead_letters", 31)

	b.press("a", "Open the client")
	b.see(".stats > div", "Dead letters", "31")
	b.press("main button", "Delete")
	b.see("dialog", "2 queued messages", "31 dead letters")
	b.key(kb.Escape)
	b.press("button", "Retry all")
	b.see(".toast", "Retried 31 dead letters")
	b.seeNo(deadCard)
	b.see(".stats > div", "Queued", "33")

	b.press("button", "Set aside")
	b.press(deadCard+" button", "Purge")
	b.see("dialog", "1 dead letter")
	b.press("dialog button", "Purge")
	b.see(".toast", "Purged 1 dead letter")
	b.see(".stats > div", "Queued", "32")
	b.press("nav a", "Overview")
	b.see(".notice.good")
	b.seeNo(deadCard)
}

func TestABridgeLinksToItsDeadLetters(t *testing.T) {
	t.Parallel()
	nowhere := rig.Relay(t, func() string { return "" })
	n := newNode(t, "bridges: [{name: hq, url: 'mqtt://"+nowhere+"', topics: [{filter: 'jobs/#'}]}]")
	n.start()
	n.publish(3, job)
	n.Command("queues", "set-aside", "$bridge/hq", "--position", "1")
	b := logIn(t, n)
	b.see(".notice.warn", "holdfast queues peek '$bridge/hq' --dead")
	b.press("nav a", "Bridges")
	b.see("[aria-label=hq]", "2 messages", "Dead letters")
	b.look("dead-letters-bridge")
	b.press("[aria-label=hq] a", "1 message set aside")
	b.see(deadCard+" .message", "operator", `"job": 1`)
}
