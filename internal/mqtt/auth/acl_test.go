package auth

import (
	"fmt"
	"math/rand/v2"
	"strings"
	"testing"

	"github.com/holdfast-mqtt/holdfast/internal/base/config"
	"github.com/holdfast-mqtt/holdfast/internal/base/topic"
)

func TestDecisions(t *testing.T) {
	g := open(t, func(a *config.Auth) { a.ACLFile = "testdata/acl" })
	for _, c := range []struct {
		user, id, topic string
		want            access
	}{
		{"", "c", "public/x", read},
		{"alice", "c", "public/x", 0},
		{"alice", "c", "a", read | write},
		{"alice", "c", "ab", 0},
		{"alice", "c", "a/secret", 0},
		{"alice", "c", "shared/locked", write},
		{"alice", "c", "late/%u", read},
		{"alice", "c", "late/alice", 0},
		{"alice", "c", "$SYS/broker/uptime", read},
		{"Bob Smith", "c", "$SYS/broker/uptime", 0},
		{"Bob Smith", "c", "a room/", read | write},
		{"carol", "c", "home/carol/x", read},
		{"carol", "c", "home/caroline/x", 0},
		{"", "c", "home//x", 0},
		{"", "c", "dev-c/x", write},
		{"", "c", "shared/x", read | write},
		{"", "c", "shared/locked", 0},
		{"+", "c", "shared/x", 0},
		{"alice", "c#", "shared/x", 0},
		{"alice", "c#", "a/x", read | write},
		{"", "$SYS", "$SYS/broker/uptime", 0},
	} {
		grant := g.GrantFor(c.user, c.user != "", c.id)
		if r, w := grant.CanReceive([]byte(c.topic)), grant.CanPublish([]byte(c.topic)); r != (c.want&read != 0) || w != (c.want&write != 0) {
			t.Errorf("%+v: may read %v, may write %v", c, r, w)
		}
	}
	if empty := open(t, func(a *config.Auth) { a.ACLFile = file(t, "") }).GrantFor("", false, "c"); empty.Unrestricted() || empty.CanPublish([]byte("a")) {
		t.Error("an empty file allows something")
	}
}

func TestAmbiguousACLLines(t *testing.T) {
	blamed(t, parseACL, "user alice\n", map[string]string{
		"alice:hunter2":           "not a rule",
		"Topic a":                 "not a rule",
		"user":                    "no name",
		"user bob # the intern":   "comment",
		"user bob\u200b":          "invisible",
		"topic":                   "no topic filter",
		"topic deny":              "may be an access or a topic",
		"topic rw a":              "unknown access",
		"topic a/b # all":         "unknown access",
		"topic deny a/b # secret": "comment",
		"topic deny a/#/b":        "last level",
		"topic deny a\tb":         "tab",
		"topic deny \u00a0a":      "invisible",
		"pattern read %u+":        "whole level",
	})
}

// agree checks a pattern against the broker's own matching of the filter that
// results from filling it in.
func agree(t *testing.T, pattern, user, id, name string) bool {
	t.Helper()
	filter := strings.NewReplacer("%u", user, "%c", id).Replace(pattern)
	want := topic.Match(filter, name) && (name[0] != '$' || pattern[0] == '$')
	r := compile(pattern, read, true)
	if r.matches([]byte(name), &names{user, id, true}) != want {
		t.Fatalf("%q as %q on %q: want %v", pattern, filter, name, want)
	}
	return want
}

func TestRuleSetsMatchLikeFilters(t *testing.T) {
	rng := rand.New(rand.NewPCG(1, 1))
	path := func(levels ...string) string {
		parts := make([]string, 1+rng.IntN(3))
		for i := range parts {
			parts[i] = levels[rng.IntN(len(levels))]
		}
		return strings.Join(parts, "/")
	}
	for range 300 {
		var set ruleSet
		rules := map[string]access{}
		for len(rules) < 3*maxScanned {
			pattern, says := path("a", "ab", "", "$s", "+", "%u", "a%c")+[]string{"", "", "/#"}[rng.IntN(3)], access(1<<rng.IntN(3))
			if pattern != "" {
				rules[pattern] |= says
				set.add(compile(pattern, says, true))
			}
		}
		for range 30 {
			name := path("a", "ab", "b", "", "$s")
			if name == "" {
				continue
			}
			var want access
			for pattern, says := range rules {
				if agree(t, pattern, "a/b", "b", name) {
					want |= says
				}
			}
			if got := set.match([]byte(name), &names{"a/b", "b", true}); got != want {
				t.Fatalf("%v on %q: got %v, want %v", rules, name, got, want)
			}
		}
	}
}

func FuzzACL(f *testing.F) {
	f.Add(sample(f, "acl"), "alice", "a/secret")
	f.Add("\ufeffpattern\tread +/%u%c/# \r\n", "b", "a/bid")
	f.Fuzz(func(t *testing.T, text, user, name string) {
		a, err := parseACL("file", text)
		if err != nil {
			if !strings.HasPrefix(err.Error(), "file:") || strings.ContainsAny(err.Error(), "\r\n") {
				t.Fatalf("error %q", err)
			}
			return
		}
		if user == "" || strings.ContainsAny(user, "+#") || topic.CheckName([]byte(name), len(name)+1) != nil {
			return
		}
		if a.rightsOf(names{user, "id", true}).allow([]byte(name), write) && !strings.Contains(text, "topic") && !strings.Contains(text, "pattern") {
			t.Fatal("allowed by no rule")
		}
		for _, r := range a.patterns.scanned {
			pattern := r.prefix
			for _, s := range r.steps {
				pattern += stepMarks[s.kind] + s.text
			}
			agree(t, pattern, user, "id", name)
		}
	})
}

func grantWithRules(t testing.TB, n int) *Grant {
	text := sample(t, "acl") + "user many\n"
	for i := range n {
		text += fmt.Sprintf("topic site/%d/+/#\n", i)
	}
	return open(t, func(a *config.Auth) { a.ACLFile = file(t, text) }).GrantFor("many", true, "id")
}

func TestDecidingDoesNotAllocate(t *testing.T) {
	grant, name := grantWithRules(t, 100), []byte("home/many/"+strings.Repeat("long", 20))
	if n := testing.AllocsPerRun(100, func() { _, _ = grant.CanPublish(name), grant.CanReceive(name) }); n > 0 {
		t.Errorf("%v allocations", n)
	}
}

func BenchmarkCanPublish(b *testing.B) {
	for _, rules := range []int{3, 1000} {
		b.Run(fmt.Sprint(rules), func(b *testing.B) {
			grant, name := grantWithRules(b, rules), fmt.Appendf(nil, "site/%d/hall/temperature", rules-1)
			for b.Loop() {
				if !grant.CanPublish(name) {
					b.Fatal("denied")
				}
			}
		})
	}
}
