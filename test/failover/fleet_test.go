//go:build linux

package failover

import (
	"fmt"
	"math/rand/v2"
	"sync"
	"testing"
	"time"

	"github.com/holdfast-mqtt/holdfast/test/rig"
)

const (
	// publishEvery is the pause between the turns of two devices.
	publishEvery = 4 * time.Millisecond
	// reconnectAfter is how long a client waits before it dials again.
	reconnectAfter = 200 * time.Millisecond
	keepAlive      = 60   // seconds
	sessionExpiry  = 3600 // likewise

	willTopic = "wills"
)

// device is a client with a persistent session and a will. It has a topic of its own, and may
// be in a group too. Its library connects again by itself, and tells the ledger all it sees.
type device struct {
	ID      string   `json:"id"`
	Version int      `json:"version"` // the protocol level: 4 or 5
	QoS     byte     `json:"qos"`
	Filters []string `json:"filters"`

	// publish does not wait. It is set by the library.
	publish func(m message)
}

func (d *device) inbox() string { return "to/" + d.ID }

func jobsTopic(qos byte) string { return fmt.Sprint("jobs/", qos) }

// startFleet connects the devices, and has them publish until the test ends. Every eight
// cover each library, version and QoS, and a third of those eights are in groups.
func startFleet(t *testing.T, l *ledger, address string, size int) {
	if size < 16 {
		t.Fatal("it takes 16 clients to have one of each kind")
	}
	var all, inNode []*device
	for i := range size {
		library := []string{"paho", "mqttjs"}[i/2%2]
		d := &device{Version: 5 - i%2, QoS: byte(2 - i/4%2)}
		d.ID = fmt.Sprintf("%s-v%d-q%d-%d", library, d.Version, d.QoS, i)
		d.Filters = []string{d.inbox()}
		if i/8%3 == 1 {
			d.Filters = append(d.Filters, "$share/workers/"+jobsTopic(d.QoS))
		}
		if i == 0 { // it takes QoS 2, so a will that comes twice was published twice
			d.Filters = append(d.Filters, willTopic)
		}
		all = append(all, d)
		l.enrol(d)
		switch {
		case library == "mqttjs":
			inNode = append(inNode, d)
		case d.Version == 5:
			startPaho5(t, l, address, d)
		default:
			startPaho3(t, l, address, d)
		}
	}
	startMQTTJS(t, l, address, inNode)
	rig.Await(t, "every client to subscribe", l.allSubscribed)

	var publishing sync.WaitGroup
	t.Cleanup(publishing.Wait)
	publishing.Go(func() { keepPublishing(t, l, all) })
}

// keepPublishing has each device in turn send a message to another, and at times to a group.
func keepPublishing(t *testing.T, l *ledger, all []*device) {
	tick := time.NewTicker(publishEvery)
	defer tick.Stop()
	for turn := 0; ; turn++ {
		select {
		case <-tick.C:
		case <-t.Context().Done():
			return
		}
		// Each round shifts who sends to whom, and every device is sent to in each.
		from, to := all[turn%len(all)], all[(turn+turn/len(all))%len(all)]
		topics := []string{to.inbox()}
		if rand.IntN(4) == 0 {
			topics = append(topics, jobsTopic(to.QoS))
		}
		for _, topic := range topics {
			if m, online := l.create(from, topic, to.QoS); online {
				from.publish(m)
			}
		}
	}
}
