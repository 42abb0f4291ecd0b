package api

import (
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/holdfast-mqtt/holdfast/internal/app/admin"
	"github.com/holdfast-mqtt/holdfast/internal/base/inspect"
	"github.com/holdfast-mqtt/holdfast/internal/base/packet"
	"github.com/holdfast-mqtt/holdfast/test/rig"
)

// A story has its clients at one broker, and looks through another or the same.
type story func(t *testing.T, at, from broker)

func TestPages(t *testing.T) {
	t.Parallel()
	play := func(t *testing.T, at, from broker) {
		for name, tell := range map[string]story{"lists": lists, "receivers": receivers, "hostile text": hostileText, "history": history} {
			t.Run(name, func(t *testing.T) {
				at.t, from.t = t, t
				tell(t, at, from)
			})
		}
	}
	t.Run("alone", func(t *testing.T) {
		t.Parallel()
		b := serve(t)
		play(t, b, b)
		b.refuses("GET /cluster/safe-to-stop?node=n1", nil, "^404")
	})
	t.Run("cluster", func(t *testing.T) {
		t.Parallel()
		nodes := serveCluster(t)
		play(t, nodes[0], nodes[1])
		members(t, nodes)
	})
}

func lists(t *testing.T, b, from broker) {
	for i, id := range []string{"L-old", "L-Deep", "L-mid"} {
		b.away(id, id)
		b.publish([]int{1, 30, 2}[i], rig.Numbered(id, 1, 0))
		rig.Await(t, "the messages to age", func() bool { return get[admin.Queue](from, "/queue?client_id="+id).OldestAgeSeconds > 0.3 })
	}
	b.Connect(rig.Clean("L-here"))
	for path, want := range map[string]string{
		"/clients?search=l-&limit=1":             "L-Deep L-here L-mid L-old",
		"/clients?search=-DEE":                   "L-Deep",
		"/clients?search=l-&state=connected":     "L-here",
		"/clients?search=l-&state=offline":       "L-Deep L-mid L-old",
		"/queues?search=l-&limit=3":              "L-Deep L-mid L-old L-here",
		"/queues?search=l-&limit=1&order=oldest": "L-old L-Deep L-mid L-here",
		"/queues?search=l-&offset=9":             "",
	} {
		same(t, path, from.ids(path), want)
	}
	same(t, "the total", get[admin.Page[admin.Queue]](from, "/queues?search=l-&limit=1").Total, 4)

	slow := rig.Persistent("L-Deep")
	slow.Props = slow.Props.AddInt(packet.ReceiveMaximum, 1)
	rig.Must(t, b.Connect(slow).Receive(20, rig.Numbered("L-Deep", 1, 0)))
	rig.Await(t, "the queue to be seen to drain", func() bool {
		q := get[admin.ClientDetail](from, "/client?client_id=L-Deep")
		return q.Messages == 10 && q.InFlight == 1 && q.SecondsToDrain != nil && *q.Growth < 0
	})
}

func receivers(t *testing.T, b, from broker) {
	b.Connect(rig.Persistent("R-both")).Subscribe("r/#", 0).Subscribe("r/+", 1).Subscribe("else", 1).Leave()
	b.Connect(rig.Clean("R-clean")).Subscribe("r/1", 0)
	b.away("R-member", "$share/g/r/1")
	b.away("R-other", "r/2")
	defer from.tail("r/#").Close()
	from.do("POST /publish", object{"topic": "r/1"})

	page := get[admin.Page[inspect.Receiver]](from, "/receivers?topic=r/1")
	for i := range page.Items {
		page.Items[i].Node = ""
	}
	same(t, "the receivers", page.Items, []inspect.Receiver{
		{ClientID: "$share/g/r/1", Shared: true, Filters: []string{"$share/g/r/1"}, QoS: 1, Persistent: true, Allowed: true, Queued: 1},
		{ClientID: "R-both", Filters: []string{"r/#", "r/+"}, QoS: 1, Persistent: true, Allowed: true, Queued: 1},
		{ClientID: "R-clean", Filters: []string{"r/1"}, Connected: true, Allowed: true},
	})
	page = get[admin.Page[inspect.Receiver]](from, "/receivers?topic=r/1&limit=1")
	same(t, "a part of them", []int{len(page.Items), *page.Total}, []int{1, 3})
	same(t, "the group's queue", get[admin.Queue](from, at("/queue", "client_id", "$share/g/r/1")).Messages, 1)
	same(t, "the API's own clients", from.ids("/clients?search=$api"), "")
	from.refuses("GET /receivers?topic=r/%2B", nil, "^400")
}

