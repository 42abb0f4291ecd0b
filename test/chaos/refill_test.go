//go:build linux

package chaos

import (
	"bytes"
	"net/http"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"syscall"
	"testing"

	"github.com/holdfast-mqtt/holdfast/internal/base/inspect"
	"github.com/holdfast-mqtt/holdfast/internal/base/packet"
	"github.com/holdfast-mqtt/holdfast/test/rig"
)

// waiting is a cluster with one offline session, and what has been acknowledged for that.
type waiting struct {
	*cluster
	acked int
}

var waitingMessage = rig.Numbered("waits", 1, 256)

func startWaiting(t *testing.T) *waiting {
	w := &waiting{cluster: newCluster(t, "cluster.failure_timeout=1s")}
	w.found(founders)
	w.admit(0, rig.Persistent("waiter")).Subscribe("waits", 1).Leave()
	w.publish(0)
	return w
}

// admit connects once a node lets the client in.
func (w *waiting) admit(i int, hello *packet.Connect) (client *rig.Client) {
	w.t.Helper()
	rig.Await(w.t, hello.ClientID+" to be let in", func() bool {
		client = w.nodes[i].Dial(packet.V5)
		client.Send(hello)
		answer, _ := client.Next()
		ack, ok := answer.(*packet.Connack)
		return ok && ack.Code == packet.Success
	})
	return client
}

func (w *waiting) publish(via int) {
	w.t.Helper()
	const batch = 100
	client := w.admit(via, rig.Clean("publisher"))
	rig.Must(w.t, client.Publish(batch, func(i int) *packet.Publish { return waitingMessage(w.acked + i) }))
	client.Leave()
	w.acked += batch
}

func (w *waiting) expectAll(via int) {
	w.t.Helper()
	rig.Must(w.t, w.admit(via, rig.Persistent("waiter")).Receive(w.acked, waitingMessage))
}

func (w *waiting) path(i int, name string) string { return filepath.Join(w.nodes[i].DataDir, name) }

func (w *waiting) awaitFault(at, of int, kind string) {
	w.t.Helper()
	w.awaitStatusAt([]*node{w.nodes[at]}, w.nodes[of].name+" to be "+kind, func(s inspect.Cluster) bool {
		return !s.Healthy && slices.ContainsFunc(s.FaultsOf(w.nodes[of].name), func(f inspect.Fault) bool { return f.Kind == kind })
	})
}

// expectRefill starts a node, and expects that one process to become whole.
func (w *waiting) expectRefill(i int, says ...string) {
	w.t.Helper()
	n := w.nodes[i]
	w.start(i)
	rig.Await(w.t, n.name+" to be whole", func() bool { return strings.Contains(n.Output(), "whole again") || n.Exited() })
	w.awaitHealth()
	expectText(w.t, n.Output(), says...)
	n.AwaitMetric("holdfast_replica_repairs_total", 1)
	rig.Await(w.t, "the old store to go", func() bool {
		_, err := os.Stat(w.path(i, "set-aside"))
		return os.IsNotExist(err)
	})
}

// In the end no node is left that had the first messages from their publisher.
func TestStoresThatCannotBeTrustedAreRefilled(t *testing.T) {
	w := startWaiting(t)
	const kept = "the store is set aside"

	w.snapshot(0)
	w.kill(2) // so that the first has to answer for what its copy lacks
	w.publish(0)
	w.kill(0, 1) // what the others know must outlast them
	w.copyDir(w.nodes[0].oldCopy, w.nodes[0].DataDir)
	w.start(1, 2)
	w.expectRefill(0, "old copy", kept)

	w.publish(1)
	w.kill(1)
	segments := w.segments(1)
	last := segments[len(segments)-1]
	data := w.read(last)
	w.flip(last, data, bytes.LastIndex(data, []byte("waits")))
	w.flip(last, data, 0) // a checkpoint may have passed that message, but not this header
	w.expectRefill(1, "is damaged at offset", kept)

	w.end(syscall.SIGTERM, 2)
	small := filepath.Join(rig.SmallDisk(t, 96*mebibyte), "data")
	w.copyDir(w.nodes[2].DataDir, small)
	w.nodes[2].DataDir = small
	w.nodes[2].Set("persistence.min_free=32Mi")
	rig.Must(t, os.RemoveAll(w.path(2, "kv")))
	w.expectRefill(2, "is missing", "no room for both")
	w.expectAll(2)
}

