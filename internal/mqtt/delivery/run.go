package delivery

import (
	"slices"

	"github.com/holdfast-mqtt/holdfast/internal/base/packet"
	"github.com/holdfast-mqtt/holdfast/internal/mqtt/router"
	"github.com/holdfast-mqtt/holdfast/internal/mqtt/writer"
	"github.com/holdfast-mqtt/holdfast/internal/storage/store"
)

// Run is some QoS 0 packets that differ from the one before them only in their
// payloads. All that was checked and matched for that one holds for them, and most
// subscribers are sent exactly the bytes that came, so they are copied as one.
type Run struct {
	Packets []byte
	Count   int
	V5      bool
	Topic   []byte
	Lead    int // the bytes of each packet between its header and its payload
}

// TakesRuns reports false if even QoS 0 needs a record to reach one of the matches.
func (f *Fanout) TakesRuns() bool {
	return !slices.ContainsFunc(f.Matches.Routes, func(r router.Route[*Subscriber]) bool {
		return r.Subscriber.Far != nil || r.Subscriber.Stored && r.Subscriber.Policy.KeepQoS0
	})
}

// SpreadRun sends a run to the matches.
func (f *Fanout) SpreadRun(run *Run) {
	f.unfit = f.unfit[:0]
	for i := range f.Matches.Routes {
		route := &f.Matches.Routes[i]
		s := route.Subscriber
		w := s.writer.Load()
		if w == nil || s.limited || len(route.SubIDs) > 0 || !w.OfferRun(f.turn, run.Packets, run.Count, run.V5) {
			f.unfit = append(f.unfit, route)
		}
	}
	if len(f.unfit) == 0 {
		return
	}
	for rest := run.Packets; len(rest) > 0; {
		h, _ := packet.ParseHeader(rest)
		f.out.Body = store.Body{Topic: run.Topic, Payload: rest[h.Len+run.Lead : h.Size], At: f.turn.Now}
		for _, route := range f.unfit {
			route.Subscriber.Hand(f.turn, &f.out, writer.Terms{SubIDs: route.SubIDs})
		}
		f.out.Release(f.router.Memory)
		rest = rest[h.Size:]
	}
}
