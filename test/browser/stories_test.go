package browser

import (
	"encoding/json"
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/chromedp/cdproto/browser"
	"github.com/chromedp/chromedp"
	"github.com/chromedp/chromedp/kb"

	"github.com/holdfast-mqtt/holdfast/internal/base/packet"
	"github.com/holdfast-mqtt/holdfast/test/rig"
)

func job(i int) *packet.Publish {
	return &packet.Publish{Topic: []byte("jobs/print"), QoS: 1, Payload: fmt.Appendf(nil, `{"job":%d,"id":12345678901234567890}`, i)}
}

func TestFindWhoIsBehindReadItsOldestMessageAndPurge(t *testing.T) {
	t.Parallel()
	n := serve(t)
	n.leaveSession("archive", "mail/#")
	n.leaveSession("printer-7", "jobs/#")
	n.publish(3, rig.Numbered("mail/in", 1, 0))
	b := logIn(t, n)
	rig.Await(t, "the mail to be clearly the older", func() bool {
		var queue struct {
			Age float64 `json:"oldest_age_seconds"`
		}
		_, body := n.Get("/api/v1/queue?client_id=archive")
		return json.Unmarshal([]byte(body), &queue) == nil && queue.Age >= 2
	})
	n.publish(1200, job)

	b.see(".stats > div", "Backlog", "1,203")
	b.press("nav a", "Queues")
	b.see("tbody tr:first-child", "printer-7", "Offline", "1,200")
	b.choose("Oldest first")
	b.see("tbody tr:first-child", "archive")
	b.press("tbody a", "printer-7")
	b.see(".message", "jobs/print", "Waiting")
	b.see(".payload", "{\n  \"job\": 0,\n  \"id\": 12345678901234567890\n}")
	b.choose("Text")
	b.see(".payload", string(job(0).Payload))
	b.choose("Hex")
	b.see(".payload", "7b 22 6a 6f 62 22 3a 30")

	b.choose("Text")
	b.focus(".message-list button", "")
	b.key(kb.ArrowDown)
	b.see(".payload", `"job":1,`)
	b.press("button", "Next")
	b.see(".payload", `"job":25,`)
	b.fill("position", "1199")
	b.key(kb.Enter)
	b.see(".payload", `"job":1199,`)

	if lines := strings.Count(b.export(waitingCard), "\n"); lines != 1200 {
		t.Errorf("the export has %d lines, want 1200", lines)
	}

	// The question opens on Cancel, so pressing Enter twice purges nothing.
	b.press("main button", "Purge")
	b.see("dialog", "printer-7", "1,200 messages")
	b.key(kb.Enter)
	b.seeNo("dialog")
	if queued := n.Metric("holdfast_queued_messages"); queued != 1203 {
		t.Fatalf("after reading and cancelling, %d messages are queued, want 1203", queued)
	}

	// It can be asked again before the browser has told of its closing.
	b.press("main button", "Purge")
	b.see("dialog", "printer-7")
	if !evaluate[bool](b, `new Promise((done) => {
		const first = document.querySelector("dialog");
		first.addEventListener("close", () => setTimeout(() => done(document.querySelector("dialog[open]") !== null)));
		first.close();
		document.querySelector("main button.danger").click();
	})`) {
		t.Fatal("the closing of one question took the next with it")
	}
	b.key(kb.Escape)
	b.seeNo("dialog")

	b.confirm("Purge")
	b.see(".toast", "Purged 1,200 messages")
	b.see(".empty", "Nothing is waiting")
	n.AwaitMetric("holdfast_queued_messages", 3)
	b.press("a", "Open the client")
	b.see(".history", "1,200 messages dropped", "Purged by an operator")
	b.press("nav a", "Overview")
	b.see("tr", "purged", "1,200")
}

// export presses a card's Export, and returns the file that is saved.
func (b *tab) export(card string) string {
	b.t.Helper()
	dir := b.t.TempDir()
	_, err := chromedp.CallBrowser(b.ctx, browser.SetDownloadBehavior, browser.SetDownloadBehaviorParams{Behavior: "allow", DownloadPath: dir})
	rig.Must(b.t, err)
	b.press(card+" button", "Export")
	var files []string
	rig.Await(b.t, "the download", func() bool {
		files, _ = filepath.Glob(filepath.Join(dir, "*json*")) // the pattern is sound
		return len(files) == 1 && !strings.HasSuffix(files[0], ".crdownload")
	})
	text, err := os.ReadFile(files[0])
	rig.Must(b.t, err)
	return string(text)
}

func TestWriteWindowHoldsAfterARestart(t *testing.T) {
	t.Parallel()
	const window = "persistence.max_queued_writes"
	n := serve(t)
	b := logIn(t, n)
	b.press("nav a", "Settings")

	b.expectStatus(400, "settings/preview")
	b.fill(window, "many")
	b.see(".review [role=alert]", window)
	b.see("button:disabled", "Save")

	b.fill(window, "750")
	b.see(".review", "750", "Applies at once")
	b.choose("Super-durable")
	b.see(".review", "Applies after a restart", "persistence.mode")
	b.look("persistence-changed")
	b.press("button", "Save")
	b.see(".notice", "Restart the broker", "persistence.mode")

	b.press("nav a", "Overview")
	b.see(".notice", "750")
	b.expectOutage()
	n.kill()
	b.see("[role=alert]", "does not answer")
	n.start()
	b.seeNo("[role=alert]")
	b.see(".notice", "750")

	run(b, chromedp.Reload())
	b.press("nav a", "Settings")
	b.see(".part", window, "Saved here")
	b.see(".option:has(:checked)", "Super-durable")
	b.until("the window to be 750", `document.getElementsByName(%s)[0].value === "750"`, window)
	b.seeNo(".notice", "Restart the broker")
}

func TestWatchANodeDieAndTheClusterRecover(t *testing.T) {
	t.Parallel()
	nodes := startCluster(t, "")
	nodes[2].leaveSession("printer-7", "jobs/#")
	nodes[2].publish(40, job)
	b := logIn(t, nodes[0])
	b.expectStatus(503, ".*")
	b.press("nav a", "Cluster")
	b.see(".stats", "Healthy", "3 of 3", "16 of 16")
	b.see("tr", "n3", "Up", "Safe")
	b.look("cluster")

	nodes[2].kill()
	b.see("tr", "n3", "Down")
	b.see(".stats", "Degraded", "2 of 3", "16 of 16")
	b.see("[role=alert]", "Stopping n1 now is not safe")
	b.see("nav a:has(.attention)", "Cluster")
	b.seeNo(".placement tr:has(.server)", "n3")
	b.look("cluster-degraded")
	b.visit("/queue", "id", "printer-7")
	b.see(".stats > div", "Queued", "40")
	b.see(".payload", `"job": 0`)

	b.press("nav a", "Cluster")
	nodes[2].start()
	b.see(".stats", "Healthy", "3 of 3", "16 of 16")
	b.see(".notice", "Stopping n1 now is safe")

	b.press("tbody tr:nth-child(2) button", "Drain")
	b.see("dialog .subject", "n2")
	b.press("dialog button", "Drain")
	b.see("tr", "n2", "Drained")
	b.seeNo(".placement tr:has(.server)", "n2")
	b.confirm("Resume")
	b.see(".placement tr:has(.server)", "n2")
}
