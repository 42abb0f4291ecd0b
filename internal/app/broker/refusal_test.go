package broker_test

import (
	"maps"
	"net/http"
	"regexp"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/cockroachdb/pebble/v2/vfs"

	. "github.com/holdfast-mqtt/holdfast/internal/app/backup/backuptest" //nolint:revive // the tests read as scripts
	"github.com/holdfast-mqtt/holdfast/internal/app/repair"
	"github.com/holdfast-mqtt/holdfast/internal/base/config"
	"github.com/holdfast-mqtt/holdfast/internal/base/inspect"
)

// mistakes are settings that keep a node out, by the words that must name them.
var mistakes = map[string]func(*config.Config){
	"wrong secret":            func(c *config.Config) { c.Cluster.Secret = "hunter3-and-some-more" },
	"cluster.replica_count":   func(c *config.Config) { c.Cluster.ReplicaCount = 3 },
	"persistence.enabled":     func(c *config.Config) { c.Persistence.Enabled = false },
	"cluster.failure_timeout": func(c *config.Config) { c.Cluster.FailureTimeout /= 2 },
	`both named "n1"`:         func(c *config.Config) { c.Cluster.NodeName = "n1" },
}

func withMistake(words string, mistake func(*config.Config)) map[string]func(*config.Config) {
	all := maps.Clone(mistakes)
	all[words] = mistake
	return all
}

var varying = regexp.MustCompile(`time=\S+|remote=\S+`)

// wantRefused checks that every node names the cause, and that none says it twice. The
// odd node's complaint takes some twenty attempts to come.
func wantRefused(t *testing.T, words string, odd *node, others ...*node) {
	t.Helper()
	all := append([]*node{odd}, others...)
	for _, n := range all {
		n.awaitProblem(words)
	}
	await(t, "a complaint", func() bool { return strings.Contains(odd.logged(), `msg="not serving"`) })
	if status, body := odd.call(http.MethodGet, "/readyz"); status != http.StatusServiceUnavailable || !strings.HasPrefix(body, "not ready: it ") {
		t.Errorf("/readyz answers %d: %s", status, body)
	}
	for _, n := range all {
		lines := slices.DeleteFunc(strings.Split(varying.ReplaceAllString(n.logged(), ""), "\n"), func(line string) bool { return !strings.Contains(line, words) })
		if slices.Sort(lines); len(lines) == 0 || len(slices.Compact(slices.Clone(lines))) < len(lines) || strings.Contains(n.logged(), "hunter") {
			t.Errorf("%s logs %q", n.cfg.Cluster.NodeName, lines)
		}
	}
}

func TestFoundersMustAgree(t *testing.T) {
	t.Parallel()
	for words, mistake := range withMistake("founders must list", func(c *config.Config) { c.Cluster.Peers = c.Cluster.Peers[:2] }) {
		t.Run(words, func(t *testing.T) {
			nodes := founders(t)
			odd, right := nodes[2], nodes[2].cfg
			mistake(&odd.cfg)
			for _, n := range nodes {
				n.start()
			}
			t.Parallel() // only now, so that they all wait together
			wantRefused(t, words, odd, nodes[:2]...)

			Must(t, odd.Close())
			odd.cfg, odd.fs = right, vfs.NewMem()
			odd.start()
			awaitHealth(nodes)
		})
	}
}

func TestStrangersAreRefused(t *testing.T) {
	t.Parallel()
	nodes := startAll(founders(t))
	nodes[0].Connect("worker", nil).Subscribe("jobs").Leave()
	before, strangers := nodes[0].Cluster(), map[string]*node{}
	for words, mistake := range mistakes {
		odd := newNode(t, "n4", nodes[0].cfg.Cluster.Peers...)
		mistake(&odd.cfg)
		odd.start()
		strangers[words] = odd
	}
	for words, odd := range strangers {
		wantRefused(t, words, odd, nodes...)
	}
	nodes[1].Connect("boss", nil).Publish("jobs", Payloads(0, 10)...)
	wantPayloads(t, nodes[2].Queue("worker"), Payloads(0, 10))
	for _, odd := range strangers {
		Must(t, odd.Close())
	}
	awaitHealth(nodes)
	if after := nodes[0].Cluster(); !slices.Equal(after.Members, before.Members) {
		t.Errorf("the members were %v, and are %v", before.Members, after.Members)
	}
}

