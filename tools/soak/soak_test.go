//go:build linux

package main

import (
	"io"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"github.com/holdfast-mqtt/holdfast/internal/app/bench/launch"
)

func TestJudge(t *testing.T) {
	const mib = 1 << 20
	flat := func(int64) int64 { return 100 * mib }
	leak := func(minute int64) int64 { return (100 + 2*minute) * mib }
	for _, c := range []struct {
		name           string
		resident, data func(minute int64) int64
		want           string
	}{
		{"flat", flat, flat, ""},
		{"sawtooth", flat, func(m int64) int64 { return m % 7 * 64 * mib }, ""},
		{"warming up", func(m int64) int64 { return min(m, 20) * 20 * mib }, flat, ""},
		{"memory leaks", leak, flat, "resident memory kept growing"},
		{"data leaks", flat, leak, "the data directory kept growing"},
		{"an early peak hides nothing", flat, func(m int64) int64 { return max(leak(m), (5-m)*500*mib) }, "the data directory kept growing"},
	} {
		var samples []sample
		for minute := int64(1); minute <= 60; minute++ {
			s := sample{at: time.Duration(minute) * time.Minute, data: c.data(minute)}
			s.Resident = c.resident(minute)
			samples = append(samples, s)
		}
		var got string
		if err := judge(samples, time.Hour, io.Discard); err != nil {
			got = err.Error()
		}
		if got != c.want {
			t.Errorf("%s: got %q, want %q", c.name, got, c.want)
		}
	}
}

func TestSoak(t *testing.T) {
	o := options{duration: 2 * time.Second, slice: time.Second, every: 50 * time.Millisecond, rate: 2000}
	o.recipe = func(dir, address string) ([]string, error) {
		nested := filepath.Join(dir, launch.DataDir, "nested")
		if err := os.MkdirAll(nested, 0o700); err != nil {
			return nil, err
		}
		if err := os.WriteFile(filepath.Join(nested, "file"), make([]byte, 3<<10), 0o600); err != nil {
			return nil, err
		}
		return launch.Mosquitto()(dir, address)
	}
	var out strings.Builder
	if err := soak(t.Context(), o, &out); err != nil {
		t.Fatal(err)
	}
	for _, want := range []string{"| 3.0 KiB | 3.0 KiB |", "- durable (", "- backlog (", "checked, 0 lost", ": level."} {
		if !strings.Contains(out.String(), want) {
			t.Errorf("%q is missing from:\n%s", want, &out)
		}
	}
}
