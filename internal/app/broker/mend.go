package broker

import (
	"github.com/holdfast-mqtt/holdfast/internal/app/assembly"
	"github.com/holdfast-mqtt/holdfast/internal/storage/mend"
)

// startMender runs the scrub of a store on disk, and in a cluster, the mending of what is damaged.
func startMender(life *lifecycle, core *assembly.Core, now mend.Clock) {
	wake := newSignal()
	mender := core.StartMender(now, wake.raise)
	if mender == nil {
		return
	}
	life.loop(mend.StepEvery, wake, func() {
		if mender.Step() {
			wake.raise()
		}
	})
}
