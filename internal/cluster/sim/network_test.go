package sim

import (
	"bytes"
	"slices"
	"time"

	"github.com/holdfast-mqtt/holdfast/internal/cluster"
	"github.com/holdfast-mqtt/holdfast/internal/cluster/transport"
)

// network carries the frames between nodes.
type network struct {
	cuts                [maxMachines][maxMachines]int // from, to: how many partitions lie between
	bandwidth           [maxMachines][maxMachines]int // of each connection, in bytes a second, or zero for any
	latency, jitter     time.Duration
	loss, repeats, late float64 // the share of frames
	// drop, unless nil, picks more frames to lose.
	drop func(from, to *machine, frame []byte) bool

	traffic int // bytes sent
}

func calm() network { return network{latency: 200 * time.Microsecond, jitter: 100 * time.Microsecond} }

func (w *world) send(from *machine, address string, frame []byte) {
	to := w.named(address)
	frame = w.loseMetadata(frame)
	w.record(frame)
	w.traffic += len(frame)
	if address != to.address || w.cuts[from.number][to.number] > 0 || w.rand.Float64() < w.loss || w.drop != nil && w.drop(from, to, frame) {
		return
	}
	if w.rand.Float64() < w.repeats {
		w.carry(from, to, bytes.Clone(frame))
	}
	w.carry(from, to, frame)
}

// loseMetadata takes out of a frame the metadata that is to be lost.
func (w *world) loseMetadata(encoded []byte) []byte {
	if !w.noBroadcast && !w.noAntiEntropy {
		return encoded
	}
	frame, err := transport.Parse(encoded, nil)
	if err != nil {
		panic(violated(broken, "a node has sent a frame that cannot be read"))
	}
	frame.Items = slices.DeleteFunc(frame.Items, func(item transport.Item) bool {
		return item.Kind == transport.KindFacts && w.noBroadcast || item.Kind == transport.KindFactsPull && w.noAntiEntropy
	})
	return frame.Encode()
}

// keepNoEntries has every replica that falls behind need a snapshot, until it is undone.
func (w *world) keepNoEntries() { w.limits.KeptEntries = 0 }

func (w *world) keepEntries() { w.limits.KeptEntries = cluster.DefaultLimits().KeptEntries }

func (w *world) carry(from, to *machine, frame []byte) {
	delay := w.latency + w.upTo(w.jitter)
	if w.rand.Float64() < w.late {
		delay += w.upTo(2 * w.lease)
	}
	w.after(delay, func() {
		if to.process != nil {
			to.node.Receive(from.address, frame)
		}
	})
}

// cut loses what some machines send to others, until it is mended.
func (w *world) cut(from, to []*machine) (mend func()) {
	change := func(verb string, by int) {
		w.trace("network", "%s %v -> %v", verb, from, to)
		for _, a := range from {
			for _, b := range to {
				w.cuts[a.number][b.number] = max(w.cuts[a.number][b.number]+by, 0)
			}
		}
	}
	change("cut", +1)
	return func() { change("mended", -1) }
}

// partition cuts both ways.
func (w *world) partition(a, b []*machine) (mend func()) {
	there, back := w.cut(a, b), w.cut(b, a)
	return func() { there(); back() }
}

func (w *world) isolate(m *machine) (mend func()) { return w.partition([]*machine{m}, w.except(m)) }
