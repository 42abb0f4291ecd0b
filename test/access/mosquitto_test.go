//go:build linux

package access

import (
	"flag"
	"fmt"
	"math/rand/v2"
	"os"
	"slices"
	"strings"
	"testing"

	"github.com/holdfast-mqtt/holdfast/internal/app/bench/launch"
	"github.com/holdfast-mqtt/holdfast/internal/base/packet"
	"github.com/holdfast-mqtt/holdfast/test/rig"
)

var (
	firstSeed = flag.Uint64("seed", 1, "the seed of the first ACL file")
	tables    = flag.Int("tables", 2, "how many ACL files to compare with Mosquitto on")
)

type party struct{ user, id string }

// Mosquitto's versions differ on a name with a slash, and on a placeholder that
// is part of a level. Tables have those only where it is 2.0 that judges.
var parties = []party{{"", "anon"}, {"alice", "a"}, {"bob", "alice"}, {"Bob Smith", "b"}, {"carol", "c#"}, {"we+ird", "w"}, {"unlisted", "u"}}

// last is a topic that everyone may read, and that ends each series of messages.
const last = "~"

// A table is a generated ACL file, and the topics to try it on.
type table struct {
	acl     string
	parties []party
	topics  []string
}

func newTable(seed uint64, mosquitto20 bool) table {
	rng := rand.New(rand.NewPCG(seed, 0))
	pick := func(from ...string) string { return from[rng.IntN(len(from))] }
	tb := table{parties: parties}
	placeholders := []string{"%u", "%u", "%c", "%c"}
	if mosquitto20 {
		tb.parties = append(slices.Clone(parties), party{"a/b", "b/a"})
		placeholders = append(placeholders, "a%c")
	}
	var filters []string
	rule := func(keyword string, levels ...string) string {
		levels = append(levels, "a", "b", "+", "+")
		filter := pick(append(levels, "$x")...)
		for range rng.IntN(3) {
			filter += "/" + pick(append(levels, "", "a room")...)
		}
		filter += pick("", "/#")
		access := pick("", "read ", "write ", "readwrite ", "deny ", "deny ")
		switch {
		case access == "deny " && (filter == "+" || filter == "+/#"), access == "" && strings.Contains(filter, " "):
			access = "read "
		case access != "deny " && rng.IntN(10) == 0:
			filter = "#"
		}
		filters = append(filters, filter)
		return keyword + " " + access + filter + "\n"
	}
	for _, p := range tb.parties {
		if p.user == "unlisted" {
			continue
		}
		if p.user != "" {
			tb.acl += "\nuser " + p.user + "\n"
		}
		tb.acl += "topic read " + last + "\n"
		for range rng.IntN(12) {
			tb.acl += rule("topic")
		}
		tb.acl += rule("pattern", placeholders...)
	}
	tb.acl += "pattern read " + last + "\nuser root\ntopic #\ntopic $x/#\n"

	// Topics are made from the filters, or few would match any. Mosquitto finds no
	// retained $x for $x/#, whatever its ACL says.
	for len(tb.topics) < 24 {
		p := tb.parties[rng.IntN(len(tb.parties))]
		name := strings.NewReplacer("%u", p.user, "%c", p.id, "+", pick("a", "b", "", "alice"), "/#", pick("", "/a", "/b/a"), "#", "b").Replace(pick(filters...))
		if name != "" && name != "$x" && !strings.ContainsAny(name, "+#") && !slices.Contains(tb.topics, name) {
			tb.topics = append(tb.topics, name)
		}
	}
	return tb
}

// decisions has, for each party and action, the topics on which it succeeded.
type decisions map[string][]string

// trial takes a broker through a table.
type trial struct {
	table
	t           *testing.T
	broker      *rig.Broker
	root        *rig.Client
	got, judged decisions
}

func (tb table) try(t *testing.T, b *rig.Broker, judged decisions) decisions {
	tr := &trial{tb, t, b, b.Connect(as("root", rig.Clean("root"))), decisions{}, judged}
	for _, p := range tb.parties {
		tr.writes(p)
		tr.reads(p)
	}
	tr.publishAll(true)
	for _, p := range tb.parties {
		c := b.Connect(as(p.user, rig.Clean(p.id)))
		tr.subscribe(c, "")
		publish(t, tr.root, last, false)
		tr.collect(p, "is sent retained", c)
	}
	return tr.got
}

// subscribe asks for every topic, but for $x only outside a group: whatever its
// ACL says, Mosquitto routes no $ topic to one.
func (tr *trial) subscribe(c *rig.Client, group string) *rig.Client {
	filters := []packet.Subscription{{Filter: group + "#", Options: 1}}
	if group == "" {
		filters = append(filters, packet.Subscription{Filter: "$x/#", Options: 1})
	}
	c.Send(&packet.Subscribe{ID: 1, Subscriptions: filters})
	if codes := rig.Expect[*packet.Suback](c).Codes; slices.ContainsFunc(codes, packet.Code.Failed) {
		tr.t.Fatalf("subscribing got %v", codes)
	}
	return c
}

func (tr *trial) publishAll(retain bool) {
	for _, name := range tr.topics {
		if !publish(tr.t, tr.root, name, retain) {
			tr.t.Fatalf("root may not publish to %s", name)
		}
	}
}

