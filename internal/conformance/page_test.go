package conformance

import (
	"fmt"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"testing"
)

// statements lists the numbered statements of each specification, as the
// sections that have any and the last number in each.
var statements = map[string]string{
	"MQTT 3.1.1": `1.5.3-3 2.2.2-2 2.3.1-7 3.1.0-2 3.1.2-24 3.1.3-11 3.1.4-5 3.2.0-1 3.2.2-6 3.3.1-12 3.3.2-3 3.3.4-1 3.3.5-2
		3.6.1-1 3.8.1-1 3.8.3-4 3.8.4-6 3.9.3-2 3.10.1-1 3.10.3-2 3.10.4-6 3.12.4-1 3.14.1-1 3.14.4-3 4.1.0-2 4.3.1-1 4.3.2-2
		4.3.3-2 4.4.0-1 4.5.0-2 4.6.0-6 4.7.1-3 4.7.2-1 4.7.3-4 4.8.0-2 6.0.0-4 7.0.0-2 7.1.1-1 7.1.2-1`,
	"MQTT 5.0": `1.5.4-3 1.5.5-1 1.5.7-1 2.1.3-1 2.2.1-6 2.2.2-1 3.1.0-2 3.1.2-30 3.1.3-12 3.1.4-6 3.2.0-2 3.2.2-22 3.3.1-13
		3.3.2-20 3.3.4-10 3.4.2-3 3.5.2-3 3.6.1-1 3.6.2-3 3.7.2-3 3.8.1-1 3.8.3-5 3.8.4-8 3.9.2-2 3.9.3-2 3.10.1-1 3.10.3-2
		3.10.4-6 3.11.2-2 3.11.3-2 3.12.4-1 3.14.0-1 3.14.1-1 3.14.2-4 3.14.4-3 3.15.1-1 3.15.2-3 4.1.0-2 4.2.0-1 4.3.1-1
		4.3.2-5 4.3.3-13 4.4.0-2 4.5.0-2 4.6.0-6 4.7.0-1 4.7.1-2 4.7.2-1 4.7.3-4 4.8.2-6 4.9.0-3 4.12.0-7 4.12.1-2 4.13.1-1
		4.13.2-1 6.0.0-4`,
}

func readFile(t *testing.T, name string) string {
	t.Helper()
	b, err := os.ReadFile(name)
	if err != nil {
		t.Fatal(err)
	}
	return string(b)
}

const pagePath = "../../docs/conformance.md"

func TestPageListsEveryStatementOnce(t *testing.T) {
	firstCell, number := regexp.MustCompile(`(?m)^\|[^|]*\|`), regexp.MustCompile(`\d+\.\d+\.\d+-\d+`)
	for heading, sections := range statements {
		_, part, _ := strings.Cut(readFile(t, pagePath), "\n## "+heading+"\n")
		part, _, _ = strings.Cut(part, "\n## ")
		listed := map[string]int{}
		for _, n := range number.FindAllString(strings.Join(firstCell.FindAllString(part, -1), ""), -1) {
			listed[n]++
		}
		for last := range strings.FieldsSeq(sections) {
			section, _, _ := strings.Cut(last, "-")
			for i, n := 1, ""; n != last; i++ {
				n = fmt.Sprint(section, "-", i)
				if skipped := n == "2.2.1-1"; listed[n] != 1 && !skipped { // the specification starts at 2
					t.Errorf("%s: %s is listed %d times", heading, n, listed[n])
				}
				delete(listed, n)
			}
		}
		for n := range listed {
			t.Errorf("%s has no statement %s", heading, n)
		}
	}
}

func TestPageNamesExactlyTheTestsThatExist(t *testing.T) {
	files, err := filepath.Glob("*_test.go")
	if err != nil {
		t.Fatal(err)
	}
	names := func(pattern, text string) (found []string) {
		for _, match := range regexp.MustCompile(pattern).FindAllStringSubmatch(text, -1) {
			found = append(found, match[1])
		}
		return found
	}
	named := names("`(Test\\w+)`", readFile(t, pagePath))
	var existing []string
	for _, file := range files {
		existing = append(existing, names(`(?m)^func (Test\w+)\(`, readFile(t, file))...)
	}
	for _, name := range named {
		if !slices.Contains(existing, name) {
			t.Errorf("the page names %s, which does not exist", name)
		}
	}
	for _, name := range existing {
		if !slices.Contains(named, name) {
			t.Errorf("the page does not name %s", name)
		}
	}
}
