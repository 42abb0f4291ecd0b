package broker

import (
	"errors"
	"sync"

	"github.com/holdfast-mqtt/holdfast/internal/store/redisstore"
)

// NeedsRestart is closed once storage has failed in a way that opening it again may mend.
// The broker's owner should then close it, and start another.
func (b *Broker) NeedsRestart() <-chan struct{} { return b.needsRestart }

// storageFailure returns what has stopped the store, or nil.
func (b *Broker) storageFailure() error {
	if b.local == nil {
		return nil
	}
	return b.local.Err()
}

// needsOperator reports whether a restart would make a failure worse. A displaced broker
// would take the keys back, so two would restart each other for ever. One whose data Redis
// has lost would go on from what is left, before anyone could put the rest back.
func needsOperator(failure error) bool {
	return errors.Is(failure, redisstore.ErrDisplaced) || errors.Is(failure, redisstore.ErrLost)
}

// watchStorage asks for a restart when the store stops.
func (b *Broker) watchStorage() {
	if b.local == nil {
		return
	}
	b.needsRestart = make(chan struct{})
	stop := make(chan struct{})
	var done sync.WaitGroup
	done.Go(func() {
		select {
		case <-b.local.Failed():
			if !needsOperator(b.local.Err()) {
				close(b.needsRestart)
			}
		case <-stop:
		}
	})
	b.onStop(func() { close(stop); done.Wait() })
}