// collect notes what a client is sent, and ends its connection. Messages from
// different sources may overtake the last, so it also waits for as many as the
// judge sent, and then for the answer to a ping.
func (tr *trial) collect(p party, action string, c *rig.Client) {
	key := fmt.Sprintf("%q as %q %s", p.id, p.user, action)
	var topics []string
	for sawLast, pinged := false, false; ; {
		if sawLast && !pinged && len(topics) >= len(tr.judged[key]) {
			c.Send(&packet.Ping{Type: packet.PINGREQ})
			pinged = true
		}
		next, err := c.Next()
		if err != nil {
			tr.t.Fatalf("%s %q, and then: %v; want %q", key, topics, err, tr.judged[key])
		}
		m, ok := next.(*packet.Publish)
		if !ok {
			break
		}
		if string(m.Topic) == last {
			sawLast = true
		} else {
			topics = append(topics, string(m.Topic))
		}
		c.Send(&packet.Ack{Type: packet.PUBACK, ID: m.ID})
	}
	c.Leave()
	slices.Sort(topics)
	tr.got[key] = topics
}

func (tr *trial) writes(p party) {
	watch := func() *rig.Client { return tr.subscribe(tr.broker.Connect(as("root", rig.Clean("watcher"))), "") }
	watcher, c := watch(), tr.broker.Connect(as(p.user, rig.Clean(p.id)))
	tr.got[fmt.Sprintf("%q as %q is acknowledged", p.id, p.user)] =
		slices.DeleteFunc(slices.Clone(tr.topics), func(name string) bool { return !publish(tr.t, c, name, false) })
	c.Leave()
	publish(tr.t, tr.root, last, false)
	tr.collect(p, "publishes", watcher)

	watcher = watch()
	for _, name := range tr.topics {
		hello := as(p.user, rig.Clean(p.id))
		hello.Will = &packet.Will{Topic: []byte(name), Payload: []byte("x"), QoS: 1}
		c := tr.broker.Connect(hello)
		c.Send(&packet.Disconnect{Code: packet.DisconnectWithWill})
		c.ExpectEnd()
		c.Close()
	}
	tr.broker.Connect(as(p.user, rig.Clean(p.id))).Leave() // waits for the last will
	publish(tr.t, tr.root, last, false)
	tr.collect(p, "leaves a will", watcher)
}

func (tr *trial) reads(p party) {
	for action, prefix := range map[string]string{"is sent": "", "is sent a share": "$share/g/"} {
		c := tr.subscribe(tr.broker.Connect(as(p.user, rig.Clean(p.id))), prefix)
		tr.publishAll(false)
		publish(tr.t, tr.root, last, false)
		tr.collect(p, action, c)
	}
	tr.subscribe(tr.broker.Connect(as(p.user, rig.Persistent(p.id))), "").Leave()
	tr.publishAll(false)
	publish(tr.t, tr.root, last, false)
	tr.collect(p, "is sent queued", tr.broker.Connect(as(p.user, rig.Persistent(p.id))))
	tr.broker.Connect(as(p.user, rig.Clean(p.id))).Leave()
}

// The password file is written by holdfast passwd, so Mosquitto judges that too.
func TestSameDecisionsAsMosquitto(t *testing.T) {
	help := rig.Run(t, "mosquitto", "-h")
	help.Wait()
	mosquitto20 := strings.Contains(help.Output(), "version 2.0.")
	for i := range uint64(*tables) {
		seed := *firstSeed + i
		t.Run(fmt.Sprint("seed=", seed), func(t *testing.T) {
			t.Parallel()
			tb := newTable(seed, mosquitto20)
			s := newSite(t, tb.acl, "root")
			for _, p := range tb.parties[1:] {
				s.passwd(p.user, passwordOf(p.user))
			}
			judge, err := launch.Start(t.Context(), launch.Mosquitto(
				"user root",                // or, started by root, it becomes a user who cannot read the files
				"max_queued_messages 1000", // with no limit, 2.0 hangs up on a denied PUBLISH
				"password_file "+s.passwords, "acl_file "+s.acl))
			rig.Must(t, err)
			defer func() { rig.Must(t, judge.Stop()) }()

			want := tb.try(t, at(t, judge.Address), nil)
			got := tb.try(t, rig.Serve(t, s.settings("auth.allow_anonymous=true")...), want)
			allowed, all := 0, len(want)*len(tb.topics)
			for key, topics := range want {
				if allowed += len(topics); !slices.Equal(got[key], topics) {
					t.Errorf("%s\n%q, but in Mosquitto\n%q", key, got[key], topics)
				}
			}
			t.Logf("%d decisions, of which %d allow", all, allowed)
			if allowed == 0 || allowed == all || t.Failed() {
				t.Errorf("the file was:\n%s", tb.acl)
			}
		})
	}
}

func TestMosquittoReadsTheHashOfAChosenPassword(t *testing.T) {
	s := newSite(t, "")
	s.passwd("alice", "sesame")
	file, err := os.ReadFile(s.passwords)
	rig.Must(t, err)
	if !strings.HasPrefix(string(file), "alice:$7$210000$") {
		t.Fatalf("the file is %s", file)
	}
	judge, err := launch.Start(t.Context(), launch.Mosquitto("user root", "password_file "+s.passwords))
	rig.Must(t, err)
	defer func() { rig.Must(t, judge.Stop()) }()
	at(t, judge.Address).Connect(with("alice", "sesame", rig.Clean("in Mosquitto")))
	rig.Serve(t, s.settings()...).Connect(with("alice", "sesame", rig.Clean("in Holdfast")))
}
