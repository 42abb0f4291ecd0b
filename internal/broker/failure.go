package broker

import (
	"errors"
	"sync"

	"github.com/holdfast-mqtt/holdfast/internal/cluster"
	"github.com/holdfast-mqtt/holdfast/internal/store/redisstore"
)

// NeedsRestart is closed once storage has failed in a way that opening it again may mend.
// The broker's owner should then close it, and start another. A node whose store cannot be
// trusted asks for that only once its cluster can spare the store.
func (b *Broker) NeedsRestart() <-chan struct{} { return b.needsRestart }

// awaitsRefill reports whether the store has stopped for a cause that the node deals with.
func (b *Broker) awaitsRefill() bool { return b.member != nil && cluster.Untrusted(b.local.Err()) }

// storageFailure returns what else has stopped the store, or nil.
func (b *Broker) storageFailure() error {
	if b.local == nil || b.awaitsRefill() {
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
	b.needsRestart = make(chan struct{})
	b.askForRestart = sync.OnceFunc(func() { close(b.needsRestart) })
	if b.local == nil {
		return
	}
	stop := make(chan struct{})
	var done sync.WaitGroup
	done.Go(func() {
		select {
		case <-b.local.Failed():
			if !needsOperator(b.local.Err()) && !b.awaitsRefill() {
				b.askForRestart()
			}
		case <-stop:
		}
	})
	b.onStop(func() { close(stop); done.Wait() })
}
