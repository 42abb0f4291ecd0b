package operate

import (
	"bytes"
	"encoding/json"
	"fmt"
	"net"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/holdfast-mqtt/holdfast/internal/app/admin"
	"github.com/holdfast-mqtt/holdfast/internal/base/packet"
	"github.com/holdfast-mqtt/holdfast/test/rig"
)

// mosquittoClient returns the command line of mosquitto_pub or mosquitto_sub, at QoS 1.
func mosquittoClient(t *testing.T, b *rig.Broker, program string, args ...string) []string {
	host, port, err := net.SplitHostPort(b.Address)
	rig.Must(t, err)
	return append([]string{program, "-h", host, "-p", port, "-q", "1"}, args...)
}

func expectIn(t *testing.T, text string, parts ...string) {
	t.Helper()
	for _, part := range parts {
		if !strings.Contains(text, part) {
			t.Errorf("no %q in:\n%.2000s", part, text)
		}
	}
}

func TestATypoInTheACLDestroysNothing(t *testing.T) {
	t.Parallel()
	const (
		count = 1000
		sound = "user boss\ntopic write jobs/#\nuser worker\ntopic read jobs/#\n"
		typo  = "user boss\ntopic write jobs/#\nuser worker\ntopic read job/#\n"
	)
	var jobs strings.Builder
	for i := range count {
		fmt.Fprintln(&jobs, i)
	}
	for _, store := range []string{"disk", "Redis"} {
		t.Run(store, func(t *testing.T) {
			t.Parallel()
			acl := filepath.Join(t.TempDir(), "acl")
			rig.Must(t, os.WriteFile(acl, []byte(sound), 0o600))
			b := rig.New(t, "auth.acl_file="+acl)
			if store == "Redis" {
				b.Set(rig.OnRedis(rig.Redis(t)))
			}
			b.Start()
			loadACL := func(text string) {
				rig.Must(t, os.WriteFile(acl, []byte(text), 0o600))
				b.Reload()
			}
			worker := func(args ...string) *rig.Process {
				return rig.Run(t, append(mosquittoClient(t, b, "mosquitto_sub", "-u", "worker", "-i", "worker", "-c", "-t", "jobs/#"), args...)...)
			}
			worker("-E").Succeed()
			argv := mosquittoClient(t, b, "mosquitto_pub", "-u", "boss", "-t", "jobs/print", "-l")
			boss := exec.CommandContext(t.Context(), argv[0], argv[1:]...)
			boss.Stdin = strings.NewReader(jobs.String())
			rig.Must(t, boss.Run())
			b.AwaitMetric("holdfast_queued_messages", count)

			loadACL(typo)
			denied := worker()
			b.AwaitMetric("holdfast_dead_letters", count)
			rig.Await(t, "the log line", func() bool { return strings.Contains(b.Output(), "messages set aside as dead letters") })
			expectMetric(t, b, count, "holdfast_messages_set_aside_total", "read_denied")
			expectMetric(t, b, 0, "holdfast_messages_dropped_total", "read_denied")
			b.Kill()
			denied.Kill()
			if denied.Output() != "" {
				t.Errorf("against the ACL, the worker got %.100q", denied.Output())
			}

			b.Start()
			b.AwaitMetric("holdfast_dead_letters", count)
			expectIn(t, b.Command("status"), `"worker" (1000 read_denied)`, "holdfast queues peek worker --dead\n")

			waiting := worker("-C", fmt.Sprint(count))
			b.AwaitMetric("holdfast_connections", 1)
			loadACL(sound)
			if got := waiting.Succeed(); got != jobs.String() {
				t.Errorf("the worker got %d lines, or not in order: %.200q", strings.Count(got, "\n"), got)
			}
			expectMetric(t, b, 0, "holdfast_dead_letters")
		})
	}
}

// A ledger is what a queue should hold: the numbers of readings, by position.
type ledger struct {
	id            string
	waiting, dead []int
}

const refusedReadings, waitingReadings = 300, 300 // each is more than a chunk

// withDeadLetters has a client refuse some readings, and leaves more waiting for it. Single
// ones are then moved both ways from the middle, through each of some nodes in turn.
func withDeadLetters(t *testing.T, id string, nodes ...*rig.Broker) *ledger {
	t.Helper()
	l := &ledger{id: id}
	reader := nodes[0].Connect(rig.Persistent(id)).Subscribe("meter", 1)
	writer := nodes[0].Connect(rig.Clean("writer"))
	rig.Must(t, writer.Publish(refusedReadings, reading))
	for i := range refusedReadings {
		reader.Send(&packet.Ack{Type: packet.PUBACK, ID: rig.Expect[*packet.Publish](reader).ID, Code: packet.UnspecifiedError})
		l.dead = append(l.dead, i)
	}
	reader.Leave()
	rig.Must(t, writer.Publish(waitingReadings, func(i int) *packet.Publish {
		l.waiting = append(l.waiting, refusedReadings+i)
		return reading(refusedReadings + i)
	}))
	for i, position := range []int{270, 100, 100} {
		through := nodes[i%len(nodes)]
		through.Command("queues", "set-aside", id, "--position", fmt.Sprint(position))
		l.dead = append(l.dead, l.waiting[position])
		l.waiting = slices.Delete(l.waiting, position, position+1)
		through.Command("queues", "retry", id, "--position", fmt.Sprint(position))
		l.waiting = append(l.waiting, l.dead[position])
		l.dead = slices.Delete(l.dead, position, position+1)
	}
	return l
}

