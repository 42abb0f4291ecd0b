package config

import (
	"encoding/json"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"strings"

	"github.com/holdfast-mqtt/holdfast/internal/base/textfile"
)

// SavedFile is the name, in the data directory, of the settings that were changed through
// the API. Each value is written as for --set:
//
//	{"holdfast_saved_settings": 1, "settings": {"persistence.mode": "super-durable"}}
const SavedFile = "saved-settings.json"

const savedVersion = 1

type savedFormat struct {
	Version  int               `json:"holdfast_saved_settings"`
	Settings map[string]string `json:"settings"`
}

// readSaved returns nil if there is no such file. A directory that cannot be looked into is
// left for the broker to explain, if it needs one.
func readSaved(path string) (map[string]string, error) {
	if _, err := os.Lstat(path); err != nil {
		return nil, nil //nolint:nilerr // see above
	}
	text, err := textfile.ReadFile(path, maxFileSize)
	if err != nil {
		return nil, err
	}
	saved, err := parseSaved(text)
	if err != nil {
		return nil, fmt.Errorf("%s: %w", path, err)
	}
	return saved, nil
}

func parseSaved(text string) (map[string]string, error) {
	var f savedFormat
	dec := json.NewDecoder(strings.NewReader(text))
	dec.DisallowUnknownFields()
	// The decoder's error is left out, as it may quote a secret.
	switch err := dec.Decode(&f); {
	case f.Version > savedVersion:
		return nil, fmt.Errorf("it has format version %d and this holdfast reads up to version %d; run a newer holdfast, or delete the file", f.Version, savedVersion)
	case err != nil, f.Version < 1, dec.More():
		return nil, errors.New("it is damaged or is not holdfast's; restore it, or delete it to forget the settings that were changed through the API")
	}
	return f.Settings, nil
}

// SavedText returns what belongs in [SavedFile]. It may hold secrets.
func (l Layers) SavedText() string {
	text, err := json.MarshalIndent(savedFormat{savedVersion, l.saved}, "", "  ")
	if err != nil {
		panic(err) // there are only strings
	}
	return string(text) + "\n"
}

func savedPath(dataDir string) string { return filepath.Join(dataDir, SavedFile) }
