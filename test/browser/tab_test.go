package browser

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"net/url"
	"os"
	"os/exec"
	"regexp"
	"slices"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/chromedp/cdproto/input"
	"github.com/chromedp/cdproto/log"
	"github.com/chromedp/cdproto/runtime"
	"github.com/chromedp/chromedp"
	"github.com/chromedp/chromedp/kb"

	"github.com/holdfast-mqtt/holdfast/test/rig"
)

// patience covers the start of a browser, or a failover, on a machine that is busy.
const patience = 2 * rig.Patience

// tab is a page in the browser. It is worked by keyboard, which proves that it can
// be, and which unlike a pointer cannot miss a control that a live page has just moved.
//
// Its test fails on any complaint in the console that it did not expect. Breaches of the
// content security policy are among those.
type tab struct {
	t   *testing.T
	ctx context.Context

	mu         sync.Mutex
	complaints []string
	expected   []*regexp.Regexp
}

// reboundName is the only name that the browser resolves, and leads to loopback.
const reboundName = "rebound.test"

// stopBrowser ends the browser that the tests share, if one was started.
var stopBrowser = func() {}

var startBrowser = sync.OnceValues(func() (context.Context, error) {
	path, err := findChromium()
	if err != nil {
		return nil, err
	}
	options := append(chromedp.DefaultExecAllocatorOptions[:],
		chromedp.ExecPath(path), chromedp.StartTimeout(patience), chromedp.WindowSize(1024, 700),
		chromedp.DisableGPU, chromedp.Flag("disable-quic", true), chromedp.Flag("disable-component-update", true),
		chromedp.Flag("disable-background-networking", true), chromedp.Flag("hide-scrollbars", true),
		chromedp.Flag("force-prefers-reduced-motion", true),
		chromedp.Flag("host-resolver-rules", "MAP "+reboundName+" 127.0.0.1, MAP * ~NOTFOUND, EXCLUDE 127.0.0.1"),
		// Even without a window it would draw its own toolbar, at more cost than the page.
		chromedp.Flag("disable-features", "Translate,InitialWebUI,PreloadTopChromeWebUI,WebUIOmniboxPopup,WebUIOmniboxAimPopup,WebUIReloadButton"),
		chromedp.Flag("no-sandbox", os.Geteuid() == 0))
	allocator, stop := chromedp.NewExecAllocator(context.Background(), options...)
	ctx, closeWindow := chromedp.NewContext(allocator)
	stopBrowser = func() { closeWindow(); stop() }
	return ctx, chromedp.Do(ctx)
})

func findChromium() (string, error) {
	for _, name := range []string{"chromium", "chromium-browser", "google-chrome"} {
		if path, err := exec.LookPath(name); err == nil {
			return path, nil
		}
	}
	return "", errors.New("chromium is not on PATH; `make test` installs it")
}

// newTab opens a blank page. Each broker has its own port, so tests share no storage.
func newTab(t *testing.T) *tab {
	t.Helper()
	browser, err := startBrowser()
	rig.Must(t, err)
	b := &tab{t: t}
	ctx, stop := chromedp.NewContext(browser, chromedp.WithListener(b.hear))
	t.Cleanup(stop)
	b.ctx = ctx
	rig.Must(t, chromedp.Do(ctx))
	t.Cleanup(func() {
		for _, complaint := range slices.Compact(b.unexpected()) {
			t.Errorf("the console has: %.600s", complaint)
		}
	})
	return b
}

func (b *tab) hear(event any) {
	b.mu.Lock()
	defer b.mu.Unlock()
	switch e := event.(type) {
	case *runtime.EventExceptionThrown:
		b.complaints = append(b.complaints, (&chromedp.ExceptionError{ExceptionDetails: e.ExceptionDetails}).Error())
	case *runtime.EventConsoleAPICalled: // the page has nothing to say while all is well
		line := string(e.Type)
		for _, arg := range e.Args {
			line += " " + string(arg.Value) + arg.Description
		}
		b.complaints = append(b.complaints, line)
	case *log.EventEntryAdded:
		if level := string(e.Entry.Level); level == "error" || level == "warning" {
			b.complaints = append(b.complaints, fmt.Sprintf("%s: %s %s", e.Entry.Source, e.Entry.Text, e.Entry.URL))
		}
	}
}

// expectStatus allows the API to refuse requests, which the browser logs. The routes are a
// regular expression.
func (b *tab) expectStatus(status int, routes string) {
	b.expected = append(b.expected, regexp.MustCompile(fmt.Sprintf(`^network: .*status of %d.*/api/v1/(%s)(\?|$)`, status, routes)))
}

// expectOutage allows for a broker that is down or starting.
func (b *tab) expectOutage() {
	b.expected = append(b.expected, regexp.MustCompile(`^network: .*(net::ERR_|status of 503).* http://127\.0\.0\.1:`))
}

// unexpected returns the complaints since it was last called.
func (b *tab) unexpected() []string {
	b.t.Helper()
	evaluate[bool](b, `true`) // whose answer follows all that was logged before
	b.mu.Lock()
	defer b.mu.Unlock()
	all := b.complaints
	b.complaints = nil
	return slices.DeleteFunc(all, func(complaint string) bool {
		return slices.ContainsFunc(b.expected, func(e *regexp.Regexp) bool { return e.MatchString(complaint) })
	})
}