func hostileText(t *testing.T, b, from broker) {
	const script = `<script>alert("1")</script>`
	for _, id := range []string{script, `"><img src=x onerror=alert(1)>`, "..", "a//b/../c/", "100% %2F", "?x=1&y=;", "line\n\x1b[2J", "\u202e😀", "$api/x"} {
		name := "h/" + id
		b.Connect(rig.Persistent(id)).Subscribe(name, 1).Leave()
		tail := from.tail(name)
		b.publish(1, func(int) *packet.Publish {
			return &packet.Publish{
				Topic: []byte(name), QoS: 1, Retain: true, Payload: []byte{0xff, 0, '<'},
				Props: packet.Props{}.AddString(packet.ContentType, script).AddString(packet.CorrelationData, "\xfe").AddUser(id, script),
			}
		})
		want := []any{name, "/wA8", admin.Base64, admin.Properties{
			ContentType: new(script), CorrelationData: new("/g=="), CorrelationDataEncoding: admin.Base64, User: []admin.UserProperty{{Key: id, Value: script}},
		}}
		for where, m := range map[string]admin.Message{
			"queued":   list[admin.Message](from, at("/queue/messages", "client_id", id))[0],
			"exported": get[admin.Message](from, at("/queue/export", "client_id", id)),
			"retained": list[admin.Message](from, at("/retained", "filter", name))[0],
			"tailed":   *tail.next().Message,
		} {
			same(t, where, []any{m.Topic, m.Payload, m.PayloadEncoding, m.Properties}, want)
		}
		tail.Close()
		same(t, "the search", from.ids(at("/clients", "search", id, "state", "offline")), id)
		same(t, "the receiver", from.ids(at("/receivers", "topic", name)), id)
		same(t, "the filter", get[admin.ClientDetail](from, at("/client", "client_id", id)).Filters[0].Filter, name)

		found := inspect.Branch{Below: 1}
		for prefix := ""; found.Below > 0; prefix = found.Topic + "/" {
			level := list[inspect.Branch](from, at("/retained/tree", "prefix", prefix))
			found = level[0]
		}
		same(t, "the leaf of the tree", found.Topic, name)

		same(t, "purged", call[admin.Change](from, at("DELETE /queue/messages", "client_id", id), nil).Count, 1)
		same(t, "unretained", call[admin.Change](from, at("DELETE /retained", "filter", name), nil).Count, 1)
		c := b.Connect(rig.Persistent(id))
		from.do(at("POST /client/disconnect", "client_id", id), nil)
		c.ExpectDisconnect(packet.AdministrativeAction)
		from.do(at("DELETE /client", "client_id", id), nil)
		from.refuses(at("GET /client", "client_id", id), nil, "^404")
	}
	for line := range strings.Lines(from.Output()) {
		if !strings.HasPrefix(line, "time=") || strings.Contains(line, "\x1b") {
			t.Errorf("an id has broken into the log: %q", line)
		}
	}

	// MQTT lets no invalid bytes into an id or a topic, so they can only be asked for.
	same(t, "a search for invalid bytes", from.ids("/clients?search=%FF"), "")
	from.refuses("GET /client?client_id=%FF%00", nil, "^404")
	from.refuses("GET /tail?filter=%FF", nil, "^400")
}

