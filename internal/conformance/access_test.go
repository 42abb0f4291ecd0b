package conformance

import (
	"context"
	"net/http"
	"net/http/httptest"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"github.com/golang-jwt/jwt/v5"

	"github.com/holdfast-mqtt/holdfast/internal/app/admin"
	"github.com/holdfast-mqtt/holdfast/internal/base/inspect"
	"github.com/holdfast-mqtt/holdfast/internal/base/packet"
	"github.com/holdfast-mqtt/holdfast/internal/mqtt/auth"
)

// Scripts about access run where it takes another path: with a write window, with commits
// that fail, and in a cluster.
var (
	guarded        = both.only("durable", "window", "epoll", "cluster")
	guarded5       = mqtt5.only("durable", "unreliable", "memory", "cluster")
	guardedRestart = mqtt5.restarting().only("durable-sigterm", "durable-kill", "checkpoints-kill", "cluster-power-cut", "cluster-kill-one")
)

// as logs in as one of the users of the world's password file.
func as(user string) option { return login(user, user+"'s password") }

func login(user, password string) option {
	return func(p *packet.Connect) { p.Username, p.Password = []byte(user), []byte(password) }
}

func (w *world) writeFile(name, text string) string {
	path := filepath.Join(w.TempDir(), name)
	w.must(os.WriteFile(path, []byte(text), 0o600))
	return path
}

func (w *world) setUsers(users ...string) {
	var text strings.Builder
	for _, user := range users {
		hash, err := auth.HashPBKDF2([]byte(user+"'s password"), 101)
		w.must(err)
		text.WriteString(user + ":" + hash + "\n")
	}
	w.config.Auth.PasswordFile, w.config.Auth.AllowAnonymous = w.writeFile("passwords", text.String()), new(true)
}

// setRules takes the lines of an ACL file, under which root may do anything.
func (w *world) setRules(lines ...string) {
	w.config.Auth.ACLFile = w.writeFile("acl", strings.Join(append(lines, "user root", "topic #", "topic $SYS/#"), "\n"))
}

// withUsers prepares a world that has ann, bob and root, and lets anonymous clients in too.
func withUsers(w *world) { w.setUsers("ann", "bob", "root") }

func withRules(lines ...string) func(*world) {
	return func(w *world) {
		withUsers(w)
		w.setRules(lines...)
	}
}

// reload has every broker that runs take the world's settings.
func (w *world) reload() {
	w.Helper()
	if w.cluster == nil {
		_, err := w.broker.Reload(w.config)
		w.must(err)
		return
	}
	for _, n := range w.cluster.running() {
		_, err := n.broker.Reload(w.settingsOf(n))
		w.must(err)
	}
}

func (w *world) show(id string) inspect.ClientDetail {
	w.Helper()
	c, err := w.broker.Client(context.Background(), id)
	w.must(err)
	return c
}

func TestNothingPrecedesAuthentication(t *testing.T) {
	guarded.runPrepared(t, withUsers, func(w *world) {
		holder, m := w.subscriber("c", "#", 1, persistent), message("a", "x", 1)
		c := w.dial("c")
		c.send(w.hello("c", login("ann", "wrong"), will(m)), c.packet(m.retained()), pingreq)
		c.refused(packet.BadUsernameOrPassword)
		holder.quiet()

		c = w.dial("d")
		c.send(w.hello("d", as("ann"), persistent), c.packet(m.withID(1)))
		c.accepted(false)
		c.acked(packet.PUBACK, 1)
		holder.take(m)
	})
}

func TestSlowLoginHoldsUpOnlyItsOwnPackets(t *testing.T) {
	asked, answer := make(chan struct{}), make(chan struct{})
	mqtt5.only("epoll", "goroutine").runPrepared(t, func(w *world) {
		service := httptest.NewServer(http.HandlerFunc(func(rw http.ResponseWriter, _ *http.Request) {
			asked <- struct{}{}
			<-answer
			_, _ = rw.Write([]byte(`{"result": "allow"}`)) // a failure refuses the login
		}))
		w.Cleanup(service.Close)
		w.config.Auth.HTTP.URL, w.config.Auth.HTTP.Timeout, w.config.Auth.AllowAnonymous = service.URL, patience, new(true)
		w.config.Limits.ConnectTimeout = 2 * patience
	}, func(w *world) {
		sub, c, all := w.subscriber("sub", "a", 1), w.dial("c"), series("a", 0, 300, 1<<10)
		hello := c.encode(w.hello("c", as("ann")))
		behind, _ := c.burst(all)
		c.pour(hello + behind)
		<-asked
		m := message("a", "meanwhile", 1)
		w.connect("other").publish(m)
		sub.take(m)
		sub.quiet()
		answer <- struct{}{}
		c.accepted(false)
		sub.take(all...)
	})
}

