//go:build linux

package api

import (
	"cmp"
	"flag"
	"fmt"
	"net/http"
	"slices"
	"testing"
	"time"

	"github.com/holdfast-mqtt/holdfast/internal/app/bench/process"
	"github.com/holdfast-mqtt/holdfast/internal/base/inspect"
	"github.com/holdfast-mqtt/holdfast/internal/base/packet"
	"github.com/holdfast-mqtt/holdfast/test/rig"
)

var (
	scale  = flag.Float64("scale", 0.002, "the share of 100,000 sessions, a million retained messages and a queue of ten million")
	rounds = flag.Int("rounds", 0, "how many pairs of spells, with a dashboard open and without, measure what it costs")
	strict = flag.Bool("strict", false, "fail if a page is too slow, or an open dashboard costs too much")
)

const (
	pageTarget = 300 * time.Millisecond
	costTarget = 0.05
	pollEvery  = 2 * time.Second // as the dashboard does
	spell      = 5 * pollEvery
)

func scaled(n int) int { return max(1, int(float64(n)**scale)) }

type page struct {
	name  string
	paths []string // besides /status, which every page asks for
}

// TestLarge measures the dashboard's requests on a large broker:
//
//	go test ./test/api -run TestLarge -v -timeout 0 -scale 1 -rounds 9 -strict
func TestLarge(t *testing.T) {
	sessions, retained, deep := scaled(100_000), scaled(1_000_000), scaled(10_000_000)
	b := serve(t, "limits.max_retained_bytes=2Gi")
	began := time.Now()
	b.fill(sessions, retained, deep)
	o := get[inspect.Overview](b, "/status")
	same(t, "the load", []int64{o.Sessions, o.Retained, o.Queued}, []int{sessions + 1, retained, deep + sessions})
	t.Logf("%d sessions, %d retained messages and %d queued, loaded in %v", o.Sessions, o.Retained, o.Queued, time.Since(began).Round(time.Second))

	pages := []page{
		{"queues, oldest first", []string{"/queues?order=oldest"}},
		{"queues, deepest first", []string{"/queues"}},
		{"queues, last page", []string{fmt.Sprint("/queues?offset=", sessions-50)}},
		{"overview", []string{"/history"}},
		{"clients", []string{"/clients"}},
		{"clients, search", []string{"/clients?search=E-0099&state=offline"}},
		{"deep client", []string{"/client?client_id=deep", "/queue/messages?client_id=deep"}},
		{"deep queue, middle", []string{"/queue?client_id=deep", fmt.Sprint("/queue/messages?client_id=deep&from=", deep/2)}},
		{"deep queue, end", []string{"/queue?client_id=deep", fmt.Sprint("/queue/messages?client_id=deep&from=", deep-100)}},
		{"topics, top", []string{"/retained/tree"}},
		{"topics, wide level", []string{"/retained/tree?prefix=site/", "/retained?filter=site/0/0"}},
		{"topics, receivers", []string{"/receivers?topic=all"}},
		{"cluster", []string{"/cluster/safe-to-stop"}},
		{"bridges", []string{"/bridges"}},
		{"settings", []string{"/settings"}},
	}
	b.away("spare", "nothing")
	for _, p := range pages {
		opening, openingCPU := b.measure(p, true)
		polling, pollingCPU := b.measure(p, false)
		t.Logf("%-22s opens in %7v (broker CPU %7v), and is polled in %6v (%6v)", p.name, opening, openingCPU, polling, pollingCPU)
		if *strict && opening > pageTarget {
			t.Errorf("%s takes over %v", p.name, pageTarget)
		}
	}
	if *rounds > 0 {
		b.measureIdleCost(pages[0])
		b.measureCost(pages[0])
	}
}

// measure returns the medians of the time that a page takes, and of the broker's CPU time.
func (b broker) measure(p page, afresh bool) (took, cpu time.Duration) {
	var times, cpus []time.Duration
	for range 7 {
		if afresh { // a purge has the broker forget the pages that it has chosen
			b.do("DELETE /queue/messages?client_id=spare", nil)
		}
		before, began := b.cpu(), time.Now()
		rig.Must(b.t, b.load(p))
		times, cpus = append(times, time.Since(began)), append(cpus, b.cpu()-before)
	}
	return median(times).Round(100 * time.Microsecond), median(cpus).Round(100 * time.Microsecond)
}

