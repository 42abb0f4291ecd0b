package main

import (
	"strings"
	"testing"

	"github.com/holdfast-mqtt/holdfast/internal/base/topic"
)

func TestATenthOfTheFiltersAreWildAndEachHasOneTopic(t *testing.T) {
	const n = 2 * fan
	var topics []string
	visited := map[int]bool{}
	for i := range n {
		topics, visited[scatter(i, n)] = append(topics, topicOf(i)), true
	}
	wild := 0
	for i := range n {
		filter := filterOf(i)
		if filter == topics[i] {
			continue
		}
		wild++
		for j, name := range topics {
			if topic.Match(filter, name) != (i == j) {
				t.Fatalf("%s against %s: want a match only with %s", filter, name, topics[i])
			}
		}
	}
	if wild != n/10 || len(visited) != n {
		t.Errorf("of %d, %d have wildcards and %d are visited", n, wild, len(visited))
	}
}

func TestReport(t *testing.T) {
	rounds := func(values ...float64) (runs [][]cost) {
		for _, v := range values {
			runs = append(runs, []cost{{"CPU", v, nanos}})
		}
		return runs
	}
	grown, timed := row{unit: "things", sizes: tenfold(100)}, row{unit: "clients", sizes: []int{5}}
	for want, o := range map[string]outcome{
		"|100 to 1,000 things|CPU|1 µs|1.5 µs|1.50×|at most 1.5×, met|": {grown, [][][]cost{rounds(1000), rounds(1500)}},
		"|1.51×|at most 1.5×, missed|":                                  {grown, [][][]cost{rounds(1000), rounds(1501)}},
		"|5 clients|CPU|3 s|within 3 s in every round, met|":            {timed, [][][]cost{rounds(3e9)}},
		"in every round, missed|":                                       {timed, [][][]cost{rounds(1e9, 1e9, 4e9)}},
	} {
		if got := report([]outcome{o}); !strings.Contains(got, want) {
			t.Errorf("%s is missing from:\n%s", want, got)
		}
	}
}
