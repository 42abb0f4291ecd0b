package broker

import (
	"errors"
	"time"

	"github.com/holdfast-mqtt/holdfast/internal/storage/store/redisstore"
)

// failure returns what has stopped the store, or nil.
func (s *storage) failure() error {
	if s.core.Local == nil {
		return nil
	}
	return s.core.Local.Err()
}

// available reports whether a write would be stored without waiting for an outage to end.
func (s *storage) available() bool {
	return s.failure() == nil && (s.redis == nil || s.redis.Trouble() == "")
}

// needsOperator reports whether a restart would make a failure worse. A displaced broker
// would take the keys back, so two would restart each other for ever. One whose data Redis
// has lost would go on from what is left, before anyone could put the rest back.
func needsOperator(failure error) bool {
	return errors.Is(failure, redisstore.ErrDisplaced) || errors.Is(failure, redisstore.ErrLost)
}

// restartOnFailure asks for a restart when the store stops, unless the cause is exempt.
func (s *storage) restartOnFailure(exempt func(error) bool) {
	local := s.core.Local
	if local == nil {
		return
	}
	s.life.run(func(stop <-chan struct{}) {
		select {
		case <-local.Failed():
			if !exempt(local.Err()) {
				s.askForRestart()
			}
		case <-stop:
		}
	})
}

// limitPatience has Redis fail once it has been away so long.
func (s *storage) limitPatience(patience time.Duration) {
	if s.redis != nil {
		s.redis.LimitPatience(patience)
	}
}

// stopWaitingForRoom fails the writes that wait on a full disk.
func (s *storage) stopWaitingForRoom() {
	if s.volume != nil {
		s.volume.Stop()
	}
}
