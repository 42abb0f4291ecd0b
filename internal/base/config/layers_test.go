package config

import (
	"encoding/json"
	"maps"
	"os"
	"path/filepath"
	"reflect"
	"strings"
	"testing"
)

func readWithSaved(t *testing.T, saved, file string, src Sources) (Layers, error) {
	dir := t.TempDir()
	src.File, src.Flags = filepath.Join(dir, "holdfast.yaml"), append(src.Flags, Flag{"--data-dir", "data_dir", dir})
	for path, text := range map[string]string{src.File: file, savedPath(dir): saved} {
		if err := os.WriteFile(path, []byte(text), 0o600); err != nil {
			t.Fatal(err)
		}
	}
	return ReadLayers(src)
}

func TestSavedLieBetweenTheFileAndTheEnvironment(t *testing.T) {
	golden := readSample(t, "saved-settings-v1.json")
	l, err := readWithSaved(t, golden, "queues: {max_age: 1h, max_messages: 5, policies: [{client_id: a}]}", Sources{
		Environ: []string{"HOLDFAST_LOG__LEVEL=debug"}, Flags: []Flag{{"--set", "queues.memory_limit", "2Gi"}},
	})
	if err != nil || l.SavedText() != golden {
		t.Fatalf("%v, and it would write %s", err, l.SavedText())
	}
	expect := func(l Layers, want map[string]string) {
		t.Helper()
		for _, s := range l.Describe(l.Config, func(string) bool { return false }) {
			if got := strings.TrimSpace(s.Value + " " + s.Source + " " + s.Locked); want[s.Key] != "" && got != want[s.Key] {
				t.Errorf("%s is %q, want %q", s.Key, got, want[s.Key])
			}
		}
	}
	expect(l, map[string]string{
		"persistence.index":   "disk default",
		"queues.max_messages": "5 file",
		"queues.max_age":      "7d api",
		"queues.policies":     "a file only the settings file can change it",
		"log.level":           "debug environment fixed by the variable HOLDFAST_LOG__LEVEL",
		"queues.memory_limit": "2Gi flag fixed by the flag --set",
	})
	next, err := l.With(map[string]*string{"queues.max_age": nil, "log.level": nil, "queues.max_messages": new("none")})
	if err != nil || strings.Contains(next.SavedText(), "log.level") || l.SavedText() != golden {
		t.Fatalf("%v, and it would write %s", err, next.SavedText())
	}
	expect(next, map[string]string{"queues.max_age": "1h file", "queues.max_messages": "none api"})
}

func TestSavedMistakes(t *testing.T) {
	for saved, want := range map[string]string{
		`{"holdfast_saved_settings": 2, "new": 1}`:            "format version 2",
		`{"holdfast_saved_settings": 1, "settings": {"log.le`: "damaged",
		`{"log": {"level": "warn"}}`:                          "is not holdfast's",
		``:                                                    "damaged",
		`{"holdfast_saved_settings": 1, "settings": {"admin.token": "t"}}`:       "admin.token does not belong",
		`{"holdfast_saved_settings": 1, "settings": {"log.levl": "warn"}}`:       "did you mean log.level",
		`{"holdfast_saved_settings": 1, "settings": {"queues.max_age": "soon"}}`: "queues.max_age",
	} {
		if _, err := readWithSaved(t, saved, "", Sources{}); err == nil || !strings.Contains(err.Error(), want) || !strings.Contains(err.Error(), SavedFile) {
			t.Errorf("%s: got %v, want %s", saved, err, want)
		}
	}
}

func TestNoSecretIsDescribed(t *testing.T) {
	c := Default()
	c.Bridges = []Bridge{{Name: "b", URL: "wss://host/?key=hunter2", Password: "hunter2"}}
	for _, s := range settings("", &c) {
		if IsSecret(s.key) {
			s.value.Set(reflect.ValueOf("hunter2"))
		}
	}
	text, err := json.Marshal(Fixed(c).Describe(c, func(string) bool { return false }))
	if err != nil || strings.Contains(string(text), "hunter2") || c.Admin.ReadToken == "" {
		t.Errorf("%s: %v", text, err)
	}
}

func FuzzSaved(f *testing.F) {
	f.Add([]byte(readSample(f, "saved-settings-v1.json")))
	f.Fuzz(func(t *testing.T, text []byte) {
		saved, err := parseSaved(string(text))
		if err != nil {
			return
		}
		if again, err := parseSaved(Layers{saved: saved}.SavedText()); err != nil || !maps.Equal(saved, again) {
			t.Errorf("%v is read back as %v: %v", saved, again, err)
		}
	})
}
