package session

// BacklogAge is how long the oldest queued message has waited, in seconds, among the
// subscribers that are connected and among those that are not.
type BacklogAge struct{ Connected, Offline float64 }

// BacklogAge looks at the front of every queue, so it is not part of [Hub.Stats].
func (h *Hub) BacklogAge() (oldest BacklogAge) {
	now := h.Clock.Now()
	for s := range h.subscribers {
		switch first, ok := s.oldest(); {
		case !ok:
		case s.online():
			oldest.Connected = max(oldest.Connected, h.keeper.age(now, first.At))
		default:
			oldest.Offline = max(oldest.Offline, h.keeper.age(now, first.At))
		}
	}
	return oldest
}
