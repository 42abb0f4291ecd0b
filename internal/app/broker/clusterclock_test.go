package broker_test

import (
	"bytes"
	"strings"
	"testing"
	"time"

	"github.com/cockroachdb/pebble/v2/vfs"

	"github.com/holdfast-mqtt/holdfast/internal/app/backup"
	. "github.com/holdfast-mqtt/holdfast/internal/app/backup/backuptest" //nolint:revive // the tests read as scripts
	"github.com/holdfast-mqtt/holdfast/internal/app/broker"
)

func TestWrongClocksInACluster(t *testing.T) {
	t.Parallel()
	nodes := founders(t)
	for _, n := range nodes {
		n.cfg.Sessions.MaxExpiry = 30 * day
	}
	startAll(nodes)
	leaveBacklog(nodes[1].Broker)
	restart := func(offs ...time.Duration) {
		for _, n := range nodes {
			Must(t, n.Close())
		}
		for i, n := range nodes {
			n.wall.set(offs[i])
			n.start()
		}
	}
	awaitLeft := func(want time.Duration) {
		await(t, "the session to show its time", func() bool {
			c, err := nodes[1].Client(t.Context(), "worker")
			return err == nil && c.ExpiresInSeconds != nil && (time.Duration(*c.ExpiresInSeconds)*time.Second-want).Abs() < 5*time.Minute
		})
	}

	// n1 is the first to stand for control leader. The others say that 20 minutes have passed.
	restart(365*day, 20*time.Minute, 20*time.Minute)
	nodes[1].awaitProblem("n1: its clock is 365 days ahead of the majority's; check the date")
	awaitLeft(30*day - 20*time.Minute)
	if nodes[1].Cluster().Healthy {
		t.Error("the cluster is healthy with a wrong clock")
	}

	// A backup has the majority's time, whichever node's shards are copied last.
	var file bytes.Buffer
	await(t, "a backup", func() bool {
		file.Reset()
		return nodes[0].Backup(t.Context(), &file, func(int64) {}) == nil
	})
	fs := vfs.NewMem()
	_, err := backup.Restore(fs, Dir, &file)
	Must(t, err)
	restored := startMonthly(t, "", broker.Options{FS: fs, Wall: nodes[1].wall.now})
	awaitTimeLeft(t, restored, 30*day-20*time.Minute)
	if text := warnings(restored); strings.Contains(text, "clock") {
		t.Errorf("the restored broker warns: %s", text)
	}

	restart(365*day, 365*day, 365*day)
	awaitWarning(t, nodes[2].Broker, "an outage of 365 days, which counts towards expiry in 15 minutes")
	for _, n := range nodes {
		n.wall.set(50 * time.Minute)
	}
	awaitLeft(30*day - 50*time.Minute)
	awaitHealth(nodes)
	wantPayloads(t, nodes[0].Connect("worker", nil).Drain(1000), Payloads(0, 1000))
}
