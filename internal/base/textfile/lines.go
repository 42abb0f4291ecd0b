package textfile

import (
	"errors"
	"fmt"
	"strings"
	"unicode"
	"unicode/utf8"
)

// TrimLine removes the blanks around a line, and its ending.
func TrimLine(line string) string { return strings.Trim(line, " \t\r\n") }

func startsUnseen(line string) bool {
	first, _ := utf8.DecodeRuneInString(line)
	return unicode.Is(unicode.Cf, first)
}

// EachLine visits the trimmed lines that are neither blank nor comments, as Mosquitto's files
// have them, and puts the file and the line before an error. A comment may be in any encoding.
func EachLine(path, text string, visit func(number int, line string) error) error {
	number := 0
	for raw := range strings.Lines(text) {
		number++
		line := TrimLine(raw)
		var err error
		switch {
		case strings.Contains(line, "\r"): // which an editor may show as the end of a comment
			err = errors.New("a carriage return inside the line; end lines with LF or CRLF")
		case line == "" || line[0] == '#':
		case !utf8.ValidString(line) || strings.Contains(line, "\x00"):
			err = errors.New("not UTF-8 text; save the file as UTF-8")
		case startsUnseen(line):
			err = errors.New("an invisible character starts the line, as when files are joined; delete it")
		default:
			err = visit(number, line)
		}
		if err != nil {
			return fmt.Errorf("%s:%d: %w", path, number, err)
		}
	}
	return nil
}
