// Package monitoring holds the alert rules and the Grafana dashboard against the
// metrics of real brokers, with Prometheus's own promtool.
package monitoring

import (
	"encoding/json"
	"fmt"
	"maps"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"testing"

	"go.yaml.in/yaml/v3"

	"github.com/holdfast-mqtt/holdfast/internal/storage/store/redisstore"
	"github.com/holdfast-mqtt/holdfast/test/rig"
)

const (
	rulesFile     = "../../deploy/monitoring/alerts.yaml"
	dashboardFile = "../../deploy/monitoring/dashboard.json"
	manualFile    = "../../docs/monitoring.md"
	casesFile     = "testdata/alerts.yaml"
)

func TestMain(m *testing.M) { rig.Main(m) }

func read(t *testing.T, file string) string {
	t.Helper()
	text, err := os.ReadFile(file)
	rig.Must(t, err)
	return string(text)
}

func promtool(t *testing.T, input string, args ...string) {
	t.Helper()
	cmd := exec.Command("promtool", args...)
	cmd.Stdin = strings.NewReader(input)
	if out, err := cmd.CombinedOutput(); err != nil {
		t.Errorf("%v: %v\n%s", cmd, err, out)
	}
}

// matches returns the first group of each match, sorted and without repeats.
func matches(pattern, text string) (found []string) {
	for _, match := range regexp.MustCompile(pattern).FindAllStringSubmatch(text, -1) {
		found = append(found, match[1])
	}
	slices.Sort(found)
	return slices.Compact(found)
}

// alerts returns each rule's expression by its name.
func alerts(t *testing.T) map[string]string {
	var file struct {
		Groups []struct {
			Rules []struct{ Alert, Expr string }
		}
	}
	rig.Must(t, yaml.Unmarshal([]byte(read(t, rulesFile)), &file))
	all := map[string]string{}
	for _, group := range file.Groups {
		for _, rule := range group.Rules {
			all[rule.Alert] = rule.Expr
		}
	}
	return all
}

// panels returns each of the dashboard's queries by where it is.
func panels(t *testing.T) map[string]string {
	var dashboard struct {
		Templating struct {
			List []struct{ Name, Type, Query string }
		}
		Panels []struct {
			ID          int
			Title, Type string
			Targets     []struct{ RefID, Expr string }
		}
	}
	rig.Must(t, json.Unmarshal([]byte(read(t, dashboardFile)), &dashboard))
	fill := []string{"$__rate_interval", "1m"}
	all := map[string]string{}
	for _, variable := range dashboard.Templating.List {
		fill = append(fill, "$"+variable.Name, "x")
		if variable.Type == "query" {
			all["variable "+variable.Name] = strings.Join(matches(`^label_values\((.*), \w+\)$`, variable.Query), "")
		}
	}
	for _, panel := range dashboard.Panels {
		if panel.Type != "row" && len(panel.Targets) == 0 {
			t.Errorf("%s has no query", panel.Title)
		}
		for _, target := range panel.Targets {
			all[fmt.Sprint(panel.Title, " ", panel.ID, target.RefID)] = target.Expr
		}
	}
	for place, query := range all {
		if all[place] = strings.NewReplacer(fill...).Replace(query); strings.Contains(all[place], "$") {
			t.Errorf("%s has an unknown variable: %s", place, query)
		}
	}
	return all
}

func TestRules(t *testing.T) {
	promtool(t, "", "check", "rules", "--lint-fatal", rulesFile)
	promtool(t, "", "test", "rules", casesFile)

	names := slices.Sorted(maps.Keys(alerts(t)))
	if fired := matches(`alertname="(\w+)"`, read(t, casesFile)); !slices.Equal(names, fired) {
		t.Errorf("the rules are %q\nand those that a test fires %q", names, fired)
	}
	if listed := matches("(?m)^\\|`(Holdfast\\w+)`", read(t, manualFile)); !slices.Equal(names, listed) {
		t.Errorf("the rules are %q\nand the manual lists %q", names, listed)
	}
}

func TestDashboardIsPromQL(t *testing.T) {
	text := "groups:\n- name: dashboard\n  rules:\n"
	for place, query := range panels(t) {
		text += fmt.Sprintf("  - {alert: Panel, labels: {place: %q}, expr: %q}\n", place, query)
	}
	file := filepath.Join(t.TempDir(), "queries.yaml")
	rig.Must(t, os.WriteFile(file, []byte(text), 0o600))
	promtool(t, "", "check", "rules", file)
}

