package config

import (
	"os"
	"regexp"
	"slices"
	"strings"
	"testing"
)

// TestReference keeps the tables of docs/settings.md in step with [Config].
func TestReference(t *testing.T) {
	page, err := os.ReadFile("../../../docs/settings.md")
	if err != nil {
		t.Fatal(err)
	}
	_, reference, _ := strings.Cut(string(page), "\n## Keys\n")
	defaults := Default()
	all := settings("", &defaults)

	var keys []string
	for _, row := range regexp.MustCompile("(?m)^\\|`([a-z0-9_.]+)`\\|([^|]*)\\|([^|]*)\\|").FindAllStringSubmatch(reference, -1) {
		key, documented, values := row[1], strings.Trim(row[2], "`"), row[3]
		keys = append(keys, key)
		s, ok := find(all, key)
		if !ok {
			continue
		}
		if documented == "unset" || documented == "empty" {
			s.value.SetZero()
		} else if err := s.set(documented); err != nil {
			t.Errorf("default of %s: %v", key, err)
		}
		for _, word := range append(s.choices(), s.tag.Get("min"), s.tag.Get("max"), s.tag.Get("zero")) {
			if word != "" && !strings.Contains(values, "`"+word+"`") {
				t.Errorf("the values of %s do not mention `%s`", key, word)
			}
		}
	}
	if !slices.Equal(keys, Keys()) {
		t.Errorf("documented keys:\n%v\nwant:\n%v", keys, Keys())
	}
	if wrong := Changed(defaults, Default()); wrong != nil {
		t.Errorf("wrong defaults for %v", wrong)
	}

	for _, example := range regexp.MustCompile("(?s)```(yaml|json)\n(.*?)```").FindAllStringSubmatch(string(page), -1) {
		if _, err := loadText("example."+example[1], example[2]); err != nil {
			t.Error(err)
		}
	}
}
