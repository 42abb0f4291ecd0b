//go:build linux

package deploy

import (
	"crypto/x509"
	"encoding/json"
	"fmt"
	"math/rand/v2"
	"net"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"github.com/holdfast-mqtt/holdfast/internal/base/certtest"
	"github.com/holdfast-mqtt/holdfast/internal/base/inspect"
	"github.com/holdfast-mqtt/holdfast/test/rig"
	"github.com/holdfast-mqtt/holdfast/test/workload"
)

// A Secret that the chart makes would differ with each rendering.
var ownSecret = map[string]map[string]string{"own": {"admin-token": "sesame", "cluster-secret": "known to these few pods"}}

func clusterWith(settings ...string) []string {
	return []string{"-f", "testdata/cluster.yaml", "--set", strings.Join(append(settings, "existingSecret=own"), ",")}
}

// awaitMembers waits for a healthy cluster of the pods that there should be, and no others.
func (r *release) awaitMembers() {
	r.t.Helper()
	r.awaitAll()
	rig.Await(r.t, "a healthy cluster of these pods", func() bool {
		var c inspect.Cluster
		status := r.pods[0].exec("holdfast", "cluster", "status", "--json")
		return status.Wait() == 0 && json.Unmarshal([]byte(status.Output()), &c) == nil && len(c.Members) == len(r.running())
	})
}

// underLoad does some steps among clients that check every acknowledged message.
func (r *release) underLoad(steps ...func()) {
	r.awaitMembers()
	w, _ := workload.Begin(r.t, rand.Uint64(), r.dial, workload.Shape{
		Largest: 1 << 10, Pause: 500 * time.Millisecond, Absence: 100 * time.Millisecond, Nodes: 3, Stay: 3 * time.Second,
	})
	for _, step := range steps {
		w.AwaitAcks(50)
		step()
		r.awaitMembers()
	}
	// The checker wants an exchange to have been cut short.
	for w.Sums().Resent == 0 {
		w.AtFullTilt(r.crash)
		r.awaitMembers()
		w.AwaitAcks(50)
	}
	w.Probe(r.dial)
	w.Finish(func() (queued int) {
		time.Sleep(20 * time.Millisecond)
		for _, p := range r.running() {
			queued += p.Metric("holdfast_queued_messages")
		}
		return queued
	})
}

func TestRolloutAndFullRestarts(t *testing.T) {
	withHost(t, func(h *host) {
		r := install(h, ownSecret, clusterWith()...)
		r.underLoad(func() {
			rig.Must(t, r.upgrade(clusterWith("settings.queues.memory_limit=100M")...))
			for _, p := range r.running() {
				p.AwaitMetric("holdfast_queue_memory_limit_bytes", 100e6)
			}
		}, r.crash, func() { r.delete(0, 1, 2) }, func() {
			delete(r.claims, "data-mq-holdfast-0")
			r.delete(0)
		})
	})
}

// Without persistence every pod comes back empty, and is ready long before it has its copy.
func TestRolloutWaitsForReplication(t *testing.T) {
	withHost(t, func(h *host) {
		const slow = "persistence.enabled=false,settings.cluster.copy_rate=1Mi"
		r := install(h, ownSecret, clusterWith(slow)...)
		r.awaitMembers()
		collect := leave(t, r.pods[0].Broker, 300, 10<<10)
		rig.Must(t, r.upgrade(clusterWith(slow, "image.tag=2")...))
		r.awaitMembers()
		rig.Await(t, "the queue to be served", func() bool {
			return strings.Contains(r.pods[0].exec("holdfast", "queues", "list").Succeed(), "away")
		})
		collect(r.pods[0].Broker)
	})
}

func TestScale(t *testing.T) {
	withHost(t, func(h *host) {
		r := install(h, ownSecret, "-f", "testdata/plain.yaml", "--set", "existingSecret=own")
		r.awaitAll()
		collect := leave(t, r.pods[0].Broker, 100, 1<<10)
		to := func(replicas int) func() {
			return func() { rig.Must(t, r.upgrade(clusterWith(fmt.Sprint("replicas=", replicas))...)) }
		}
		to(1)()
		r.underLoad(to(3), to(4), to(3), to(1), func() { collect(r.pods[0].Broker) })
	})
}

func TestNoScaleDownWhileAPodThatStaysIsDown(t *testing.T) {
	withHost(t, func(h *host) {
		r := install(h, ownSecret, clusterWith("replicas=4")...)
		r.awaitMembers()
		r.pods[1].Kill()
		r.pods[0].AwaitMetric("holdfast_cluster_members_up", 3)
		err := r.upgrade(clusterWith("replicas=3", "shutdown.patienceSeconds=1")...)
		if err == nil || !strings.Contains(err.Error(), "nothing was removed") {
			t.Fatalf("got %v", err)
		}
		if members := r.pods[0].Metric("holdfast_cluster_members"); members != 4 || !r.pods[3].ready() {
			t.Errorf("there are %d members", members)
		}
	})
}