func TestForeignClustersNameEachOther(t *testing.T) {
	t.Parallel()
	ours, theirs := startAll(founders(t)), startAll(founders(t))
	for _, n := range theirs {
		Must(t, n.Close())
	}
	odd := theirs[0]
	odd.cfg.Cluster.Peers = ours[0].cfg.Cluster.Peers
	odd.start()
	wantRefused(t, "belongs to another cluster", odd, ours...)
	Must(t, odd.Close())
	awaitHealth(ours)
}

func TestMemberWithAnotherTimeoutTakesNoPart(t *testing.T) {
	t.Parallel()
	nodes := startAll(founders(t))
	odd, right := nodes[2], nodes[2].cfg
	Must(t, odd.Close())
	mistakes["cluster.failure_timeout"](&odd.cfg)
	odd.start()
	wantRefused(t, "cluster.failure_timeout", odd, nodes[:2]...)

	// With its vote, the one that is left could elect a leader.
	Must(t, nodes[1].Close())
	await(t, "no leader", func() bool { return nodes[0].Cluster().ControlLeader == "" })
	for end := time.Now().Add(2 * right.Cluster.FailureTimeout); time.Now().Before(end); time.Sleep(10 * time.Millisecond) {
		if leader := nodes[0].Cluster().ControlLeader; leader != "" {
			t.Fatalf("%s leads", leader)
		}
	}

	Must(t, odd.Close())
	odd.cfg = right
	startAll(nodes[1:])
}

func TestANodesDirectoryIsLeftAlone(t *testing.T) {
	t.Parallel()
	n := newNode(t, "n1")
	n.cfg.Cluster.Peers = []string{n.address()}
	disk, right := vfs.NewCrashableMem(), n.cfg
	n.fs = disk
	startAll([]*node{n})
	crashed := disk.CrashClone(vfs.CrashCloneCfg{}) // before any checkpoint, as a rule
	n.Connect("worker", nil).Subscribe("jobs").Publish("jobs", "a")
	Must(t, n.Close())

	for _, fs := range []vfs.FS{crashed, disk} {
		n.fs = fs
		try := func(dir, want string, use func() error) {
			t.Helper()
			before := Files(t, fs, dir)
			if err := use(); err == nil || !strings.Contains(err.Error(), want) {
				t.Errorf("got %v, want %q", err, want)
			}
			after := Files(t, fs, dir)
			for _, files := range []map[string]string{before, after} {
				delete(files, Dir+"/LOCK")
			}
			if !maps.Equal(before, after) {
				t.Errorf("%q changed %s", want, dir)
			}
		}
		if report, err := repair.Verify(fs, Dir, nil); err != nil || !report.Node || len(report.Problems) > 0 {
			t.Errorf("verify: %+v, %v", report, err)
		}
		try(Dir, "belongs to a node of a cluster", func() error {
			_, _, err := repair.Repair(t.Context(), fs, Dir, repair.Options{})
			return err
		})
		n.cfg = right
		n.cfg.Persistence.Enabled = false
		try(Dir, "holds a store, and persistence.enabled is false", n.tryStart)
		n.cfg = right
		n.cfg.Cluster = config.Default().Cluster
		try(Dir+"/log", "belongs to a node of a cluster", n.tryStart) // opening the KV rewrites its manifest
	}

	n.cfg = right
	startAll([]*node{n})
	if got := ask[inspect.ClientDetail](n, "/client?client_id=worker"); got.Messages != 1 {
		t.Errorf("the worker is left with %+v", got)
	}
}
