// Package api tests the HTTP API of the real binary, as the dashboard and a script use it.
package api

import (
	"bufio"
	"bytes"
	"encoding/json"
	"fmt"
	"io"
	"net/http"
	"net/url"
	"regexp"
	"slices"
	"strings"
	"sync/atomic"
	"testing"

	"github.com/holdfast-mqtt/holdfast/internal/app/admin"
	"github.com/holdfast-mqtt/holdfast/internal/base/inspect"
	"github.com/holdfast-mqtt/holdfast/internal/base/packet"
	"github.com/holdfast-mqtt/holdfast/test/rig"
)

func TestMain(m *testing.M) { rig.Main(m) }

const token = "the-admin-token"

// A broker is one with the means to call its API.
type broker struct {
	*rig.Broker
	t      *testing.T
	bearer string
}

func serve(t *testing.T, settings ...string) broker {
	return broker{rig.Serve(t, append(settings, "admin.token="+token)...), t, token}
}

// as returns the same broker, called with another token.
func (b broker) as(bearer string) broker {
	b.bearer = bearer
	return b
}

type object = map[string]any

// at returns a path with a query, from names and values in turn.
func at(path string, pairs ...string) string {
	query := url.Values{}
	for pair := range slices.Chunk(pairs, 2) {
		query.Set(pair[0], pair[1])
	}
	return path + "?" + query.Encode()
}

var web = http.Client{Timeout: rig.Patience, Transport: new(http.Transport)}

// open sends a request, like "GET /status". A body that is not bytes is sent as JSON.
func (b broker) open(request string, body any) (*http.Response, error) {
	text, isText := body.([]byte)
	if !isText && body != nil {
		text, _ = json.Marshal(body)
	}
	method, path, _ := strings.Cut(request, " ")
	r, err := http.NewRequest(method, "http://"+b.Admin+admin.Prefix+strings.TrimPrefix(path, admin.Prefix), bytes.NewReader(text))
	if err != nil {
		return nil, err
	}
	if b.bearer != "" {
		r.Header.Set("Authorization", "Bearer "+b.bearer)
	}
	return web.Do(r)
}

func (b broker) try(request string, body any) (status int, answer string, err error) {
	response, err := b.open(request, body)
	if err != nil {
		return 0, "", err
	}
	defer response.Body.Close()
	text, err := io.ReadAll(response.Body)
	return response.StatusCode, string(text), err
}

// do returns the answer to a request that must succeed.
func (b broker) do(request string, body any) string {
	b.t.Helper()
	status, answer, err := b.try(request, body)
	if rig.Must(b.t, err); status != http.StatusOK {
		b.t.Fatalf("%.200s answers %d: %.300s", request, status, answer)
	}
	return answer
}

func call[T any](b broker, request string, body any) (answer T) {
	b.t.Helper()
	rig.Must(b.t, json.Unmarshal([]byte(b.do(request, body)), &answer))
	return answer
}

func get[T any](b broker, path string) T {
	b.t.Helper()
	return call[T](b, "GET "+path, nil)
}

// list follows a list to its end.
func list[T any](b broker, path string) (items []T) {
	b.t.Helper()
	for next := &path; next != nil; {
		page := get[admin.Page[T]](b, *next)
		items, next = append(items, page.Items...), page.Next
	}
	return items
}

// refuses expects a failure whose status, code and message match a pattern.
func (b broker) refuses(request string, body any, pattern string) {
	b.t.Helper()
	status, answer, err := b.try(request, body)
	rig.Must(b.t, err)
	var failure admin.Failure
	_ = json.Unmarshal([]byte(answer), &failure) // then it does not match
	if got := fmt.Sprint(status, " ", failure.Code, ": ", failure.Message); !regexp.MustCompile(pattern).MatchString(got) {
		b.t.Errorf("%.100s with %.100s:\n got %.400s\nwant %s", request, fmt.Sprint(body), got, pattern)
	}
}

func (b broker) ids(path string) string {
	b.t.Helper()
	var ids []string
	for _, q := range list[inspect.Queue](b, path) {
		ids = append(ids, q.ClientID)
	}
	return strings.Join(ids, " ")
}

// away leaves a session that subscribes to a filter.
func (b broker) away(id, filter string) {
	b.t.Helper()
	b.Connect(rig.Persistent(id)).Subscribe(filter, 1).Leave()
}

func (b broker) publish(n int, message func(int) *packet.Publish) {
	b.t.Helper()
	c := b.Connect(rig.Clean(""))
	rig.Must(b.t, c.Publish(n, message))
	c.Leave()
}

// A tail is one that has subscribed.
type tail struct {
	io.Closer
	t     *testing.T
	lines *json.Decoder
}

func (b broker) tail(filter string) tail {
	b.t.Helper()
	response, err := b.open("GET "+at("/tail", "filter", filter), nil)
	rig.Must(b.t, err)
	b.t.Cleanup(func() { response.Body.Close() })
	l := tail{response.Body, b.t, json.NewDecoder(bufio.NewReader(response.Body))}
	same(b.t, "the first line", l.next().Kind, inspect.TailSubscribed)
	return l
}

func (l tail) next() (line admin.TailLine) {
	l.t.Helper()
	for line.Kind = inspect.TailIdle; line.Kind == inspect.TailIdle; {
		line = admin.TailLine{}
		rig.Must(l.t, l.lines.Decode(&line))
	}
	return line
}

// same compares values by their JSON.
func same(t *testing.T, what string, got, want any) {
	t.Helper()
	gotText, _ := json.Marshal(got)
	wantText, _ := json.Marshal(want)
	if !bytes.Equal(gotText, wantText) {
		t.Errorf("%s:\n got %.600s\nwant %.600s", what, gotText, wantText)
	}
}

func (b broker) awaitLog(text string) {
	b.t.Helper()
	rig.Await(b.t, "the log to say "+text, func() bool { return strings.Contains(b.Output(), text) })
}

var listensForPeers = regexp.MustCompile(`protocol=cluster address=(\S+)`)

// serveCluster returns n1, n2 and n3, once no shard has yet to move.
func serveCluster(t *testing.T) (nodes []broker) {
	var peers []string
	var listens [3]atomic.Value
	for i := range listens {
		listens[i].Store("")
		peers = append(peers, rig.Relay(t, func() string { return listens[i].Load().(string) }))
	}
	for i, address := range peers {
		nodes = append(nodes, serve(t, fmt.Sprint("cluster.node_name=n", i+1), "cluster.address="+address, "cluster.listen=127.0.0.1:0",
			"cluster.peers="+strings.Join(peers, ","), "cluster.secret=known to these three nodes", "cluster.failure_timeout=5s"))
		listens[i].Store(listensForPeers.FindStringSubmatch(nodes[i].Output())[1])
	}
	for _, n := range nodes {
		rig.Await(t, "a settled cluster", func() bool {
			c := get[inspect.Cluster](n, "/cluster")
			return c.Healthy && !slices.ContainsFunc(c.Shards, func(s inspect.Shard) bool { return s.Server != s.Replicas[0] })
		})
	}
	return nodes
}