func TestTwoDamagedNodesOfThreeKeepTheirFiles(t *testing.T) {
	w := startWaiting(t)
	w.end(syscall.SIGTERM, 1, 2)
	sound := t.TempDir()
	w.copyDir(w.nodes[1].DataDir, sound)
	for _, i := range []int{1, 2} {
		rig.Must(t, os.WriteFile(slices.Max(w.files(i, "kv/MANIFEST-*")), []byte("garbage"), 0o600))
	}
	before := w.read(w.segments(2)[0])
	w.start(1, 2)
	w.awaitFault(0, 1, inspect.FaultUntrusted)
	w.awaitFault(0, 2, inspect.FaultUntrusted)
	n := w.nodes[2]
	rig.Await(t, "the probe to say why", func() bool {
		status, body := n.Get("/readyz")
		return status == http.StatusServiceUnavailable && regexp.MustCompile(`key-value store.*keeps its files.*no majority without it`).MatchString(body)
	})
	for _, path := range []string{"/healthz", "/metrics", "/api/v1/status", "/api/v1/settings"} {
		if status, body := n.Get(path); status != http.StatusOK {
			t.Errorf("%s answers %d: %s", path, status, body)
		}
	}
	w.kill(1, 2)
	if !bytes.Equal(w.read(w.segments(2)[0]), before) || len(w.files(2, "set-aside/*")) > 0 {
		t.Fatal("a store that may be the last copy has been touched")
	}

	w.copyDir(sound, w.nodes[1].DataDir)
	w.start(1)
	w.expectRefill(2, "key-value store")
	w.expectAll(2)
}

// It follows "Diverged nodes" in the runbook.
func TestADivergedNodeKeepsWhatTheOthersLack(t *testing.T) {
	w := startWaiting(t)
	const restored, ignorant, witness, apart = 0, 1, 2, 3
	w.kill(ignorant)
	w.publish(witness)
	w.snapshot(restored)
	w.publish(witness)
	w.kill(restored, witness)
	w.copyDir(w.nodes[restored].oldCopy, w.nodes[restored].DataDir)
	w.start(restored, ignorant)
	rig.Must(t, w.admit(ignorant, rig.Clean("publisher")).Publish(300, rig.Numbered("waits", 1, 8)))

	w.start(witness)
	for _, at := range w.members {
		w.awaitFault(at, witness, inspect.FaultDiverged)
	}
	expectText(t, w.nodes[witness].Output(), "n1 went on from an old copy", "Diverged nodes")
	status := w.ask(restored, "status")
	if status.Wait() == 0 {
		t.Error("cluster status takes that for healthy")
	}
	expectText(t, status.Output(), "Fault on n3 (diverged)")

	w.end(syscall.SIGTERM, witness)
	w.copyDir(w.nodes[witness].DataDir, w.nodes[apart].DataDir)
	w.nodes[witness].Wipe()
	w.start(witness)
	w.awaitHealth()

	w.configure(apart)
	w.nodes[apart].Set("cluster.node_name=n3", "cluster.secret=known to this node alone")
	w.start(apart)
	rig.Await(t, "the recovery", func() bool { return w.ask(apart, "recover", "--yes").Wait() == 0 })
	w.expectAll(apart)
	w.awaitStatusAt(w.running()[:founders], "the cluster to be unharmed", func(s inspect.Cluster) bool { return s.Healthy && len(s.Members) == founders })
}
