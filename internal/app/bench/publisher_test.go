package bench

import "testing"

func TestUnpacedPublisherWaitsOnlyForAcknowledgements(t *testing.T) {
	for unpaced, want := range map[bool]uint64{false: 0, true: 4} {
		r := &run{cfg: &Config{Shape: Shape{QoS: 1, InFlight: 4, Unpaced: unpaced}}}
		p := r.addPublisher()
		p.limit, p.quota, p.sent, p.acked = unlimited, 4, 4, 4 // and none is received
		if from, to := p.reserve(); to-from != want {
			t.Errorf("unpaced %v: it may send %d, want %d", unpaced, to-from, want)
		}
	}
}
