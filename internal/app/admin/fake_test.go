package admin

import (
	"context"
	"encoding/json"
	"fmt"
	"io"
	"log/slog"
	"net"
	"net/http"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"testing"

	"github.com/holdfast-mqtt/holdfast/internal/base/inspect"
	"github.com/holdfast-mqtt/holdfast/internal/base/packet"
	"github.com/holdfast-mqtt/holdfast/internal/mqtt/ops"
)

// A fakeBroker can fail and stall on cue. Every client's queue, and every filter,
// holds the same messages. The commands' scripts test the API on a real broker.
type fakeBroker struct {
	ready    atomic.Bool
	token    string
	ids      []string // sorted
	messages []inspect.Message
	dead     []inspect.Message
	fault    error // ends each walk over the messages, and each change
	backup   func(context.Context, io.Writer) error
}

func newFakeBroker() *fakeBroker {
	b := &fakeBroker{token: "sesame", ids: []string{"a"}}
	b.messages = []inspect.Message{{State: inspect.Waiting, Topic: []byte("t"), Payload: []byte("p")}}
	b.dead = b.messages
	b.backup = func(context.Context, io.Writer) error { return nil }
	b.ready.Store(true)
	return b
}

func (b *fakeBroker) Running() bool              { return b.ready.Load() }
func (b *fakeBroker) PortsClosed() string        { return "" }
func (b *fakeBroker) Unready() string            { return "" }
func (b *fakeBroker) Cluster() *inspect.Cluster  { return &inspect.Cluster{} }
func (b *fakeBroker) Token() string              { return b.token }
func (b *fakeBroker) Overview() inspect.Overview { return inspect.Overview{} }

func (*fakeBroker) SafeToStop() inspect.Verdict                                { return inspect.JudgeAlone(true, 0) }
func (b *fakeBroker) TakeTurn(context.Context) (inspect.Verdict, error)        { return b.SafeToStop(), nil }
func (b *fakeBroker) Assign(context.Context, string, string) error             { return b.fault }
func (*fakeBroker) PlanRecovery(context.Context) (r inspect.Recovery, _ error) { return r, nil }
func (b *fakeBroker) Recover(context.Context, string) error                    { return b.fault }

func (*fakeBroker) BacklogAge() ops.BacklogAge { return ops.BacklogAge{} }

func (b *fakeBroker) Status() Status {
	return Status{
		Bridges: []inspect.Bridge{{Name: "up"}},
		Stats:   ops.Stats{MessagesSent: 7, Dropped: map[string]uint64{"expired": 3}, SetAside: map[string]uint64{"poison": 2}},
		Redis:   &inspect.Redis{Durability: "everysec"},
		Cluster: &ClusterStatus{},
		Scrub:   &inspect.Scrub{},
	}
}

func (b *fakeBroker) Clients(_ context.Context, q inspect.ClientQuery) (page []inspect.Client, err error) {
	for _, id := range b.ids {
		if id > q.After && len(page) < q.Limit {
			page = append(page, inspect.Client{Queue: inspect.Queue{ClientID: id}})
		}
	}
	return page, nil
}

func (b *fakeBroker) Client(_ context.Context, id string) (detail inspect.ClientDetail, err error) {
	if !slices.Contains(b.ids, id) {
		return detail, fmt.Errorf("client %q: %w", id, inspect.ErrNotFound)
	}
	detail.ClientID = id
	return detail, b.fault
}

func (b *fakeBroker) Disconnect(ctx context.Context, id string) error { return b.Delete(ctx, id) }

func (b *fakeBroker) Delete(ctx context.Context, id string) error {
	_, err := b.Client(ctx, id)
	return err
}

func (b *fakeBroker) Queues(_ context.Context, q inspect.QueueQuery) (page []inspect.Queue, total int, err error) {
	for _, id := range b.ids[min(q.Offset, len(b.ids)):min(q.Offset+q.Limit, len(b.ids))] {
		page = append(page, inspect.Queue{ClientID: id})
	}
	return page, len(b.ids), nil
}

func (b *fakeBroker) Queue(ctx context.Context, id string) (inspect.Queue, error) {
	detail, err := b.Client(ctx, id)
	return detail.Queue, err
}

func (*fakeBroker) History(context.Context, int64) []inspect.Sample { return nil }
func (b *fakeBroker) Verdict(context.Context, string) (inspect.Verdict, error) {
	return b.SafeToStop(), nil
}
func (b *fakeBroker) Publish(context.Context, *packet.Publish) error { return b.fault }

func (*fakeBroker) Settings() (s inspect.Settings)                         { return s }
func (*fakeBroker) Preview(inspect.Amendment) (p inspect.Preview, _ error) { return p, nil }
func (*fakeBroker) TestRedis(context.Context, string, *string) (r inspect.RedisTest, _ error) {
	return r, nil
}

func (b *fakeBroker) Change(context.Context, inspect.Amendment) (inspect.Settings, error) {
	return b.Settings(), b.fault
}

func (b *fakeBroker) Branches(context.Context, string, string, func(inspect.Branch, string) bool) error {
	return b.fault
}

