package move

import (
	"path/filepath"
	"strings"
	"testing"
)

func TestRecordsThatAreRefused(t *testing.T) {
	for text, want := range map[string]string{
		`{"format": 2, "op": "other"}`:          "format version 2",
		`{"format": 1, "uri": "secret`:          "is damaged",
		`{"uri": "secret"}`:                     "is damaged",
		`{"format": 1, "retire": "../outside"}`: "is damaged",
	} {
		if _, err := parseRecord("path", []byte(text)); err == nil || !strings.Contains(err.Error(), want) || strings.Contains(err.Error(), "secret") {
			t.Errorf("%s: got %v, want %q", text, err, want)
		}
	}
}

func FuzzRecord(f *testing.F) {
	f.Add([]byte(`{"format": 1, "redis": "Redis at host:6379", "id": "X", "op": 7, "retire": "former-1"}`))
	f.Fuzz(func(t *testing.T, text []byte) {
		if r, err := parseRecord("path", text); err == nil && (r.Format != recordFormat || r.Retire != "" && !filepath.IsLocal(r.Retire)) {
			t.Errorf("accepted %+v", r)
		}
	})
}
