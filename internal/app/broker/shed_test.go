package broker

import (
	"testing"
	"time"
)

func TestShedPace(t *testing.T) {
	for _, c := range []struct {
		clients int
		within  time.Duration
		want    map[time.Duration]int // how many have gone, by when
	}{
		{clients: 1, within: 10 * time.Second, want: map[time.Duration]int{0: 1}},
		{clients: 5, within: 10 * time.Second, want: map[time.Duration]int{0: 1, 110 * time.Millisecond: 3, 200 * time.Millisecond: 5}},
		{clients: 1001, within: 10 * time.Second, want: map[time.Duration]int{0: 1, 5 * time.Second: 501, 10 * time.Second: 1001}},
		{clients: 1001, within: 0, want: map[time.Duration]int{0: 1001}},
	} {
		var began time.Time
		pace, gone := newShedPace(c.clients, c.within, began), 0
		for elapsed := time.Duration(0); elapsed <= 10*time.Second; elapsed += 10 * time.Millisecond {
			gone += pace.take(c.clients-gone, began.Add(elapsed))
			if want, ok := c.want[elapsed]; ok && gone != want {
				t.Errorf("%d clients within %v: %d have gone after %v, want %d", c.clients, c.within, gone, elapsed, want)
			}
		}
	}
}