func TestTokenExpiryEndsTheConnection(t *testing.T) {
	const secret = "thirty-two bytes of secret, or so"
	guarded.timed().with("auth.jwt.secret="+secret, "auth.jwt.audience=broker").run(t, func(w *world) {
		token := func(life time.Duration) option {
			claims := jwt.MapClaims{"sub": "ann", "aud": "broker", "exp": time.Now().Add(life).Unix()}
			signed, err := jwt.NewWithClaims(jwt.SigningMethodHS256, claims).SignedString([]byte(secret))
			w.must(err)
			return login("ann", signed)
		}
		watcher, m := w.subscriber("watcher", "gone", 1, token(time.Hour)), message("gone", "x", 1)
		// Of three connections with one id, two are on nodes that do not serve it.
		for _, kind := range []option{clean, persistent, persistent, persistent} {
			c := w.hail("c", token(5*time.Second), kind, will(m))
			equal(w, "CONNACK", reply[*packet.Connack](c).Code, packet.Success)
			w.sleep(3 * time.Second)
			c.quiet()
			c.disconnected(packet.NotAuthorized)
			watcher.take(m)
		}
		equal(w, "the last event", w.history("c")[5], "disconnected credentials_expired")
	})
}

func TestReloadEndsOnlyThoseWhoLostAccess(t *testing.T) {
	guarded.runPrepared(t, withUsers, func(w *world) {
		var kept, lost []*client
		for _, id := range []string{"a", "b", "c", "d"} {
			kept = append(kept, w.connect("ann-"+id, as("ann"), persistent))
			lost = append(lost, w.connect("bob-"+id, as("bob"), persistent))
		}
		lost = append(lost, w.connect("bob", as("bob")))
		file, err := os.ReadFile(w.config.Auth.PasswordFile)
		w.must(err)
		w.config.Auth.PasswordFile = w.writeFile("passwords", strings.Replace(string(file), "bob:", "rob:", 1))
		w.reload()
		for _, c := range lost {
			c.disconnected(packet.NotAuthorized)
		}
		for _, c := range kept {
			c.ping()
		}
	})
}

func TestDeniedPublishIsAnsweredAndDropped(t *testing.T) {
	guarded.runPrepared(t, withRules("pattern write own/%c"), func(w *world) {
		watcher := w.subscriber("watcher", "#", 2, as("root"))
		for _, kind := range sessionKinds {
			c, m := w.connect(kind.name, as("ann"), kind.option), message("own/other", "x", 1).retained()
			c.post(m.at(0))
			equal(w, "PUBACK", c.answer(packet.PUBACK, c.post(m)).Code, w.either(packet.NotAuthorized, 0))
			equal(w, "PUBREC", c.answer(packet.PUBREC, c.post(m.at(2))).Code, w.either(packet.NotAuthorized, 0))
			m = message("own/"+kind.name, "x", 1)
			c.publish(m)
			watcher.take(m)
		}
		w.dropped("write_denied", 6)
		equal(w, "the number retained", w.status().Retained, 0)
	})
}

func TestOnlyWhatMayBeReadIsQueuedOrSent(t *testing.T) {
	guarded.runPrepared(t, withRules("user ann", "topic read open/#"), func(w *world) {
		pub, open, secret := w.connect("pub", as("root")), message("open/a", "x", 1), message("secret", "x", 1)
		w.subscriber("away", "#", 1, as("ann"), persistent).leave()
		pub.publish(secret.retained(), open.retained())
		w.converge()
		equal(w, "the number queued", w.status().Queued, 1)
		for _, kind := range sessionKinds {
			c := w.subscriber(kind.name, "#", 1, as("ann"), kind.option)
			c.take(open.retained())
			pub.publish(secret.at(0), secret, open)
			c.take(open)
			c.subscribe("$SYS/#", 0)
			c.quiet()
			c.leave()
		}
		equal(w, "the number of drops", w.status().Dropped["read_denied"], 0)
	})
}

