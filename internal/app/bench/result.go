package bench

import (
	"cmp"
	"fmt"
	"io"
	"math"
	"strconv"
	"strings"
	"time"
)

// Result is what a run measured. Parts that do not apply to it are nil.
type Result struct {
	Shape
	Protocol string `json:"protocol"`
	// ReceiveMaximum is the broker's, if it is less than the window.
	ReceiveMaximum int `json:"receive_maximum,omitempty"`

	// Delivery counts the messages that subscribers received in the measured time,
	// or while a backlog drained, their return included.
	Delivery *Measure `json:"delivery,omitempty"`
	// Fill counts the messages acknowledged while a backlog filled.
	Fill    *Measure `json:"fill,omitempty"`
	Idle    *Measure `json:"idle,omitempty"`
	Latency *Latency `json:"latency,omitempty"`
	// Lag is the part of an open loop's latency that passed before the write: this
	// program was busy, or the window was full.
	Lag    *Latency `json:"lag,omitempty"`
	Memory *Memory  `json:"memory,omitempty"`

	// Checked counts the good deliveries of the whole run, warm-up included.
	Checked uint64 `json:"checked"`
	Faults  Faults `json:"faults"`
	// Error says why the run failed, if it did.
	Error string `json:"error,omitempty"`
}

// Measure is the work done in a stretch of time. CPU time is user plus system,
// over all threads, and 0 where it is not known.
type Measure struct {
	Messages     uint64  `json:"messages"`
	Seconds      float64 `json:"seconds"`
	PerSecond    float64 `json:"per_second"`
	BrokerCPU    float64 `json:"broker_cpu_seconds,omitempty"`
	PerCPUSecond float64 `json:"per_cpu_second,omitempty"`
	LoadCPU      float64 `json:"load_cpu_seconds,omitempty"`
	// Written is the bytes that the broker wrote to disk, and nil where that is not known.
	Written *int64 `json:"broker_written_bytes,omitempty"`
}

// add extends m by the time between two samples, and returns it.
func (m *Measure) add(from, to sample, messages uint64) *Measure {
	m.Messages += messages
	m.Seconds += (to.at - from.at).Seconds()
	m.BrokerCPU += (to.broker.CPU - from.broker.CPU).Seconds()
	m.LoadCPU += (to.self.CPU - from.self.CPU).Seconds()
	if to.broker.Resident > 0 && !to.broker.Private {
		m.Written = cmp.Or(m.Written, new(int64))
		*m.Written += to.broker.Written - from.broker.Written
	}
	if m.Seconds > 0 {
		m.PerSecond = float64(m.Messages) / m.Seconds
	}
	if m.BrokerCPU > 0 {
		m.PerCPUSecond = float64(m.Messages) / m.BrokerCPU
	}
	return m
}

// WrittenEach returns the bytes written to disk for each message, or 0 if that is not known.
func (m *Measure) WrittenEach() float64 {
	if m.Written == nil || m.Messages == 0 {
		return 0
	}
	return float64(*m.Written) / float64(m.Messages)
}

// Latency is the time from a publisher's write, or in an open loop from when that was
// due, to a subscriber's read, in microseconds and to within 1%.
type Latency struct {
	P50  float64 `json:"p50_us"`
	P90  float64 `json:"p90_us"`
	P99  float64 `json:"p99_us"`
	P999 float64 `json:"p999_us"`
	Max  float64 `json:"max_us"`
}

func (h *histogram) summary() *Latency {
	at := func(q float64) float64 { return float64(h.quantile(q)) / float64(time.Microsecond) }
	return &Latency{P50: at(0.5), P90: at(0.9), P99: at(0.99), P999: at(0.999), Max: at(1)}
}

func (l *Latency) String() string {
	return fmt.Sprintf("p50 %s, p90 %s, p99 %s, p99.9 %s, max %s", Micros(l.P50), Micros(l.P90), Micros(l.P99), Micros(l.P999), Micros(l.Max))
}

// Memory is the broker's resident set, in bytes, at the end of the measured time
// or with a backlog full.
type Memory struct {
	Resident int64 `json:"resident_bytes"`
	// Growth is what each connection or message, as Per says, added to it. A broker
	// that reuses the memory of earlier work shows less than its true cost.
	Growth float64 `json:"growth_bytes,omitempty"`
	Per    string  `json:"growth_per,omitempty"`
}

// WriteText writes the result as a table for people.
func (r *Result) WriteText(w io.Writer) error {
	var b strings.Builder
	row := func(label, format string, args ...any) {
		fmt.Fprintf(&b, "%-12s%s\n", label, fmt.Sprintf(format, args...))
	}
	measure := func(label string, m *Measure) {
		if m == nil {
			return
		}
		if m == r.Idle {
			row(label, "%.2f s", m.Seconds)
		} else {
			row(label, "%s messages/s (%s in %.2f s)", Count(m.PerSecond), Count(float64(m.Messages)), m.Seconds)
		}
		if m.PerCPUSecond > 0 {
			row("", "%s messages per broker CPU-second", Count(m.PerCPUSecond))
		}
		if each := m.WrittenEach(); each >= 1 {
			row("", "%s written to disk for each", Bytes(each))
		}
		if r.Memory != nil {
			row("", "broker used %.0f%% of a core, this program %.0f%%", 100*m.BrokerCPU/m.Seconds, 100*m.LoadCPU/m.Seconds)
		}
	}

	row("scenario", "%s: %v, MQTT %s", r.Scenario, r.Shape, r.Protocol)
	if r.ReceiveMaximum > 0 {
		row("", "the broker's Receive Maximum allows only %d unacknowledged", r.ReceiveMaximum)
	}
	measure("filled", r.Fill)
	measure("delivered", r.Delivery)
	measure("idle", r.Idle)
	if r.Latency != nil {
		row("latency", "%v", r.Latency)
	}
	if r.Lag != nil {
		row("sent late", "%v", r.Lag)
	}
	if m := r.Memory; m != nil {
		row("memory", "%s resident", Bytes(float64(m.Resident)))
		if m.Per != "" {
			row("", "%s more for each %s", Bytes(m.Growth), m.Per)
		}
	}
	if f := r.Faults; r.Layout != Idle {
		row("checked", "%s: %d lost, %d duplicated, %d reordered, %d corrupted",
			plural(r.Checked, "message"), f.Lost, f.Duplicated, f.Reordered, f.Corrupted)
	}
	_, err := io.WriteString(w, b.String())
	return err
}

// Count rounds n, which is not negative, and groups its digits.
func Count(n float64) string {
	s := strconv.FormatFloat(n, 'f', 0, 64)
	for i := len(s) - 3; i > 0; i -= 3 {
		s = s[:i] + "," + s[i:]
	}
	return s
}

// Micros writes a number of microseconds in a unit that suits it.
func Micros(us float64) string {
	switch {
	case us < 1e3:
		return fmt.Sprintf("%.0f µs", us)
	case us < 1e6:
		return fmt.Sprintf("%.1f ms", us/1e3)
	}
	return fmt.Sprintf("%.2f s", us/1e6)
}

// Bytes writes a size in a unit that suits it.
func Bytes(n float64) string {
	switch size := math.Abs(n); {
	case size < 1<<10:
		return fmt.Sprintf("%.0f B", n)
	case size < 1<<20:
		return fmt.Sprintf("%.1f KiB", n/(1<<10))
	}
	return fmt.Sprintf("%.1f MiB", n/(1<<20))
}

func plural[N int | uint64](n N, noun string) string {
	if n == 1 {
		return "1 " + noun
	}
	return Count(float64(n)) + " " + noun + "s"
}
