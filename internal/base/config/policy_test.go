package config

import (
	"path/filepath"
	"regexp"
	"strings"
	"testing"
	"time"
	"unicode/utf8"
)

func TestPolicyFor(t *testing.T) {
	// Rules inherit from keys later in the file, and from later sources.
	c, err := Load(Sources{File: "testdata/policies.yaml", Environ: []string{"HOLDFAST_QUEUES__MAX_MESSAGES=5"}})
	if err != nil {
		t.Fatal(err)
	}
	const week = 7 * 24 * time.Hour
	for id, want := range map[string]Policy{
		"billing":              {5, 64 << 20, Backpressure, 0, false, 0},
		"Billing":              {5, 64 << 20, Backpressure, week, true, 0},
		"dashboard-1":          {1000, 64 << 20, DropOldest, week, true, 0},
		"site/cam-é":           {5, 64 << 20, Reject, week, true, 0},
		"$share/workers/a/+/#": {5, 1536 << 20, Backpressure, week, true, 0},
	} {
		if got := *c.Queues.PolicyFor(id); got != want {
			t.Errorf("%s: got %+v, want %+v", id, got, want)
		}
	}
	if n := testing.AllocsPerRun(10, func() { c.Queues.PolicyFor("unmatched") }); n != 0 {
		t.Errorf("%v allocations", n)
	}
}

// FuzzMatch holds match against a regular expression.
func FuzzMatch(f *testing.F) {
	words := []string{"", "*", "?", "**", "a", "a*", "*a", "a*b*c", "*ab", "a?c", "*?", "aab", "a/b/c", "é", "??", `[a]\`, "abcbc"}
	for _, pattern := range words {
		for _, id := range words {
			f.Add(pattern, id)
		}
	}
	f.Fuzz(func(t *testing.T, pattern, id string) {
		got := match(pattern, id)
		expr := strings.NewReplacer(`\*`, ".*", `\?`, ".", `\\`, `\\`).Replace(regexp.QuoteMeta(pattern))
		if oracle, err := regexp.Compile("(?s)^" + expr + "$"); err == nil && utf8.ValidString(id) && got != oracle.MatchString(id) {
			t.Errorf("match(%q, %q) = %t", pattern, id, got)
		}
	})
}

func TestTokenStaysSecret(t *testing.T) {
	c, err := Load(Sources{Environ: []string{"HOLDFAST_ADMIN__TOKEN=sesame", TokenVariable + "=other"}})
	if err != nil || c.Admin.Token != "sesame" {
		t.Fatalf("token %q, %v", c.Admin.Token, err)
	}
	var printed strings.Builder
	if err := c.WriteYAML(&printed); err != nil || strings.Contains(printed.String(), "sesame") {
		t.Errorf("%v, printed:\n%s", err, &printed)
	}
	if _, err := loadText("f", "admin: {token: open sesame}"); err == nil || strings.Contains(err.Error(), "sesame") {
		t.Errorf("a token with a space: %v", err)
	}
}

func TestBufferDir(t *testing.T) {
	for text, want := range map[string]string{"data_dir: d": filepath.Join("d", "buffer"), "disk_buffer: {dir: spill}": "spill"} {
		if c, err := loadText("f", text); err != nil || c.BufferDir() != want {
			t.Errorf("%s: %q, %v", text, c.BufferDir(), err)
		}
	}
}