func TestQueuedMessagesMeetNewRules(t *testing.T) {
	guarded5.runPrepared(t, withRules("user ann", "topic read #"), func(w *world) {
		first, secret, open := message("open", "first", 1), message("secret", "x", 1), message("open", "x", 1)
		w.subscriber("away", "#", 1, as("ann"), persistent).leave()
		var behind []*client
		for _, kind := range sessionKinds {
			behind = append(behind, w.subscriber(kind.name, "#", 1, as("ann"), kind.option, receiveMaximum(1)))
		}
		w.connect("pub", as("root")).publish(first, secret, secret, open)
		unanswered := []msg{behind[0].receive(first), behind[1].receive(first)}
		w.setRules("user ann", "topic read open")
		w.reload()
		for i, c := range behind {
			c.complete(unanswered[i])
			c.take(open)
		}
		w.resume("away", as("ann")).take(first, open)
		w.dropped("read_denied", 2) // the clean session's
		w.deadLetters(4)
	})
}

func TestOfflineSessionKeepsItsUsersRules(t *testing.T) {
	guardedRestart.runPrepared(t, withRules("topic read anonymous", "pattern read %u/%c"), func(w *world) {
		w.subscriber("c", "#", 1, as("ann"), persistent).leave()
		w.restart()
		own := message("ann/c", "x", 1)
		w.connect("pub", as("root")).publish(message("anonymous", "x", 1), message("bob/c", "x", 1), own)
		w.await("one queued message", func(s admin.Status) bool { return s.Queued == 1 })
		w.resume("c", as("ann")).take(own)
	})
}

func TestWillIsCheckedWhenItIsDue(t *testing.T) {
	guarded5.runPrepared(t, withRules("user ann", "topic write old"), func(w *world) {
		watcher, old, later := w.subscriber("watcher", "#", 1, as("root")), message("old", "x", 1), message("later", "x", 1)
		w.connect("never", as("bob"), will(old.retained())).drop()
		w.dropped("write_denied", 1)
		loses, gains := w.connect("loses", as("ann"), will(old)), w.connect("gains", as("ann"), will(later), persistent)
		w.setRules("user ann", "topic write later")
		w.reload()
		loses.drop()
		w.dropped("write_denied", 2)
		gains.drop()
		watcher.take(later)
		equal(w, "the number retained", w.status().Retained, 0)
	})
}

func TestOrphanedWillKeepsItsUser(t *testing.T) {
	rules := withRules("user ann", "topic write ann")
	guardedRestart.except("durable-sigterm").except("cluster-kill-one").runPrepared(t, rules, func(w *world) {
		w.subscriber("watcher", "#", 1, as("root"), persistent).leave()
		w.connect("bob", as("bob"), will(message("ann", "forged", 1)))
		w.connect("ann", as("ann"), will(message("ann", "true", 1)))
		w.restart()
		watcher := w.resume("watcher", as("root"))
		watcher.take(message("ann", "true", 1))
		w.dropped("write_denied", 1)
		watcher.quiet()
	})
}

func TestDeadNodesWillKeepsItsUser(t *testing.T) {
	mqtt5.only("cluster").runPrepared(t, withRules("user ann", "topic write ann"), func(w *world) {
		dying, other := w.cluster.nodes[0], w.cluster.nodes[1]
		watcher := w.at(other).subscriber("watcher", "#", 1, as("root"))
		w.at(dying).connect("bob", as("bob"), will(message("ann", "forged", 1)))
		w.at(dying).connect("ann", as("ann"), will(message("ann", "true", 1)))
		w.failOver(dying)
		watcher.take(message("ann", "true", 1))
		w.dropped("write_denied", 1)
		watcher.quiet()
	})
}

// takeAll completes n deliveries that may come in any order, and checks that each is on a
// topic, and comes once.
func (c *client) takeAll(topic string, n int) {
	c.w.Helper()
	for seen := map[string]bool{}; len(seen) < n; {
		m := c.delivery()
		if m.topic != topic || seen[m.payload] {
			c.fatalf("after %d messages, got %v", len(seen), m)
		}
		seen[m.payload] = true
		c.complete(m)
	}
}

func TestGroupsMessageGoesToAMemberThatMayReadIt(t *testing.T) {
	guarded5.runPrepared(t, withRules("pattern read jobs/%c"), func(w *world) {
		pub, members := w.connect("pub", as("root")), map[string]*client{}
		for id, kind := range map[string]option{"a": clean, "b": persistent, "c": persistent} {
			members[id] = w.subscriber(id, "$share/g/jobs/+", 2, as("ann"), kind, receiveMaximum(2))
		}
		for qos := range byte(3) {
			var mixed []msg
			for _, m := range series("", qos, 40, 1) {
				for _, id := range []string{"a", "a", "b", "c", "nobody"} {
					m.topic, m.payload = "jobs/"+id, m.payload+"."
					mixed = append(mixed, m)
				}
			}
			pub.publish(mixed...)
			done := make(chan struct{})
			for id, n := range map[string]int{"a": 80, "b": 40, "c": 40} {
				w.background.Go(func() {
					defer func() { done <- struct{}{} }()
					members[id].takeAll("jobs/"+id, n)
				})
			}
			for range members {
				<-done
			}
		}
		w.emptied()
		for _, c := range members {
			c.quiet()
		}
	})
}

