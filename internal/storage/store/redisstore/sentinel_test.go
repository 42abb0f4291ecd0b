package redisstore

import (
	"strings"
	"testing"
	"time"

	"github.com/holdfast-mqtt/holdfast/internal/storage/store/redistest"
)

// A journal that keeps nothing for its age or size keeps only what the replicas lack.
var replicasOnly = Options{SegmentSize: 2000, limits: journalLimits{most: 200_000}}

// workUntil keeps a store busy in the background. stop returns once it has ended.
func workUntil(t *testing.T, m *model, s *Store) (stop func()) {
	stopping, stopped := make(chan struct{}), make(chan error, 1)
	go func() {
		for {
			time.Sleep(time.Millisecond)
			err := m.work(s, 1)
			select {
			case <-stopping:
			default:
				if err == nil {
					continue
				}
			}
			stopped <- err
			return
		}
	}()
	return func() {
		t.Helper()
		close(stopping)
		must(t, <-stopped)
	}
}

func TestAPlannedFailoverLosesNothing(t *testing.T) {
	t.Parallel()
	for name, rights := range map[string]string{
		"no SUBSCRIBE":              "+@all -@pubsub",
		"only the master's address": "+sentinel|get-master-addr-by-name",
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			shape := redistest.Shape{Replicas: 2, Sentinels: 3, SentinelConfig: []string{"user broker on >secret " + rights}}
			group, m := redistest.StartGroupOf(t, shape, redistest.Options{}), newModel()
			s := open(t, group.URI()+"&sentinel_username=broker&sentinel_password=secret", replicasOnly)
			must(t, m.work(s, 50))
			stop := workUntil(t, m, s)
			group.Sentinels[0].Do("SENTINEL", "FAILOVER", redistest.MasterName)
			master := group.AwaitFailover(group.Servers[0])
			await(t, "the store to follow", func() bool { return s.Err() != nil || s.Rewritten() > 0 && s.Trouble() == "" })
			stop()
			must(t, s.verify())
			m.check(t, open(t, master.URI(), small))
		})
	}
}

// The one Sentinel on the broker's side takes the replica for dead, and must not be believed.
func TestABrokerCutOffWithTheOldMasterLosesNothing(t *testing.T) {
	t.Parallel()
	group, m := redistest.StartGroupOf(t, redistest.Shape{Replicas: 1, Sentinels: 3}, redistest.Options{}), newModel()
	master, replica, opts, log := group.Servers[0], group.Servers[1], replicasOnly, new(logs)
	opts.Logger = log.logger()
	s := open(t, group.URI(), opts)
	must(t, m.work(s, 50))
	must(t, s.awaitReplicas(closePatience))
	replica.Mark() // which waits until its file is written
	farSide := []*redistest.Server{group.Sentinels[1], group.Sentinels[2], replica}
	for _, server := range farSide {
		server.Kill()
	}

	stop := workUntil(t, m, s)
	await(t, "the lag to be reported", func() bool { return strings.Contains(s.Lag(), replica.Addr) })
	await(t, "writes to wait", func() bool { return strings.Contains(s.Trouble(), replica.Addr) })
	if !log.has("what must be stored waits") || !log.has("keeps them in memory") {
		t.Error("the wait was not logged")
	}
	wantError(t, s.awaitReplicas(0), "a failover before it has caught up would lose them")

	master.Kill()
	for _, server := range farSide {
		server.Restart()
	}
	group.AwaitFailover(master)
	stop()
	must(t, s.Close())
	if m.check(t, open(t, replica.URI(), small)); s.Rewritten() == 0 {
		t.Error("nothing was written again")
	}
}

func TestAReplicaThatCannotBePromotedHoldsNothingBack(t *testing.T) {
	t.Parallel()
	group, m := redistest.StartGroup(t, redistest.Options{}), newModel()
	s := open(t, group.URI(), replicasOnly)
	group.Servers[1].Kill()
	for s.sent.Load() < 3*replicasOnly.limits.most {
		must(t, m.work(s, 10))
	}
	if s.Lag() != "" {
		t.Error(s.Lag())
	}
	must(t, s.Close())
}

func TestPromotable(t *testing.T) {
	master := instance{"down-after-milliseconds": "1000", "s-down-time": "5000"}
	for _, c := range []struct {
		replica instance
		want    bool
	}{
		{instance{"flags": "slave,disconnected", "slave-priority": "100"}, true},
		{instance{"flags": "s_down,slave"}, false},
		{instance{"slave-priority": "0"}, false},
		{instance{"master-link-down-time": "15000"}, true},
		{instance{"master-link-down-time": "16000"}, false},
		{instance{"master-link-down-time": "-1000"}, true}, // it has not had a link since it started
	} {
		if promotable(c.replica, master) != c.want {
			t.Errorf("%v: want %t", c.replica, c.want)
		}
	}
}

func TestElection(t *testing.T) {
	says := func(sentinel, master string, epoch uint64) report {
		return report{sentinel: sentinel, peers: []string{"x", "y"}, counted: true, master: master, epoch: epoch}
	}
	followed := says("a", "current", 5)
	for _, c := range []struct {
		why, want string
		reports   []report
	}{
		{"none answers", "current", nil},
		{"one has led a failover", "new", []report{says("a", "current", 5), says("b", "new", 6), says("c", "current", 5)}},
		{"only one that missed a failover answers", "current", []report{says("a", "old", 4)}},
		{"that one has two addresses", "current", []report{says("a", "old", 4), says("a", "old", 4)}},
		{"they were set up afresh", "fresh", []report{says("a", "fresh", 0), says("b", "fresh", 0)}},
	} {
		if got := newPoll(c.reports, 1).elect(followed).master; got != c.want {
			t.Errorf("%s: got %s, want %s", c.why, got, c.want)
		}
	}
}
