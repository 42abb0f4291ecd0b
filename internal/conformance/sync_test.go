package conformance

import (
	"maps"
	"slices"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"github.com/cockroachdb/pebble/v2/vfs/errorfs"

	"github.com/holdfast-mqtt/holdfast/internal/base/packet"
)

// slowDisk is a disk whose syncs of the log a script can hold up.
type slowDisk struct{ held atomic.Pointer[chan struct{}] }

func (d *slowDisk) MaybeError(op errorfs.Op) error {
	if held := d.held.Load(); held != nil && slices.Contains(syncs, op.Kind) && strings.HasPrefix(op.Path, "/data/log/") {
		<-*held
	}
	return nil
}

func (d *slowDisk) String() string { return "a slow disk" }

func withSlowDisk(w *world) { w.diskFaults = new(slowDisk) }

func holdSyncs(w *world) (release func()) {
	d, held := w.diskFaults.(*slowDisk), make(chan struct{})
	d.held.Store(&held)
	return func() {
		if d.held.Swap(nil) != nil {
			close(held)
		}
	}
}

// indirectPromises are those of QoS 2 that follow from a record of something else.
var indirectPromises = map[string]promise{
	"PUBREC of a retained message": published(message("a", "x", 2).retained(), "b"),
	"PUBLISH at QoS 2 that a PUBACK makes room for": func(w *world) (*client, func(), func()) {
		c := w.subscriber("c", "a", 2, persistent, receiveMaximum(1))
		plug, m := message("a", "plug", 1), message("a", "x", 2)
		w.connect("pub").publish(plug, m)
		got := c.receive(plug)
		return c, func() { c.complete(got) }, func() { c.receive(m) }
	},
}

func TestDurableSyncsBeforeAllButPUBACK(t *testing.T) {
	all := maps.Clone(promises)
	maps.Copy(all, indirectPromises)
	for name, promise := range all {
		t.Run(name, func(t *testing.T) {
			mqtt5.only("durable").runPrepared(t, withSlowDisk, func(w *world) {
				bystander := w.subscriber("bystander", "other", 1, persistent)
				c, prompt, receive := promise(w)
				c.quiet()
				release := holdSyncs(w)
				defer release()
				prompt()
				if !strings.HasPrefix(name, "PUBACK") {
					c.quiet()
					m := message("other", "x", 1)
					w.connect("hasty").publish(m)
					bystander.take(m)
					cleanTrafficFlows(w)
					release()
				}
				receive()
			})
		})
	}
}

func TestDurablePromisesNoQoS2WithoutItsSync(t *testing.T) {
	for _, name := range []string{"PUBREC", "PUBREL", "PUBCOMP", "PUBLISH at QoS 2"} {
		t.Run(name, func(t *testing.T) {
			prepare, fail := failingDisk(syncs...)
			mqtt5.only("durable").runPrepared(t, prepare, func(w *world) {
				c, prompt, _ := promises[name](w)
				c.quiet()
				fail()
				prompt()
				c.disconnected(packet.UnspecifiedError)
				equal(w, "deliveries", len(c.deliveries), 0)
				equal(w, "Ready", w.broker.Ready(), false)
			})
		})
	}
}

func TestDurableSyncsQoS1WithinASecond(t *testing.T) {
	cut := suite{versions: mqtt5.versions, setups: []setup{{name: "durable-power-cut", settings: durable, stop: powerCut}}}
	cut.run(t, func(w *world) {
		w.subscriber("sub", "a", 1, persistent).leave()
		m := message("a", "x", 1)
		w.connect("pub").publish(m)
		w.sleep(time.Second)
		w.restart()
		w.resume("sub").take(m)
	})
}
