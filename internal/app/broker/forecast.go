package broker

import (
	"cmp"
	"fmt"
	"log/slog"
	"strconv"
	"strings"
	"sync"
	"time"

	"github.com/holdfast-mqtt/holdfast/internal/base/inspect"
	"github.com/holdfast-mqtt/holdfast/internal/base/throttle"
	"github.com/holdfast-mqtt/holdfast/internal/mqtt/hub"
	"github.com/holdfast-mqtt/holdfast/internal/storage/store"
)

const (
	forecastEvery = time.Second
	// trendSamples is how many of those a rate of filling is taken over.
	trendSamples = 60
	// horizon is the furthest ahead that so short a trend is worth reporting.
	horizon = 30 * 24 * time.Hour

	// The operator is warned of a place that is this far to full, or has reached
	// earlyShare and will be full within soon.
	warnShare  = 0.7
	earlyShare = 0.1
	soon       = 10 * time.Minute

	namedQueues = 5
)

// A warning is repeated at this pace, and only then withdrawn.
var warningPace = throttle.Pace{Period: time.Minute}

// place is somewhere that queues are kept, and how fast it has been filling.
type place struct {
	name, remedy string
	// measure returns what it holds, and the most that it can, and that one queue
	// with a backlog can make it hold.
	measure func() (used, capacity, fullAt int64)

	history []int64 // of used, the latest last
	level   int     // of the last warning: 0 none, 1 filling, 2 full
	line    throttle.Line
}

// forecast watches the places fill, and warns before they are full.
type forecast struct {
	hub   *hub.Hub
	log   *slog.Logger
	began time.Time

	mu                    sync.Mutex
	memory, store, buffer *place // the last two may be nil
}

// shareOf returns how much of a room one queue may take.
func shareOf(room int64) int64 { return room / (store.ShareOfFree + 1) * store.ShareOfFree }

func startForecast(base *base, storage *storage) *forecast {
	mem, local := storage.core.Memory, storage.core.Local
	o := &forecast{hub: storage.core.Hub, log: base.log, began: time.Now(), memory: &place{
		name: "queue memory", remedy: "raise queues.memory_limit, or set disk_buffer.max_size",
		measure: func() (int64, int64, int64) { return mem.Used(), mem.Limit, shareOf(mem.Limit / 16 * 15) },
	}}
	if buffer := mem.Buffer; buffer != nil {
		o.memory.remedy = "" // the buffer takes over
		o.buffer = &place{
			name: "the disk buffer", remedy: "raise disk_buffer.max_size",
			measure: func() (int64, int64, int64) { return buffer.Used(), buffer.Capacity(), shareOf(buffer.Capacity()) },
		}
	}
	if local != nil {
		o.store = &place{
			name: "the store", remedy: "free disk space, or change persistence.max_size or persistence.min_free",
			measure: func() (int64, int64, int64) {
				used, capacity := local.Usage()
				_, reserve := local.Room()
				return used, capacity, shareOf(capacity - reserve)
			},
		}
	}
	if storage.redis != nil {
		o.store.remedy = remedyRedisFull
	}
	base.life.repeat(forecastEvery, o.lookAhead)
	return o
}

func (o *forecast) places(yield func(*place) bool) {
	for _, p := range []*place{o.store, o.buffer, o.memory} {
		if p != nil && !yield(p) {
			return
		}
	}
}

// room returns the state of a place, and how much it deserves a warning.
func (p *place) room() (r inspect.Room, level int) {
	used, capacity, fullAt := p.measure()
	// A queue stops a little short of its share, as the next message must fit.
	r = inspect.Room{Used: used, Capacity: capacity, Full: used >= fullAt-fullAt/32}
	if n := int64(len(p.history)); n > 0 && !r.Full && used > p.history[0] {
		rate := float64(used-p.history[0]) / (float64(n) * forecastEvery.Seconds())
		if left := float64(fullAt-used) / rate; left < horizon.Seconds() {
			r.SecondsLeft = new(int64(left))
		}
	}
	switch share := float64(used) / float64(max(fullAt, 1)); {
	case p.remedy == "":
	case r.Full:
		level = 2
	case share >= warnShare, share >= earlyShare && r.SecondsLeft != nil && float64(*r.SecondsLeft) < soon.Seconds():
		level = 1
	}
	return r, level
}

func describeQueues(queues []inspect.Queue) string {
	var names []string
	for _, q := range queues {
		held := fmt.Sprintf("%d messages", q.Messages)
		if q.DeadLetters > 0 {
			held += fmt.Sprintf(", %d dead letters", q.DeadLetters)
		}
		names = append(names, fmt.Sprintf("%s (%s, %d bytes)", strconv.Quote(q.ClientID), held, q.Bytes+q.DeadLetterBytes))
	}
	return cmp.Or(strings.Join(names, ", "), "none")
}

func timeLeft(r inspect.Room) string {
	if r.SecondsLeft == nil {
		return "not filling now"
	}
	return (time.Duration(*r.SecondsLeft) * time.Second).String()
}

func (p *place) warning(r inspect.Room, largest []inspect.Queue) string {
	state := "is full, so queues with a backlog cannot grow"
	if !r.Full {
		state = fmt.Sprintf("is %d%% used (time left: %s)", 100*r.Used/max(r.Capacity, 1), timeLeft(r))
	}
	return fmt.Sprintf("%s %s; the largest queues are %s; drain or purge them, or %s", p.name, state, describeQueues(largest), p.remedy)
}

// addTo puts each place, and its warning, in an overview that has the largest queues.
func (o *forecast) addTo(overview *inspect.Overview) {
	o.mu.Lock()
	defer o.mu.Unlock()
	for p := range o.places {
		r, level := p.room()
		if level > 0 {
			overview.Warnings = append(overview.Warnings, p.warning(r, overview.Largest))
		}
		switch p {
		case o.store:
			overview.Store = &r
		case o.buffer:
			overview.Buffer = &r
		default:
			overview.Memory = r
		}
	}
}

// lookAhead samples each place, and logs what has changed for the worse or better.
func (o *forecast) lookAhead() {
	o.mu.Lock()
	defer o.mu.Unlock()
	for p := range o.places {
		r, level := p.room()
		p.history = append(p.history, r.Used)
		if len(p.history) > trendSamples {
			p.history = p.history[1:]
		}
		if level > p.level {
			p.line = throttle.Line{} // a change for the worse is logged at once
		}
		switch {
		case max(level, p.level) == 0 || !p.line.Due(warningPace, time.Since(o.began), ""):
		case level == 0:
			o.log.Info("queues have room again", "place", p.name, "used_bytes", r.Used, "capacity_bytes", r.Capacity)
			p.level = 0
		default:
			message, left := "room for queues is running out", timeLeft(r)
			if r.Full {
				message, left = "room for queues has run out", "none"
			}
			o.log.Warn(message, "place", p.name, "used_bytes", r.Used, "capacity_bytes", r.Capacity, "time_left", left,
				"largest_queues", describeQueues(o.hub.Ops.LargestQueues(namedQueues)), "remedy", "drain or purge them, or "+p.remedy)
			p.level = level
		}
	}
}
