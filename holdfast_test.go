package holdfast_test

import (
	"bytes"
	"context"
	"errors"
	"net"
	"os"
	"path/filepath"
	"reflect"
	"runtime"
	"strconv"
	"strings"
	"testing"

	"golang.org/x/sync/errgroup"

	"github.com/holdfast-mqtt/holdfast"
	"github.com/holdfast-mqtt/holdfast/internal/base/packet"
	"github.com/holdfast-mqtt/holdfast/test/rig"
)

// options takes settings as KEY=VALUE.
func options(t *testing.T, settings ...string) holdfast.Options {
	all := map[string]string{"data_dir": t.TempDir(), "listeners": "127.0.0.1:0", "admin.address": ""}
	for _, setting := range settings {
		key, value, _ := strings.Cut(setting, "=")
		all[key] = value
	}
	return holdfast.Options{Settings: all}
}

func patient(t *testing.T) context.Context {
	ctx, cancel := context.WithTimeout(t.Context(), rig.Patience)
	t.Cleanup(cancel)
	return ctx
}

func start(t *testing.T, opts holdfast.Options) *holdfast.Broker {
	t.Helper()
	b, err := holdfast.Start(patient(t), opts)
	rig.Must(t, err)
	t.Cleanup(func() { rig.Must(t, b.Close()) })
	return b
}

func subscribe(t *testing.T, b *holdfast.Broker, filter string) *holdfast.Subscription {
	t.Helper()
	s, err := b.Subscribe(patient(t), filter)
	rig.Must(t, err)
	return s
}

func expect(t *testing.T, s *holdfast.Subscription, want holdfast.Message) {
	t.Helper()
	if got, err := s.Next(patient(t)); err != nil || !reflect.DeepEqual(got, want) {
		t.Fatalf("received %+v, %v; want %+v", got, err, want)
	}
}

func fails(t *testing.T, err error, want string) {
	t.Helper()
	if err == nil || !strings.Contains(err.Error(), want) {
		t.Errorf("got %v; want an error with %q", err, want)
	}
}

// connect is a client from outside.
func connect(t *testing.T, b *holdfast.Broker, hello *packet.Connect) (*rig.Client, packet.Code) {
	t.Helper()
	conn, err := net.Dial("tcp", b.Addrs()[0].String())
	rig.Must(t, err)
	c := rig.Over(t, conn)
	c.Send(hello)
	return c, rig.Expect[*packet.Connack](c).Code
}

func numbered(topic string, qos byte, n int) holdfast.Message {
	return holdfast.Message{Topic: topic, Payload: []byte(strconv.Itoa(n)), QoS: qos}
}

func TestEachQoSKeepsItsOrder(t *testing.T) {
	b := start(t, options(t, "limits.max_inflight=8"))
	for qos := range byte(3) {
		s := subscribe(t, b, "a/#")
		for n := range 100 {
			rig.Must(t, b.Publish(t.Context(), numbered("a/b", qos, n)))
		}
		for n := range 100 {
			expect(t, s, numbered("a/b", qos, n))
		}
		s.Close()
	}
}

func TestABacklogOfLargeMessages(t *testing.T) {
	b := start(t, options(t))
	s := subscribe(t, b, "a")
	message := func(n int) holdfast.Message {
		return holdfast.Message{Topic: "a", Payload: bytes.Repeat([]byte{byte(n)}, 16<<10), QoS: 2}
	}
	for n := range 600 {
		rig.Must(t, b.Publish(t.Context(), message(n)))
	}
	for n := range 600 {
		expect(t, s, message(n))
	}
}

func TestWhatIsPublishedOutlastsTheBroker(t *testing.T) {
	opts := options(t)
	b := start(t, opts)
	c, _ := connect(t, b, rig.Persistent("logger"))
	c.Subscribe("jobs", 1).Send(&packet.Disconnect{})
	c.ExpectEnd()
	retained := holdfast.Message{Topic: "jobs", Payload: []byte("sweep"), QoS: 1, Retain: true}
	rig.Must(t, b.Publish(t.Context(), retained))
	_, err := holdfast.Start(t.Context(), opts)
	fails(t, err, "is locked")
	rig.Must(t, b.Close())

	b = start(t, opts)
	expect(t, subscribe(t, b, "#"), retained)
	c, _ = connect(t, b, rig.Persistent("logger"))
	if p := rig.Expect[*packet.Publish](c); string(p.Payload) != "sweep" {
		t.Errorf("the session has %q", p.Payload)
	}
}

func TestManyPublishers(t *testing.T) {
	const publishers, each = 100, 10
	b := start(t, options(t))
	s := subscribe(t, b, "$share/workers/#")
	var all errgroup.Group
	for p := range publishers {
		all.Go(func() (err error) {
			for n := 0; n < each && err == nil; n++ {
				err = b.Publish(t.Context(), numbered(strconv.Itoa(p), 1, n))
			}
			return err
		})
	}
	next := map[string]int{}
	for range publishers * each {
		m, err := s.Next(patient(t))
		if rig.Must(t, err); string(m.Payload) != strconv.Itoa(next[m.Topic]) {
			t.Fatalf("message %d of publisher %s is %s", next[m.Topic], m.Topic, m.Payload)
		}
		next[m.Topic]++
	}
	rig.Must(t, all.Wait())
}

