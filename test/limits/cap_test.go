//go:build linux

package limits

import (
	"fmt"
	"path/filepath"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"github.com/holdfast-mqtt/holdfast/internal/base/packet"
	"github.com/holdfast-mqtt/holdfast/test/rig"
)

// The kernel refuses a process any memory past its ulimit -d, and Go then exits. That needs
// no privileges, and is stricter than a container's limit: it counts what Go has given back.
const memoryCap = 1 << 30

// abuse is a broker at default settings, whose clients keep all that they can get.
type abuse struct {
	*rig.Broker
	t       *testing.T
	slowest time.Duration // from a request to its refusal

	subscribers []*rig.Client
}

// Nothing is given back between the steps, so all limits are reached at once.
func TestEveryLimitTogetherFitsUnderAMemoryCap(t *testing.T) {
	t.Parallel()
	a := &abuse{Broker: rig.New(t), t: t}
	a.Ulimit = fmt.Sprint("-d ", memoryCap/KiB)
	a.Start()
	t.Cleanup(func() {
		if _, death, died := strings.Cut(a.Output(), "fatal error"); died {
			t.Logf("the broker died%.1500s", death)
		}
	})
	stopBystander := a.serveBystander()
	for i, step := range []struct {
		name string
		push func() (taken int)
	}{
		{"filters of 65,000 bytes", func() int { return a.subscribe(rig.Persistent("long"), 5000, 50, "%d/"+strings.Repeat("x", 65_000)) }},
		{"filters of 128 levels", func() int { return a.subscribe(rig.Persistent("deep"), 15_000, 1000, "%d"+strings.Repeat("/x", 127)) }},
		{"short filters", func() int { return a.subscribe(rig.Clean("many"), 100_000, 10_000, "many/%d") }},
		{"shared groups", func() int { return a.subscribe(rig.Persistent("groups"), 100_000, 10_000, "$share/%d/jobs") }},
		{"filters of more sessions", a.subscribeFromMany},
		{"retained messages", a.retain},
		{"wills", a.leaveWills},
		{"sessions with long names", a.openSessions},
		{"sessions full of QoS 2 packet ids", a.withholdReleases},
		{"queued messages", a.fillQueues},
		{"connections with long topic aliases", a.setAliases},
	} {
		a.slowest = 0
		taken := step.push()
		t.Logf("%s: %d taken; the slowest refusal took %v; peak %d MiB", step.name, taken, a.slowest.Round(time.Millisecond), a.PeakResident()/MiB)
		a.serveNewcomer(i)
	}
	a.churn()
	t.Logf("all of that changed at once: peak %d MiB", a.PeakResident()/MiB)
	stopBystander()

	kept := func() [3]int {
		return [3]int{a.Metric("holdfast_sessions_stored"), a.Metric("holdfast_retained_messages"), a.Metric("holdfast_retained_bytes")}
	}
	before, began := kept(), time.Now()
	a.Crash()
	t.Logf("restarted in %v; peak %d MiB", time.Since(began).Round(time.Millisecond), a.PeakResident()/MiB)
	if after := kept(); after != before {
		t.Errorf("sessions, retained messages and their bytes were %v, and are %v", before, after)
	}
	file := filepath.Join(t.TempDir(), "backup")
	a.Command("backup", file)
	a.serveNewcomer(0)
	t.Logf("backed up; peak %d MiB", a.PeakResident()/MiB)

	a.Stop()
	a.Wipe()
	a.Offline("restore", file)
	a.Start()
	if after := kept(); after != before {
		t.Errorf("sessions, retained messages and their bytes were %v, and are %v in the backup", before, after)
	}
}

// serveBystander passes one message after another until it is stopped.
func (a *abuse) serveBystander() (stop func()) {
	p := newPair(a.t, a.Broker)
	var stopped atomic.Bool
	wait := rig.Background(a.t, func() error {
		var slowest time.Duration
		message, n := rig.Numbered("pair", 1, 100), 0
		for ; !stopped.Load(); n++ {
			began := time.Now()
			if err := p.pub.Publish(1, message); err != nil {
				return err
			}
			if err := p.sub.Receive(1, message); err != nil {
				return err
			}
			slowest = max(slowest, time.Since(began))
			time.Sleep(10 * time.Millisecond) // its pace
		}
		a.t.Logf("the bystander passed %d messages; the slowest took %v", n, slowest.Round(time.Millisecond))
		return nil
	})
	return func() {
		stopped.Store(true)
		wait()
	}
}

