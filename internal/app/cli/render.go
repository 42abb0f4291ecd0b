package cli

import (
	"bufio"
	"bytes"
	"encoding/json"
	"fmt"
	"io"
	"iter"
	"strconv"
	"strings"
	"text/tabwriter"
	"unicode"
	"unicode/utf8"
)

// humanSize writes bytes in binary units, as the settings count them.
func humanSize(n int64) string {
	if n < 1024 {
		return strconv.FormatInt(n, 10) + " B"
	}
	value, units := float64(n)/1024, "KMGTPE"
	for value >= 1023.95 { // which would round to 1024.0
		value, units = value/1024, units[1:]
	}
	return fmt.Sprintf("%.1f %ciB", value, units[0])
}

// humanCount groups digits in threes.
func humanCount(n int64) string {
	if n < 1000 {
		return strconv.FormatInt(n, 10)
	}
	return fmt.Sprintf("%s,%03d", humanCount(n/1000), n%1000)
}

// humanAge writes seconds in their two largest units.
func humanAge(seconds float64) string {
	const minute, hour, day = 60, 60 * 60, 24 * 60 * 60
	switch s := int64(max(seconds, 0)); {
	case s < minute:
		return fmt.Sprintf("%ds", s)
	case s < hour:
		return fmt.Sprintf("%dm%02ds", s/minute, s%minute)
	case s < day:
		return fmt.Sprintf("%dh%02dm", s/hour, s%hour/minute)
	default:
		return fmt.Sprintf("%dd%02dh", s/day, s%day/hour)
	}
}

// counted writes "1 message" or "1,024 messages".
func counted(n int64, noun string) string {
	if n != 1 {
		noun += "s"
	}
	return humanCount(n) + " " + noun
}

func yesNo(b bool) string {
	if b {
		return "yes"
	}
	return "no"
}

// A table aligns its rows, and escapes every cell. It holds tableRows at a time,
// so the columns of a longer one may shift.
type table struct {
	buffer *bufio.Writer
	tabs   *tabwriter.Writer
	rows   int
}

const tableRows = 10_000

func newTable(w io.Writer) *table {
	buffer := bufio.NewWriter(w)
	return &table{buffer: buffer, tabs: tabwriter.NewWriter(buffer, 0, 0, 2, ' ', 0)}
}

func (t *table) row(cells ...string) {
	safe := make([]string, len(cells))
	for i, cell := range cells {
		safe[i] = oneLine(cell)
	}
	fmt.Fprintln(t.tabs, strings.TrimRight(strings.Join(safe, "\t"), "\t"))
	if t.rows++; t.rows%tableRows == 0 {
		t.tabs.Flush()
	}
}

// flush returns the first error of any write, which the buffer has kept.
func (t *table) flush() error {
	t.tabs.Flush()
	return t.buffer.Flush()
}

// printList prints items as a JSON array or a table, without holding them all.
// After an error the array is left open, so that no parser takes it for whole.
// header is given the first item, or a zero one.
func printList[T any](r *remote, items iter.Seq2[T, error], header, cells func(T) []string) error {
	if r.json {
		return printJSONArray(r.out, items)
	}
	t := newTable(r.out)
	for item, err := range items {
		if err != nil {
			_ = t.flush() // the first error is the one that explains
			return err
		}
		if t.rows == 0 {
			t.row(header(item)...)
		}
		t.row(cells(item)...)
	}
	if t.rows == 0 {
		t.row(header(*new(T))...)
	}
	return t.flush()
}

func printJSONArray[T any](w io.Writer, items iter.Seq2[T, error]) error {
	out := bufio.NewWriter(w)
	before, end := "[\n  ", "[]\n"
	for item, err := range items {
		var text []byte
		if err == nil {
			text, err = marshal(item, "")
		}
		if err == nil {
			_, err = fmt.Fprintf(out, "%s%s", before, text)
		}
		if err != nil {
			return err
		}
		before, end = ",\n  ", "\n]\n"
	}
	fmt.Fprint(out, end)
	return out.Flush()
}

func printJSON(w io.Writer, value any) error {
	text, err := marshal(value, "  ")
	if err == nil {
		_, err = fmt.Fprintf(w, "%s\n", text)
	}
	return err
}

func marshal(value any, indent string) ([]byte, error) {
	var text bytes.Buffer
	enc := json.NewEncoder(&text)
	enc.SetEscapeHTML(false)
	enc.SetIndent("", indent)
	err := enc.Encode(value)
	return escapeJSON(bytes.TrimSuffix(text.Bytes(), []byte("\n"))), err
}

// escapeJSON escapes the controls that JSON allows in a string and a terminal
// acts on: DEL, the C1 set and those that reorder text. The value is the same.
func escapeJSON(text []byte) []byte {
	active := func(r rune) bool { return r >= 0x7f && unicode.In(r, unicode.Cc, unicode.Bidi_Control) }
	var safe []byte
	for {
		i := bytes.IndexFunc(text, active)
		if i < 0 && safe == nil {
			return text
		}
		if i < 0 {
			return append(safe, text...)
		}
		r, n := utf8.DecodeRune(text[i:])
		safe, text = fmt.Appendf(append(safe, text[:i]...), `\u%04x`, r), text[i+n:]
	}
}
