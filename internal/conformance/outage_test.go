package conformance

import (
	"strings"
	"testing"
	"time"

	"github.com/holdfast-mqtt/holdfast/internal/base/clock"
	"github.com/holdfast-mqtt/holdfast/internal/base/packet"
)

const (
	year  = 365 * day
	month = 30 * 24 * 3600 // in seconds
)

var outages = mqtt5.restarting().only("durable-sigterm", "checkpoints-power-cut").with("queues.max_age=30d")

// perishables is one of all that can expire, each with a month to live.
type perishables struct {
	w                   *world
	dated, plain        []msg // which only queues.max_age limits
	retained, lastWords msg
	names               func(string) string
}

func storePerishables(w *world, prefix string) *perishables {
	name := func(s string) string { return prefix + s }
	lifetime := number(packet.MessageExpiry, month-60)
	p := &perishables{
		w: w, names: name, plain: series(name("plain"), 1, 10, 0), dated: series(name("dated"), 1, 100, 0),
		retained: message(name("state"), "x", 1).with(lifetime).retained(), lastWords: message(name("wills"), "x", 1),
	}
	for i := range p.dated {
		p.dated[i] = p.dated[i].with(lifetime)
	}
	for _, topic := range []string{"plain", "dated", "wills"} {
		w.subscriber(name(topic), name(topic), 1, expiry(0xFFFFFFFF)).leave()
	}
	w.connect(name("away"), expiry(month)).leave()
	w.connect(name("present"), expiry(month))
	w.connect(name("testator"), expiry(0xFFFFFFFF), will(p.lastWords.with(number(packet.WillDelay, month)))).drop()
	pub := w.connect("pub")
	pub.publish(p.plain...)
	pub.publish(p.dated...)
	pub.publish(p.retained)
	pub.leave()
	return p
}

// kept checks that all are there, with about so much time gone.
func (p *perishables) kept(gone time.Duration) {
	w, name := p.w, p.names
	w.Helper()
	w.resume(name("away"))
	w.resume(name("present"))
	w.resume(name("wills")).quiet()
	w.resume(name("plain")).take(p.plain...)
	w.resume(name("dated")).take(p.dated...)
	newcomer := w.subscriber(name("new"), name("state"), 1, persistent)
	left := time.Duration(newcomer.receive(p.retained).props.Int(packet.MessageExpiry, 0)) * time.Second
	if want := (month-60)*time.Second - gone; (left - want).Abs() > 5*time.Second {
		w.Fatalf("a message has %v left, want %v", left, want)
	}
}

// expired checks that they go with no client to prompt it.
func (p *perishables) expired() {
	w, name := p.w, p.names
	w.Helper()
	w.dropped("expired", len(p.plain)+len(p.dated))
	w.resume(name("wills")).take(p.lastWords)
	w.connect(name("away"), persistent)
	w.connect(name("present"), persistent)
	w.subscriber(name("new"), name("state"), 1).quiet()
}

func (w *world) restartWithClock(down, off time.Duration) {
	w.stop()
	w.sleep(down)
	w.skew.Store(int64(off))
	w.start()
}

func (w *world) warns(of string) {
	w.Helper()
	w.sleep(2 * clock.Tick)
	if got := strings.Join(w.broker.Overview().Warnings, "\n"); !strings.Contains(got, of) || of == "" && got != "" {
		w.Fatalf("the warnings are %q, want %q", got, of)
	}
}

func TestARunWithTheClockBehind(t *testing.T) {
	outages.run(t, func(w *world) {
		p := storePerishables(w, "")
		w.restartWithClock(time.Minute, -5*year)
		w.warns("the clock is 1825 days behind")
		w.restartWithClock(2*time.Minute, 0)
		w.warns("")
		p.kept(3 * time.Minute)
	})
}

func TestAStartWithTheClockAhead(t *testing.T) {
	for name, correct := range map[string]func(*world){
		"set while running": func(w *world) { w.skew.Store(0) },
		"set while down":    func(w *world) { w.restartWithClock(0, 0) },
	} {
		t.Run(name, func(t *testing.T) {
			outages.run(t, func(w *world) {
				p := storePerishables(w, "")
				w.restartWithClock(5*time.Minute, year)
				w.warns("an outage of 365 days, which counts towards expiry in 15 minutes")
				w.sleep(time.Minute)
				w.restart()
				w.warns("in 14 minutes")
				correct(w)
				w.warns("")
				w.restartAfter(10 * time.Minute)
				p.kept(16 * time.Minute)
			})
		})
	}
}

func TestNothingIsWithheldForAnOutageInDoubt(t *testing.T) {
	outages.run(t, func(w *world) {
		p := storePerishables(w, "")
		w.restartWithClock(0, year)
		w.sleep(10 * time.Second) // for the sweeps and for compaction
		p.kept(10 * time.Second)
	})
}

func TestALongOutageCountsOnceTheClockHasStood(t *testing.T) {
	outages.run(t, func(w *world) {
		old := storePerishables(w, "old ")
		w.restartAfter(40 * day)
		fresh := storePerishables(w, "fresh ")
		w.sleep(clock.Grace - 10*time.Second)
		w.dropped("expired", 0)
		w.sleep(15 * time.Second)
		old.expired()
		w.warns("")
		fresh.kept(clock.Grace + 5*time.Second)
	})
}

func TestALongOutageShortensWhatOutlivesIt(t *testing.T) {
	outages.only("checkpoints-power-cut").run(t, func(w *world) {
		p := storePerishables(w, "")
		w.restartAfter(20 * day)
		w.sleep(clock.Grace + time.Second)
		w.restart()
		p.kept(20*day + clock.Grace - clock.SlowestReading)
	})
}
