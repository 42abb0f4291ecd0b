package sim

import (
	"testing"
	"time"

	"github.com/holdfast-mqtt/holdfast/internal/base/inspect"
)

// A queue with no room drops wills, and under some policies any message. So the room must not
// vanish even for the moment in which a node whose disk has filled still leads shards.
func TestOneFullDiskFillsNoQueue(t *testing.T) {
	runScripts(t, map[string]func(*world){
		"while it hands over": func(w *world) {
			d := newWard(w, pick(w, three, setup{nodes: 5, replicas: 2}))
			w.run(w.lease)
			d.patient.resize(1)
			for end := w.now + w.lease; w.now < end; w.run(time.Millisecond) {
				for _, m := range w.machines {
					free, reserve := m.node.Room()
					expect(free > reserve, "queues on %s have %d bytes of room", m, free)
				}
			}
			d.awaitFault(inspect.FaultNoRoom)
			d.expectPace(1)
			d.patient.resize(0)
			w.awaitCalm()
		},
	})
}