func TestPodWithoutAMajorityLives(t *testing.T) {
	withHost(t, func(h *host) {
		r := install(h, nil, "-f", "testdata/cluster.yaml")
		r.awaitMembers()
		r.pods[1].Kill()
		r.pods[2].Kill()
		rig.Await(t, "the last pod to be unready", func() bool { return !r.pods[0].ready() })
		if !r.pods[0].alive() {
			t.Error("it would be restarted")
		}
		// So that an uninstall ends.
		if hook := r.pods[0].exec("holdfast", "hook", "pre-stop", "--patience=1s"); hook.Wait() != 1 || !strings.Contains(hook.Output(), "gave up") {
			t.Errorf("the hook said: %s", hook.Output())
		}
	})
}

func TestOnePodKeepsMessages(t *testing.T) {
	for _, form := range []string{"plain.yaml", "redis.yaml", "buffer-ephemeral.json", "buffer-persistent.yaml"} {
		t.Run(form, func(t *testing.T) {
			withHost(t, func(h *host) {
				secrets := map[string]map[string]string{}
				if form == "redis.yaml" {
					secrets["redis"] = map[string]string{"uri": rig.Redis(t).URI()}
				}
				r := install(h, secrets, "-f", "testdata/"+form, "--set", "replicas=1")
				r.awaitAll()
				collect := leave(t, r.pods[0].Broker, 10, 64)
				r.crash()
				r.awaitAll()
				r.delete(0)
				r.awaitAll()
				collect(r.pods[0].Broker)
			})
		})
	}
}

func TestBufferStaysUnderItsVolume(t *testing.T) {
	withHost(t, func(h *host) {
		const maxSize = 64e6
		r := install(h, nil, "-f", "testdata/buffer-emptydir.yaml")
		r.awaitAll()
		p := r.pods[0]
		leave(t, p.Broker, 800, 100e3)
		// A new ext4 of this size has 80% for files.
		if used := p.DiskUse(); used < maxSize/2 || used > maxSize*0.8 || p.Metric("holdfast_messages_dropped_total", "drop_newest") == 0 {
			t.Errorf("a full buffer takes %d bytes", used)
		}
	})
}

func TestLoginsAndTLS(t *testing.T) {
	withHost(t, func(h *host) {
		holdfast, ca := filepath.Join(h.Root, "usr/local/bin/holdfast"), certtest.NewCA(t, "plant")
		server, pump := ca.Issue("broker", func(c *x509.Certificate) { c.IPAddresses = []net.IP{net.ParseIP(podIP(0))} }), ca.Issue("pump")
		passwords := filepath.Join(t.TempDir(), "passwords")
		succeed(t, "sh", "-c", `echo hunter2 | "$0" passwd "$1" alice`, holdfast, passwords)
		r := install(h, map[string]map[string]string{
			"own":    ownSecret["own"],
			"logins": {"passwords": read(t, passwords)},
			"tls":    {"tls.crt": read(t, server.CertFile), "tls.key": read(t, server.KeyFile), "ca.crt": read(t, ca.CertFile)},
		}, "-f", "testdata/everything.yaml", "--set", "replicas=1")
		r.awaitAll()

		alice, trusting := []string{"-u", "alice", "-P", "hunter2"}, []string{"--cafile", ca.CertFile}
		certified := append([]string{"--cert", pump.CertFile, "--key", pump.KeyFile}, trusting...)
		for _, c := range []struct {
			scheme, topic string
			flags         []string
			allowed       bool
		}{
			{"mqtt", "home/alice", alice, true}, {"ws", "home/alice", alice, true},
			{"mqtts", "home/pump", certified, true}, {"wss", "home/pump", certified, true},
			{"mqtt", "home/pump", alice, false}, {"mqtt", "home/alice", nil, false}, {"mqtts", "home/pump", trusting, false},
		} {
			url := fmt.Sprint(c.scheme, "://", podIP(0), ":", r.pods[0].template.Spec.Containers[0].port(c.scheme), "/", c.topic)
			if _, err := output(append([]string{holdfast, "pub", "-L", url, "-V", "5", "-q", "1", "-n"}, c.flags...)...); (err == nil) != c.allowed {
				t.Errorf("%+v: %v", c, err)
			}
		}
	})
}
