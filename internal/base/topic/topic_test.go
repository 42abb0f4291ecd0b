package topic

import (
	"errors"
	"math/rand/v2"
	"slices"
	"strings"
	"testing"
)

func TestCheck(t *testing.T) {
	for filter, want := range map[string]error{
		"#": nil, "+": nil, "/": nil, "a/+/#": nil, "$share/g/#": nil, "$share/g//": nil, "$share": nil, "$share/g/a/b/c": nil,
		"": ErrEmpty, "a+": ErrPlus, "a/+b/c": ErrPlus, "a#": ErrHash, "#/a": ErrHash, "#/": ErrHash, "a/b/c/d": ErrDepth,
		"$share/": ErrShare, "$share/g": ErrShare, "$share/g/": ErrShare, "$share//a": ErrShare, "$share/+/a": ErrShare,
	} {
		if got := CheckFilter(filter, 3); !errors.Is(got, want) {
			t.Errorf("filter %q: got %v, want %v", filter, got, want)
		}
	}
	for name, want := range map[string]error{
		"a": nil, "//": nil, "$x": nil, " ": nil, "": ErrEmpty, "a/+": ErrWildcard, "a#b": ErrWildcard, "///": ErrDepth,
	} {
		if got := CheckName([]byte(name), 3); !errors.Is(got, want) {
			t.Errorf("name %q: got %v, want %v", name, got, want)
		}
	}
}

func TestMatch(t *testing.T) {
	for _, tc := range []struct {
		filter, name string
		want         bool
	}{
		{"a/#", "a", true}, {"a/#", "a/", true}, {"a/#", "a/b/c", true}, {"a/#", "ab", false},
		{"a/+", "a", false}, {"a/+", "a/", true}, {"a/+", "a/b/c", false},
		{"+/+", "/a", true}, {"/+", "/a", true}, {"+", "/a", false}, {"A", "a", false},
		{"#", "$a", false}, {"+/b", "$a/b", false}, {"$a/#", "$a/b", true}, {"a/#", "a/$b", true},
	} {
		checkAgreement(t, tc.filter, tc.name)
		if got := Match(tc.filter, tc.name); got != tc.want {
			t.Errorf("Match(%q, %q) = %v", tc.filter, tc.name, got)
		}
	}
}

// plainMatch is the rule at its simplest.
func plainMatch(filter, name string) bool {
	f, n := strings.Split(filter, "/"), strings.Split(name, "/")
	if name[0] == '$' && (f[0] == "+" || f[0] == "#") {
		return false
	}
	for i, level := range f {
		if level == "#" {
			return true
		}
		if i == len(n) || level != "+" && level != n[i] {
			return false
		}
	}
	return len(f) == len(n)
}

func checkAgreement(t *testing.T, filter, name string) {
	t.Helper()
	var trie Trie[string]
	trie.Update(filter, func(*string) *string { return &filter })
	want := plainMatch(filter, name)
	if Match(filter, name) != want || (len(trie.Match([]byte(name), nil)) == 1) != want {
		t.Fatalf("%q against %q should be %v", filter, name, want)
	}
}

func randomTopic(rng *rand.Rand, levels ...string) string {
	parts := make([]string, 1+rng.IntN(4))
	for i := range parts {
		parts[i] = levels[rng.IntN(len(levels))]
	}
	return strings.Join(parts, "/")
}

func TestTrieFollowsItsFilters(t *testing.T) {
	rng := rand.New(rand.NewPCG(1, 2))
	var trie Trie[string]
	filters := map[string]bool{}
	toggle := func(filter string) {
		trie.Update(filter, func(old *string) *string {
			if (old != nil) != filters[filter] {
				t.Fatalf("%q: stored is %v", filter, old)
			}
			if filters[filter] = old == nil; old == nil {
				return &filter
			}
			return nil
		})
	}
	for range 3000 {
		if filter := randomTopic(rng, "a", "b", "$", "", "+", "#"); CheckFilter(filter, 9) == nil {
			toggle(filter)
		}
		name := "a" + randomTopic(rng, "a", "b", "")
		if rng.IntN(4) == 0 {
			name = "$" + name[1:]
		}
		var got, want []string
		for _, f := range trie.Match([]byte(name), nil) {
			got = append(got, *f)
		}
		for f, present := range filters {
			if present && plainMatch(f, name) {
				want = append(want, f)
			}
		}
		slices.Sort(got)
		if slices.Sort(want); !slices.Equal(got, want) {
			t.Fatalf("%q matches %q, want %q", name, got, want)
		}
	}
	for f, present := range filters {
		if present {
			toggle(f)
		}
	}
	if !trie.root.empty() {
		t.Error("nodes outlive their filters")
	}
}

func checkSeek(t *testing.T, filter, name, later string) {
	t.Helper()
	matched, next := Seek(filter, name)
	if matched {
		return
	}
	if next != "" && next <= name {
		t.Fatalf("Seek(%q, %q) goes back to %q", filter, name, next)
	}
	if later > name && (next == "" || later < next) && plainMatch(filter, later) {
		t.Fatalf("Seek(%q, %q) = %q skips %q", filter, name, next, later)
	}
}

func TestSeekSkipsNoMatch(t *testing.T) {
	rng := rand.New(rand.NewPCG(3, 4))
	levels := []string{"a", "a-", "a0", "b", "$", "!", ""}
	for range 100_000 {
		filter := randomTopic(rng, append(levels, "+", "+", "#")...)
		name, later := randomTopic(rng, levels...), randomTopic(rng, levels...)
		if CheckFilter(filter, 9) == nil && name != "" && later != "" {
			checkSeek(t, filter, name, later)
		}
	}
}

func FuzzTopic(f *testing.F) {
	f.Add("a/+/#", "a/b", "a/b-/c")
	f.Add("$share/g/+", "$a", "b")
	f.Fuzz(func(t *testing.T, filter, name, later string) {
		if CheckFilter(filter, 64) != nil || CheckName([]byte(name), 64) != nil || CheckName([]byte(later), 64) != nil {
			return
		}
		_, filter, _ = SplitShared(filter)
		checkAgreement(t, filter, name)
		checkSeek(t, filter, name, later)
	})
}