// serveNewcomer takes a little of everything.
func (a *abuse) serveNewcomer(n int) {
	name := fmt.Sprint("newcomer/", n)
	hello := rig.Persistent(name)
	hello.CleanStart, hello.Will = true, &packet.Will{Topic: []byte("wills"), Payload: []byte("gone")}
	message := func(int) *packet.Publish {
		return &packet.Publish{Topic: []byte(name), Payload: []byte("here"), QoS: 1, Retain: true}
	}
	c := a.Connect(hello)
	rig.Must(a.t, c.Publish(1, message))
	rig.Must(a.t, c.Subscribe(name, 1).Receive(1, message))
	c.Leave()
}

// refused checks the answer to something that was asked at a time.
func (a *abuse) refused(code packet.Code, asked time.Time) bool {
	a.t.Helper()
	if !code.Failed() {
		return false
	}
	if code != packet.QuotaExceeded {
		a.t.Fatalf("refused with %v", code)
	}
	a.slowest = max(a.slowest, time.Since(asked))
	return true
}

func (a *abuse) someOf(taken, asked int) int {
	a.t.Helper()
	if taken == asked {
		a.t.Fatalf("all %d were taken", asked)
	}
	return taken
}

func (a *abuse) subscribe(hello *packet.Connect, n, atOnce int, pattern string) (taken int) {
	c := a.Connect(hello)
	a.subscribers = append(a.subscribers, c)
	for i := 0; i < n; {
		request := &packet.Subscribe{ID: 1}
		for ; len(request.Subscriptions) < atOnce; i++ {
			request.Subscriptions = append(request.Subscriptions, packet.Subscription{Filter: fmt.Sprintf(pattern, i), Options: 1})
		}
		asked := time.Now()
		c.Send(request)
		for _, code := range rig.Expect[*packet.Suback](c).Codes {
			if !a.refused(code, asked) {
				taken++
			}
		}
	}
	return a.someOf(taken, n)
}

func (a *abuse) subscribeFromMany() (taken int) {
	for i := range 10 {
		id := fmt.Sprint("more", i)
		taken += a.subscribe(rig.Persistent(id), 2000, 1000, id+"%d"+strings.Repeat("/x", 127))
	}
	return taken
}

// The numbers of retained messages of one byte, and of 1 MiB.
const (
	small = 150_000
	large = 120
)

func retainedUnder(prefix string, qos byte, size int) func(int) *packet.Publish {
	payload := make([]byte, size)
	return func(i int) *packet.Publish {
		return &packet.Publish{Topic: fmt.Append(nil, prefix, i), Payload: payload, QoS: qos, Retain: true}
	}
}

// churn gives checkpoints all the subscriptions and retained messages to write again, while
// the largest packets arrive. The broker is killed before they are done.
func (a *abuse) churn() {
	a.Connect(rig.Persistent("away")).Subscribe("huge", 1).Leave()
	var waits []func()
	publish := func(n int, message func(int) *packet.Publish) {
		c := a.Connect(rig.Clean(fmt.Sprint("rewrite", len(waits))))
		waits = append(waits, rig.Background(a.t, func() error { return c.Publish(n, message) }))
	}
	publish(small, retainedUnder("small/", 0, 1))
	publish(large, retainedUnder("large/", 1, MiB))
	for range 3 {
		publish(2, rig.Numbered("huge", 1, 15*MiB))
	}
	a.subscribers[0].Subscribe("0/"+strings.Repeat("x", 65_000), 0)
	a.subscribers[1].Subscribe("0"+strings.Repeat("/x", 127), 0)
	for _, wait := range waits {
		wait()
	}
}

// retain fills half of the room with small messages, whose index costs most. It then offers
// more than the room in large ones, whose payloads take none of it, and again in long topics.
func (a *abuse) retain() (taken int) {
	const long = 2000
	c := a.Connect(rig.Clean("retainer"))
	rig.Must(a.t, c.Publish(small, retainedUnder("small/", 0, 1)))
	rig.Must(a.t, c.Publish(large, retainedUnder("large/", 1, MiB)))
	for i := range long {
		asked := time.Now()
		c.Send(&packet.Publish{ID: 1, QoS: 1, Retain: true, Topic: fmt.Append(nil, i, strings.Repeat("x", 60_000)), Payload: make([]byte, 100)})
		if !a.refused(rig.Expect[*packet.Ack](c).Code, asked) {
			taken++
		}
	}
	return small + large + a.someOf(taken, long)
}

