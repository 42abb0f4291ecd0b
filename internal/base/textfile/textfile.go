// Package textfile reads what a person has saved: settings, passwords, rules and PEM files.
// It is the one place where bytes become text, which is UTF-8 unless a byte-order mark says
// that it is UTF-16.
package textfile

import (
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"strings"

	"golang.org/x/text/encoding/unicode"
	"golang.org/x/text/transform"
)

// ErrTooLarge keeps a wrong path, to a disk image say, from being read whole.
var ErrTooLarge = errors.New("too large")

// Read returns the text without its byte-order mark, or [ErrTooLarge] if that is over limit
// bytes. Bytes that are not UTF-8 are left as they are, for the caller to judge.
func Read(r io.Reader, limit int) (string, error) {
	var text strings.Builder
	decoded := transform.NewReader(r, unicode.BOMOverride(transform.Nop))
	if _, err := io.Copy(&text, io.LimitReader(decoded, int64(limit)+1)); err != nil {
		return "", err
	}
	if text.Len() > limit {
		return "", ErrTooLarge
	}
	return text.String(), nil
}

// ReadFile is [Read] of a file. Its error names the file and a remedy.
func ReadFile(path string, limit int) (string, error) {
	file, err := os.Open(path)
	if err != nil {
		return "", Unreadable(path, err)
	}
	defer file.Close()
	text, err := Read(file, limit)
	if errors.Is(err, ErrTooLarge) {
		return "", fmt.Errorf("%s is %w: the limit is %d bytes; check that it is the right file", path, err, limit)
	}
	if err != nil {
		return "", Unreadable(path, err)
	}
	return text, nil
}

// Unreadable explains an error of the file system.
func Unreadable(path string, err error) error {
	if inner, ok := errors.AsType[*fs.PathError](err); ok {
		err = inner.Err
	}
	return fmt.Errorf("cannot read %s: %w; check the path, and that this user may read it", path, err)
}