func (b *fakeBroker) Receivers(context.Context, string, int) ([]inspect.Receiver, int, error) {
	return nil, 0, b.fault
}

func (b *fakeBroker) Tail(_ context.Context, _ string, visit func(string, *inspect.Message) bool) error {
	visit(inspect.TailMessage, &b.messages[0])
	return b.fault
}

func (b *fakeBroker) Browse(ctx context.Context, id string, from int64, visit func(*inspect.Message) bool) error {
	return b.browse(ctx, b.messages, id, from, visit)
}

func (b *fakeBroker) BrowseDead(ctx context.Context, id string, from int64, visit func(*inspect.Message) bool) error {
	return b.browse(ctx, b.dead, id, from, visit)
}

func (b *fakeBroker) browse(ctx context.Context, messages []inspect.Message, id string, from int64, visit func(*inspect.Message) bool) error {
	if !slices.Contains(b.ids, id) {
		return b.Delete(ctx, id)
	}
	for i, m := range messages {
		if m.Position = int64(i); m.Position >= from && !visit(&m) {
			return nil
		}
	}
	return b.fault
}

func (b *fakeBroker) Purge(ctx context.Context, id string) (int64, error) {
	return int64(len(b.messages)), b.Delete(ctx, id)
}

func (b *fakeBroker) PurgeDead(ctx context.Context, id string) (int64, error) {
	return int64(len(b.dead)), b.Delete(ctx, id)
}

func (b *fakeBroker) SetAside(ctx context.Context, id string, _ int64) (int64, error) {
	return 1, b.Delete(ctx, id)
}

func (b *fakeBroker) Retry(ctx context.Context, id string, position int64) (int64, error) {
	if position == inspect.All {
		return b.PurgeDead(ctx, id)
	}
	return 1, b.Delete(ctx, id)
}

func (b *fakeBroker) Retained(_ context.Context, _, after string, visit func(*inspect.Message) bool) error {
	for _, m := range b.messages {
		if string(m.Topic) > after && !visit(&m) {
			return nil
		}
	}
	return b.fault
}

func (b *fakeBroker) DeleteRetained(context.Context, string) (int64, error) {
	return int64(len(b.messages)), b.fault
}

func (b *fakeBroker) Backup(ctx context.Context, w io.Writer, size func(int64)) error {
	size(42)
	return b.backup(ctx, w)
}

// An endpoint is a server under test, and its log.
type endpoint struct {
	*Server
	t             *testing.T
	address       string
	authorization string

	mu  sync.Mutex
	log strings.Builder
}

func serve(t *testing.T, b Broker, opts Options) *endpoint {
	l, err := net.Listen("tcp", "127.0.0.1:0")
	if err != nil {
		t.Fatal(err)
	}
	e := &endpoint{t: t, address: l.Addr().String(), authorization: "Bearer sesame"}
	opts.Logger = slog.New(slog.NewTextHandler(e, nil))
	e.Server = Serve(l, b, opts)
	t.Cleanup(e.Close)
	return e
}

func (e *endpoint) Write(line []byte) (int, error) {
	e.mu.Lock()
	defer e.mu.Unlock()
	return e.log.Write(line)
}

func (e *endpoint) logged() string {
	e.mu.Lock()
	defer e.mu.Unlock()
	return e.log.String()
}

func (e *endpoint) open(method, path string) *http.Response {
	e.t.Helper()
	route, _, _ := strings.Cut(strings.TrimPrefix(path, Prefix), "?")
	return e.send(method, path, strings.NewReader(exampleBodies[method+" "+route]))
}

func (e *endpoint) send(method, path string, body io.Reader) *http.Response {
	e.t.Helper()
	request, err := http.NewRequest(method, "http://"+e.address+path, body)
	if err != nil {
		e.t.Fatal(err)
	}
	request.Header.Set("Authorization", e.authorization)
	response, err := (&http.Transport{DisableKeepAlives: true}).RoundTrip(request)
	if err != nil {
		e.t.Fatal(err)
	}
	return response
}

func (e *endpoint) do(method, path string) (status int, body string) {
	e.t.Helper()
	response := e.open(method, path)
	defer response.Body.Close()
	text, err := io.ReadAll(response.Body)
	if err != nil {
		e.t.Fatal(err)
	}
	return response.StatusCode, string(text)
}

func decode[T any](t *testing.T, text string) (value T) {
	t.Helper()
	if err := json.Unmarshal([]byte(text), &value); err != nil {
		t.Fatalf("%v in %.200s", err, text)
	}
	return value
}

// pages follows a list to its end.
func pages[T any](e *endpoint, path string) (items []T, count int) {
	e.t.Helper()
	for next := new(Prefix + path); next != nil; count++ {
		status, body := e.do(http.MethodGet, *next)
		if status != http.StatusOK || len(body) > maxPageBytes+1024 || count > 100 {
			e.t.Fatalf("page %d: status %d, %d bytes: %.200s", count, status, len(body), body)
		}
		page := decode[Page[T]](e.t, body)
		items, next = append(items, page.Items...), page.Next
	}
	return items, count
}