func TestAFullQueueHoldsOnlyItsPublisher(t *testing.T) {
	b := start(t, options(t, "queues.max_messages=1"))
	slow, quick := subscribe(t, b, "slow"), subscribe(t, b, "quick")
	rig.Must(t, b.Publish(t.Context(), numbered("slow", 1, 1)))
	ctx, cancel := context.WithCancel(t.Context())
	held := make(chan error)
	go func() { held <- b.Publish(ctx, numbered("slow", 1, 2)) }()
	for n := range 20 {
		rig.Must(t, b.Publish(patient(t), numbered("quick", 1, n)))
		expect(t, quick, numbered("quick", 1, n))
	}
	cancel()
	if err := <-held; !errors.Is(err, context.Canceled) {
		t.Errorf("a publish to a full queue returned %v", err)
	}
	if _, err := quick.Next(ctx); !errors.Is(err, context.Canceled) {
		t.Errorf("Next returned %v", err)
	}
	rig.Must(t, b.Publish(patient(t), numbered("quick", 1, 0)))
	expect(t, quick, numbered("quick", 1, 0))
	expect(t, slow, numbered("slow", 1, 1))
}

func TestASubscriptionThatStallsIsToldSo(t *testing.T) {
	b := start(t, options(t, "queues.max_messages=1", "queues.stall_timeout=1ms"))
	s := subscribe(t, b, "a")
	for n := range 2 {
		rig.Must(t, b.Publish(patient(t), numbered("a", 1, n)))
	}
	var err error
	for err == nil {
		_, err = s.Next(patient(t))
	}
	fails(t, err, packet.QuotaExceeded.String())
}

func TestMistakes(t *testing.T) {
	_, err := holdfast.Start(t.Context(), options(t, "persistence.mod=durable"))
	fails(t, err, "did you mean persistence.mode?")
	_, err = holdfast.Start(t.Context(), holdfast.Options{ConfigFile: "absent.yaml"})
	fails(t, err, "absent.yaml")

	b := start(t, options(t, "limits.max_packet_size=1Ki"))
	for want, m := range map[string]holdfast.Message{
		"wildcard":               {Topic: "a/#"},
		"neither a topic":        {QoS: 1},
		"UTF-8":                  {Topic: "\xff"},
		"65535 bytes":            {Topic: strings.Repeat("a", 1<<16)},
		"no QoS 3":               {Topic: "a", QoS: 3},
		"limits.max_packet_size": {Topic: "a", Payload: make([]byte, 1024)},
		"refused the message":    {Topic: "$SYS/a", QoS: 2},
	} {
		fails(t, b.Publish(patient(t), m), want)
		rig.Must(t, b.Publish(patient(t), numbered("a", 1, 0)))
	}
	for _, filter := range []string{"", "a/#/b", "\x00", "$share/a"} {
		if _, err := b.Subscribe(patient(t), filter); err == nil || errors.Is(err, context.DeadlineExceeded) {
			t.Errorf("subscribing to %q: %v", filter, err)
		}
	}
}

func TestSavedSettingsApply(t *testing.T) {
	opts := options(t)
	saved := `{"holdfast_saved_settings": 1, "settings": {"limits.max_packet_size": "1Ki"}}`
	rig.Must(t, os.WriteFile(filepath.Join(opts.Settings["data_dir"], "saved-settings.json"), []byte(saved), 0o600))
	fails(t, start(t, opts).Publish(patient(t), holdfast.Message{Topic: "a", Payload: make([]byte, 2<<10), QoS: 1}), "limits.max_packet_size")
}

func TestAuthenticate(t *testing.T) {
	opts := options(t)
	opts.Authenticate = func(_ context.Context, l holdfast.Login) (bool, error) {
		if l.Username == "broken" {
			return true, errors.New("the database is away")
		}
		return l.ClientID == "meter" && l.Username == "alice" && string(l.Password) == "right" && strings.HasPrefix(l.Address, "127.0.0.1:"), nil
	}
	b := start(t, opts)
	for _, c := range []struct {
		id, user, password string
		want               packet.Code
	}{
		{"meter", "alice", "wrong", packet.BadUsernameOrPassword},
		{"meter", "broken", "right", packet.ServerUnavailable},
		{"meter", "", "", packet.NotAuthorized},
		{"$program/meter", "alice", "right", packet.ClientIDNotValid},
		{"meter", "alice", "right", packet.Success},
	} {
		hello := rig.Clean(c.id)
		if c.user != "" {
			hello.Username, hello.Password = []byte(c.user), []byte(c.password)
		}
		if _, code := connect(t, b, hello); code != c.want {
			t.Errorf("%+v got %v", c, code)
		}
	}
	s := subscribe(t, b, "a") // the program needs no login
	rig.Must(t, b.Publish(t.Context(), numbered("a", 1, 0)))
	expect(t, s, numbered("a", 1, 0))

	opts.Settings["auth.http.url"] = "http://127.0.0.1/login"
	_, err := holdfast.Start(t.Context(), opts)
	fails(t, err, "checks logins itself")
}

func TestCloseLeavesNothingRunning(t *testing.T) {
	before := runtime.NumGoroutine()
	b := start(t, options(t, "admin.address=127.0.0.1:0"))
	waiting, _ := subscribe(t, b, "silent"), subscribe(t, b, "unread")
	for n := range 10 {
		rig.Must(t, b.Publish(t.Context(), numbered("unread", 1, n)))
	}
	ended := make(chan error)
	go func() { _, err := waiting.Next(t.Context()); ended <- err }()
	rig.Must(t, b.Close())

	_, late := b.Subscribe(t.Context(), "a")
	for _, err := range []error{<-ended, late, b.Publish(t.Context(), numbered("a", 1, 0))} {
		if !errors.Is(err, net.ErrClosed) {
			t.Errorf("after Close: %v", err)
		}
	}
	for _, address := range append(b.Addrs(), b.AdminAddr()) {
		l, err := net.Listen("tcp", address.String())
		rig.Must(t, err)
		l.Close()
	}
	rig.Await(t, "the goroutines to end", func() bool { return runtime.NumGoroutine() <= before })
}
