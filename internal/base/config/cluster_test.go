package config

import (
	"bytes"
	"slices"
	"strings"
	"testing"
)

const clusterFile = `cluster:
  address: 10.0.0.1:7883
  secret: hunter2-and-some-more
  previous_secret: hunter1
  peers: [10.0.0.1:7883, "[::1]:7883", c.example:7883]
`

func TestClusterSettings(t *testing.T) {
	c, err := loadText("c.yaml", clusterFile)
	if err != nil || c.Cluster.ListenAddress() != "10.0.0.1:7883" || !slices.Equal(c.Cluster.Peers, []string{"10.0.0.1:7883", "[::1]:7883", "c.example:7883"}) {
		t.Fatalf("got %+v, %v", c.Cluster, err)
	}
	var printed bytes.Buffer
	if err := c.WriteYAML(&printed); err != nil || strings.Contains(printed.String(), "hunter") || !strings.Contains(printed.String(), "c.example") {
		t.Errorf("printed %s: %v", &printed, err)
	}
}

func TestBadClusterSettingsSayWhy(t *testing.T) {
	with := func(old, replacement string) string { return strings.Replace(clusterFile, old, replacement, 1) }
	for text, want := range map[string]string{
		clusterFile + "persistence.redis_uri: redis://h":  "each node must keep a copy of its own",
		clusterFile + "persistence.max_queued_writes: 10": "acknowledges only what its replicas hold",
		clusterFile + "  replica_count: 6":                "cluster.replica_count",
		clusterFile + "  failure_timeout: 100ms":          "cluster.failure_timeout",
		clusterFile + "  listen: 7883":                    "cluster.listen",
		with("  address: 10.0.0.1:7883\n", ""):            "turns clustering off",
		with("10.0.0.1", "0.0.0.0"):                       "set cluster.listen",
		with("c.example:7883", "c.example"):               "not a host and a port",
		with("  peers", "  #"):                            "each founding node",
		with("hunter2-and-some-more", ""):                 "long random string",
		with("hunter2-and-some-more", "[hunter2]"):        "cluster.secret",
		with("hunter2-and-some-more", "{hunter2: x}"):     "cluster.secret",
		with("hunter2-and-some-more", "*hunter2"):         "a value that starts with * is an alias",
		with("hunter2-and-some-more", "hunter2: x"):       "c.yaml",
		"```yaml\n" + clusterFile + "```":                 "c.yaml: not valid YAML: found character that cannot start",
		with("-and-some-more", ""):                        "keep the short one in cluster.previous_secret",
		with("hunter2-and-some-more", "hunter-ééééééé"):   "at least 16",
		with("secret", "secrt"):                           "did you mean cluster.secret",
	} {
		if _, err := loadText("c.yaml", text); err == nil || !strings.Contains(err.Error(), want) || strings.Contains(err.Error(), "hunter") {
			t.Errorf("%s\ngives the error %v, want %q", text, err, want)
		}
	}
}
