package broker

import (
	"sync"
	"time"

	"github.com/holdfast-mqtt/holdfast/internal/mend"
)

// startMender runs the scrub of a store on disk, and in a cluster, the mending of what is damaged.
func (b *Broker) startMender(now mend.Clock) {
	wake := make(chan struct{}, 1)
	signal := func() {
		select {
		case wake <- struct{}{}:
		default:
		}
	}
	mender := b.core.StartMender(now, signal)
	if mender == nil {
		return
	}
	stop := make(chan struct{})
	var done sync.WaitGroup
	done.Go(func() {
		ticker := time.NewTicker(mend.StepEvery)
		defer ticker.Stop()
		for {
			select {
			case <-ticker.C:
			case <-wake:
			case <-stop:
				return
			}
			if mender.Step() {
				signal()
			}
		}
	})
	b.onStop(func() { close(stop); done.Wait() })
}
