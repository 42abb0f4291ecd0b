package operate

import (
	"bytes"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"testing"

	"github.com/holdfast-mqtt/holdfast/internal/base/packet"
	"github.com/holdfast-mqtt/holdfast/test/rig"
)

// killed returns a dead broker with 100 readings in its log, the path of its one
// segment, and what that holds.
func killed(t *testing.T, settings ...string) (b *rig.Broker, segment string, data []byte) {
	t.Helper()
	b = rig.Serve(t, settings...)
	backlog(t, b, 100)
	b.Kill()
	segments, err := filepath.Glob(filepath.Join(b.DataDir, "log", "*.log"))
	if err != nil || len(segments) != 1 {
		t.Fatalf("want one segment, found %q, %v", segments, err)
	}
	data, err = os.ReadFile(segments[0])
	rig.Must(t, err)
	return b, segments[0], data
}

func offsetOf(t *testing.T, data []byte, number int) int {
	t.Helper()
	at := bytes.Index(data, reading(number).Payload)
	if at < 0 {
		t.Fatalf("reading %d is not in the log", number)
	}
	return at
}

func TestTornTail(t *testing.T) {
	zeros := make([]byte, 64<<10)
	for name, c := range map[string]struct {
		tear func(data []byte, last int) []byte
		kept int
	}{
		"half a record":           {func(data []byte, last int) []byte { return data[:last+100] }, 99},
		"zeros":                   {func(data []byte, _ int) []byte { return slices.Concat(data, zeros) }, 100},
		"half a record and zeros": {func(data []byte, last int) []byte { return slices.Concat(data[:last+2], zeros) }, 99},
	} {
		t.Run(name, func(t *testing.T) {
			b, segment, data := killed(t, "persistence.mode=durable") // or all would be synced
			rig.Must(t, os.WriteFile(segment, c.tear(data, offsetOf(t, data, 99)), 0o600))
			b.Start()
			if log := b.Output(); !strings.Contains(log, "torn end") || !strings.Contains(log, segment) {
				t.Error("no warning names the file that was cut")
			}
			// What is written after the tear must be found too.
			rig.Must(t, b.Connect(rig.Clean("writer")).Publish(1, func(int) *packet.Publish { return reading(c.kept) }))
			b.Crash()
			expectBacklog(t, b, c.kept+1)
		})
	}
}

func TestFlippedByte(t *testing.T) {
	b, segment, data := killed(t)
	flipped := offsetOf(t, data, 50) + 100
	data[flipped] ^= 1
	rig.Must(t, os.WriteFile(segment, data, 0o600))

	b.Spawn()
	status, line := b.Wait(), b.Output()
	said := regexp.MustCompile(`"(.+?)" is damaged at offset (\d+): .*holdfast data repair`).FindStringSubmatch(line)
	if status != 1 || strings.Count(line, "\n") != 1 || said == nil || said[1] != segment {
		t.Fatalf("exit status %d, want 1 and a line with the file, the offset and the remedy", status)
	}
	offset, err := strconv.Atoi(said[2])
	if err != nil || offset < offsetOf(t, data, 49) || offset > flipped {
		t.Errorf("byte %d was flipped, and the error points at %s", flipped, said[2])
	}
	if after, err := os.ReadFile(segment); err != nil || !bytes.Equal(after, data) {
		t.Errorf("the damaged file was changed (%v)", err)
	}

	// The remedy works as written, and loses only the damaged reading.
	b.Offline("data", "repair", "--yes")
	b.Start()
	expectMetric(t, b, 99, "holdfast_queued_messages")
}

// A limit on the size of files makes a real write fail. The process must end, for its
// supervisor to start another.
func TestFailedWrite(t *testing.T) {
	b := rig.New(t)
	b.Ulimit = "-f 1024"
	b.Start()
	backlog(t, b, 0)
	pub, acked := b.Connect(rig.Clean("filler")), 0
	for ; pub.Publish(1, func(int) *packet.Publish { return reading(acked) }) == nil; acked++ {
		if acked > 10_000 {
			t.Fatal("more was acknowledged than the log can hold")
		}
	}
	if status := b.Wait(); status != 1 || !strings.Contains(b.Output(), "storage failed") {
		t.Errorf("exit status %d, want 1 and the failure in the log", status)
	}

	b.Ulimit = ""
	b.Start()
	expectMetric(t, b, 1, "holdfast_accepting_writes")
	if b.Metric("holdfast_queued_messages") == acked+1 { // the write failed after the last message
		acked++
	}
	expectBacklog(t, b, acked)
}
