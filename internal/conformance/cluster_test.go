package conformance

import (
	"errors"
	"fmt"
	"io"
	"maps"
	"strings"
	"testing"
	"time"

	"github.com/cockroachdb/pebble/v2/vfs"

	"github.com/holdfast-mqtt/holdfast/internal/app/admin"
	"github.com/holdfast-mqtt/holdfast/internal/base/packet"
	"github.com/holdfast-mqtt/holdfast/internal/cluster"
)

// clustered is for the scripts that mean nothing on one node.
var clustered = mqtt5.only("cluster", "cluster-memory")

// eachNode runs a script once for each node, so that one run has the control leader.
func eachNode(t *testing.T, s suite, script func(w *world, n *node)) {
	for i := range 3 {
		t.Run(fmt.Sprint("n", i+1), func(t *testing.T) {
			s.run(t, func(w *world) { script(w, w.cluster.nodes[i]) })
		})
	}
}

// topics completes some deliveries, and counts them by topic.
func (c *client) topics(n int) map[string]int {
	c.w.Helper()
	seen := map[string]int{}
	for range n {
		m := c.delivery()
		c.complete(m)
		seen[m.topic]++
	}
	return seen
}

func TestOthersGoOnWhenANodeDies(t *testing.T) {
	eachNode(t, clustered, func(w *world, dead *node) {
		c, alive := w.cluster, w.cluster.besides(dead)
		watcher := w.at(alive).subscriber(c.servedBy(dead, "watcher"), "wills/#", 2)
		last := func(topic string) option { return will(message("wills/"+topic, "x", 2)) }
		for _, kind := range sessionKinds {
			w.at(dead).connect(c.servedBy(dead, kind.name), kind.option, last(kind.name+"/served there"))
			w.at(dead).connect(c.servedBy(alive, kind.name), kind.option, last(kind.name+"/served elsewhere"))
		}
		spared := []*client{
			w.at(alive).connect(c.servedBy(dead, "spared"), last("spared/clean")),
			w.at(c.besides(dead, alive)).connect(c.servedBy(alive, "spared"), persistent, last("spared/persistent")),
			w.at(alive).connect(c.servedBy(dead, "moved"), persistent, last("spared/moved")),
		}
		newcomers := []string{c.servedBy(dead, "new clean"), c.servedBy(dead, "new persistent")}

		began := time.Now()
		w.kill(dead)
		for i, kind := range sessionKinds { // neither is turned away meanwhile
			w.connect(newcomers[i], kind.option).publish(message("a", "x", 1).retained())
		}
		equal(w, "serving again within 5 s", time.Since(began) < 5*time.Second, true)
		equal(w, "the wills", fmt.Sprint(watcher.topics(4)), "map[wills/clean/served elsewhere:1 wills/clean/served there:1 "+
			"wills/persistent/served elsewhere:1 wills/persistent/served there:1]")
		watcher.quiet()

		spared[1].ping()
		spared[2].publish(message("a", "x", 2))
		spared[0].drop() // its claim and its will have a new server
		watcher.take(message("wills/spared/clean", "x", 2))
	})
}

func TestRejoinedNodeReachesAGroupElsewhere(t *testing.T) {
	eachNode(t, clustered, func(w *world, n *node) {
		other := w.cluster.besides(n)
		before, during := w.cluster.servedBy(other, "$share/g/before/"), w.cluster.servedBy(other, "$share/g/during/")
		member := w.at(other).subscriber("member", before, 2)
		w.failOver(n)
		member.subscribe(during, 2)
		w.must(w.launch(n))

		var pub *client // from the first moment that it lets anybody in
		for began := time.Now(); pub == nil && time.Since(began) < patience; w.sleep(time.Millisecond) {
			if n.broker.Unready() == "" {
				pub = w.at(n).connect("pub")
			}
		}
		equal(w, "the node being back", pub != nil, true)
		for _, filter := range []string{before, during} {
			m := message(strings.TrimPrefix(filter, "$share/g/"), "x", 2)
			pub.publish(m)
			member.take(m)
		}
		member.quiet()
	})
}