func TestGroupsMessageWaitsForItsOnlyReader(t *testing.T) {
	guardedRestart.runPrepared(t, withRules("pattern read jobs/%u"), func(w *world) {
		w.subscriber("ann", "$share/g/jobs/+", 1, as("ann"), persistent).leave()
		bob, pub := w.subscriber("bob", "$share/g/jobs/+", 1, as("bob"), persistent), w.connect("pub", as("root"))
		w.converge()
		hers, his := series("jobs/ann", 1, 20, 1), message("jobs/bob", "x", 1)
		pub.publish(append(hers[:20:20], his)...)
		bob.take(his)
		bob.leave()
		w.restart()
		w.resume("ann", as("ann")).take(hers...)
	})
}

func TestGroupSetsAsideWhatNoMemberMayNowRead(t *testing.T) {
	guarded5.runPrepared(t, withRules("user ann", "topic read #"), func(w *world) {
		w.subscriber("c", "$share/g/#", 1, as("ann"), persistent).leave()
		w.converge()
		open := message("open", "x", 1)
		w.connect("pub", as("root")).publish(message("secret", "x", 1), open)
		w.setRules("user ann", "topic read open")
		w.reload()
		w.resume("c", as("ann")).take(open)
		w.deadLetters(1)
		w.emptied()
	})
}

// intrude tries a client id in each way that a stranger can, and in a cluster at each node.
func (w *world) intrude(id string) {
	w.Helper()
	for _, who := range []option{as("bob"), clean} {
		for _, how := range []option{clean, persistent, expiry(60)} {
			for range 3 {
				w.hail(id, who, how, will(message("a", "forged", 1))).refused(packet.NotAuthorized)
			}
		}
	}
}

func TestConnectionIsItsUsers(t *testing.T) {
	guarded.runPrepared(t, withUsers, func(w *world) {
		for _, kind := range sessionKinds {
			c := w.subscriber(kind.name, "a", 1, as("ann"), kind.option)
			w.intrude(kind.name)
			c.quiet()
			shown := w.show(kind.name)
			equal(w, "the user", shown.User, "ann")
			equal(w, "authenticated", shown.Authenticated, true)
			w.connect(kind.name, as("ann"))
			c.disconnected(packet.SessionTakenOver)
		}
	})
}

func TestSessionIsItsUsers(t *testing.T) {
	guardedRestart.runPrepared(t, withUsers, func(w *world) {
		m := message("a", "x", 1)
		w.subscriber("c", "a", 1, as("ann"), persistent).leave()
		w.connect("pub").publish(m)
		w.restart()
		w.intrude("c")
		c := w.resume("c", as("ann"))
		c.take(m)
		c.quiet()
		w.must(w.broker.Delete(context.Background(), "c"))
		w.connect("c", as("bob"), persistent)
	})
}

func TestStrangerDoesNotHastenAWill(t *testing.T) {
	guarded5.runPrepared(t, withUsers, func(w *world) {
		watcher, m := w.subscriber("watcher", "a", 1), message("a", "x", 1)
		w.connect("c", as("ann"), expiry(10), will(m.with(number(packet.WillDelay, 10)))).drop()
		w.intrude("c")
		watcher.quiet()
		watcher.take(m)
		w.sleep(time.Second)
		w.connect("c", as("bob")) // nothing of ann's is left
	})
}

func TestSessionWithNoOwnerGoesToTheUserWhoResumesIt(t *testing.T) {
	guarded5.run(t, func(w *world) {
		m := message("a", "x", 1)
		w.subscriber("c", "a", 1, login("on trust", ""), persistent).leave()
		w.resume("c", login("any other", "")).leave()
		equal(w, "authenticated", w.show("c").Authenticated, false)
		w.connect("pub").publish(m)
		withUsers(w)
		w.reload()
		c := w.resume("c", as("ann"))
		c.take(m)
		c.leave()
		w.intrude("c")
	})
}

func TestBridgesClientIDsAreReserved(t *testing.T) {
	guarded.run(t, func(w *world) { w.hail("$bridge/cloud", persistent).refused(packet.ClientIDNotValid) })
}
