package mosquitto

import (
	"cmp"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"unicode"
	"unicode/utf8"

	"github.com/holdfast-mqtt/holdfast/internal/base/textfile"
)

// The bounds on a file and all that it includes, together. Past one is an error.
const (
	maxBytes = 4 << 20
	maxFiles = 1000
	maxLines = 5000 // that are neither blank nor comments
)

// A line is an option and its value.
type line struct {
	file        string
	number      int
	name, value string
	order       int // among the lines of all files, from 1
	reading     int // tells files apart, even one that is included twice
}

func (l line) given() bool { return l.number > 0 }

func (l line) place() string { return fmt.Sprintf("%s:%d", l.file, l.number) }

func (l line) errorf(format string, args ...any) error {
	return fmt.Errorf("%s: %s: %w", l.place(), l.name, fmt.Errorf(format, args...))
}

type reader struct {
	lines        []line
	bytes, files int
}

// read returns the lines of a file, with those that it includes in their place.
func read(path string) ([]line, error) {
	var r reader
	main, err := r.file(path)
	if err != nil {
		return nil, err
	}
	for _, l := range main {
		if l.name == "include_dir" {
			err = r.include(l)
		} else {
			err = r.add(l)
		}
		if err != nil {
			return nil, err
		}
	}
	return r.lines, nil
}

func (r *reader) add(l line) error {
	if len(r.lines) == maxLines {
		return l.errorf("there are more than %d options; import fewer at a time", maxLines)
	}
	l.order = len(r.lines) + 1
	r.lines = append(r.lines, l)
	return nil
}

// include goes one level deep, as Mosquitto does, so there can be no loop.
func (r *reader) include(dir line) error {
	if _, err := pathValue(dir.value); err != nil {
		return dir.errorf("%w", err)
	}
	entries, err := os.ReadDir(dir.value)
	if err != nil {
		return dir.errorf("%w", textfile.Unreadable(dir.value, err))
	}
	slices.SortFunc(entries, func(a, b fs.DirEntry) int { return compareNames(a.Name(), b.Name()) })
	for _, entry := range entries {
		if stem, ok := strings.CutSuffix(entry.Name(), ".conf"); !ok || stem == "" {
			continue
		}
		path := filepath.Join(dir.value, entry.Name())
		if info, err := os.Stat(path); err == nil && !info.Mode().IsRegular() {
			return dir.errorf("%s is not a regular file; move or rename it", path)
		}
		lines, err := r.file(path)
		if err != nil {
			return err
		}
		for _, l := range lines {
			if err := r.add(l); err != nil {
				return err
			}
		}
	}
	return nil
}

// compareNames gives Mosquitto's order: by letter, with a capital before its small letter.
func compareNames(a, b string) int {
	upper := func(c byte) byte {
		if 'a' <= c && c <= 'z' {
			return c - 'a' + 'A'
		}
		return c
	}
	return slices.CompareFunc([]byte(a), []byte(b), func(x, y byte) int {
		return cmp.Or(cmp.Compare(upper(x), upper(y)), cmp.Compare(x, y))
	})
}

func (r *reader) file(path string) ([]line, error) {
	if r.files++; r.files > maxFiles {
		return nil, fmt.Errorf("%s: there are more than %d files; check each include_dir", path, maxFiles)
	}
	text, err := textfile.ReadFile(path, maxBytes-r.bytes)
	if errors.Is(err, textfile.ErrTooLarge) {
		return nil, fmt.Errorf("%s: there is more than %d MiB to read; check that it is the right file", path, maxBytes>>20)
	}
	if err != nil {
		return nil, err
	}
	r.bytes += len(text)
	return split(path, r.files, text)
}

var optionSyntax = regexp.MustCompile(`^([a-z][\w.-]{0,79})(?:[ \t]+(.*))?$`)

// split returns the lines that are neither blank nor comments.
func split(path string, reading int, text string) ([]line, error) {
	var lines []line
	err := textfile.EachLine(path, text, func(number int, raw string) error {
		if strings.ContainsRune(raw, utf8.RuneError) { // a settings file may not have it
			return errors.New("not UTF-8 text; save the file as UTF-8")
		}
		if strings.ContainsFunc(raw, invisible) {
			return errors.New("an invisible character, or a space that is not the usual one; type the line again")
		}
		m := optionSyntax.FindStringSubmatch(raw)
		if m == nil {
			return errors.New("not an option; write its name in small letters, a space and its value, or put # before a comment")
		}
		lines = append(lines, line{file: path, number: number, name: m[1], value: m[2], reading: reading})
		return nil
	})
	return lines, err
}

func invisible(r rune) bool {
	return r != ' ' && r != '\t' && (unicode.IsSpace(r) || unicode.In(r, unicode.Cc, unicode.Cf))
}