// exported returns the messages that `queues export` prints.
func exported(t *testing.T, b *rig.Broker, args ...string) (messages []admin.Message) {
	t.Helper()
	for line := range strings.Lines(b.Command(append([]string{"queues", "export"}, args...)...)) {
		if strings.HasPrefix(line, "{") {
			var m admin.Message
			rig.Must(t, json.Unmarshal([]byte(line), &m))
			messages = append(messages, m)
		}
	}
	return messages
}

func isReading(m admin.Message, number int) bool { return m.Payload == string(reading(number).Payload) }

func (l *ledger) check(t *testing.T, b *rig.Broker) {
	t.Helper()
	if got := exported(t, b, l.id); !slices.EqualFunc(got, l.waiting, isReading) {
		t.Fatalf("%d messages wait, want %d and in order", len(got), len(l.waiting))
	}
	dead := exported(t, b, l.id, "--dead")
	if !slices.EqualFunc(dead, l.dead, isReading) {
		t.Fatalf("there are %d dead letters, want %d and in order", len(dead), len(l.dead))
	}
	for i, m := range dead {
		reason, tries := "refused", 1
		if l.dead[i] >= refusedReadings {
			reason, tries = "operator", 0
		}
		why := m.DeadLetter
		if *m.Position != int64(i) || m.Tries != tries || why.Reason != reason || strings.Contains(why.Detail, "0x80") != (tries == 1) || why.Time.Year() < 2020 {
			t.Fatalf("dead letter %d is at %d, after %d tries: %+v", i, *m.Position, m.Tries, why)
		}
	}
}

// retryAndReceive expects what waited, and then the dead letters as they were published.
func (l *ledger) retryAndReceive(t *testing.T, b *rig.Broker) {
	t.Helper()
	expectIn(t, b.Command("queues", "retry", l.id), fmt.Sprintf("retried %d dead letters", len(l.dead)))
	all := slices.Concat(l.waiting, slices.Sorted(slices.Values(l.dead)))
	rig.Must(t, b.Connect(rig.Persistent(l.id)).Receive(len(all), func(i int) *packet.Publish { return reading(all[i]) }))
}

func TestDeadLettersSurviveBackupVerifyAndRepair(t *testing.T) {
	t.Parallel()
	const contents = "1 session and 600 queued messages, counting 300 dead letters"
	b, file := rig.Serve(t), filepath.Join(t.TempDir(), "backup")
	l := withDeadLetters(t, "reader", b)
	b.Command("backup", file)
	b.Kill()
	expectIn(t, b.Offline("data", "verify"), "is sound: "+contents)

	copied := restored(t, file)
	copied.Start()
	l.check(t, copied)
	l.retryAndReceive(t, copied)

	// Once all is in a checkpoint, one dead letter's body is damaged.
	b.Start()
	b.Stop()
	expectIn(t, b.Offline("data", "repair", "--yes"), "nothing was changed: "+contents)
	segments, err := filepath.Glob(filepath.Join(b.DataDir, "log", "*.log"))
	rig.Must(t, err)
	data, err := os.ReadFile(segments[0])
	rig.Must(t, err)
	const position = 150
	data[bytes.Index(data, reading(l.dead[position]).Payload)+100] ^= 1
	rig.Must(t, os.WriteFile(segments[0], data, 0o600))
	l.dead = slices.Delete(l.dead, position, position+1)

	expectIn(t, b.Offline("data", "repair", "--yes"), `lost: 1 of the 600 messages queued for "reader"`, "599 queued messages, counting dead letters")
	expectIn(t, b.Offline("data", "verify"), "599 queued messages, counting 299 dead letters")
	b.Start()
	l.check(t, b)
	l.retryAndReceive(t, b)
}

func TestDeadLettersThroughAnyNodeAndInAClustersBackup(t *testing.T) {
	t.Parallel()
	nodes, file := foundThree(t), filepath.Join(t.TempDir(), "backup")
	l := withDeadLetters(t, "reader", nodes...)
	for _, n := range nodes {
		l.check(t, n)
		expectIn(t, n.Command("status"), `"reader" (297 refused, 3 operator)`)
		expectIn(t, n.Command("queues", "list"), "300 (297 refused, 3 operator)")
		expectIn(t, n.Command("queues", "peek", l.id, "--dead", "--from", "299"), "\n299  ", "operator")
	}
	nodes[1].Command("backup", file)

	// One of these two nodes does not serve the queue, whichever does.
	for _, n := range nodes[:2] {
		expectIn(t, n.Command("queues", "purge", l.id, "--dead", "--yes"), "purged ")
		expectIn(t, n.Command("queues", "set-aside", l.id, "--position", "0"), "set aside")
		expectIn(t, n.Command("queues", "retry", l.id), "retried 1 dead letter ")
		n.Command("queues", "set-aside", l.id, "--position", "0")
	}
	expectIn(t, nodes[2].Command("queues", "purge", l.id, "--dead", "--yes"), "purged 1 dead letter ")
	for _, n := range nodes {
		n.Kill()
	}
	expectIn(t, nodes[0].Offline("data", "verify"), "is sound")

	b := restored(t, file)
	b.Start()
	l.check(t, b)
	expectIn(t, b.Command("queues", "retry", l.id), "retried 300 dead letters")
	expectMetric(t, b, refusedReadings+waitingReadings, "holdfast_queued_messages")
}