// files returns the contents of every file under a directory, by path.
func (w *world) files(disk vfs.FS, dir string) map[string]string {
	all := map[string]string{}
	names, err := disk.List(dir)
	w.must(err)
	for _, name := range names {
		path := disk.PathJoin(dir, name)
		info, err := disk.Stat(path)
		if w.must(err); info.IsDir() {
			maps.Copy(all, w.files(disk, path))
			continue
		}
		f, err := disk.Open(path)
		w.must(err)
		b, err := io.ReadAll(f)
		w.must(errors.Join(err, f.Close()))
		all[path] = string(b)
	}
	return all
}

func TestSingleBrokersDataIsRefusedByACluster(t *testing.T) {
	mqtt5.restarting().only("durable-sigterm", "durable-kill").run(t, func(w *world) {
		m := message("a", "x", 1)
		w.subscriber("own", "a", 1, persistent).leave()
		w.connect("pub").publish(m)
		w.stop()
		log := w.files(w.disk, "/data/log")

		w.cluster = newTrio()
		w.start()
		n := w.cluster.nodes[2]
		w.failOver(n)
		n.disk = w.disk
		if err := w.launch(n); !errors.Is(err, cluster.ErrSingle) {
			w.Fatalf("want it refused for its data, got: %v", err)
		}
		w.connect("own", persistent) // which the cluster has never heard of
		w.must(w.close())
		w.cluster.ghosts.Wait()
		for path, contents := range log {
			// Opening a log after a crash marks how much of it is synced, at its end.
			equal(w, path+" being as it was", strings.HasPrefix(w.files(w.disk, "/data/log")[path], contents), true)
		}

		w.cluster = nil
		w.start()
		w.resume("own").take(m)
	})
}

func TestTakeoverAcrossNodes(t *testing.T) {
	both.only("cluster").run(t, func(w *world) {
		watcher, nodes := w.subscriber("watcher", "wills", 2), w.cluster.nodes
		// The id's server is the old connection's node, the new one's, or neither.
		for i := range 4 * 9 {
			was, is, from, to := sessionKinds[i%2], sessionKinds[i/2%2], nodes[i/4%3], nodes[i/12]
			id := w.cluster.servedBy(nodes[0], fmt.Sprintf("%s on %s, then %s on %s ", was.name, from.name, is.name, to.name))
			last, m := message("wills", id, 2), message(id, "x", 1)
			old := w.at(from).subscriber(id, id, 1, was.option, will(last))

			c, resumed := w.at(to).hail(id, is.option), i%4 == 3
			c.accepted(resumed)
			equal(w, "the connections at CONNACK", w.status().Connected, 2)
			old.disconnected(packet.SessionTakenOver)
			watcher.take(last)
			if watcher.publish(m); !resumed {
				c.subscribe(id, 1)
				m.payload = "later"
				watcher.publish(m)
			}
			c.take(m)
			c.leave()
		}
		watcher.quiet()
	})
}

func TestCleanSessionIsTakenOverAfterAFailover(t *testing.T) {
	clustered.run(t, func(w *world) {
		dead, watcher := w.cluster.nodes[2], w.subscriber("watcher", "wills", 1)
		var holders []*client
		for _, kind := range sessionKinds {
			id := w.cluster.servedBy(dead, kind.name)
			holders = append(holders, w.at(w.cluster.nodes[0]).connect(id, will(message("wills", id, 1))))
		}
		w.failOver(dead)
		for i, old := range holders {
			old.quiet()
			w.at(w.cluster.nodes[1]).connect(old.name, sessionKinds[i].option)
			old.disconnected(packet.SessionTakenOver)
			watcher.take(message("wills", old.name, 1))
		}
	})
}