// median also sorts.
func median[T cmp.Ordered](all []T) T {
	slices.Sort(all)
	return all[len(all)/2]
}

// poll keeps a page open, or not, for a spell. It returns a function that waits for its end.
func (b broker) poll(p page, open bool) (wait func()) {
	return rig.Background(b.t, func() error {
		ticker := time.NewTicker(pollEvery)
		defer ticker.Stop()
		for range spell / pollEvery {
			if open {
				if err := b.load(p); err != nil {
					return err
				}
			}
			<-ticker.C
		}
		return nil
	})
}

// measureIdleCost finds the share of a core that an open page takes, with no traffic to blur it.
func (b broker) measureIdleCost(p page) {
	var shares [2][]float64
	for i := range 6 {
		before, began := b.cpu(), time.Now()
		b.poll(p, i%2 == 1)()
		shares[i%2] = append(shares[i%2], 100*float64(b.cpu()-before)/float64(time.Since(began)))
	}
	b.t.Logf("an idle broker takes %.1f%% of a core, and %.1f%% with %q open", median(shares[0]), median(shares[1]), p.name)
}

// fill gives every session a message too, so that no queue can be passed over as empty.
func (b broker) fill(sessions, retained, deep int) {
	for i := range sessions {
		c := b.Connect(rig.Persistent(fmt.Sprintf("device-%06d", i))).Subscribe("all", 1)
		c.Leave()
	}
	b.publish(1, rig.Numbered("all", 1, 32))
	b.publish(retained, func(i int) *packet.Publish {
		return &packet.Publish{Topic: fmt.Appendf(nil, "site/%d/%d", i/2000, i%2000), QoS: 1, Retain: true, Payload: []byte("21.5")}
	})
	b.away("deep", "deep")
	b.publish(deep, rig.Numbered("deep", 1, 32))
}

// load makes a page's requests, one after another.
func (b broker) load(p page) error {
	for _, path := range append([]string{"/status"}, p.paths...) {
		if status, answer, err := b.try("GET "+path, nil); err != nil || status != http.StatusOK {
			return fmt.Errorf("%s answers %d %.200s: %w", path, status, answer, err)
		}
	}
	return nil
}

func (b broker) cpu() time.Duration {
	usage, err := process.Read(b.PID())
	rig.Must(b.t, err)
	return usage.CPU
}

// measureCost compares the broker's CPU time for each message, with a page open and without.
// That is what bounds its throughput, and it suffers less than a rate from a busy machine.
func (b broker) measureCost(p page) {
	publisher, subscriber := b.Connect(rig.Clean("load")), b.Connect(rig.Persistent("sink")).Subscribe("load", 1)
	message := rig.Numbered("load", 1, 64)
	run := func(open bool) (perMessage, cores float64) {
		defer b.poll(p, open)()
		const batch = 10_000
		began, before, sent := time.Now(), b.cpu(), 0
		for ; time.Since(began) < spell; sent += batch {
			wait := rig.Background(b.t, func() error { return subscriber.Receive(batch, message) })
			rig.Must(b.t, publisher.Publish(batch, message))
			wait()
		}
		used := b.cpu() - before
		return float64(used) / float64(sent), float64(used) / float64(time.Since(began))
	}
	var costs []float64
	for round := range *rounds {
		var ns, cores [2]float64
		for i := range 2 {
			open := (round + i) % 2 // neither always goes first
			ns[open], cores[open] = run(open == 1)
		}
		b.t.Logf("closed: %4.0f ns a message, on %.2f cores; open: %4.0f ns, on %.2f", ns[0], cores[0], ns[1], cores[1])
		costs = append(costs, 1-ns[0]/ns[1])
	}
	cost := median(costs)
	b.t.Logf("with %q open, throughput falls by %.1f%% (rounds: %.1f%% to %.1f%%)", p.name, 100*cost, 100*costs[0], 100*costs[len(costs)-1])
	if *strict && cost > costTarget {
		b.t.Errorf("that is over %.0f%%", 100*costTarget)
	}
}
