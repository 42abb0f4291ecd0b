package config

import (
	"strings"
	"testing"
	"time"
)

func TestParseSize(t *testing.T) {
	for text, want := range map[string]Size{
		"0": 0, "128": 128, "010": 10, "128B": 128, "1k": 1000, "1K": 1000, "1Ki": 1024, "1G": 1e9, "1GB": 1e9,
		"1 gb": 1e9, "1\u00a0G": 1e9, "512Mi": 512 << 20, "512MiB": 512 << 20, "512mb": 512e6, " 1.5Gi ": 3 << 29, ".5Ki": 512,
		"0.1Ki": 103, "1e6": 1e6, "1E": 1e18, "7Ei": 7 << 60, "1024.0": 1024,
	} {
		if got, err := ParseSize(text); got != want || err != nil {
			t.Errorf("ParseSize(%q) = %d, %v; want %d", text, got, err, want)
		}
	}
	for text, want := range map[string]string{
		"": "not a size", "-1": "not a size", "1,5G": "not a size", "Mi": "not a size", "1e999": "not a size",
		"512m": "write 512Mi or 512M", "1.5": "whole number", "8Ei": "too large", "1 parsec": "unknown unit", "1i": "unknown unit",
	} {
		if _, err := ParseSize(text); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("ParseSize(%q): %v; want %q", text, err, want)
		}
	}
}

func TestParseDuration(t *testing.T) {
	for text, want := range map[string]time.Duration{
		"0": 0, "10s": 10 * time.Second, "10 s": 10 * time.Second, "250ms": 250 * time.Millisecond,
		"1h 30m": 90 * time.Minute, "7d": 168 * time.Hour, "1.5d": 36 * time.Hour, "1d12h": 36 * time.Hour,
	} {
		if got, err := ParseDuration(text); got != want || err != nil {
			t.Errorf("ParseDuration(%q) = %v, %v; want %v", text, got, err, want)
		}
	}
	for text, want := range map[string]string{
		"": "not a duration", "60": "write 60s", "-1s": "not a duration", "1w": "not a duration", "1 0s": "not a duration",
		"5min": "not a duration", "1M": "not a duration", "106752d": "too long", "106751d24h": "too long",
	} {
		if _, err := ParseDuration(text); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("ParseDuration(%q): %v; want %q", text, err, want)
		}
	}
}

func FuzzParseSize(f *testing.F) {
	for _, seed := range []string{"0", "512Mi", "1 gb", "1.5e3k", "8Ei", "9223372036854775807", ".5Ki"} {
		f.Add(seed)
	}
	f.Fuzz(func(t *testing.T, text string) {
		size, err := ParseSize(text)
		if err != nil {
			wantOneLine(t, err)
			return
		}
		if again, err := ParseSize(size.String()); size < 0 || again != size || err != nil {
			t.Errorf("%q is %d, prints as %v, and that is %d, %v", text, size, size, again, err)
		}
	})
}

func FuzzParseDuration(f *testing.F) {
	for _, seed := range []string{"0", "1h30m", "1.5d", "106751d23h", "1µs", ".5s", "1.s"} {
		f.Add(seed)
	}
	f.Fuzz(func(t *testing.T, text string) {
		d, err := ParseDuration(text)
		// Go's own parser wraps round on a sum of exactly 2^64 ns, so "too long" is not compared.
		tooLong := err != nil && strings.Contains(err.Error(), "too long")
		if std, stdErr := time.ParseDuration(text); stdErr == nil && !strings.ContainsAny(text, "+-") && !tooLong && (std != d || err != nil) {
			t.Errorf("%q is %v, %v; Go makes it %v", text, d, err, std)
		}
		if err != nil {
			wantOneLine(t, err)
			return
		}
		if again, err := ParseDuration(formatDuration(d)); d < 0 || again != d || err != nil {
			t.Errorf("%q is %v, and printed and read again %v, %v", text, d, again, err)
		}
	})
}

func wantOneLine(t *testing.T, err error) {
	t.Helper()
	if strings.ContainsAny(err.Error(), "\r\n") {
		t.Errorf("error has several lines: %q", err)
	}
}