// connect opens n connections, and keeps those that are accepted.
func (a *abuse) connect(n int, hello func(i int) *packet.Connect) (taken int) {
	for i := range n {
		c, asked := a.Dial(packet.V5), time.Now()
		c.Send(hello(i))
		if a.refused(rig.Expect[*packet.Connack](c).Code, asked) {
			c.Close()
		} else {
			taken++
		}
	}
	return a.someOf(taken, n)
}

func (a *abuse) leaveWills() int {
	will := &packet.Will{Topic: []byte("wills"), Payload: make([]byte, 65_000)}
	return a.connect(1000, func(i int) *packet.Connect {
		hello := rig.Clean(fmt.Sprint("testator", i))
		hello.Will = will
		return hello
	})
}

func (a *abuse) openSessions() int {
	long := strings.Repeat("x", 65_000)
	return a.connect(600, func(i int) *packet.Connect {
		hello := rig.Persistent(fmt.Sprint(i, long))
		hello.Username = []byte(long)
		return hello
	})
}

// withholdReleases uses MQTT 3.1.1, which has no Receive Maximum.
func (a *abuse) withholdReleases() (taken int) {
	var all []byte
	for id := range uint16(0xFFFF) {
		all = (&packet.Publish{Topic: []byte("nobody"), QoS: 2, ID: id + 1}).Append(all, packet.V311)
	}
	var clients []*rig.Client
	for i := range 30 {
		clients = append(clients, a.Connect(&packet.Connect{Version: packet.V311, ClientID: fmt.Sprint("unreleasing", i)}))
	}
	for _, c := range clients {
		go c.Write(all) //nolint:errcheck // it fails once the client is refused
		asked := time.Now()
		for range 0xFFFF {
			if _, err := c.Next(); err != nil {
				a.refused(packet.QuotaExceeded, asked)
				a.endSessions(clients)
				return taken
			}
		}
		taken++
	}
	return a.someOf(taken, len(clients))
}

// endSessions ends those of withholdReleases, which have taken even what is kept for newcomers.
func (a *abuse) endSessions(clients []*rig.Client) {
	for i := range clients {
		a.Connect(&packet.Connect{Version: packet.V311, ClientID: fmt.Sprint("unreleasing", i), CleanStart: true}).Leave()
	}
}

// fillQueues has a publisher wait for a clean subscriber that does not read.
func (a *abuse) fillQueues() int {
	deafen(a.t, a.Connect(rig.Clean("deaf"))).Subscribe("unread", 1)
	c, waits := a.Connect(rig.Clean("flood")), a.Metric("holdfast_publisher_waits_total")
	go c.Publish(100_000, rig.Numbered("unread", 1, 16*KiB)) //nolint:errcheck // it never ends
	rig.Await(a.t, "the publisher to wait", func() bool { return a.Metric("holdfast_publisher_waits_total") > waits })
	return a.Metric("holdfast_queue_memory_bytes") / (16 * KiB)
}

func (a *abuse) setAliases() (taken int) {
	const n = 40
	var all []byte
	for alias := range uint32(64) {
		props := packet.Props{}.AddInt(packet.TopicAlias, alias+1)
		all = (&packet.Publish{Topic: []byte(strings.Repeat("x", 65_000)), Props: props}).Append(all, packet.V5)
	}
	all = (&packet.Ping{Type: packet.PINGREQ}).Append(all, packet.V5)
	for i := range n {
		c, asked := a.Connect(rig.Clean(fmt.Sprint("aliases", i))), time.Now()
		_, _ = c.Write(all) // which fails if it is refused early
		answer, _ := c.Next()
		if _, served := answer.(*packet.Ping); served {
			taken++
		} else if goodbye, ok := answer.(*packet.Disconnect); ok {
			a.refused(goodbye.Code, asked)
		}
	}
	return a.someOf(taken, n)
}