func TestAssignedClientIDsAcrossNodes(t *testing.T) {
	clustered.run(t, func(w *world) {
		for _, n := range w.cluster.nodes {
			for _, kind := range sessionKinds {
				c := w.at(n).connect("", kind.option)
				assigned, _ := c.connack.Props.Find(packet.AssignedClientID)
				id := string(assigned.Bytes)
				w.at(w.cluster.besides(n)).hail(id, persistent).accepted(kind.name == "persistent")
				c.disconnected(packet.SessionTakenOver)
			}
		}
	})
}

func TestStoppingNodeSaysWhy(t *testing.T) {
	eachNode(t, mqtt5.only("cluster"), func(w *world, n *node) {
		c, other := w.cluster, w.cluster.besides(n)
		watcher, last := w.at(other).subscriber("watcher", "wills", 1), will(message("wills", "x", 1))
		all := []*client{
			w.at(n).connect("clean", last),
			w.at(n).connect(c.servedBy(n, "local"), persistent, last),
			w.at(n).connect(c.servedBy(other, "served elsewhere"), persistent, last),
		}
		spared := w.at(other).connect(c.servedBy(n, "served by it"), persistent, last)
		stopped := make(chan error, 1)
		w.background.Go(func() { stopped <- w.terminate(n) })
		for _, c := range all {
			c.disconnected(packet.ServerShuttingDown)
		}
		w.must(<-stopped)
		watcher.topics(len(all))
		for _, c := range all[1:] {
			w.resume(c.name)
		}
		spared.publish(message("a", "x", 2))
		watcher.quiet()
	})
}

func TestNodeCutOffRefusesWithAReason(t *testing.T) {
	eachNode(t, clustered, func(w *world, n *node) {
		c, other := w.cluster, w.cluster.besides(n)
		watcher, last := w.at(other).subscriber("watcher", "wills", 1), message("wills", "x", 1)
		stranded := []*client{w.at(n).connect("clean", will(last)), w.at(n).subscriber(c.servedBy(n, "sub"), "a", 1, persistent)}
		c.cutOff(n)

		// Once the others can subscribe without it, it must not say that nobody does.
		w.at(other).subscriber("late", "unheard", 1)
		stranded[0].post(message("unheard", "x", 1))
		for _, c := range stranded {
			c.disconnected(packet.ServerBusy)
		}
		watcher.take(last)
		m := message("a", "meanwhile", 1)
		w.connect("pub").publish(m)
		for _, kind := range sessionKinds {
			c := w.at(n).hail("c", kind.option)
			c.refused(packet.ServerUnavailable)
			if reason, _ := c.connack.Props.Find(packet.ReasonString); !strings.Contains(string(reason.Bytes), "cut off from the majority") {
				c.fatalf("the reason is %q", reason.Bytes)
			}
		}

		c.reconnect(n)
		w.settle()
		w.at(n).resume(stranded[1].name).take(m)
		watcher.quiet()
	})
}

// Nobody knows just when the connections of a dead node ended.
func TestDeadlinesRunFromAFailover(t *testing.T) {
	for name, fail := range map[string]func(*world, *node){
		"one node":  (*world).failOver,
		"all nodes": func(w *world, _ *node) { w.restartAfter(time.Minute) },
	} {
		t.Run(name, func(t *testing.T) {
			mqtt5.restarting().only("cluster-power-cut").run(t, func(w *world) {
				n, m := w.cluster.nodes[0], message("wills", "x", 1)
				w.subscriber("watcher", "wills", 1, persistent).leave()
				w.at(n).connect(w.cluster.servedBy(n, "c"), expiry(6), delayed(m, 4))
				w.sleep(5 * time.Second)
				fail(w, n)

				began := time.Now()
				w.resume("watcher").take(m)
				equal(w, "the delay", time.Since(began).Round(2*time.Second), 4*time.Second)
				equal(w, "the count of sessions", w.status().Sessions, 2)
				w.await("the session's end", func(s admin.Status) bool { return s.Sessions == 1 })
				equal(w, "its life", time.Since(began).Round(2*time.Second), 6*time.Second)
			})
		})
	}
}