func history(t *testing.T, b, from broker) {
	var last int64
	rig.Await(t, "a first sample", func() bool {
		samples := get[admin.History](from, "/history").Samples
		if len(samples) > 0 {
			last = samples[len(samples)-1].Time
		}
		return last > 0
	})
	b.away("Y", "y")
	b.publish(500, rig.Numbered("y", 0, 0))
	var received, dropped float64
	rig.Await(t, "the messages to be in the history", func() bool {
		for _, s := range get[admin.History](from, fmt.Sprint("/history?after=", last)).Samples {
			if s.Time <= last || s.Time%2000 != 0 {
				t.Fatalf("a sample of %d follows that of %d", s.Time, last)
			}
			last, received, dropped = s.Time, received+s.Received, dropped+s.Dropped["offline"]
		}
		return received > 20 && dropped > 20
	})
}

func members(t *testing.T, nodes []broker) {
	o := get[inspect.Overview](nodes[2], "/status")
	var names []string
	for _, n := range o.Nodes {
		names, o.Sessions = append(names, n.Name), o.Sessions-n.Sessions
	}
	same(t, "the nodes, the sessions of none, and the loss", []any{names, o.Sessions, o.CrashLoss.Level}, []any{[]string{"n1", "n2", "n3"}, 0, inspect.LosesNothing})
	nodes[0].refuses("PATCH /settings", object{"changes": object{"persistence.enabled": false}}, "^400.*founded")

	same(t, "the verdict on n2", get[inspect.Verdict](nodes[0], "/cluster/safe-to-stop?node=n2").Safe, true)
	nodes[2].Stop()
	rig.Await(t, "n2 to be needed", func() bool { return !get[inspect.Verdict](nodes[0], "/cluster/safe-to-stop?node=n2").Safe })
	nodes[0].refuses("GET /cluster/safe-to-stop?node=n3", nil, "^503")
	nodes[0].do("GET /history", nil)
}

func TestReceiversFollowTheACL(t *testing.T) {
	acl := filepath.Join(t.TempDir(), "acl")
	rig.Must(t, os.WriteFile(acl, []byte("pattern read to/%c\n"), 0o600))
	b := serve(t, "auth.acl_file="+acl)
	b.away("a", "to/+")
	b.away("b", "to/+")
	tail := b.tail("to/#")
	b.do("POST /publish", object{"topic": "to/b"})
	same(t, "what the tail shows, as no rule binds the API", tail.next().Message.Topic, "to/b")
	all := list[inspect.Receiver](b, "/receivers?topic=to/b")
	same(t, "allowed and queued", []any{all[0].Allowed, all[0].Queued, all[1].Allowed, all[1].Queued}, []any{false, 0, true, 1})
}

// So many sessions have the broker keep its choice of a page for a while.
func TestAKeptPageIsStillTrue(t *testing.T) {
	t.Parallel()
	b := serve(t)
	for i := range 10_000 {
		b.Connect(rig.Persistent(fmt.Sprintf("%05d", i))).Leave()
	}
	for i, id := range []string{"a", "b", "c"} {
		b.away(id, id)
		b.publish(3-i, rig.Numbered(id, 1, 0))
	}
	first := func(path string) (ids []string) {
		for _, q := range get[admin.Page[inspect.Queue]](b, path).Items {
			ids = append(ids, fmt.Sprint(q.ClientID, ":", q.Messages))
		}
		return ids
	}
	same(t, "at first", first("/queues?limit=2"), []string{"a:3", "b:2"})
	b.publish(2, rig.Numbered("b", 1, 0))
	same(t, "after growth", first("/queues?limit=2"), []string{"b:4", "a:3"})
	same(t, "the deepest", first("/queues?limit=1"), []string{"b:4"})
	b.do("DELETE /queue/messages?client_id=a", nil)
	b.do("DELETE /queue/messages?client_id=b", nil)
	same(t, "after purges", first("/queues?limit=1"), []string{"c:1"})

	const offline = "/clients?limit=2&state=offline"
	same(t, "the clients", first(offline), []string{"00000:0", "00001:0"})
	b.do("DELETE /client?client_id=00000", nil)
	b.Connect(rig.Persistent("00001"))
	same(t, "those that are left", first(offline), []string{"00002:0", "00003:0"})
}
