package shard

import (
	"math/rand/v2"
	"slices"
	"sync"
	"testing"

	"github.com/holdfast-mqtt/holdfast/internal/base/clock"
	"github.com/holdfast-mqtt/holdfast/internal/storage/store"
)

// rareStep makes the records of a single broker that step leaves out, and more of those that go
// from one shard to another.
func (w *workload) rareStep(s *State) []byte {
	client, other := w.name("c%d", 4), w.name("c%d", 4)
	session, _ := s.Client(client)
	to, _ := s.Client(other)
	if session == nil || to == nil {
		own := Own{ClientID: client, User: User{Name: other, Named: true}}.Append(nil)
		return Open{Session: s.NewID(client), Durable: true, Window: 4, ClientID: client}.Append(own)
	}
	switch n := w.IntN(20); {
	case n == 0:
		return End{Session: session.id}.Append(nil)
	case n == 1:
		return Open{Session: s.NewID(client), Durable: true, Window: 4, ClientID: client}.Append(nil)
	case n == 2:
		return Note{ClientID: client, Event: Event{Kind: Connected, Remote: other}}.Append(nil)
	case n == 3:
		outage := clock.Outage{At: clock.Time(w.count), Length: clock.Time(w.IntN(100))}
		return Downtime{Downtime: clock.Downtime{Outages: []clock.Outage{outage}}}.Append(nil)
	case n == 4:
		r := Publish{Body: w.body(), Targets: []Target{{Queue: session.id, QoS: 1, Limit: store.Depth{Messages: 5, Bytes: 1000}}, {Queue: to.id, QoS: 1}}}
		r.Body.Payload = make([]byte, 200)
		return r.Append(nil)
	case n < 8:
		return Subscribe{Session: session.id, Options: 1, Replay: true, Filter: "t/#"}.Append(nil)
	case n < 12 && len(session.groups) > 0:
		return Take{Group: session.groups[0].id, Session: session.id, Count: 3}.Append(nil)
	}
	return Pass{From: session.id, Serial: session.next - 1, To: to.id, Offline: w.IntN(2) == 0}.Append(nil)
}

// planned is a part of a batch that is in the log, and yet to be applied.
type planned struct {
	lanes Lanes
	apply func() error
}

// plan logs some proposals as one batch.
func (n *node) plan(p *Planner, number uint64, proposals [][]byte) []planned {
	batch := batchOf(number, slices.Concat(proposals...))
	end, err := n.append(batch)
	must(n.t, err)
	parts := []planned{{lanes: p.Header(), apply: func() error {
		_, err := n.Begin(batch)
		return err
	}}}
	position := end - store.Position(len(batch)-BatchHeaderLen)
	for _, records := range proposals {
		position += store.Position(len(records))
		lanes, partEnd := p.Records(ReachOf(records)), position
		parts = append(parts, planned{lanes: lanes, apply: func() error { return n.NewApplier().Apply(records, lanes, partEnd) }})
	}
	return parts
}

// unhindered returns the places of the parts that share no lane with one before them.
func unhindered(parts []planned) (places []int) {
	var taken Lanes
	for i, p := range parts {
		if p.lanes&taken == 0 {
			places = append(places, i)
		}
		taken |= p.lanes
	}
	return places
}

// applyOutOfOrder applies either the newest part that may be, or all of those at once. It returns
// how many went before an older one.
func applyOutOfOrder(t *testing.T, parts []planned, atOnce bool) (overtook int) {
	for len(parts) > 0 {
		places := unhindered(parts)
		if !atOnce {
			places = places[len(places)-1:]
		}
		var appliers sync.WaitGroup
		for _, i := range slices.Backward(places) {
			apply := parts[i].apply
			appliers.Go(func() {
				if err := apply(); err != nil {
					t.Error(err)
				}
			})
			parts = slices.Delete(parts, i, i+1)
			overtook += min(i, 1)
		}
		appliers.Wait()
	}
	return overtook
}

func TestApplyingByLanesEqualsReplay(t *testing.T) {
	overtook, all := 0, 0
	for seed := range uint64(16) {
		w := workload{Rand: rand.New(rand.NewPCG(seed, 1)), burst: 1 + int(seed%3)*2}
		serial, parallel := newState(), newNode(t)
		planner := parallel.NewPlanner()
		same := func(what string) {
			if got, want := describe(parallel.State), describe(serial); got != want {
				t.Fatalf("seed %d, batch %d: %s gave\n%s\nwant\n%s", seed, serial.batch, what, got, want)
			}
		}
		for range 20 {
			var parts []planned
			for range 3 {
				number := serial.batch + 1
				var proposals [][]byte
				for range 12 {
					step := w.step
					if w.IntN(4) == 0 {
						step = w.rareStep
					}
					records := step(serial)
					serial.batch = number - 1
					must(t, serial.Apply(batchOf(number, records), 0))
					proposals = append(proposals, records)
				}
				parts = append(parts, parallel.plan(planner, number, proposals)...)
			}
			all += len(parts)
			overtook += applyOutOfOrder(t, parts, seed%4 == 0)
			same("applying by lanes")
			switch w.IntN(4) {
			case 0:
				parallel.checkpoint()
			case 1:
				parallel = parallel.restart()
				planner = parallel.NewPlanner()
				same("a restart")
			}
		}
		checkEmpties(t, parallel)
	}
	if overtook < all/4 {
		t.Errorf("only %d of %d parts were applied out of order", overtook, all)
	}
}

func TestOnlyDowntimeTakesEveryLane(t *testing.T) {
	w, s := workload{Rand: rand.New(rand.NewPCG(1, 2)), burst: 2}, newState()
	for i := range 4000 {
		step := w.step
		if i%2 == 0 {
			step = w.rareStep
		}
		records := step(s)
		mustApply(t, s, records)
		// One that is misread takes the record behind it along.
		reach := ReachOf(Clock{}.Append(slices.Clip(records)))
		if (reach.lanes == AllLanes) != (records[0] == typeDowntime) || reach.lanes&(1<<headerLane) == 0 {
			t.Fatalf("a record of type %d takes the lanes %b", records[0], reach.lanes)
		}
	}
}

func FuzzReachOf(f *testing.F) {
	w, s := workload{Rand: rand.New(rand.NewPCG(1, 3)), burst: 2}, newState()
	for range 40 {
		records := w.step(s)
		mustApply(f, s, records)
		f.Add(records)
	}
	f.Fuzz(func(t *testing.T, records []byte) {
		if lanes := s.NewPlanner().Records(ReachOf(records)); lanes&^AllLanes != 0 {
			t.Errorf("%x takes the lanes %b", records, lanes)
		}
	})
}
