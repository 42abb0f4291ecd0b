package textfile

import (
	"errors"
	"io/fs"
	"os"
	"path/filepath"
	"strings"
	"testing"
)

func TestRead(t *testing.T) {
	for saved, want := range map[string]string{
		"":                       "",
		"é":                      "é",
		"\xef\xbb\xbfé\r\n":      "é\r\n",
		"\xff\xfe\xe9\x00\n\x00": "é\n",
		"\xfe\xff\x00\xe9\x00\n": "é\n",
		"\xff\xfe":               "",
		"caf\xe9":                "caf\xe9",
		"\xef\xbb\xbfcaf\xe9":    "caf\xe9",
		"a\xef\xbb\xbf":          "a\ufeff",
	} {
		if got, err := Read(strings.NewReader(saved), 4); got != want || err != nil {
			t.Errorf("%q: got %q and %v, want %q", saved, got, err, want)
		}
	}
}

func TestReadFileNamesTheFileAndTheCause(t *testing.T) {
	large := filepath.Join(t.TempDir(), "large")
	if err := os.WriteFile(large, []byte("12345"), 0o600); err != nil {
		t.Fatal(err)
	}
	for path, want := range map[string]error{large: ErrTooLarge, large + "r": fs.ErrNotExist} {
		if _, err := ReadFile(path, 4); !errors.Is(err, want) || strings.Count(err.Error(), path) != 1 {
			t.Errorf("%s: got %v, want %v", path, err, want)
		}
	}
}