func run[T any](b *tab, action chromedp.Action[T]) T {
	b.t.Helper()
	ctx, cancel := context.WithTimeout(b.ctx, patience)
	defer cancel()
	result, err := chromedp.Run(ctx, action)
	rig.Must(b.t, err)
	return result
}

// evaluate runs a script, in which each %s stands for an argument as JSON.
func evaluate[T any](b *tab, script string, args ...any) T {
	b.t.Helper()
	quoted := make([]any, len(args))
	for i, arg := range args {
		text, err := json.Marshal(arg)
		rig.Must(b.t, err)
		quoted[i] = text
	}
	return run(b, chromedp.Evaluate[T](fmt.Sprintf(script, quoted...), chromedp.EvalAwaitPromise))
}

// until waits for a script to return true.
func (b *tab) until(what, script string, args ...any) {
	b.t.Helper()
	for deadline := time.Now().Add(patience); !evaluate[bool](b, script, args...); time.Sleep(50 * time.Millisecond) {
		if time.Now().After(deadline) {
			b.t.Fatalf("waited %v for %.300s; the page has:\n%.4000s", patience, what, evaluate[string](b, `document.body.innerText.replace(/\s*\n\s*/g, " | ")`))
		}
	}
}

// logIn opens a node's dashboard by the link that `holdfast dashboard` makes.
func logIn(t *testing.T, n *node) *tab {
	t.Helper()
	b := newTab(t)
	b.follow(n.loginLink())
	b.see("h1", "Overview")
	return b
}

func (n *node) loginLink() string {
	n.t.Helper()
	link := regexp.MustCompile(`http://\S+`).FindString(n.Command("dashboard", "--print"))
	return strings.Replace(link, n.Admin, n.dashboard.address, 1)
}

func (b *tab) follow(link string) {
	b.t.Helper()
	run(b, chromedp.Navigate(link))
}

// visit goes to a page by its address, given as a path and then keys and values.
func (b *tab) visit(path string, pairs ...string) {
	b.t.Helper()
	query := url.Values{}
	for pair := range slices.Chunk(pairs, 2) {
		query.Set(pair[0], pair[1])
	}
	// The task after the event's is after the page has been drawn.
	evaluate[bool](b, `new Promise((done) => {
		addEventListener("hashchange", () => setTimeout(done, 0, true), {once: true});
		const before = location.hash;
		location.hash = %s;
		if (location.hash === before) done(true);
	})`, path+"?"+query.Encode())
}

const shows = `[...document.querySelectorAll(%s)].some((e) => e.checkVisibility() && %s.every((text) => e.textContent.includes(text)))`

// see waits for one element that matches a selector to hold all of some texts.
func (b *tab) see(selector string, texts ...string) {
	b.t.Helper()
	b.until(fmt.Sprintf("%s with %q", selector, texts), shows, selector, append([]string{}, texts...))
}

// seeNo waits until there is no such element.
func (b *tab) seeNo(selector string, texts ...string) {
	b.t.Helper()
	b.until(fmt.Sprintf("no %s with %q", selector, texts), "!"+shows, selector, append([]string{}, texts...))
}

// texts returns what each element that matches holds.
func (b *tab) texts(selector string) []string {
	b.t.Helper()
	return evaluate[[]string](b, `[...document.querySelectorAll(%s)].map((e) => e.textContent)`, selector)
}

// focus waits for a control that can be used, and whose label starts with some text.
func (b *tab) focus(selector, label string) {
	b.t.Helper()
	b.until(fmt.Sprintf("to focus %s with %q", selector, label), `[...document.querySelectorAll(%s)]
		.filter((e) => (e.ariaLabel ?? (e.labels?.[0] ?? e).textContent).trim().startsWith(%s))
		.some((e) => (e.focus(), e === document.activeElement))`, selector, label)
}

func (b *tab) key(keys string) {
	b.t.Helper()
	run(b, chromedp.KeyEvent(keys))
}

// press follows a link or presses a button.
func (b *tab) press(selector, label string) {
	b.t.Helper()
	b.focus(selector, label)
	b.key(kb.Enter)
}

// choose picks a radio button, or ticks a box.
func (b *tab) choose(label string) {
	b.t.Helper()
	b.focus("input[type=radio], input[type=checkbox]", label)
	b.key(" ")
}

// fill replaces what is in the field with a name.
func (b *tab) fill(name, text string) {
	b.t.Helper()
	b.focus(fmt.Sprintf("[name=%q]", name), "")
	evaluate[chromedp.Void](b, `document.activeElement.select()`)
	_, err := chromedp.Call(b.ctx, input.InsertText, input.InsertTextParams{Text: text})
	rig.Must(b.t, err)
}

// search fills in the page's search field, and submits it.
func (b *tab) search(text string) {
	b.t.Helper()
	b.fill("search", text)
	b.key(kb.Enter)
}

// confirm presses a button, and then the one of the same name in the question that follows.
func (b *tab) confirm(label string) {
	b.t.Helper()
	b.press("main button", label)
	b.press("dialog button", label)
	b.seeNo("dialog")
}
