package writer

import (
	"math"
	"testing"

	"github.com/holdfast-mqtt/holdfast/internal/base/clock"
	"github.com/holdfast-mqtt/holdfast/internal/base/packet"
	"github.com/holdfast-mqtt/holdfast/internal/mqtt/quota"
)

func newWriter(version packet.Version, window int) *Writer {
	w := &Writer{Client: Client{Limits: Limits{Version: version, Window: window}}}
	w.Init(&Shared{Connections: quota.NewConnections(1 << 30)}, nil, nil)
	return w
}

// fly puts an unstored delivery in flight, and returns its packet id.
func (w *Writer) fly(qos byte, marks Marks) uint16 {
	id := w.flights.freeID()
	w.flights.lastID = id
	w.flights.add(Flight{ID: id, Expects: Receipt(qos), Marks: marks})
	return id
}

func (w *Writer) admits(qos byte) bool {
	l := w.Lock()
	defer l.Unlock()
	return l.Admits(qos)
}

func TestPacketIDsStepRoundThoseThatAreNeverAnswered(t *testing.T) {
	w := newWriter(packet.V5, 10)
	first, second := w.fly(1, 0), w.fly(1, 0)
	for range 2 * math.MaxUint16 {
		id := w.fly(1, 0)
		if id == 0 || id%2 != 0 || id == first || id == second {
			t.Fatalf("packet id %d is given out, with %d and %d in flight", id, first, second)
		}
		w.Acknowledge(packet.PUBACK, id, true)
	}
}

func TestALateAnswerFindsNoDeliveryOfTheNextConnection(t *testing.T) {
	const began, window = 1 << 40, 20
	first := newWriter(packet.V5, window)
	first.ScatterIDs(began)
	late := first.fly(1, 0)
	for later := range clock.Time(300) {
		next := newWriter(packet.V5, window)
		next.ScatterIDs(began + 1 + later)
		next.fly(1, 0)
		if _, ok := next.Acknowledge(packet.PUBACK, late, true); ok {
			t.Fatalf("a connection that began %d ms later uses the id %d again", 1+later, late)
		}
	}
}

func TestQoS2HoldsItsPlaceInTheWindowUntilPUBCOMP(t *testing.T) {
	w := newWriter(packet.V5, 1)
	id := w.fly(2, 0)
	if was, _ := w.Acknowledge(packet.PUBACK, id, true); was.Expects != packet.PUBREC || w.admits(1) {
		t.Error("the wrong reply ends it")
	}
	if w.Acknowledge(packet.PUBREC, id, false); w.admits(1) || !w.admits(0) {
		t.Errorf("after PUBREC it admits QoS 1: %v, and QoS 0: %v", w.admits(1), w.admits(0))
	}
	if w.Acknowledge(packet.PUBCOMP, id, true); !w.admits(1) {
		t.Error("it is full after PUBCOMP")
	}
	if _, known := w.Acknowledge(packet.PUBCOMP, id, true); known {
		t.Error("it can be answered twice")
	}
}

func TestOnlyMQTT3IsLimitedInOpenQoS2(t *testing.T) {
	for version, want := range map[packet.Version]bool{packet.V311: false, packet.V5: true} {
		w := newWriter(version, 1000)
		for range OldQoS2Window {
			w.fly(2, 0)
		}
		if got := w.admits(1); got != want {
			t.Errorf("%v admits another: %v", version, got)
		}
	}
}

func TestNothingStoredFollowsADeliveryThatIsAlone(t *testing.T) {
	w := newWriter(packet.V5, 10)
	id := w.fly(2, Alone)
	if w.admits(1) {
		t.Error("another may go beside it")
	}
	if w.Acknowledge(packet.PUBREC, id, false); !w.admits(1) {
		t.Error("none may go once it is accepted")
	}
}
