package main

import (
	"strings"
	"testing"
)

func TestARowHasTheMediansOfItsRounds(t *testing.T) {
	m := mode{storage: durable, window: wide, late: true}
	got := costs([]mode{m}, results{
		runs:  map[mode][]run{m: {{rate: 4000, elided: 0.999}, {rate: 1000, elided: 1}, {rate: 2000, elided: 0.5}}},
		syncs: []float64{10, 60, 20},
	})
	for _, want := range []string{"|Disk, durable, late answers|1000|2,000|", "|99%|\n", "each message||20|"} {
		if !strings.Contains(got, want) {
			t.Errorf("%q is not in\n%s", want, got)
		}
	}
}