// brokers returns some that have every metric between them.
func brokers(t *testing.T) []*rig.Broker {
	node := rig.Serve(t, "cluster.address=127.0.0.1:1", "cluster.peers=127.0.0.1:1", "cluster.listen=127.0.0.1:0", "cluster.secret=known to this node alone")
	settings := filepath.Join(t.TempDir(), "holdfast.yaml")
	rig.Must(t, os.WriteFile(settings, fmt.Appendf(nil, "bridges: [{name: hq, url: 'mqtt://%s', topics: [{filter: 'a/#'}]}]", node.Address), 0o600))
	edge := rig.New(t)
	edge.Process = rig.Run(t, rig.Binary(t), "serve", "--config", settings, "--data-dir", edge.DataDir,
		"--listen", "127.0.0.1:0", "--admin-listen", "127.0.0.1:0", "--set", rig.OnRedis(rig.Redis(t)))
	edge.AwaitListening()
	for _, b := range []*rig.Broker{node, edge} {
		b.Command("ready", "--wait")
	}
	return []*rig.Broker{node, edge}
}

var (
	selector = regexp.MustCompile(`\b((?:holdfast|process|go)_\w+)(?:\{([^}]*)\})?`)
	matcher  = regexp.MustCompile(`(\w+)[=!~]+"([^"]*)"`)
)

func TestLiveMetrics(t *testing.T) {
	served := map[string]map[string][]string{} // the values of each label of each metric
	for _, b := range brokers(t) {
		_, page := b.Get("/metrics")
		promtool(t, page, "check", "metrics")
		for name, family := range b.Metrics() {
			if served[name] == nil {
				served[name] = map[string][]string{}
			}
			for _, m := range family.GetMetric() {
				for _, label := range m.GetLabel() {
					served[name][label.GetName()] = append(served[name][label.GetName()], label.GetValue())
				}
			}
		}
	}

	t.Run("are those of the manual", func(t *testing.T) {
		manual := read(t, manualFile)
		names := matches(`\b(holdfast_\w+)`, strings.Join(slices.Collect(maps.Keys(served)), " "))
		if listed := matches("(?m)^\\|`(holdfast_\\w+)`", manual); !slices.Equal(names, listed) {
			t.Errorf("served %q\nlisted %q", names, listed)
		}
		for _, name := range names {
			for label, values := range served[name] {
				if slices.Contains([]string{"version", "bridge", "level"}, label) {
					values = nil // not a list that the manual gives here
				}
				for _, word := range append(values, label) {
					if !strings.Contains(manual, "`"+word+"`") {
						t.Errorf("the manual does not explain %s, of %s", word, name)
					}
				}
			}
		}
	})

	// A broker has one of these at a time.
	levels := served["holdfast_redis_durability"]
	levels["level"] = append(levels["level"], redisstore.None, redisstore.Snapshot, redisstore.Unsynced)
	queries := panels(t)
	maps.Copy(queries, alerts(t))
	t.Run("are all that queries name", func(t *testing.T) {
		for place, query := range queries {
			if !selector.MatchString(query) {
				t.Errorf("%s names no metric: %s", place, query)
			}
			for _, s := range selector.FindAllStringSubmatch(query, -1) {
				labels, ok := served[s[1]]
				if !ok {
					t.Errorf("%s: there is no %s", place, s[1])
				}
				for _, m := range matcher.FindAllStringSubmatch(s[2], -1) {
					for value := range strings.SplitSeq(m[2], "|") {
						if m[1] != "job" && m[1] != "instance" && !slices.Contains(labels[m[1]], value) {
							t.Errorf("%s: %s has no %s=%q", place, s[1], m[1], value)
						}
					}
				}
			}
		}
	})
}

func TestBacklogAge(t *testing.T) {
	b := rig.Serve(t)
	age := func(subscriber string) int { return b.Metric("holdfast_backlog_age_seconds", subscriber) }
	jobs := rig.Numbered("jobs", 1, 8)
	b.Connect(rig.Persistent("worker")).Subscribe("jobs", 1).Leave()
	rig.Must(t, b.Connect(rig.Clean("boss")).Publish(1, jobs))
	rig.Await(t, "the message to age", func() bool { return age("offline") >= 1 && age("connected") == 0 })

	worker := b.Connect(rig.Persistent("worker"))
	rig.Await(t, "it to count for a connected subscriber", func() bool { return age("offline") == 0 && age("connected") >= 1 })
	rig.Must(t, worker.Receive(1, jobs))
	rig.Await(t, "it to be gone", func() bool { return age("connected") == 0 })
}
